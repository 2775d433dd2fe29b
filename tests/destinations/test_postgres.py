"""The `postgres` sink against PostgreSQL."""

import random
import subprocess
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer
from contract import Contract, ends_with_all, follow, holds, numbered
from harness import until
from postgres import PASSWORD, Postgres


@pytest.fixture(scope="module")
def running():
    with Postgres() as server:
        server.sql("CREATE ROLE writers")
        for user in "writer", "encrypted", "plain", "certified":
            server.sql(f"CREATE USER {user} PASSWORD '{PASSWORD}' IN ROLE writers")
        server.sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO writers")
        server.sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO writers")
        server.sql("ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO writers")
        yield server


@pytest.fixture
def server(running):
    running.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return running


def destination_in(server, key=None):
    server.sql(f"CREATE TABLE t (id int {'PRIMARY KEY' * bool(key)}, timestamp timestamptz, message text)")
    url = "postgres://writer:${password}@127.0.0.1:${port}/postgres"
    return SimpleNamespace(
        sink={"type": "postgres", "url": url, "table": "t", "key": key, "retry": {"max_backoff": "300ms"}},
        port=server.port,
        password=PASSWORD,
        bad_event={"id": 1_000_000, "message": "a\0b"},
        bad_event_reason="22P05",
        wrong_password_reason="password authentication failed",
        server=server,
        ids=lambda: [row["id"] for row in server.rows("SELECT id FROM t")],
        is_exactly_once=bool(key),
    )


@pytest.fixture
def destination(server):
    return destination_in(server)


class TestInserts(Contract):
    pass


class TestUpserts(Contract):
    @pytest.fixture
    def destination(self, server):
        return destination_in(server, key=["id"])


def sinks(server, source="in", **options):
    url = f"postgres://writer:{PASSWORD}@127.0.0.1:{server.port}/postgres"
    return {
        "out": {"type": "postgres", "from": source, "url": url, "table": "t", **options},
        "dead": {"type": "stdout", "from": "out.err"},
    }


def write(daemon, server, events, **options):
    """Gives the events that went to `err`."""
    return daemon.run({"sources": {"in": {"type": "stdin"}}, "sinks": sinks(server, **options)}, events)


def test_columns_that_an_event_lacks_keep_their_defaults(daemon, server):
    server.sql("""
        CREATE TABLE t (
            id int GENERATED ALWAYS AS IDENTITY, number serial, gone int, n int, unit text DEFAULT 'ms',
            twice int GENERATED ALWAYS AS (n * 2) STORED);
        ALTER TABLE t DROP gone""")
    events = [{"n": 1, "id": "theirs", "twice": "x", "other": "\0"}, {"other": 1}, {"n": 2, "unit": None}, {}]
    dead = write(daemon, server, events)
    assert [entry["event"] for entry in dead] == [{"other": 1}, {}]
    assert "no field with the name of a column" in dead[0]["error"]
    assert write(daemon, server, [{"id": 50, "n": 3, "unit": "s"}], columns=["id", "n"]) == []
    assert server.rows("SELECT * FROM t ORDER BY n") == [
        {"id": 1, "number": 1, "n": 1, "unit": "ms", "twice": 2},
        {"id": 2, "number": 2, "n": 2, "unit": None, "twice": 4},
        {"id": 50, "number": 3, "n": 3, "unit": "ms", "twice": 6},
    ]


@pytest.mark.parametrize(
    "sql_type, cases",
    [
        ("bigint", [(2**63 - 1, "9223372036854775807"), (7.0, "7"), ("8", "8"), (7.5, None), (2**63, None)]),
        ("numeric(40, 2)", [(10**30 + 1, f"{10**30 + 1}.00"), ("0.1", "0.10"), (1e39, None)]),
        ("varchar(3)", [("abc", "abc"), ("abcd", None), (12, "12")]),
        ("text", [("'); DROP TABLE t; --\\\"é", "'); DROP TABLE t; --\\\"é"), ([1], "[1]"), ("\0", None)]),
        ("int[]", [([1, None], "{1,NULL}"), ([[1], [2]], "{{1},{2}}"), ([], "{}"), (["x"], None), (1, None)]),
        ("text[]", [(["a,b", '"'], '{"a,b","\\""}')]),
        ("jsonb", [({"a": [1]}, '{"a": [1]}'), ("text", '"text"'), (1.5, "1.5"), ({"a": "\0"}, None)]),
        ("boolean", [(True, "true"), ("maybe", None)]),
        ("tsvector", [("a b", "'a' 'b'"), ("'open", None)]),
        ("date", [("2026-01-02", "2026-01-02"), (86_400_000, "1970-01-02")]),
        *(
            (
                sql_type,
                [
                    ("2026-01-01T09:00:00.123456+09:00", f"2026-01-01 00:00:00.123456{zone}"),
                    ("2026-01-01T00:00:00Z", f"2026-01-01 00:00:00{zone}"),
                    ("2026-01-01 00:00:00", f"2026-01-01 00:00:00{zone}"),
                    (1_767_225_600_500, f"2026-01-01 00:00:00.5{zone}"),
                    ("soon", None),
                    (1e300, None),
                ],
            )
            for sql_type, zone in [("timestamptz", "+00"), ("timestamp", "")]
        ),
    ],
)
def test_a_value_is_stored_as_its_type_or_costs_only_its_event(daemon, server, sql_type, cases):
    server.sql(f"CREATE TABLE t (id int, v {sql_type})")
    write(daemon, server, [{"id": n, "v": value} for n, (value, _) in enumerate(cases)])
    stored = {row["id"]: row["v"] for row in server.rows("SELECT id, v::text FROM t")}
    assert [stored.get(n) for n in range(len(cases))] == [text for _, text in cases]


def test_odd_names_stay_names(daemon, server):
    table = '"My.Schema"."a ""b""; --"'
    server.sql(f'CREATE SCHEMA "My.Schema"; CREATE TABLE {table} ("Select" int PRIMARY KEY, "x"" $1" text, r text)')
    events = [{"Select": 1, 'x" $1': "old", "r": "kept"}, {"Select": 1, 'x" $1': "new"}]
    assert write(daemon, server, events, table=table, key=["Select"]) == []
    assert server.rows(f"SELECT * FROM {table}") == [{"Select": 1, 'x" $1': "new", "r": "kept"}]
    server.sql('CREATE TABLE "Plain Words" (id int)')
    assert write(daemon, server, [{"id": 1}], table="public.Plain Words") == []
    assert server.rows('SELECT * FROM "Plain Words"') == [{"id": 1}]


def test_constraints_and_triggers_cost_only_their_rows(daemon, server):
    server.sql("""
        CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED CHECK (id <> 3), name text NOT NULL);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not five''; END';
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (new.id = 5) EXECUTE FUNCTION f()""")
    dead = write(daemon, server, [*({"id": n, "name": "x"} for n in [0, 1, 1, 3, 4, 5, 6]), {"id": 7}])
    assert [entry["error"][-6:-1] for entry in dead] == ["23505", "23514", "P0001", "23502"]
    assert [row["id"] for row in server.rows("SELECT id FROM t ORDER BY id")] == [0, 1, 4, 6]


def test_upserts_keep_the_values_that_an_event_lacks(daemon, server):
    server.sql("CREATE TABLE t (a int, b text, x int NOT NULL, y int DEFAULT -1, z int, PRIMARY KEY (a, b))")
    chance, events, bad, rows = random.Random(1), [], [], {}
    for n in range(1_500):
        key = {"a": chance.randrange(8), "b": chance.choice(["", "1", "é"])}
        values = {name: n for name in "xyz" if chance.random() < 0.5}
        events.append(key | values | {"a": chance.choice([int, float, str])(key["a"])})
        if (place := tuple(key.values())) in rows or "x" in values:
            rows.setdefault(place, key | {"y": -1, "z": None}).update(values)
        else:
            bad.append(events[-1])
    dead = write(daemon, server, [*events, {"a": 1, "x": 1}], key=["a", "b"], batch={"max_events": 300})
    assert server.rows("SELECT * FROM t ORDER BY a, b") == [rows[place] for place in sorted(rows)]
    assert [entry["event"] for entry in dead] == [*bad, {"a": 1, "x": 1}]
    assert "`b` is NULL" in dead[-1]["error"]


@pytest.mark.parametrize("required", ["", "NOT NULL"])
def test_two_spellings_of_one_key_apply_in_order(daemon, server, required):
    server.sql(f"CREATE TABLE t (id uuid PRIMARY KEY, n int, name text {required})")
    name = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    assert write(daemon, server, [{"id": name, "name": "x"}], key=["id"]) == []
    events = [{"id": name, "n": 1}, {"id": name.upper(), "n": 2}, {"id": name.replace("-", ""), "n": 3}]
    assert write(daemon, server, events, key=["id"]) == []
    assert server.rows("SELECT n FROM t") == [{"n": 3}]


def follow_totals(daemon, server, **options):
    query = "SELECT shop, sum(price) AS total FROM orders GROUP BY shop HAVING sum(price) > 0"
    outputs = sinks(server, "totals", **options)
    outputs["dead"] |= {"type": "file", "path": "dead.jsonl"}
    daemon.append("in.jsonl", [])
    daemon.start(
        {
            "sources": {"orders": {"type": "file", "path": "in.jsonl", "follow": True}},
            "operators": {"totals": {"type": "sql", "query": query}},
            "sinks": outputs,
        }
    )


def test_a_changelog_leaves_the_current_rows(daemon, server):
    server.sql("CREATE TABLE t (shop int PRIMARY KEY, total int, note text)")
    follow_totals(daemon, server, key=["shop"], batch={"timeout": "300ms"})
    daemon.append("in.jsonl", [{"shop": 9, "price": 1}])
    until(lambda: server.rows("SELECT * FROM t"))
    server.sql("UPDATE t SET note = 'kept'")
    chance, totals = random.Random(2), {9: 1}
    for _ in range(40):
        orders = [{"shop": shop, "price": chance.randint(-3, 3)} for shop in range(6)] + [{"shop": 9, "price": 1}]
        daemon.append("in.jsonl", orders)
        for order in orders:
            totals[order["shop"]] = totals.get(order["shop"], 0) + order["price"]
        # The pause makes each turn a batch of its own, so that a request holds several changes of each key.
        time.sleep(0.03)
    wanted = [{"shop": shop, "total": total} for shop, total in sorted(totals.items()) if total > 0]
    until(lambda: server.rows("SELECT shop, total FROM t ORDER BY shop") == wanted)
    daemon.append("in.jsonl", [{"shop": shop, "price": -1_000} for shop in range(6)])
    until(lambda: server.rows("SELECT * FROM t") == [{"shop": 9, "total": 41, "note": "kept"}])
    daemon.stop()
    assert daemon.read("dead.jsonl") == []


def test_a_tombstone_deletes_the_row_that_its_kafka_key_names(daemon, server):
    server.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 4)")
    producer = Producer({"test.mock.num.brokers": 1})
    [broker] = producer.list_topics(timeout=60).brokers.values()
    for key, value in [("1", None), ('{ "id": 2 }', None), ("3", None), ("3", '{"id": 3}'), (None, None), ("x", None)]:
        producer.produce("changes", key=key, value=value, partition=0)
    assert producer.flush(60) == 0
    source = {"type": "kafka", "brokers": f"{broker.host}:{broker.port}", "topics": ["changes"], "until": "end"}
    keyless, misspelt = daemon.run({"sources": {"in": source}, "sinks": sinks(server, key=["id"])})
    assert "no Kafka key" in keyless["error"]
    assert "22P02" in misspelt["error"]
    assert server.rows("SELECT id FROM t ORDER BY id") == [{"id": 3}, {"id": 4}]


def test_without_a_key_a_retraction_needs_a_column_for_its_kind(daemon, server):
    server.sql("CREATE TABLE t (shop int, total int)")
    follow_totals(daemon, server)
    for price in 1, -1:
        daemon.append("in.jsonl", [{"shop": 1, "price": price}])
        until(lambda: server.rows("SELECT * FROM t"))
    assert "needs `key`" in until(lambda: daemon.read("dead.jsonl"))[0]["error"]
    server.sql('TRUNCATE t; ALTER TABLE t ADD "@op" text')
    for price in 1, -1:
        daemon.append("in.jsonl", [{"shop": 1, "price": price}])
        until(lambda: server.rows("SELECT * FROM t"))
    until(lambda: server.rows('SELECT "@op" FROM t') == [{"@op": "+I"}, {"@op": "-D"}])


@pytest.mark.parametrize(
    "fault, options, reason, cure",
    [
        ("ALTER TABLE t RENAME TO u", {}, "42P01", "ALTER TABLE u RENAME TO t"),
        ("REVOKE ALL ON t FROM writers", {}, "42501", "GRANT INSERT ON t TO writers"),
        ("", {"key": ["id"]}, "42P10", "CREATE UNIQUE INDEX ON t (id)"),
        ("", {"columns": ["id", "service"]}, 'no column "service"', "ALTER TABLE t ADD service text"),
        (
            "CREATE SEQUENCE s MAXVALUE 2; ALTER TABLE t ADD n int DEFAULT nextval('s')",
            {},
            "2200H",
            "ALTER SEQUENCE s NO MAXVALUE",
        ),
        ("ALTER USER writer SET default_transaction_read_only = on", {}, "25006", "ALTER USER writer RESET ALL"),
    ],
)
def test_a_fault_of_the_set_up_holds_the_events(daemon, server, destination, fault, options, reason, cure):
    server.sql(fault)
    destination.sink |= options
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 100))
    until(lambda: reason in daemon.error("out"))
    server.sql(cure)
    ends_with_all(daemon, destination, 100)


def test_an_altered_table_is_noticed(daemon, server, destination):
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 1))
    holds(destination, 1)
    server.sql("ALTER TABLE t DROP message, ADD service text, ALTER id TYPE bigint")
    daemon.append("in.jsonl", numbered(1, 2))
    ends_with_all(daemon, destination, 2)
    assert server.rows("SELECT service FROM t ORDER BY id") == [{"service": None}, {"service": "s1"}]


def test_attempts_on_a_locked_table_end_on_both_sides(daemon, server, destination):
    destination.sink["timeout"] = "500ms"
    follow(daemon, destination)
    with subprocess.Popen(server.psql(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as locker:
        print("BEGIN; LOCK t; SELECT 'locked';", file=locker.stdin, flush=True)
        assert locker.stdout.readline() == "locked\n"
        daemon.append("in.jsonl", numbered(0, 100))
        until(lambda: daemon.metric("headgate_sink_requests_total", outcome="failed") >= 5)
        assert len(server.rows("SELECT pid FROM pg_stat_activity WHERE application_name = 'headgate'")) <= 2
    ends_with_all(daemon, destination, 100, may_repeat=True)


@pytest.mark.parametrize(
    "user, host, query, tls, reason",
    [
        ("encrypted", "127.0.0.1", "", None, None),
        ("plain", "127.0.0.1", "", None, None),
        ("encrypted", "127.0.0.1", "sslmode=disable", None, "no encryption"),
        ("plain", "127.0.0.1", "sslmode=require", None, "SSL encryption"),
        ("encrypted", "127.0.0.1", "sslmode=require&channel_binding=require", None, None),
        ("encrypted", "127.0.0.1", "sslmode=require", {"ca": "other-ca.pem"}, "certificate verify failed"),
        ("encrypted", "127.0.0.1", "sslmode=verify-ca", {"ca": "ca.pem"}, None),
        ("encrypted", "127.0.0.1", "sslmode=verify-full", {"ca": "ca.pem"}, "mismatch"),
        ("encrypted", "127.0.0.1", "", {"ca": "ca.pem"}, "mismatch"),
        ("encrypted", "localhost", "hostaddr=127.0.0.1&sslmode=verify-full", {"ca": "ca.pem"}, None),
        ("encrypted", "localhost", "hostaddr=127.0.0.1&sslmode=verify-full", None, "certificate verify failed"),
        ("certified", "127.0.0.1", "sslmode=require", {"cert": "certified.pem", "key": "certified.key"}, None),
        ("certified", "127.0.0.1", "sslmode=require", None, "client certificate"),
        ("writer", None, "sslmode=require", None, None),
    ],
)
def test_sslmode_means_what_it_means_to_libpq(daemon, server, destination, user, host, query, tls, reason):
    if host:
        destination.sink["url"] = f"postgres://{user}:{PASSWORD}@{host}:{server.port}/postgres?{query}"
    else:
        parameters = f"host={server.folder}&port={server.port}&user={user}&password={PASSWORD}"
        destination.sink["url"] = f"postgres:///postgres?{parameters}&{query}"
    destination.sink["tls"] = tls and {option: str(server.folder / name) for option, name in tls.items()}
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 10))
    if reason:
        assert reason in until(lambda: daemon.error("out"))
        assert destination.ids() == []
    else:
        ends_with_all(daemon, destination, 10)
