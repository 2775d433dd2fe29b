"""Exported pipelines give the same rows on Apache Flink, at parallelism 2. Run it under `tests/kafka/broker with`."""

import json
import os
import subprocess
import uuid

from queries import Maker
from support import DISORDER, ROOT, as_bag, headgate, make_events, read_lines, write_lines

QUERIES = [
    "SELECT id, upper(k) || '{0}''?' AS \"odd `name\", x / 4 AS part, u.c AS \"select\" FROM t WHERE f > $least OR k IN ($keys)",
    "SELECT k, count(*) AS n, count(DISTINCT g) AS d, sum(x) AS s, avg(x) AS mean, max(f) AS top FROM t GROUP BY k HAVING n > 3",
    "SELECT * EXCEPT (r) FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k, g ORDER BY ts DESC, id) AS r FROM t) WHERE r = 1",
    "SELECT window_start, window_end, u.c, count(*) AS n, sum(f) AS s FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))"
    " WHERE g > 0 GROUP BY window_start, window_end, u.c",
    "SELECT window_time, min(x) AS low FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '2' MINUTE))"
    " GROUP BY window_start, window_end",
    "SELECT id, window_start FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)) WHERE g = 1",
    "SELECT id, CAST(ts AS TIMESTAMP) + INTERVAL '90' SECOND AS later, date_trunc('hour', ts) AS hour, $names[k] AS name,"
    " round(f) AS r, concat(k, g) AS joined, left(md5(k), 4) AS h, starts_with(k, 'i') AS i, regexp_extract(ts, 'T(..)', 1) AS e FROM t",
]
SELF_JOIN = "SELECT a.id, b.id AS other, b.k FROM t a {} JOIN t b ON a.id % 50 = b.id % 60 AND a.f < b.f{}"
MINUTES = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))"
RELATIONAL = [
    *(SELF_JOIN.format(kind, "") for kind in ["", "LEFT", "RIGHT", "FULL"]),
    "SELECT a.id, b.id AS other FROM t a LEFT JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '5' SECOND",
    f"SELECT a.id, b.id AS other FROM {MINUTES} a JOIN {MINUTES} b"
    " ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end",
    "SELECT count(*) AS n FROM t a, t b WHERE a.k = b.k AND a.g = 1",
    "SELECT DISTINCT k, g FROM t",
    "SELECT t.id, n.item FROM t CROSS JOIN UNNEST(t.tags) AS n (item) WHERE n.item <> t.id",
    "SELECT id, ROW_NUMBER() OVER (PARTITION BY k ORDER BY f DESC, id) AS r FROM t QUALIFY r <= 3",
    "SELECT id, RANK() OVER (PARTITION BY k ORDER BY g) AS r FROM t QUALIFY r <= 30",
    "SELECT id FROM t QUALIFY DENSE_RANK() OVER (ORDER BY g DESC NULLS FIRST) <= 2",
    "SELECT k, count_if(ok) AS n, bool_or(ok) AS some, sum(DISTINCT g) AS s FROM t GROUP BY k",
    "SELECT id, hour(ts) AS h, dayofweek(ts) AS d, split_index(ts, ':', 1) AS m FROM t",
]
TIMES = [
    "2025-03-01T10:00:05Z",
    "2025-03-01T10:00:05.25+01:00",
    "2025-03-01T10:00:05+0100",
    "2025-03-01 10:00+01",
    "2025/03/01 10:00:05,123",
    "2025-03-01t10:00:05z",
    "2025-03-01 10:00:05 -0230",
    "2025-03-01",
]
SESSIONS = (
    "SELECT k, window_start, window_end, count(*) AS n"
    " FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '20' SECOND)) WHERE ok GROUP BY k, window_start, window_end"
)
BUILT_IN = {
    "keep": {"type": "filter", "from": "t", "where": "x > 0"},
    "edit": {"type": "map", "from": "keep", "set": {"k": "lower(k)", "big": "x > 100"}, "remove": ["f"]},
    "ways": {"type": "route", "from": ["edit", "keep.unmatched"], "routes": {"one": "g = 1", "good": "ok"}},
}


def compare(folder, source, operators, ports, *flags):
    folder.mkdir()
    pipeline = {
        "variables": {"least": 10.5, "keys": ["a", "it's"], "names": {"a": "Ann", "b": "Bo"}},
        "sources": {"t": source},
        "operators": operators,
        "sinks": {
            f"out{place}": {"type": "file", "from": port, "path": f"out{place}"} for place, port in enumerate(ports)
        },
    }
    (folder / "p.json").write_text(json.dumps(pipeline))
    (folder / "flink.sql").write_text(headgate(folder, "export", "p.json", "--dialect", "flink", *flags))
    headgate(folder, "run", "p.json")
    expected = [read_lines((folder / f"out{place}").rename(folder / f"own{place}")) for place in range(len(ports))]
    subprocess.run([ROOT / "tests/flink/run", folder / "flink.sql"], check=True, timeout=900)
    for place, port in enumerate(ports):
        found = [row for part in (folder / f"out{place}").glob("part-*") for row in read_lines(part)]
        assert as_bag(found) == as_bag(expected[place]), operators[port.split(".")[0]]
    assert sum(map(bool, expected)) > len(ports) * 0.7


def queried(queries, **options):
    return {f"q{place}": {"type": "sql", "query": query, **options} for place, query in enumerate(queries)}


def files(folder):
    events = make_events(1, 400)
    write_lines(folder / "a.jsonl", events[:200])
    write_lines(folder / "b.jsonl", events[200:])
    return {"type": "file", "path": str(folder / "*.jsonl")}


def test_filters_aggregates_deduplication_and_windows_from_files(tmp_path):
    operators = queried(QUERIES)
    compare(tmp_path / "p", files(tmp_path), operators | BUILT_IN, [*operators, "ways", "ways.one", "ways.good"])


def test_random_queries(tmp_path):
    maker = Maker(int(os.environ.get("SEED", "1")))
    windows = [query for query, _ in (maker.windowed() for _ in range(8)) if "SESSION" not in query]
    operators = queried([maker.unwindowed()[0] for _ in range(16)] + windows)
    compare(tmp_path / "p", files(tmp_path), operators, list(operators))


def test_joins_ranks_and_distinct_rows(tmp_path):
    write_lines(tmp_path / "t.jsonl", [{**event, "tags": [7, event["id"] % 3]} for event in make_events(1, 400)])
    operators = queried(RELATIONAL)
    compare(tmp_path / "p", {"type": "file", "path": str(tmp_path / "t.jsonl")}, operators, list(operators))


def test_each_spelling_of_a_time_is_the_same_instant(tmp_path):
    write_lines(tmp_path / "t.jsonl", [{"ts": time} for time in TIMES])
    source = {"type": "file", "path": str(tmp_path / "t.jsonl")}
    compare(tmp_path / "p", source, queried(["SELECT ts, epoch_ms(CAST(ts AS TIMESTAMP)) AS at FROM t"]), ["q0"])


def test_keys_and_headers_reach_the_next_topic(tmp_path):
    brokers, first, second = os.environ["KAFKA_BROKERS"], uuid.uuid4().hex, uuid.uuid4().hex
    topic = {"type": "kafka", "brokers": brokers}

    def write(name, source, sink, **operators):
        pipeline = {"sources": {"t": source}, "operators": operators, "sinks": {"out": {"from": "t", **sink}}}
        (tmp_path / name).write_text(json.dumps(pipeline))
        return name

    def reading(name):
        return {**topic, "topics": [name], "until": "end"}

    labelled = {**topic, "topic": first, "key": "id", "headers": {"twice": "{{ id * 2 }}"}}
    headgate(tmp_path, "run", write("fill.json", files(tmp_path), labelled))
    few = {"type": "filter", "from": "t", "where": "id < 3"}
    copy = write("copy.json", reading(first), {**topic, "from": "few", "topic": second}, few=few)
    script = headgate(tmp_path, "export", copy, "--dialect", "flink", "--sample", "t=a.jsonl")
    (tmp_path / "flink.sql").write_text(script)
    subprocess.run([ROOT / "tests/flink/run", tmp_path / "flink.sql"], check=True, timeout=900)
    shown = {"type": "sql", "query": "SELECT id, META('kafka.key') AS key, META('kafka.headers') AS headers FROM t"}
    headgate(
        tmp_path, "run", write("read.json", reading(second), {"type": "file", "from": "q", "path": "out"}, q=shown)
    )
    expected = [{"id": n, "key": str(n), "headers": [{"key": "twice", "value": str(2 * n)}]} for n in range(3)]
    assert as_bag(read_lines(tmp_path / "out")) == as_bag(expected)


def test_sessions_from_files(tmp_path):
    compare(tmp_path / "p", files(tmp_path), queried([SESSIONS]), ["q0"])


def test_windows_with_watermarks_from_kafka(tmp_path):
    brokers, topic = os.environ["KAFKA_BROKERS"], uuid.uuid4().hex
    sink = {"type": "kafka", "from": "t", "brokers": brokers, "topic": topic, "key": "0"}
    (tmp_path / "fill.json").write_text(json.dumps({"sources": {"t": files(tmp_path)}, "sinks": {"topic": sink}}))
    headgate(tmp_path, "run", "fill.json")
    source = {"type": "kafka", "brokers": brokers, "topics": [topic], "until": "end"}
    operators = queried([SESSIONS, *QUERIES[3:5]], lateness=f"{DISORDER + 1}s")
    compare(tmp_path / "p", source, operators, list(operators), "--sample", f"t={tmp_path / 'a.jsonl'}")
