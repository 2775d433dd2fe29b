"""The `file` source with `s3://`, on SeaweedFS."""

import gzip
import io
import random
import uuid

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from harness import lines, until
from relay import Relay
from seaweedfs import REGION, SeaweedFS


@pytest.fixture(scope="module")
def server():
    with SeaweedFS() as server:
        yield server


class Folder:
    """A prefix that only one test uses."""

    def __init__(self, server):
        self.server, self.prefix = server, uuid.uuid4().hex
        self.url = f"s3://logs/{self.prefix}"

    def put(self, name, content):
        self.server.put("logs", f"{self.prefix}/{name}", content)

    def pipeline(self, glob="*", s3=None, **source):
        source = {"type": "file", "path": f"{self.url}/{glob}", "s3": self.server.options(**s3 or {}), **source}
        return {
            "daemon": {"data_dir": "data", "checkpoint_interval": "20ms"},
            "sources": {"in": source},
            "sinks": {
                "out": {"type": "file", "from": "in", "path": "out.jsonl"},
                "dead": {"type": "file", "from": "in.err", "path": "dead.jsonl"},
            },
        }


@pytest.fixture
def folder(server):
    return Folder(server)


FOLLOW = {"follow": True, "poll_interval": "50ms"}


def numbered(first, end):
    return lines({"id": n} for n in range(first, end)).encode()


def ids(daemon):
    return [int(event["id"]) for event in daemon.read("out.jsonl")]


def test_globs_choose_the_objects_and_each_is_read_once(daemon, folder):
    wanted = ["a b+é%2F.json", "day=1/a.json", "day=1/hour=2/a.log", "day=2/a.json"]
    for number, name in enumerate([*wanted, "day=1/a.txt", "day=1/.hidden.json", "debug.json", "day=3/a.json"]):
        folder.put(name, numbered(number, number + 1))
    folder.put("empty.json", b"")
    pipeline = folder.pipeline("**/*.{json,log}", exclude=["debug.*", f"{folder.url}/day=3/*"])
    pipeline["operators"] = {"named": {"type": "sql", "query": "SELECT id, META('file') AS file FROM \"in\""}}
    pipeline["sinks"]["out"]["from"] = "named"
    daemon.run(pipeline)
    assert daemon.read("out.jsonl") == [{"id": n, "file": f"{folder.url}/{name}"} for n, name in enumerate(wanted)]
    folder.put("new.json", numbered(4, 5))
    daemon.run(pipeline)
    assert ids(daemon) == list(range(5))


@pytest.mark.parametrize(
    "options, content, expected",
    [
        ({}, b'[{"a": 1},\n {"a": 2}]', [{"a": 1}, {"a": 2}]),
        ({"codec": "csv"}, "a;b\r\né;2".encode("utf-16"), [{"a": "é", "b": "2"}]),
        ({"codec": "text", "multiline": {"start": "^\\S"}}, b"a\n b\nc", [{"message": "a\n b"}, {"message": "c"}]),
        ({"codec": "bytes"}, b"\xff\n", [{"raw_base64": "/w=="}]),
    ],
)
def test_every_codec_plain_and_compressed(daemon, folder, options, content, expected):
    folder.put("plain", content)
    folder.put("gzip", gzip.compress(content))
    folder.put("zstd", pa.compress(content, "zstd", asbytes=True))
    daemon.run(folder.pipeline(**options))
    assert daemon.read("out.jsonl") == expected * 3


def test_parquet_that_was_uploaded_in_parts_and_is_read_by_columns(daemon, server, folder, monkeypatch):
    # pyarrow's AWS library must not ask the cloud's metadata service for its defaults.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    chance = random.Random(1)
    table = pa.table(
        {"id": range(400), **{name: [chance.randbytes(25_000).hex() for _ in range(400)] for name in "ab"}}
    )
    keys = {"access_key": server.access_key_id, "secret_key": server.secret_access_key}
    files = pyarrow.fs.S3FileSystem(endpoint_override=server.endpoint, region=REGION, **keys)
    folder.put("empty", b"")
    options = {"compression": "none", "write_batch_size": 10}
    pq.write_table(table, f"logs/{folder.prefix}/a.parquet", filesystem=files, **options)
    daemon.run(folder.pipeline(codec="parquet"))
    assert daemon.read("out.jsonl") == table.to_pylist()


def test_a_damaged_object_costs_only_its_rest(daemon, folder):
    folder.put("a.gz", gzip.compress(numbered(0, 10)) + gzip.compress(numbered(10, 20))[:12])
    folder.put("b", b"{\n" + numbered(10, 20))
    for _ in range(2):
        daemon.run(folder.pipeline())
    assert ids(daemon) == list(range(20))
    dead = daemon.read("dead.jsonl")
    assert [event["position"]["file"] for event in dead] == [f"{folder.url}/a.gz", f"{folder.url}/b"]
    assert "cut short or damaged" in dead[0]["error"]


def test_a_glob_that_matches_nothing_fails_a_finite_run(daemon, folder):
    folder.put("sub/a", numbered(0, 1))
    daemon.run(folder.pipeline("sub"), status=1)
    daemon.start(folder.pipeline("sub", **FOLLOW))
    until(lambda: "no object matches" in daemon.error("in"))


def as_csv(count):
    return b"id,text\n" + b"".join(b"%d,%060d\n" % (n, n) for n in range(count))


def as_parquet(count):
    file = io.BytesIO()
    pq.write_table(pa.table({"id": range(count), "text": ["0" * 60] * count}), file, row_group_size=70_000)
    return file.getvalue()


@pytest.mark.parametrize(
    "codec, content", [("csv", as_csv), ("csv", lambda count: gzip.compress(as_csv(count), 1)), ("parquet", as_parquet)]
)
def test_a_restart_goes_on_in_the_middle_of_an_object(daemon, folder, codec, content):
    """A second sink cannot deliver, which holds up the source until that sink is changed."""
    folder.put("a", content(300_000))
    held = folder.pipeline(codec=codec, **FOLLOW)
    with Relay(folder.server.port) as relay:
        relay.cut()
        sink = {"type": "http", "url": f"http://127.0.0.1:{relay.port}", "buffer": {"max_size": "1MiB"}}
        held["sinks"]["held"] = {"from": "in", **sink}
        daemon.start(held)
        until(lambda: ids(daemon) and daemon.error("held"))
        daemon.stop()
    assert 0 < len(ids(daemon)) < 300_000
    finite = folder.pipeline(codec=codec)
    finite["sinks"]["held"] = {"type": "discard", "from": "in"}
    daemon.run(finite)
    assert ids(daemon) == list(range(300_000))


def test_following_finds_new_and_replaced_objects_across_a_kill(daemon, folder):
    folder.put("m", numbered(100, 110))
    # The complaint about the second glob shows that the first listing has been made.
    daemon.start(folder.pipeline(path=[f"{folder.url}/*", f"{folder.url}/missing"], start="end", **FOLLOW))
    until(lambda: daemon.error("in"))
    for count, name in enumerate(["z", "a", "z"], 1):
        folder.put(name, numbered(count * 10 - 10, count * 10))
        until(lambda count=count: len(ids(daemon)) == count * 10)
    until(lambda: daemon.metric("headgate_checkpoint_age_seconds") == 0)
    daemon.kill()
    folder.put("m", numbered(30, 40))
    daemon.start()
    until(lambda: len(ids(daemon)) >= 40)
    daemon.stop()
    assert ids(daemon) == list(range(40))


def test_ignore_older_skips_old_objects(daemon, folder):
    folder.put("a", numbered(0, 1))
    daemon.run(folder.pipeline(ignore_older="1ms"))
    assert ids(daemon) == []
    daemon.run(folder.pipeline(ignore_older="1h"))
    assert ids(daemon) == [0]


def test_a_wrong_key_and_a_dead_address_show_in_status_until_they_are_changed(daemon, server, folder):
    folder.put("a", numbered(0, 10))
    s3 = {"endpoint": "http://127.0.0.1:${port}", "secret_access_key": "$secret"}
    with Relay(server.port) as relay:
        daemon.start(
            {"variables": {"port": relay.port, "secret": "not-the-secret"}, **folder.pipeline(s3=s3, **FOLLOW)}
        )
        until(lambda: "SignatureDoesNotMatch" in daemon.error("in"))
        assert "not-the-secret" not in daemon.error("in")
        daemon.set(secret=server.secret_access_key)
        until(lambda: len(ids(daemon)) == 10 and not daemon.error("in"))
        relay.cut()
        folder.put("b", numbered(10, 20))
        until(lambda: f"127.0.0.1:{relay.port}" in daemon.error("in"))
        daemon.set(port=server.port)
        until(lambda: len(ids(daemon)) >= 20 and not daemon.error("in"))
    assert ids(daemon) == list(range(20))


def test_a_restart_of_the_server_loses_nothing(daemon, server, folder):
    folder.put("a", numbered(0, 10))
    daemon.start(folder.pipeline(**FOLLOW))
    until(lambda: len(ids(daemon)) == 10)
    server.kill()
    try:
        until(lambda: server.endpoint in daemon.error("in"))
    finally:
        server.start()
    folder.put("b", numbered(10, 20))
    until(lambda: len(ids(daemon)) >= 20 and not daemon.error("in"))
    assert ids(daemon) == list(range(20))
