"""The example plugins for NATS JetStream and Redis Streams, against the real servers."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import nats
import pytest
import redis
from harness import ROOT, free_port, until
from server import Server

DURABLE = {"data_dir": "data", "checkpoint_interval": "100ms"}


class Listening(Server):
    def set_up(self):
        self.port = free_port()

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Nats(Listening):
    def command(self):
        return ["nats-server", "--jetstream", "--store_dir", ".", "--addr", "127.0.0.1", "--port", str(self.port)]

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def ask(self, work):
        async def run():
            async with await nats.connect(self.url) as connection:
                return await work(connection.jetstream())

        return asyncio.run(run())

    def publish(self, numbers):
        async def work(streams):
            for number in numbers:
                await streams.publish("jobs.new", json.dumps({"id": number}).encode(), headers={"Trace": "t"})

        self.ask(work)

    def unacknowledged(self):
        about = self.ask(lambda streams: streams.consumer_info("jobs", "headgate"))
        return about.num_pending + about.num_ack_pending

    def messages(self, stream):
        async def work(streams):
            count = (await streams.stream_info(stream)).state.messages
            return [await streams.get_msg(stream, place + 1) for place in range(count)]

        return self.ask(work)


class Redis(Listening):
    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nats")
    for package, name in [("source", "nats_in"), ("sink", "nats_out")]:
        command = ["go", "build", "-buildmode=c-shared", "-o", folder / f"{name}.so", f"./{package}"]
        subprocess.run(command, cwd=ROOT / "plugins/nats", check=True)
    return folder


@pytest.fixture
def jetstream(daemon, built):
    shutil.copytree(built, daemon.folder / "plugins")
    with Nats() as server:
        server.ask(lambda streams: streams.add_stream(name="jobs", subjects=["jobs.>"]))
        yield server


def swap(daemon, name):
    """Bytes at the end of a file make another version of it."""
    path = daemon.folder / "plugins" / name
    path.with_suffix(".new").write_bytes(path.read_bytes() + b"\n")
    path.with_suffix(".new").rename(path)
    done = daemon.call("reload")
    assert done.returncode == 0, done.stderr


def thread_count(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/task").iterdir()))


def ids(daemon):
    return [event["id"] for event in daemon.read("out.jsonl")]


def held_back(source, meta):
    """Its sink cannot write while `out.jsonl` is a folder."""
    return {
        "daemon": DURABLE,
        "variables": {"path": "out.jsonl"},
        "sources": {"jobs": {"type": "plugin", **source}},
        "operators": {"mark": {"type": "map", "from": "jobs", "set": {"meta": f"META('{meta}')"}}},
        "sinks": {"out": {"type": "file", "from": "mark", "path": "$path"}},
    }


def block_sink(daemon):
    (daemon.folder / "blocked").mkdir()
    daemon.set(path="blocked")


def test_jetstream_is_acknowledged_only_when_events_are_safe(daemon, jetstream):
    options = {"url": jetstream.url, "stream": "jobs", "ack_wait_seconds": 8}
    jetstream.publish(range(1000))
    daemon.start(held_back({"plugin": "nats_in", "options": options}, "nats"))
    until(lambda: len(ids(daemon)) >= 1000 and jetstream.unacknowledged() == 0)
    assert daemon.read("out.jsonl")[0]["meta"] == {"subject": "jobs.new", "sequence": 1, "headers": {"Trace": ["t"]}}
    threads = thread_count(daemon)
    for first in range(1000, 1600, 100):
        jetstream.publish(range(first, first + 100))
        swap(daemon, "nats_in.so")
    until(lambda: set(ids(daemon)) == set(range(1600)) and jetstream.unacknowledged() == 0)
    # A Go plugin runs in a worker, so its versions leave no threads in the daemon.
    until(lambda: thread_count(daemon) <= threads + 3)

    block_sink(daemon)
    read = daemon.metric("headgate_events_out_total", node="jobs", port="out")
    jetstream.publish(range(1600, 1700))
    until(lambda: daemon.metric("headgate_events_out_total", node="jobs", port="out") >= read + 100)
    until(lambda: daemon.metric("headgate_checkpoint_age_seconds", node="jobs") > 0.5)
    assert jetstream.unacknowledged() == 100
    daemon.kill()
    shutil.rmtree(daemon.folder / "data")
    daemon.start()
    until(lambda: set(ids(daemon)) == set(range(1700)) and jetstream.unacknowledged() == 0)

    jetstream.kill()
    until(lambda: daemon.error("jobs"))
    jetstream.start()
    jetstream.publish([1700])
    until(lambda: 1700 in ids(daemon) and not daemon.error("jobs"))
    daemon.stop()


def test_the_jetstream_sink_waits_for_its_stream_and_rejects_single_events(daemon, jetstream):
    sink = {"type": "plugin", "from": "logs", "plugin": "nats_out", "key": "{{ level }}"}
    sink |= {"options": {"url": jetstream.url, "subject": "logs"}, "retry": {"max_backoff": "200ms"}}
    daemon.append("in.jsonl", [{"id": number, "level": "info"} for number in range(100)])
    daemon.append("in.jsonl", [{"id": -1, "level": "a b"}, {"id": -2, "level": "info", "text": "x" * 5000}])
    daemon.start(
        {
            "daemon": DURABLE,
            "sources": {"logs": {"type": "file", "path": "in.jsonl", "follow": True}},
            "sinks": {"out": sink, "dead": {"type": "file", "from": "out.err", "path": "dead.jsonl"}},
        }
    )
    until(lambda: "logs.info" in daemon.error("out"))
    jetstream.ask(lambda streams: streams.add_stream(name="logs", subjects=["logs.>"], max_msg_size=1000))
    until(lambda: len(daemon.read("dead.jsonl")) == 2)
    assert sorted(dead["event"]["id"] for dead in daemon.read("dead.jsonl")) == [-2, -1]
    for first, fault in [(100, lambda: swap(daemon, "nats_out.so")), (200, daemon.kill), (300, jetstream.kill)]:
        daemon.append("in.jsonl", [{"id": number, "level": "warn"} for number in range(first, first + 100)])
        fault()
        if daemon.process.poll() is not None:
            daemon.start()
    until(lambda: daemon.error("out"))
    jetstream.start()
    until(lambda: {json.loads(message.data)["id"] for message in jetstream.messages("logs")} == set(range(400)))
    assert {message.subject for message in jetstream.messages("logs")} == {"logs.info", "logs.warn"}
    daemon.stop()


def test_a_redis_stream_is_read_once_and_acknowledged_only_when_events_are_safe(daemon):
    (daemon.folder / "plugins").mkdir()
    shutil.copy(ROOT / "plugins/redis/redis_streams.py", daemon.folder / "plugins")
    with Redis() as server:
        client = redis.Redis(port=server.port, host="127.0.0.1", protocol=2)

        def add(numbers):
            for number in numbers:
                client.xadd("jobs", {"json": json.dumps({"id": number})})

        def pending():
            return client.xpending("jobs", "headgate")["pending"]

        options = {"url": f"redis://127.0.0.1:{server.port}", "stream": "jobs", "field": "json"}
        add(range(2500))
        daemon.start(
            held_back({"plugin": "redis_streams", "python": sys.executable, "options": options}, "redis.stream")
        )
        for first in range(2500, 2800, 100):
            add(range(first, first + 100))
            swap(daemon, "redis_streams.py")
        until(lambda: len(ids(daemon)) >= 2800 and pending() == 0)
        assert ids(daemon) == list(range(2800))
        assert daemon.read("out.jsonl")[0]["meta"] == "jobs"

        block_sink(daemon)
        add(range(2800, 2900))
        until(lambda: daemon.metric("headgate_events_out_total", node="jobs", port="out") == 2900)
        until(lambda: daemon.metric("headgate_checkpoint_age_seconds", node="jobs") > 0.5)
        assert pending() == 100
        daemon.kill()
        (daemon.folder / "blocked").rmdir()
        (daemon.folder / "blocked").symlink_to("out.jsonl")
        daemon.start()
        until(lambda: len(ids(daemon)) >= 2900 and pending() == 0)

        server.kill()
        until(lambda: daemon.error("jobs"))
        server.start()
        add([2900])
        until(lambda: 2900 in ids(daemon) and not daemon.error("jobs"))
        daemon.stop()
        assert ids(daemon) == list(range(2901))
