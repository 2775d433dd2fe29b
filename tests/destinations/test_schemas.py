"""Avro and Protobuf, both ways against Confluent's serializers and a real registry."""

import io
import json
import signal
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pytest
from apicurio import Apicurio
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from harness import until


@pytest.fixture(scope="module")
def registry():
    with Apicurio() as server:
        server.client = SchemaRegistryClient({"url": server.url})
        yield server


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


EVERYTHING = record(
    "Everything",
    id="long",
    price=logical("bytes", "decimal", precision=50, scale=4),
    at=logical("long", "timestamp-micros"),
    local=logical("long", "local-timestamp-millis"),
    day=logical("int", "date"),
    clock=logical("long", "time-micros"),
    uuid=logical("string", "uuid"),
    blob="bytes",
    ratio="double",
    either=[
        "null",
        "long",
        "string",
        record("Cat", lives="int"),
        record("Dog", tricks={"type": "array", "items": "string"}),
    ],
    sizes={"type": "map", "values": {"type": "enum", "name": "Size", "symbols": ["S", "L"]}},
)
ROW = {
    "id": 2**63 - 1,
    "price": Decimal("-1234567890123456789012345678901234567890.0100"),
    "at": datetime(1950, 1, 1, 0, 0, 0, 123456, UTC),
    "local": datetime(2026, 3, 29, 2, 30),
    "day": date(1, 1, 1),
    "clock": time(23, 59, 59, 999999),
    "uuid": uuid.UUID(int=7),
    "blob": bytes(range(256)),
    "ratio": float("-inf"),
    "sizes": {'é"': "L"},
}
ROWS = [{**ROW, "either": either} for either in [None, 7, "7", {"lives": 9}, {"tricks": ["sit"]}]]
PRINTED = {"type": "stdout", "from": ["in", "*.err"]}


def pipeline(source, operators=None, **sinks):
    return {"sources": {"in": source}, "operators": operators or {}, "sinks": sinks}


def avro_bytes(registry, topic, schema, value, part="value"):
    schema = schema if isinstance(schema, Schema) else json.dumps(schema)
    return AvroSerializer(registry.client, schema)(value, SerializationContext(topic, part))


def from_avro(registry, message, part="value"):
    data = message.value() if part == "value" else message.key()
    return AvroDeserializer(registry.client)(data, SerializationContext(message.topic(), part))


def test_every_avro_type_and_a_key_come_out_as_they_went_in(daemon, kafka, registry):
    source, target, key = kafka.topic(), kafka.topic(), record("Key", shop="string", number="long")
    own_key = avro_bytes(registry, source, key, {"shop": "north", "number": 5}, "key")
    kafka.send(source, [avro_bytes(registry, source, EVERYTHING, row) for row in ROWS], key=own_key)
    for part, schema in ("value", EVERYTHING), ("key", {**key, "fields": key["fields"][::-1]}):
        registry.client.register_schema(f"{target}-{part}", Schema(json.dumps(schema), "AVRO"))
    codecs = {"codec": "avro", "key_codec": "avro", "registry": {"url": registry.url}}
    shown = {"q": {"type": "sql", "query": "SELECT at, day, either, META('kafka.key.shop') AS shop FROM \"in\""}}
    copy = kafka.node(topic=target, **codecs, **{"from": "in"})
    printed = daemon.run(
        pipeline(
            kafka.node(topics=[source], until="end", **codecs), shown, copy=copy, out={"type": "stdout", "from": "q"}
        )
    )
    assert printed[3] == {
        "at": "1950-01-01T00:00:00.123456Z",
        "day": "0001-01-01",
        "either": {"lives": 9},
        "shop": "north",
    }
    written = kafka.records(target)
    assert [from_avro(registry, message) for message in written] == ROWS
    assert from_avro(registry, written[0], "key") == {"shop": "north", "number": 5}


def test_schemas_that_evolve_and_refer_to_others_and_records_that_fit_none(daemon, kafka, registry):
    source, target, client = kafka.topic(), kafka.topic(), registry.client
    client.register_schema(f"{source}-address", Schema(json.dumps(record("shop.Address", city="string")), "AVRO"))
    newer = record("Order", id="long", to="shop.Address")
    newer["fields"][1]["default"] = {"city": "nowhere"}
    newer = Schema(json.dumps(newer), "AVRO", [SchemaReference("shop.Address", f"{source}-address", 1)])
    first = avro_bytes(registry, source, record("Order", id="long"), {"id": 1})
    second = avro_bytes(registry, source, newer, {"id": 2, "to": {"city": "Oslo"}})
    kafka.send(source, [first, second, b"\0\0\1\0\0\2", b"{}", second[:-1], first + b"\0"])
    client.register_schema(f"{target}-value", newer)
    codec = {"codec": "avro", "registry": {"url": registry.url}}
    copy = kafka.node(topic=target, **codec, **{"from": "in"})
    printed = daemon.run(
        pipeline(kafka.node(topics=[source], until="end", **codec), copy=copy, out={"type": "stdout", "from": "in.err"})
    )
    causes = ["does not have the schema 65536", "a zero byte", "`to.city`: it ends too early", "1 bytes are left over"]
    assert len(printed) == 4 and all(cause in entry["error"] for cause, entry in zip(causes, printed, strict=True))
    expected = [{"id": 1, "to": {"city": "nowhere"}}, {"id": 2, "to": {"city": "Oslo"}}]
    assert [from_avro(registry, message) for message in kafka.records(target)] == expected


def test_a_wrong_address_and_a_silent_registry_pause_the_source(daemon, kafka, registry):
    source = kafka.topic()
    kafka.send(source, [avro_bytes(registry, source, record("Row", id="long"), {"id": 1})])
    node = kafka.node(topics=[source], codec="avro", registry={"url": "$url"})
    daemon.start(
        {
            "variables": {"url": registry.url + "/wrong"},
            **pipeline(node, out={"type": "file", "from": ["in", "in.err"], "path": "out"}),
        }
    )
    until(lambda: "404" in daemon.error("in"))
    registry.process.send_signal(signal.SIGSTOP)
    try:
        daemon.set(url=registry.url)
        until(lambda: "timed out" in daemon.error("in"))
    finally:
        registry.process.send_signal(signal.SIGCONT)
    assert until(lambda: daemon.read("out")) == [{"id": 1}]


MONEY = 'syntax = "proto3"; package shop; message Money { sint64 cents = 1; }'
ORDER = """syntax = "proto3"; package shop;
import "money.proto"; import "google/protobuf/timestamp.proto";
message Other { }
message Order { uint64 serial = 1; repeated Money parts = 2; google.protobuf.Timestamp at = 3; bytes blob = 4; }
"""


def order_class():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    money = descriptor_pb2.FileDescriptorProto(name="money.proto", package="shop", syntax="proto3")
    money.message_type.add(name="Money").field.add(name="cents", number=1, type="TYPE_SINT64")
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    file.dependency.extend(["money.proto", "google/protobuf/timestamp.proto"])
    file.message_type.add(name="Other")
    fields = file.message_type.add(name="Order").field
    fields.add(name="serial", number=1, type="TYPE_UINT64")
    fields.add(name="parts", number=2, type="TYPE_MESSAGE", type_name=".shop.Money", label="LABEL_REPEATED")
    fields.add(name="at", number=3, type="TYPE_MESSAGE", type_name=".google.protobuf.Timestamp")
    fields.add(name="blob", number=4, type="TYPE_BYTES")
    pool.Add(money)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


Order = order_class()
AN_ORDER = Order(serial=2**64 - 1, parts=[{"cents": -5}, {}], at={"seconds": 1, "nanos": 5}, blob=b"\xff")
AS_EVENT = {
    "serial": 2**64 - 1,
    "parts": [{"cents": -5}, {"cents": 0}],
    "at": "1970-01-01T00:00:01.000000005Z",
    "blob": "/w==",
}


def test_protobuf_with_imports_as_a_value_and_as_a_key(daemon, kafka, registry):
    source, target, client = kafka.topic(), kafka.topic(), registry.client
    client.register_schema("money.proto", Schema(MONEY, "PROTOBUF"))
    schema = Schema(ORDER, "PROTOBUF", [SchemaReference("money.proto", "money.proto", 1)])
    ids = [
        client.register_schema(subject, schema) for subject in (f"{source}-value", f"{target}-value", f"{target}-key")
    ]
    # Confluent's serializer wants schemas as descriptors, which Apicurio does not serve, so only the id is Apicurio's.
    serializer = ProtobufSerializer(Order, client.new_client({"url": "mock://"}))
    data = b"\0" + ids[0].to_bytes(4) + serializer(AN_ORDER, SerializationContext(source, "value"))[5:]
    kafka.send(source, [data], key=data)
    codecs = {"codec": "protobuf", "key_codec": "protobuf", "registry": {"url": registry.url}}
    copy = kafka.node(topic=target, message="Order", key_message="shop.Order", **codecs, **{"from": "in"})
    assert daemon.run(pipeline(kafka.node(topics=[source], until="end", **codecs), copy=copy, out=PRINTED)) == [
        AS_EVENT
    ]
    [written], read = kafka.records(target), ProtobufDeserializer(Order)
    assert read(written.value(), SerializationContext(target, "value")) == AN_ORDER
    assert read(written.key(), SerializationContext(target, "key")) == AN_ORDER


def test_schemas_in_files_need_no_registry_and_no_header(daemon, kafka):
    (daemon.folder / "money.proto").write_text(MONEY)
    (daemon.folder / "order.proto").write_text("\ufeff" + ORDER.replace("\n", "\r\n"))
    (daemon.folder / "key.avsc").write_text('"string"')
    topic, codecs = kafka.topic(), {"codec": "protobuf", "schema_file": "order.proto", "message": "Order"}
    sink = kafka.node(topic=topic, key="blob", key_codec="avro", key_schema_file="key.avsc", **codecs, **{"from": "in"})
    dead = daemon.run(
        pipeline({"type": "stdin"}, out=sink, dead={"type": "stdout", "from": "out.err"}), [AS_EVENT, {"serial": -1}]
    )
    assert [entry["error"] for entry in dead] == [
        "Protobuf: the field `serial`: expected an unsigned integer of 64 bits, found -1"
    ]
    [written] = kafka.records(topic)
    assert (Order.FromString(written.value()), written.key()) == (AN_ORDER, b"\x08/w==")
    assert daemon.run(pipeline(kafka.node(topics=[topic], until="end", **codecs), out=PRINTED)) == [AS_EVENT]


def container(codec, count):
    data = io.BytesIO()
    fastavro.writer(
        data, record("Row", id="long", text="string"), ({"id": n, "text": "é" * 9} for n in range(count)), codec, 1_000
    )
    return data.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_a_container_file_is_read_as_far_as_it_is_whole(daemon, codec):
    reading, data = pipeline({"type": "file", "path": "in.avro", "codec": "avro"}, out=PRINTED), container(codec, 3_000)
    (daemon.folder / "in.avro").write_bytes(data)
    assert daemon.run(reading) == [{"id": n, "text": "é" * 9} for n in range(3_000)]
    (daemon.folder / "in.avro").write_bytes(data[:-20])
    *events, error = daemon.run(reading)
    assert [event["id"] for event in events] == list(range(len(events))) and len(events) > 2_900
    assert error["error"] == "the Avro file is cut short"


def test_a_pattern_finds_later_topics_and_a_time_skips_earlier_records(daemon, kafka):
    prefix = uuid.uuid4().hex
    old = kafka.topic(2, f"{prefix}-old", {"retention.ms": "-1"})
    for number in range(3):
        kafka.send(old, [{"id": number}], partition=0, timestamp=1_700_000_000_000 - 1 + number)
    kafka.send(old, [{"id": -1}], partition=1, timestamp=1_600_000_000_000)
    kafka.send(kafka.topic(name=f"other-{prefix}-old"), [{"id": -2}])
    source = kafka.node(topic_pattern=f"{prefix}-.*", group=prefix, start="2023-11-14T22:13:20Z")
    daemon.start(pipeline(source, out={"type": "file", "from": "in", "path": "out"}))
    until(lambda: len(daemon.read("out")) == 2)
    kafka.send(kafka.topic(name=f"{prefix}-new"), [{"id": 3}])
    until(lambda: len(daemon.read("out")) == 3)
    assert daemon.read("out") == [{"id": number} for number in (1, 2, 3)]
