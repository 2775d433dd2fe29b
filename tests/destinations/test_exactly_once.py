"""`delivery: exactly_once` on the `kafka`, `file` and `postgres` sinks."""

import gzip
import json
import random
import signal
import time
from types import SimpleNamespace

import pytest
import traps
from harness import until
from postgres import PASSWORD, Postgres


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        server.sql(f"CREATE USER writer SUPERUSER PASSWORD '{PASSWORD}'")
        yield server


@pytest.fixture
def in_postgres(postgres):
    postgres.sql("DROP SCHEMA IF EXISTS own CASCADE; CREATE SCHEMA own; CREATE TABLE own.t (id int, text varchar(5))")
    sink = {
        "type": "postgres",
        "url": f"postgres://writer:{PASSWORD}@127.0.0.1:{postgres.port}/postgres",
        "table": "own.t",
    }
    return SimpleNamespace(sink=sink, rows=lambda: postgres.rows("SELECT id FROM own.t"))


@pytest.fixture
def in_kafka(kafka):
    topic = kafka.topic(2, config={"max.message.bytes": "20000"})
    return SimpleNamespace(sink=kafka.node(topic=topic), rows=lambda: kafka.events(topic), topic=topic)


@pytest.fixture
def in_kafka_by_template(in_kafka):
    """The sink does not know such a topic's limits, so only the broker can refuse a record."""
    in_kafka.sink["topic"] = f"{in_kafka.topic[:5]}{{{{ '{in_kafka.topic[5:]}' || left(text, 0) }}}}"
    return in_kafka


@pytest.fixture
def in_file(daemon):
    return SimpleNamespace(sink={"type": "file", "path": "out"}, rows=lambda: daemon.read("out"))


@pytest.fixture
def in_files(daemon):
    def rows():
        try:
            return [
                json.loads(line)
                for path in daemon.folder.glob("out/*")
                for line in gzip.decompress(path.read_bytes()).splitlines()
            ]
        except EOFError:
            return []

    sink = {
        "type": "file",
        "path_template": "out/{{ id % 3 }}-{{ if(length(text) > 5, NULL, 'a') }}",
        "compression": "gzip",
    }
    return SimpleNamespace(sink=sink, rows=rows)


def ids(destination):
    return sorted(row["id"] for row in destination.rows())


def numbered(first, end):
    return [{"id": number, "text": "a"} for number in range(first, end)]


def pipeline(destination, follow=True, interval="30ms"):
    return {
        "daemon": {"data_dir": "data", "checkpoint_interval": interval},
        "sources": {"in": {"type": "file", "path": "in", "follow": follow}},
        "sinks": {
            "out": {**destination.sink, "from": "in", "delivery": "exactly_once"},
            "dead": {"type": "file", "from": "out.err", "path": "dead", "delivery": "exactly_once"},
        },
    }


@pytest.mark.parametrize("name", ["in_kafka", "in_file", "in_files", "in_postgres"])
def test_kills_at_random_moments_repeat_and_lose_nothing(daemon, request, name):
    destination, rng, count = request.getfixturevalue(name), random.Random(1), 0
    daemon.append("in", [])
    for turn in range(10):
        daemon.start(pipeline(destination))
        for step in range(rng.randrange(5, 40)):
            daemon.append("in", numbered(count, count := count + 20))
            time.sleep(0.005)
            if step == 0 and turn % 2:
                until(lambda count=count: count - 1 in ids(destination))
        daemon.kill()
    daemon.start()
    until(lambda: len(ids(destination)) >= count)
    daemon.stop()
    assert ids(destination) == list(range(count))


def test_a_kill_at_each_step_of_a_kafka_transaction(daemon, in_kafka):
    traps.prepare(daemon)
    steps = [(key, is_after) for key in traps.COMMIT_STEPS.values() for is_after in (False, True)]
    daemon.append("in", [])
    for turn, (key, is_after) in enumerate(steps):
        daemon.start(pipeline(in_kafka))
        until(lambda turn=turn: len(ids(in_kafka)) >= turn * 10)
        traps.arm(daemon, key, is_after, signal.SIGKILL)
        daemon.append("in", numbered(turn * 10, turn * 10 + 10))
        daemon.process.wait(60)
    daemon.run(pipeline(in_kafka, follow=False))
    assert ids(in_kafka) == list(range(len(steps) * 10))


@pytest.mark.parametrize("name", ["in_kafka", "in_kafka_by_template", "in_files", "in_postgres"])
def test_a_bad_event_costs_only_itself_and_a_finite_run_needs_no_interval(daemon, request, name):
    destination = request.getfixturevalue(name)
    daemon.append("in", [*numbered(0, 50), {"id": -1, "text": "x" * 30_000}, *numbered(50, 100)])
    daemon.run(pipeline(destination, follow=False, interval="1h"))
    assert ids(destination) == list(range(100))
    assert [entry["event"]["id"] for entry in daemon.read("dead")] == [-1]


def test_a_restart_of_postgres_repeats_nothing(daemon, in_postgres, postgres):
    daemon.append("in", numbered(0, 100))
    daemon.start(pipeline(in_postgres))
    until(lambda: len(ids(in_postgres)) == 100)
    postgres.kill()
    daemon.append("in", numbered(100, 200))
    until(lambda: "PostgreSQL" in daemon.error("out"))
    daemon.stop()
    postgres.start()
    daemon.run(pipeline(in_postgres, follow=False))
    assert ids(in_postgres) == list(range(200))
    assert len(postgres.rows("SELECT sink FROM own.headgate_commits")) == 1


def test_a_restored_backup_repeats_events_and_skips_none(daemon, in_kafka):
    daemon.append("in", numbered(0, 10))
    daemon.start(pipeline(in_kafka))
    until(lambda: len(ids(in_kafka)) == 10)
    assert daemon.call("backup", "saved").returncode == 0
    daemon.append("in", numbered(10, 20))
    until(lambda: len(ids(in_kafka)) == 20)
    daemon.stop()
    assert daemon.call("restore", "saved", "--data-dir", "data").returncode == 0
    daemon.append("in", numbered(20, 30))
    daemon.run(pipeline(in_kafka, follow=False))
    assert set(ids(in_kafka)) == set(range(30))


def test_it_needs_a_data_dir(daemon, in_file):
    (daemon.folder / "p.json").write_text(json.dumps({**pipeline(in_file), "daemon": {}}))
    done = daemon.call("run", "p.json")
    assert done.returncode == 2 and "set a `data_dir`" in done.stderr
