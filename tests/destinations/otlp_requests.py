"""Random OTLP requests that follow OpenTelemetry's own descriptors, and the ways to spell and compare them."""

import base64
import json
import math

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field

TEXTS = ["a", "NaN", "Infinity", "12", "AAAA", '"é\\\n\0😀', "long " * 40, ""]
DOUBLES = [0.0, -0.0, 2.0, 0.1, 1e15, 1e300, 5e-324, math.nan, math.inf, -math.inf]
RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}
ID_LENGTHS = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
RECORDS = ["log_records", "spans", "data_points"]
GROUPS = [f"{level}_{word}" for level in ("resource", "scope") for word in ("logs", "spans", "metrics")]
VARIANTS = ["gauge", "sum", "histogram", "exponential_histogram", "summary"]


def is_child(field):
    return field.message_type is not None and field.name in (*GROUPS, "metrics", *VARIANTS, *RECORDS)


def scalar(rng, field):
    if field.type == Field.TYPE_BYTES:
        return rng.randbytes(ID_LENGTHS.get(field.name, rng.randrange(6)))
    if field.enum_type:
        return rng.choice([value.number for value in field.enum_type.values] + [77])
    if field.cpp_type in RANGES:
        low, high = RANGES[field.cpp_type]
        return rng.choice([0, 1, low, high, rng.randint(low, high), rng.randint(0, high) // 1000 * 1000])
    return rng.choice(
        {Field.TYPE_STRING: TEXTS, Field.TYPE_DOUBLE: DOUBLES, Field.TYPE_BOOL: [True, False]}[field.type]
    )


def fill(rng, message, depth=0):
    """Sets most of the fields. Those that end in `strindex` belong to profiles."""
    message.SetInParent()
    fields = [field for field in message.DESCRIPTOR.fields if not field.name.endswith("strindex")]
    for field in rng.sample(fields, len(fields)):
        is_taken = field.containing_oneof and message.WhichOneof(field.containing_oneof.name)
        if is_taken or (not is_child(field) and rng.random() < 0.25) or (field.message_type and depth > 12):
            continue
        if field.is_repeated:
            for index in range(rng.randint(1, 3)):
                if field.message_type:
                    item = fill(rng, getattr(message, field.name).add(), depth + 1)
                    if item.DESCRIPTOR.name == "KeyValue":
                        item.key += str(index)
                else:
                    getattr(message, field.name).append(scalar(rng, field))
        elif field.message_type:
            fill(rng, getattr(message, field.name), depth + 1)
        else:
            setattr(message, field.name, scalar(rng, field))
    return message


def records(message, around=()):
    """Each record with the fields of the messages around it, in a form that does not depend on their grouping."""
    own = type(message)()
    own.CopyFrom(message)
    children = [(field, value) for field, value in message.ListFields() if is_child(field)]
    for field, _ in children:
        own.ClearField(field.name)
    around = (*around, own.DESCRIPTOR.name, own.SerializeToString())
    if not any(is_child(field) for field in message.DESCRIPTOR.fields):
        return [around]
    parts = [part for field, value in children for part in (value if field.is_repeated else [value])]
    return [record for part in parts for record in records(part, around)]


def as_json(request, rng):
    """OTLP/JSON, which differs from Protobuf's own in its hex ids. Some 64-bit integers are numbers."""

    def spell(members):
        for name, value in members.items():
            if name in ("traceId", "spanId", "parentSpanId"):
                members[name] = base64.b64decode(value).hex()
            elif name.endswith(("UnixNano", "intValue", "asInt")) and rng.random() < 0.5:
                members[name] = int(value)
        return members

    text = json_format.MessageToJson(request, use_integers_for_enums=rng.random() < 0.5)
    return json.dumps(json.loads(text, object_hook=spell), indent=rng.choice([None, 1])).encode()
