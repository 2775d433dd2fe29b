"""Random joins, ranks and frames give DuckDB's rows: at the end of finite input, and at any point of endless input."""

import json
import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
from relational import Relational
from support import (
    BINARY,
    DISORDER,
    as_bag,
    assert_same,
    fold,
    headgate,
    make_events,
    oracle,
    plain,
    read_lines,
    write_lines,
)

SEEDS = range(int(os.environ.get("SEEDS", "2")))


def make_changes(seed, count):
    """Each item is one change: a new row, an update, or a delete."""
    rng, rows, changes = random.Random(seed), [], []
    for event in make_events(seed + 1_000, count):
        if len(rows) < 5 or rng.random() < 0.6:
            rows.append(event)
            changes.append([{**event, "@op": "+I"}])
            continue
        old = rows.pop(rng.randrange(len(rows)))
        if rng.random() < 0.5:
            changes.append([{**old, "@op": "-D"}])
        else:
            rows.append({**event, "id": old["id"]})
            changes.append([{**old, "@op": "-U"}, {**rows[-1], "@op": "+U"}])
    return changes


def flat(changes):
    return [row for change in changes for row in change]


def write_pipeline(folder, queries, follow, daemon=None, **options):
    source = {"type": "file", "follow": follow}
    outputs = {f"out{n}": {"type": "file", "from": f"q{n}", "path": f"out{n}"} for n in range(len(queries))}
    pipeline = {
        "daemon": daemon or {},
        "sources": {"t": {**source, "path": "t"}, "c": {**source, "path": "c", "changelog": "op"}},
        "operators": {f"q{n}": {"type": "sql", "query": query, **options} for n, query in enumerate(queries)},
        "sinks": {
            **outputs,
            "copy": {"type": "file", "from": ["t", "c"], "path": "copy"},
            "errors": {"type": "file", "from": "*.err", "path": "errors"},
        },
    }
    folder.mkdir()
    (folder / "p.json").write_text(json.dumps(pipeline))
    for table in "tc":
        (folder / table).touch()


def run_finite(folder, events, changes, queries, file="p.json", **options):
    write_pipeline(folder, queries, False, **options)
    write_lines(folder / "t", events)
    write_lines(folder / "c", flat(changes))
    (folder / "p.sql").write_text(headgate(folder, "export", "p.json"))
    headgate(folder, "run", file)
    assert read_lines(folder / "errors") == []
    return [read_lines(folder / f"out{place}") for place in range(len(queries))]


@contextmanager
def running(folder):
    with subprocess.Popen([BINARY, "run", "p.json", "--socket", "socket"], cwd=folder) as daemon:
        try:
            yield
            daemon.send_signal(signal.SIGTERM)
            assert daemon.wait(60) == 0
        finally:
            daemon.kill()


def wait_for(probe, expected, what):
    deadline = time.monotonic() + 60
    while (found := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.005)
    assert found == expected, what


def feed(folder, rng, events, changes):
    """Appends to both files in pieces of random sizes, and lets the daemon read each piece before the next."""
    left = {"t": [[event] for event in events], "c": list(changes)}
    while any(left.values()):
        table, size = rng.choice([table for table in left if left[table]]), rng.choice([1, 2, 10, 40])
        with (folder / table).open("a") as file:
            file.write("".join(json.dumps(row) + "\n" for row in flat(left[table][:size])))
        del left[table][:size]
        lines = sum((folder / table).read_bytes().count(b"\n") for table in left)
        wait_for(lambda: len(read_lines(folder / "copy")), lines, "the input is read")


@pytest.mark.parametrize("seed", SEEDS)
def test_finite_input_and_the_export_to_sql(tmp_path, seed):
    maker, events, changes = Relational(seed), make_events(seed, 200), make_changes(seed, 200)
    ours, theirs = zip(*(maker.changing() for _ in range(100)), strict=True)
    expected = oracle(tmp_path, theirs, t=events, c=fold(flat(changes)))
    assert_same(ours, map(fold, run_finite(tmp_path / "p", events, changes, ours, "p.sql")), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_folded_changelogs_at_random_points_with_restarts_between(tmp_path, seed):
    maker, events, changes = Relational(seed + 100), make_events(seed, 150), make_changes(seed, 200)
    ours, theirs = zip(*(maker.changing() for _ in range(60)), strict=True)
    folder, rng = tmp_path / "p", random.Random(seed)
    # With so little memory, some of the state is on disk.
    write_pipeline(folder, ours, True, {"data_dir": "data", "checkpoint_interval": "100ms", "state_memory": "1MiB"})
    cuts = [[0, *sorted(rng.sample(range(10, len(rows)), 3)), len(rows)] for rows in (events, changes)]
    for turn in range(1, 5):
        expected = oracle(tmp_path, theirs, t=events[: cuts[0][turn]], c=fold(flat(changes[: cuts[1][turn]])))
        with running(folder):
            feed(
                folder, rng, *(rows[at[turn - 1] : at[turn]] for rows, at in zip((events, changes), cuts, strict=True))
            )
            for place, (query, rows) in enumerate(zip(ours, expected, strict=True)):
                wait_for(lambda place=place: as_bag(fold(read_lines(folder / f"out{place}"))), as_bag(rows), query)
    assert read_lines(folder / "errors") == []


@pytest.mark.parametrize("seed", SEEDS)
def test_joins_ranks_and_frames_by_time(tmp_path, seed):
    maker, events, lateness = Relational(seed), make_events(seed, 250), f"{DISORDER + 1}s"
    ours, theirs = zip(*(maker.timed() for _ in range(50)), strict=True)
    expected = oracle(tmp_path, theirs, t=events, c=[])
    assert_same(ours, run_finite(tmp_path / "held", events, [], ours, "p.sql"), expected)
    assert_same(ours, run_finite(tmp_path / "freed", events, [], ours, lateness=lateness), expected)

    folder, rng = tmp_path / "endless", random.Random(seed)
    write_pipeline(folder, ours, True, {"data_dir": "data"}, lateness=lateness, idle_timeout="never")
    for part in events[:70], events[70:160]:
        with running(folder):
            feed(folder, rng, part, [])
    with running(folder):
        feed(folder, rng, events[160:], [])
        # Nothing but the watermark can have sent these.
        wait_for(lambda: sum(bool(read_lines(folder / f"out{n}")) for n in range(len(ours))) > 40, True, "early rows")
    pipeline = json.loads((folder / "p.json").read_text())
    for source in pipeline["sources"].values():
        source["follow"] = False
    (folder / "p.json").write_text(json.dumps(pipeline))
    headgate(folder, "run", "p.json")
    assert_same(ours, [read_lines(folder / f"out{place}") for place in range(len(ours))], expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_order_by_and_limit(tmp_path, seed):
    maker, events, changes = Relational(seed), make_events(seed, 200), make_changes(seed, 200)
    ours, theirs = zip(*(maker.ordered() for _ in range(30)), strict=True)
    expected = oracle(tmp_path, theirs, t=events, c=fold(flat(changes)))
    for query, own, rows in zip(ours, run_finite(tmp_path / "p", events, changes, ours), expected, strict=True):
        assert list(map(plain, own)) == list(map(plain, rows)), query
