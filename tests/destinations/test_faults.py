"""The fault run on real servers: Kafka, S3, the systemd journal and a loop feed Kafka, PostgreSQL and S3.

`FAULTS` sets how many things go wrong, and `SEED` which.
"""

import gzip
import json
import os
import random
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter

import pytest
from harness import ENVIRONMENT, ROOT, lines, until
from postgres import PASSWORD, Postgres
from relay import Relay
from seaweedfs import SeaweedFS

DISK_MODEL = ROOT / "tests/blackbox/faults"
SOURCES = ["kafka", "s3", "journal", "loop"]
PER_TURN = 5
# `n` counts each source's events, so it equals `id` only if the state has seen each event once, in order.
NUMBER = """
parts = split!(.message, ":")
. = {"source": parts[0], "id": to_int!(parts[1]), "n": state}
state = state + 1
"""


class Job:
    def __init__(self, daemon, kafka, postgres, s3, relay):
        self.daemon, self.kafka, self.postgres, self.s3, self.relay = daemon, kafka, postgres, s3, relay
        self.topics = {name: kafka.topic(1 if name == "in" else 2) for name in ["in", "once", "plain"]}
        self.count, self.variant, self.value = 0, 0, 0
        postgres.sql(f"CREATE USER writer SUPERUSER PASSWORD '{PASSWORD}'")
        postgres.sql("CREATE TABLE once (source text, id int, n int); CREATE TABLE plain (LIKE once)")
        postgres.sql("CREATE TABLE totals (source text PRIMARY KEY, events int)")
        for folder in "journal", "inbox", "disk", "disk.synced":
            (daemon.folder / folder).mkdir()
        importer = ["/usr/lib/systemd/systemd-journal-remote", f"--output={daemon.folder}/journal/a.journal", "-"]
        self.journal = subprocess.Popen(importer, stdin=subprocess.PIPE, text=True, bufsize=1)
        self.boot, self.library = uuid.uuid4().hex, daemon.folder / "disk.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", DISK_MODEL / "disk.c", "-o", self.library], check=True)
        daemon.env |= {"LD_PRELOAD": str(self.library), "MODELLED_DISK": str(daemon.folder / "disk")}

    def pipeline(self):
        s3 = self.s3.options(endpoint=f"http://127.0.0.1:{self.relay.port}")
        url = f"postgres://writer:{PASSWORD}@127.0.0.1:{self.postgres.port}/postgres"
        buffer = {"max_size": f"{256 + self.variant}KiB", "when_full": ["block", "disk"][self.variant % 2]}
        plain = {"from": "numbered", "buffer": buffer}
        once, table = {**plain, "delivery": "exactly_once"}, {"type": "postgres", "url": url}
        eager = {"retry": {"max_backoff": "100ms"}, "batch": {"timeout": "50ms"}}
        sized = {"max_event_size": f"{1 + self.variant}MiB"}
        objects = {"type": "file", "path": "s3://logs/in/*", "follow": True, "poll_interval": "300ms", "s3": s3}
        archive = {"type": "archive", "to": "s3://logs/out", "roll": {"max_age": "1s"}, "s3": s3}
        return {
            "daemon": {"data_dir": "disk/data", "checkpoint_interval": "200ms"},
            "variables": {"left": 0},
            "sources": {
                "topic": self.kafka.node(topics=[self.topics["in"]], start="beginning"),
                "objects": {**objects, **sized},
                "journal": {"type": "journald", "directory": "journal", "start": "beginning"},
                "announced": {"type": "file", "path": "announced", "follow": True, **sized},
                "scan": {"type": "file", "path": "$file", "root": "inbox", "control": "each"},
            },
            "operators": {
                "each": {"type": "loop_start", "from": "announced", "per": "event", "init": "file = rows[0].path"},
                "done": {"type": "loop_end", "from": "scan", "loop": "each"},
                "all": {"type": "filter", "from": ["topic", "objects", "journal", "done"], "where": "$left >= 0"},
                "numbered": {
                    "type": "script",
                    "from": "all",
                    "key": "left(message, 2)",
                    "state": "0",
                    "script": NUMBER,
                },
                "counted": {"type": "sql", "query": "SELECT source, count(*) AS events FROM numbered GROUP BY source"},
            },
            "sinks": {
                "kafka_once": self.kafka.node(topic=self.topics["once"], **once),
                "kafka_plain": self.kafka.node(topic=self.topics["plain"], **plain),
                "postgres_once": {**table, "table": "once", **once},
                "postgres_plain": {**table, "table": "plain", **plain, **eager},
                "totals": {**table, "table": "totals", "from": "counted", "key": ["source"], **eager},
                "archive": {**archive, **plain},
                "dead": {"type": "file", "from": "*.err", "path": "dead"},
            },
        }

    def write(self):
        """Adds events to each source."""
        ids, name = range(self.count, self.count + PER_TURN), f"{self.count:08}"
        events = {source: [{"message": f"{source}:{number}"} for number in ids] for source in SOURCES}
        for event in events["kafka"]:
            self.kafka.producer.produce(self.topics["in"], json.dumps(event))
        self.s3.put("logs", f"in/{name}.gz", gzip.compress(lines(events["s3"]).encode()))
        for number, event in zip(ids, events["journal"], strict=True):
            times = f"__REALTIME_TIMESTAMP={1_767_225_600_000_000 + number}\n__MONOTONIC_TIMESTAMP={number + 1}"
            self.journal.stdin.write(f"{times}\n_BOOT_ID={self.boot}\nMESSAGE={event['message']}\n\n")
        self.daemon.append(f"inbox/{name}", events["loop"])
        self.daemon.append("announced", [{"path": f"inbox/{name}"}])
        self.count += PER_TURN

    def arrivals(self):
        """For each sink, how often each row has arrived."""
        files = [gzip.decompress(self.s3.get("logs", key)) for key in self.s3.keys("logs", "out/")]
        rows = {"archive_once": [json.loads(line) for file in files for line in file.splitlines()]}
        for name in "once", "plain":
            rows[f"kafka_{name}"] = self.kafka.events(self.topics[name])
            rows[f"postgres_{name}"] = self.postgres.rows(f"SELECT * FROM {name}")
        return {sink: Counter((row["source"], row["id"], row["n"]) for row in found) for sink, found in rows.items()}

    def differences(self):
        """A few of the rows that are missing or too many, for each sink that has any."""
        expected = Counter((source, number, number) for source in SOURCES for number in range(self.count))
        found = {}
        for sink, rows in self.arrivals().items():
            rows = rows if sink.endswith("once") else Counter(rows.keys())
            if rows != expected:
                found[sink] = {"missing": sorted(expected - rows)[:5], "too many": sorted(rows - expected)[:5]}
        totals = {row["source"]: row["events"] for row in self.postgres.rows("SELECT * FROM totals")}
        return found if totals == dict.fromkeys(SOURCES, self.count) else {**found, "totals": totals}


class Faults:
    """Each public method is a fault, after which the daemon is running."""

    def __init__(self, job, rng):
        self.job, self.daemon, self.rng = job, job.daemon, rng

    def kill(self):
        self.daemon.kill()
        self.daemon.start()

    def stop(self):
        self.daemon.stop()
        self.daemon.start()

    def power_cut(self):
        self.daemon.kill()
        command = [sys.executable, DISK_MODEL / "power_cut.py", self.job.library, str(self.rng.getrandbits(32))]
        subprocess.run(command, env=ENVIRONMENT | {"MODELLED_DISK": self.daemon.env["MODELLED_DISK"]}, check=True)
        self.daemon.start()

    def full_disk(self):
        (self.daemon.folder / "disk.full").touch()
        time.sleep(0.2 + self.rng.random() / 2)
        if is_killed := self.rng.random() < 0.5:
            self.daemon.kill()
        (self.daemon.folder / "disk.full").unlink()
        if is_killed:
            self.daemon.start()

    def reload(self):
        self.job.variant = self.rng.randrange(6)
        (self.daemon.folder / "p.new").write_text(json.dumps(self.job.pipeline()))
        (self.daemon.folder / "p.new").rename(self.daemon.folder / "p.json")
        done = self.daemon.call("reload")
        assert done.returncode == 0, done.stderr

    def set(self):
        self.job.value += 1
        self.daemon.set(left=self.job.value)

    def _meanwhile(self):
        time.sleep(self.rng.random() / 2)
        self.rng.choice([self.kill, self.power_cut, self.reload, self.set])()

    def postgres_crash(self):
        self.job.postgres.kill()
        self._meanwhile()
        self.job.postgres.start()

    def s3_outage(self):
        self.job.relay.cut()
        self._meanwhile()
        self.job.relay.mend()

    def broker_crash(self):
        self.job.kafka.restart()


ROUND = ["kill", "stop", "full_disk", "reload", "set", "postgres_crash", "s3_outage", *["power_cut"] * 3] * 3


@pytest.fixture
def job(daemon, kafka):
    with Postgres() as postgres, SeaweedFS() as s3, Relay(s3.port) as relay:
        job = Job(daemon, kafka, postgres, s3, relay)
        with job.journal:
            yield job


def test_no_fault_loses_or_miscounts_an_event_on_real_servers(job, daemon):
    count, seed = int(os.environ.get("FAULTS", len(ROUND) + 1)), int(os.environ.get("SEED", "1"))
    rng, order, is_over = random.Random(seed), [], threading.Event()
    while len(order) < count:
        order += rng.sample([*ROUND, "broker_crash"], len(ROUND) + 1)
    job.write()
    daemon.start(job.pipeline())
    until(lambda: not job.differences())

    def write():
        while not is_over.wait(0.2):
            job.write()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for name in order[:count]:
            # Some runs must last long enough for a transaction to commit.
            time.sleep(rng.random() * rng.choice([0.3, 0.3, 1.5]))
            print(f"fault: {name}", file=sys.stderr)
            getattr(Faults(job, rng), name)()
            assert daemon.process.poll() is None, name
        assert writer.is_alive()
    finally:
        is_over.set()
        writer.join()
    assert job.kafka.producer.flush(60) == 0
    # The assertion below says what differs, which a wait that fails would not.
    deadline = time.monotonic() + 120
    while job.differences() and time.monotonic() < deadline:
        time.sleep(1)
    daemon.stop()
    assert job.differences() == {}
    assert daemon.read("dead") == []
    print(f"seed {seed}: {count} faults {dict(Counter(order[:count]))}; {job.count * len(SOURCES)} events, all exact")
