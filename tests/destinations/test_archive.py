"""The `archive` sink on SeaweedFS, with its files read back by other people's readers."""

import base64
import gzip
import io
import json
import random
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet
import pytest
from contract import Contract, follow, numbered
from harness import until
from seaweedfs import SeaweedFS


@pytest.fixture(scope="module")
def server():
    with SeaweedFS() as server:
        server.create_bucket("archive")
        yield server


def rows(name, content):
    if name.endswith(".parquet"):
        return pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist()
    return [json.loads(line) for line in gzip.decompress(content).splitlines()]


class Prefix:
    is_exactly_once = True
    bad_event = {"id": -1, "service": ".."}
    bad_event_reason = "cannot be part of a path"
    wrong_password_reason = "SignatureDoesNotMatch"

    def __init__(self, server, codec):
        self.server, self.port, self.password = server, server.port, server.secret_access_key
        self.prefix, self.read = uuid.uuid4().hex, {}
        self.sink = {
            "type": "archive",
            "to": f"s3://archive/{self.prefix}",
            "partition": "service={{ service }}",
            "codec": codec,
            "roll": {"max_age": "200ms"},
            "s3": server.options(endpoint="http://127.0.0.1:${port}", secret_access_key="$password"),
        }

    def files(self):
        """The rows of each object, by its key under the prefix."""
        keys = self.server.keys("archive", self.prefix)
        for key in set(keys) - set(self.read):
            self.read[key] = rows(key, self.server.get("archive", key))
        return {key.removeprefix(f"{self.prefix}/"): self.read[key] for key in keys}

    def ids(self):
        return [row["id"] for file in self.files().values() for row in file]

    def run(self, daemon, events, source=None, **options):
        """Archives these events in a finite run, and gives those that went to `err`."""
        sink = {**self.sink, "from": "in", "s3": self.server.options(), "roll": {}, **options}
        sinks = {"out": sink, "dead": {"type": "stdout", "from": "out.err"}}
        return daemon.run({"sources": {"in": {"type": "stdin", **(source or {})}}, "sinks": sinks}, events)


class TestJson(Contract):
    @pytest.fixture
    def destination(self, server):
        return Prefix(server, "json")


class TestParquet(Contract):
    @pytest.fixture
    def destination(self, server):
        return Prefix(server, "parquet")


def test_text_from_events_stays_text_in_a_key(daemon, server):
    prefix, services = Prefix(server, "json"), ["a/../b", "50%", "a b+c&d?e#f", "é\n"]
    assert prefix.run(daemon, [{"id": n, "service": service} for n, service in enumerate(services)]) == []
    folders = {file[0]["id"]: key.rpartition("/")[0] for key, file in prefix.files().items()}
    assert folders == {0: "service=a%2F..%2Fb", 1: "service=50%25", 2: "service=a b+c&d?e#f", 3: "service=é%0A"}


@pytest.mark.parametrize("codec", ["json", "parquet"])
def test_a_large_file_is_uploaded_in_parts(daemon, server, codec):
    prefix, noise = Prefix(server, codec), random.Random(1)
    events = [
        {"id": n, "service": "s", "noise": base64.b64encode(noise.randbytes(9_000)).decode()} for n in range(2_000)
    ]
    prefix.run(daemon, events)
    assert list(prefix.files().values()) == [events]
    # The tag of an object that was uploaded in parts ends in their number.
    assert b"-3" in server.call("GET", "/archive", query={"prefix": prefix.prefix}).partition(b"<ETag>")[2][:50]


def test_parquet_columns_come_from_the_schema_of_the_feeding_port(daemon, server):
    prefix = Prefix(server, "parquet")
    schema = {"id": "int", "service": "string", "at": "timestamp", "load": "float", "note": "string?"}
    event = {"id": "7", "service": "s", "at": "2026-01-02T03:04:05Z", "load": 1}
    prefix.run(daemon, [event], source={"outputs": {"out": {"schema": schema}}})
    [key] = server.keys("archive", prefix.prefix)
    table = pyarrow.parquet.read_table(io.BytesIO(server.get("archive", key)))
    assert [str(kind) for kind in table.schema.types] == [
        "int64",
        "string",
        "timestamp[us, tz=UTC]",
        "double",
        "string",
    ]
    at = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert table.to_pylist() == [{"id": 7, "service": "s", "at": at, "load": 1.0, "note": None}]


def test_without_a_schema_each_parquet_file_has_the_columns_of_its_own_events(daemon, server):
    prefix = Prefix(server, "parquet")
    events = [{"service": "a", "v": 1}, {"service": "a", "v": "x"}, {"service": "b", "v": 2, "w": True}]
    prefix.run(daemon, events)
    assert list(prefix.files().values()) == [[{"service": "a", "v": "1"}, {"service": "a", "v": '"x"'}], events[2:]]


def test_a_thousand_open_partitions_need_little_memory_and_few_descriptors(daemon, server):
    prefix = Prefix(server, "parquet")
    prefix.sink |= {"partition": "{{ id % 1000 }}", "roll": {}}
    follow(daemon, prefix)
    daemon.append("in.jsonl", [{**event, "pad": "x" * 900} for event in numbered(0, 250_000)])
    until(lambda: daemon.metric("headgate_sink_spool_bytes") > 250_000 * 1_000)
    process = Path(f"/proc/{daemon.process.pid}")
    peak_kib = int((process / "status").read_text().partition("VmHWM:")[2].split()[0])
    assert peak_kib < 200 * 1024
    assert len(list((process / "fd").iterdir())) < 100
    assert prefix.files() == {}
