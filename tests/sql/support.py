"""Seeded events, and running many queries over them in one pipeline."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("HEADGATE_BINARY", str(ROOT / "target/debug/headgate"))
START = datetime(2025, 3, 1, tzinfo=UTC)
DISORDER = 40
COLUMNS = "{id: BIGINT, ts: VARCHAR, k: VARCHAR, g: BIGINT, x: BIGINT, f: DOUBLE, ok: BOOLEAN, u: 'STRUCT(c VARCHAR, n BIGINT)'}"


def make_events(seed, count):
    """Times are out of order by less than DISORDER seconds, and have pauses that end sessions."""
    rng, events, clock = random.Random(seed), [], 0
    for number in range(count):
        clock += rng.choice([0, 250, 1_000, 3_000, 7_000, 90_000 if number % 9 == 0 else 0])
        at = START + timedelta(milliseconds=clock - rng.randrange(DISORDER) * 1_000)
        zone = rng.choice([UTC, UTC, timezone(timedelta(hours=2))])
        event = {
            "k": rng.choice(["a", "b", "it's", "Ünï", "", None]),
            "g": rng.choice([0, 1, 2, 3, None]),
            "x": rng.choice([rng.randrange(-50, 50), rng.randrange(10**9), None]),
            "f": rng.choice([rng.randrange(-400, 400) / 8, rng.random(), None]),
            "ok": rng.choice([True, False, None]),
            "u": rng.choice([{"c": rng.choice(["de", "fr"]), "n": rng.randrange(3)}, None]),
        }
        event = {key: value for key, value in event.items() if value is not None or rng.random() < 0.5}
        events.append({"id": number, "ts": at.astimezone(zone).isoformat().replace("+00:00", "Z"), **event})
    return events


def write_lines(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))


def read_lines(path):
    """Leaves out a last line that is still being written."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def headgate(folder, *arguments):
    environment = {**os.environ, "HEADGATE_SOCKET": str(folder / "socket")}
    done = subprocess.run(
        [BINARY, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_pipeline(folder, source, queries, **options):
    sinks = {
        f"out{place}": {"type": "file", "from": f"q{place}", "path": f"out{place}"} for place in range(len(queries))
    }
    pipeline = {
        "sources": {"t": source},
        "operators": {f"q{place}": {"type": "sql", "query": query, **options} for place, query in enumerate(queries)},
        "sinks": {**sinks, "copy": {"type": "file", "from": "t", "path": "copy"}},
    }
    (folder / "p.json").write_text(json.dumps(pipeline))


def run_finite(folder, events, queries, **options):
    folder.mkdir()
    write_lines(folder / "in", events)
    write_pipeline(folder, {"type": "file", "path": "in"}, queries, **options)
    headgate(folder, "run", "p.json")
    return [read_lines(folder / f"out{place}") for place in range(len(queries))]


def run_endless(folder, events, queries, seed, **options):
    """Feeds the events in batches of random sizes, and stops the daemon once it has read them all."""
    folder.mkdir()
    (folder / "in").touch()
    write_pipeline(folder, {"type": "file", "path": "in", "follow": True}, queries, **options)
    rng, sent = random.Random(seed), 0
    with subprocess.Popen([BINARY, "run", "p.json", "--socket", "socket"], cwd=folder) as daemon:
        try:
            while sent < len(events):
                batch = events[sent : sent + rng.choice([1, 2, 10, 60])]
                with (folder / "in").open("a") as file:
                    file.write("".join(json.dumps(event) + "\n" for event in batch))
                sent, deadline = sent + len(batch), time.monotonic() + 60
                while not (folder / "copy").exists() or (folder / "copy").read_bytes().count(b"\n") < sent:
                    assert time.monotonic() < deadline and daemon.poll() is None
                    time.sleep(0.002)
            daemon.send_signal(signal.SIGTERM)
            assert daemon.wait(60) == 0
        finally:
            daemon.kill()
    return [read_lines(folder / f"out{place}") for place in range(len(queries))]


def plain(value):
    """Leaves out what engines may spell differently: nulls, the last digits of a float, and `.0`."""
    if isinstance(value, dict):
        return {key: plain(member) for key, member in sorted(value.items()) if member is not None}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC).isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return float(f"{float(value):.9e}") + 0.0
    return value


def as_bag(rows):
    return sorted(json.dumps(plain(row)) for row in rows)


def fold(changelog):
    """Fails if a row is taken back that is not there."""
    rows = Counter()
    for change in changelog:
        row = json.dumps({key: value for key, value in change.items() if key != "@op"})
        rows[row] += -1 if change.get("@op") in ("-U", "-D") else 1
        assert rows[row] >= 0, change
    return [json.loads(row) for row in rows.elements()]


def oracle(folder, queries, **tables):
    """DuckDB's rows for each query."""
    with duckdb.connect() as db:
        db.sql("SET TimeZone = 'UTC'; CREATE MACRO count_true(x) AS count(*) FILTER (x)")
        for name, events in tables.items():
            write_lines(folder / "events", events)
            db.sql(f"CREATE TABLE {name} AS FROM read_ndjson('{folder / 'events'}', columns = {COLUMNS})")
        answers = [db.sql(query) for query in queries]
        return [[dict(zip(answer.columns, row, strict=True)) for row in answer.fetchall()] for answer in answers]


def assert_same(queries, found, expected):
    for query, own, theirs in zip(queries, found, expected, strict=True):
        assert as_bag(own) == as_bag(theirs), query
    assert sum(len(rows) > 1 for rows in expected) > len(queries) / 2
