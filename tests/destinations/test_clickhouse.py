"""The `clickhouse` sink against an old server and against today's engine."""

import uuid
from types import SimpleNamespace

import pytest
from clickhouse import DebianServer, PresentEngine
from contract import Contract, follow, holds, numbered
from harness import until

COLUMNS = "id Int32, timestamp DateTime, service String, message String"


@pytest.fixture(scope="module")
def old_server():
    with DebianServer() as server:
        yield server


@pytest.fixture(scope="module")
def engine():
    with PresentEngine() as server:
        yield server


@pytest.fixture(params=["old_server", "engine"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def table():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture
def destination(server, table):
    server.sql(f"CREATE TABLE {table} ({COLUMNS}) ENGINE = MergeTree ORDER BY id")
    return SimpleNamespace(
        server=server,
        port=server.port,
        password=server.password,
        sink={
            "type": "clickhouse",
            "url": "http://127.0.0.1:${port}",
            "auth": {"user": server.user_name, "password": "$password"},
            "table": table,
            "batch": {"timeout": "100ms"},
            "retry": {"max_backoff": "500ms"},
        },
        bad_event={"id": "seven"},
        bad_event_reason="Cannot parse",
        wrong_password_reason="password",
        ids=lambda: [row["id"] for row in server.rows(f"SELECT id FROM {table}")],
        is_exactly_once=False,
    )


class TestClickHouse(Contract):
    pass


def insert(daemon, server, events, **options):
    """Gives the events on `err`."""
    auth = {"user": server.user_name, "password": server.password}
    sink = {"type": "clickhouse", "from": "in", "url": server.url, "auth": auth, **options}
    sinks = {"out": sink, "dead": {"type": "stdout", "from": "out.err"}}
    return daemon.run({"sources": {"in": {"type": "stdin"}}, "sinks": sinks}, events)


def test_names_and_values_stay_text_and_times_keep_their_zone(daemon, server, table):
    server.sql(f"CREATE DATABASE `{table} d`")
    server.sql(f"CREATE TABLE `{table} d`.`a\\`; b\\\\` ({COLUMNS}) ENGINE = MergeTree ORDER BY id")
    event = {"id": 1, "timestamp": "2026-01-01T02:00:00.123+02:00", "message": '\'); DROP TABLE t\n{"id":2} é'}
    assert insert(daemon, server, [event], database=f"{table} d", table="a`; b\\") == []
    rows = server.rows(f"SELECT id, toUnixTimestamp(timestamp) AS at, message FROM `{table} d`.`a\\`; b\\\\`")
    assert rows == [{"id": 1, "at": 1_767_225_600, "message": event["message"]}]


def test_a_missing_table_holds_the_events_until_it_is_there(daemon, destination, server, table):
    server.sql(f"RENAME TABLE {table} TO {table}_away")
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 10))
    until(lambda: "Code: 60" in daemon.error("out"))
    server.sql(f"RENAME TABLE {table}_away TO {table}")
    holds(destination, 10)
    assert daemon.read("dead.jsonl") == []


OLD_TYPES = {
    "Int32": (1, ["x", [1], {"a": 1}]),
    "Float64": (1.5, ["x"]),
    "DateTime": ("2026-01-01T00:00:00Z", ["never", [1]]),
    "Date": ("2026-01-01", [[1]]),
    "FixedString(2)": ("ab", ["abc"]),
    "Enum8('a' = 1)": ("a", ["b"]),
    "Array(Int32)": ([1], [1, ["x"]]),
    "Decimal(5, 2)": (1.5, [1e10, "x"]),
    "UUID": (str(uuid.UUID(int=1)), ["x"]),
}
NEW_TYPES = {
    "Bool": (True, ["maybe"]),
    "IPv4": ("10.0.0.1", ["x"]),
    "IPv6": ("::1", ["x"]),
    "Map(String, Int32)": ({"a": 1}, [[1], {"a": "x"}]),
    "Tuple(Int32, Int32)": ([1, 2], [[1]]),
    "DateTime64(3)": ("2026-01-01T00:00:00.123Z", ["never"]),
    "JSON": ({"a": 1}, [[1]]),
    "Int32, CONSTRAINT small CHECK v < 10": (1, [10]),
    "String, n Int32 MATERIALIZED toInt32(v)": ("1", ["x"]),
    "Int32, n Int32 MATERIALIZED intDiv(1, v)": (1, [0]),
}


def test_a_bad_value_of_any_type_costs_only_its_event(daemon, server, table):
    types = OLD_TYPES | (NEW_TYPES if isinstance(server, PresentEngine) else {})
    for number, (kind, (good, bad)) in enumerate(types.items()):
        server.sql(f"CREATE TABLE {table}{number} (v {kind}) ENGINE = MergeTree ORDER BY tuple()")
        dead = insert(daemon, server, [{"v": value} for value in [good, *bad, good]], table=f"{table}{number}")
        assert [error["event"]["v"] for error in dead] == bad, kind
        assert len(server.rows(f"SELECT v FROM {table}{number}")) == 2, kind


def test_equal_requests_are_not_taken_for_repeats(daemon, engine, table):
    settings = "SETTINGS non_replicated_deduplication_window = 100"
    engine.sql(f"CREATE TABLE {table} (id Int32) ENGINE = MergeTree ORDER BY id {settings}")
    for _ in range(2):
        assert insert(daemon, engine, [{"id": 1}] * 3, table=table, batch={"max_events": 1}) == []
    assert len(engine.rows(f"SELECT id FROM {table}")) == 6


def test_a_request_for_too_many_partitions_is_halved(daemon, engine, table):
    engine.sql(f"CREATE TABLE {table} (id Int32) ENGINE = MergeTree PARTITION BY id ORDER BY id")
    assert insert(daemon, engine, [{"id": n} for n in range(150)], table=table) == []
    assert sorted(row["id"] for row in engine.rows(f"SELECT id FROM {table}")) == list(range(150))
