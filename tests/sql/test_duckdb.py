"""Random queries give DuckDB's rows: at the end of finite input, and as a changelog or windows over endless input."""

import os
from datetime import datetime

import pytest
from queries import Maker
from support import DISORDER, assert_same, fold, make_events, oracle, run_endless, run_finite

SEEDS = range(int(os.environ.get("SEEDS", "4")))


@pytest.mark.parametrize("seed", SEEDS)
def test_queries_and_their_folded_changelogs(tmp_path, seed):
    maker, events = Maker(seed), make_events(seed, 300)
    ours, theirs = zip(*(maker.unwindowed() for _ in range(100)), strict=True)
    expected = oracle(tmp_path, theirs, t=events)
    assert_same(ours, run_finite(tmp_path / "finite", events, ours), expected)
    changelogs = run_endless(tmp_path / "endless", events, ours, seed)
    assert_same(ours, map(fold, changelogs), expected)
    assert {change.get("@op") for changes in changelogs for change in changes} == {None, "+I", "-U", "+U", "-D"}


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_that_are_held_and_windows_that_close(tmp_path, seed):
    maker, events, lateness = Maker(seed), make_events(seed, 300), f"{DISORDER + 1}s"
    ours, theirs = zip(*(maker.windowed() for _ in range(60)), strict=True)
    expected = oracle(tmp_path, theirs, t=events)
    assert_same(ours, run_finite(tmp_path / "held", events, ours), expected)
    assert_same(ours, run_finite(tmp_path / "closing", events, ours, lateness=lateness), expected)
    assert_same(ours, run_endless(tmp_path / "endless", events, ours, seed, lateness=lateness), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_which_events_are_late_does_not_depend_on_batches(tmp_path, seed):
    maker, events = Maker(seed), make_events(seed, 300)
    counts = "SELECT count(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND) GROUP BY window_end"
    queries = [counts] + [maker.windowed()[0] for _ in range(40)]
    at_once = run_finite(tmp_path / "once", events, queries, lateness="10s")
    assert_same(queries, run_endless(tmp_path / "pieces", events, queries, seed, lateness="10s"), at_once)
    times = [datetime.fromisoformat(event["ts"]).timestamp() for event in events]
    timely = sum(time // 30 * 30 + 30 > max(times[:place], default=0) - 10 for place, time in enumerate(times))
    assert sum(row["n"] for row in at_once[0]) == timely < len(events)
