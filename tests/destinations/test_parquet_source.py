"""The `file` source with `codec: parquet`, on files that pyarrow, pandas and DuckDB have written."""

import io
import json
import os
import random
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import until


def pipeline(**source):
    return {
        "sources": {"in": {"type": "file", "path": "*.parquet", "codec": "parquet", **source}},
        "sinks": {
            "out": {"type": "file", "from": "in", "path": "out.jsonl"},
            "dead": {"type": "file", "from": "in.err", "path": "dead.jsonl"},
        },
    }


def read(daemon, **source):
    """The events of the folder's files, with decimals exact."""
    daemon.run(pipeline(**source))
    return [json.loads(line, parse_float=Decimal) for line in (daemon.folder / "out.jsonl").read_bytes().splitlines()]


def packed(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def numbered(first, end, **options):
    return packed(pa.table({"id": range(first, end), "text": [f"line {n:060}" for n in range(first, end)]}), **options)


def ids(daemon):
    return [event["id"] for event in daemon.read("out.jsonl")]


WIDE = "-1234567890123456789012345678901234567890123456789012345678901234567890.123456"
ID = "00112233-4455-6677-8899-aabbccddeeff"
# Each column has a type, a value, and the value's JSON.
TYPES = {
    "bool": (pa.bool_(), True, True),
    "int8": (pa.int8(), -128, -128),
    "uint32": (pa.uint32(), 2**32 - 1, 2**32 - 1),
    "int64": (pa.int64(), -(2**63), -(2**63)),
    "uint64": (pa.uint64(), 2**64 - 1, 2**64 - 1),
    "half": (pa.float16(), -1.5, Decimal("-1.5")),
    "float": (pa.float32(), 0.1, Decimal("0.1")),
    "double": (pa.float64(), 1e-300, Decimal("1e-300")),
    "nan": (pa.float64(), float("nan"), None),
    "infinite": (pa.float32(), float("-inf"), "-Infinity"),
    "cents": (pa.decimal128(5, 3), Decimal("-0.005"), Decimal("-0.005")),
    "decimal": (pa.decimal128(38, 0), Decimal(10**38 - 1), 10**38 - 1),
    "wide": (pa.decimal256(76, 6), Decimal(WIDE), Decimal(WIDE)),
    'te"xt': (pa.string(), 'é\n"\\\0', 'é\n"\\\0'),
    "category": (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
    "binary": (pa.binary(), b"\xff\0", "/wA="),
    "fixed": (pa.binary(3), b"abc", "YWJj"),
    "uuid": (pa.uuid(), uuid.UUID(ID).bytes, ID),
    "json": (pa.json_(), '{"a":\n [1, "b c"]}', {"a": [1, "b c"]}),
    "not_json": (pa.json_(), '1,"b":2', '1,"b":2'),
    "date": (pa.date32(), date(1, 2, 3), "0001-02-03"),
    "time": (pa.time32("ms"), time(23, 59, 0, 1_000), "23:59:00.001"),
    "time_ns": (pa.time64("ns"), 1, "00:00:00.000000001"),
    "ms": (pa.timestamp("ms", "UTC"), -1, "1969-12-31T23:59:59.999Z"),
    "us": (pa.timestamp("us", "Asia/Tokyo"), 1_767_225_600_000_010, "2026-01-01T00:00:00.000010Z"),
    "ns": (pa.timestamp("ns", "UTC"), 1_767_225_600_123_456_789, "2026-01-01T00:00:00.123456789Z"),
    "local": (pa.timestamp("us"), 0, "1970-01-01T00:00:00"),
    "far": (pa.timestamp("ms"), 2**62, 2**62),
    "nothing": (pa.null(), None, None),
    "keys": (pa.map_(pa.int32(), pa.date32()), [(1, 0), (2, None)], {"1": "1970-01-01", "2": None}),
}


@pytest.mark.parametrize("options", [{}, {"store_decimal_as_integer": True, "use_dictionary": False}])
def test_each_type_of_pyarrow(daemon, options):
    table = pa.table({name: pa.array([value, None], kind) for name, (kind, value, _) in TYPES.items()})
    pq.write_table(table, daemon.folder / "a.parquet", **options)
    assert read(daemon) == [{name: text for name, (_, _, text) in TYPES.items()}, dict.fromkeys(TYPES)]


def test_the_timestamps_of_spark(daemon):
    times = [datetime(1, 1, 1, tzinfo=UTC), datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC), datetime.max]
    pq.write_table(pa.table({"t": times}), daemon.folder / "a.parquet", flavor="spark")
    assert pq.read_metadata(daemon.folder / "a.parquet").schema.column(0).physical_type == "INT96"
    expected = ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"]
    assert read(daemon) == [{"t": text} for text in expected]


def test_a_frame_of_pandas(daemon):
    frame = pd.DataFrame({"n": [1.5, None], "t": pd.to_datetime(["2026-01-01", None], utc=True)}, index=["a", "b"])
    frame.rename_axis("key").to_parquet(daemon.folder / "a.parquet")
    pd.DataFrame().to_parquet(daemon.folder / "empty.parquet")
    assert read(daemon) == [{"n": 1.5, "t": "2026-01-01T00:00:00Z", "key": "a"}, {"n": None, "t": None, "key": "b"}]
    assert daemon.read("dead.jsonl") == []


@pytest.mark.parametrize("version", ["V1", "V2"])
def test_each_type_of_duckdb(daemon, version):
    columns = {
        f"'{ID}'::UUID": ID,
        "'{\"a\": 1}'::JSON": {"a": 1},
        "12.5::DECIMAL(4, 2)": Decimal("12.50"),
        "-1::DECIMAL(30, 10)": -1,
        "'b'::ENUM('a', 'b')": "b",
        "INTERVAL '1 year 2 days 3 seconds'": {"months": 12, "days": 2, "milliseconds": 3_000},
        "'2026-01-01 02:00:00+02'::TIMESTAMPTZ": "2026-01-01T00:00:00Z",
        "'2026-01-01 00:00:00.000000001'::TIMESTAMP_NS": "2026-01-01T00:00:00.000000001",
        "'infinity'::TIMESTAMP": "infinity",
        "'-infinity'::DATE": "-infinity",
        "'24:00:00'::TIME": "24:00:00",
        "[1, 2]::INT[2]": [1, 2],
        "{'a': [MAP {'k': [NULL, 1]}]}": {"a": [{"k": [None, 1]}]},
    }
    query = "SELECT " + ", ".join(f"{column} AS c{place}" for place, column in enumerate(columns))
    duckdb.sql(f"COPY ({query}) TO '{daemon.folder}/a.parquet' (PARQUET_VERSION {version})")
    assert [list(event.values()) for event in read(daemon)] == [list(columns.values())]


NESTED = pa.struct(
    {
        "list": pa.list_(pa.list_(pa.int64())),
        "map": pa.map_(pa.string(), pa.struct({"flags": pa.list_(pa.bool_()), "text": pa.string()})),
        "struct": pa.struct({"items": pa.list_(pa.struct({"a": pa.int32(), "b": pa.map_(pa.string(), pa.string())}))}),
        "text": pa.string(),
    }
)


def nested_rows(count):
    chance = random.Random(1)

    def value(kind):
        if chance.random() < 0.15:
            return None
        size = chance.choice([0, 1, 2, 4])
        if pa.types.is_map(kind):
            return {f"k{n}": value(kind.item_type) for n in range(size)}
        if pa.types.is_list(kind):
            return [value(kind.value_type) for _ in range(size)]
        if pa.types.is_struct(kind):
            return {field.name: value(field.type) for field in kind}
        number = chance.randrange(5_000)
        return {pa.bool_(): number % 2 == 0, pa.string(): f"t{number}"}.get(kind, number)

    return [{field.name: value(field.type) for field in NESTED} for _ in range(count)]


DELTAS = {"text": "DELTA_BYTE_ARRAY", "map.key_value.key": "DELTA_LENGTH_BYTE_ARRAY"}
LAYOUTS = [
    {"compression": "snappy"},
    {"compression": "gzip", "row_group_size": 700, "use_compliant_nested_type": False},
    {"compression": "zstd", "data_page_version": "2.0", "data_page_size": 300, "write_batch_size": 7},
    {"compression": "lz4", "data_page_size": 300, "write_batch_size": 7, "dictionary_pagesize_limit": 500},
    {"compression": "none", "use_dictionary": False, "column_encoding": DELTAS},
    {"compression": "none", "use_dictionary": False, "column_encoding": DELTAS, "data_page_version": "2.0"},
]


def test_nested_values_in_every_layout(daemon):
    rows = nested_rows(3_000)
    table = pa.Table.from_pylist(rows, pa.schema(NESTED))
    for number, layout in enumerate(LAYOUTS):
        pq.write_table(table, daemon.folder / f"{number}.parquet", **layout)
    for version in ["V1", "V2"]:
        duckdb.sql(
            f"COPY (FROM '{daemon.folder}/0.parquet') TO '{daemon.folder}/{version}.parquet' (PARQUET_VERSION {version})"
        )
    assert read(daemon) == rows * (len(LAYOUTS) + 2)


def test_a_bad_row_costs_only_itself(daemon):
    texts = pa.array([b"a", b"\xff", b"b", b"c" * 2_000, b"d", b"e"]).view(pa.string())
    pq.write_table(pa.table({"text": texts, "list": [[1]] * 4 + [[0] * 5_000, [2]]}), daemon.folder / "a.parquet")
    expected = [{"text": "a", "list": [1]}, {"text": "b", "list": [1]}, {"text": "e", "list": [2]}]
    assert read(daemon, max_event_size="1KiB") == expected
    dead = daemon.read("dead.jsonl")
    assert [event["position"]["line"] for event in dead] == [2, 4, 5]
    assert "`text`" in dead[0]["error"] and all("max_event_size" in event["error"] for event in dead[1:])


def test_a_file_that_cannot_be_read_says_why_and_costs_no_other(daemon):
    whole = numbered(0, 100, row_group_size=50, compression="zstd")
    second_group = pq.read_metadata(io.BytesIO(whole)).row_group(1).column(0).data_page_offset
    files = {
        "compressed with BROTLI": numbered(0, 10, compression="brotli"),
        "it has no footer": whole[:-20],
        "in another format": b'{"id": 1}\n',
        "cut short or damaged": whole[:second_group] + bytes(20) + whole[second_group + 20 :],
    }
    for number, content in enumerate([*files.values(), b"", numbered(50, 60)]):
        (daemon.folder / f"{number}.parquet").write_bytes(content)
    assert [event["id"] for event in read(daemon)] == list(range(60))
    dead = daemon.read("dead.jsonl")
    assert all(reason in event["error"] for reason, event in zip(files, dead, strict=True))
    assert dead[-1]["position"]["line"] == 51 and dead[-1]["position"]["file"].endswith("3.parquet")


def test_random_damage_never_ends_the_run(daemon):
    chance = random.Random(2)
    table = pa.Table.from_pylist(nested_rows(20), pa.schema(NESTED))
    types = pa.table({name: pa.array([value, None], kind) for name, (kind, value, _) in TYPES.items()})
    files = [packed(table, store_schema=False, **layout) for layout in LAYOUTS] + [packed(types, store_schema=False)]
    for number in range(2_000):
        content = bytearray(chance.choice(files))
        place, length = chance.randrange(len(content)), chance.choice([1, 1, 2, 5])
        content[place : place + length] = chance.choice([b"\xff" * length, chance.randbytes(length)])
        (daemon.folder / f"{number}.parquet").write_bytes(content)
    (daemon.folder / "last.parquet").write_bytes(numbered(0, 1))
    assert read(daemon)[-1]["id"] == 0
    assert daemon.read("dead.jsonl")


def test_following_waits_for_a_footer_and_reads_a_replaced_file_again(daemon):
    (daemon.folder / "old.parquet").write_bytes(numbered(100, 110))
    # The complaint about the second glob shows that the first listing has been made.
    options = {"path": ["*.parquet", "missing"], "follow": True, "start": "end", "poll_interval": "50ms"}
    daemon.start({"daemon": {"data_dir": "data"}, **pipeline(**options)})
    until(lambda: daemon.error("in"))
    (daemon.folder / "a.parquet").write_bytes(numbered(10, 20)[:-20])
    (daemon.folder / "b.parquet").write_bytes(numbered(0, 10))
    until(lambda: len(ids(daemon)) == 10)
    (daemon.folder / "a.parquet").write_bytes(numbered(10, 20))
    until(lambda: len(ids(daemon)) == 20)
    daemon.stop()
    (daemon.folder / "b.parquet").write_bytes(numbered(20, 30))
    daemon.start()
    until(lambda: len(ids(daemon)) >= 30)
    assert (ids(daemon), daemon.read("dead.jsonl")) == (list(range(30)), [])
    os.truncate(daemon.folder / "b.parquet", 100)
    os.utime(daemon.folder / "b.parquet", (0, 0))
    assert "no footer" in until(lambda: daemon.read("dead.jsonl"))[0]["error"]
