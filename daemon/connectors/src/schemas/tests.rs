use super::avro::{AvroSchema, ContainerReader};
use super::protobuf;
use super::schema::Schema;

const ALL_TYPES: &str = r#"{"type": "record", "name": "a.Row", "fields": [
    {"name": "n", "type": ["null", "int", "long", "float", "double", "string"]},
    {"name": "wide", "type": {"type": "bytes", "logicalType": "decimal", "precision": 60, "scale": 2}},
    {"name": "money", "type": {"type": "fixed", "name": "Money", "size": 8, "logicalType": "decimal", "precision": 18, "scale": 4}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-nanos"}},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    {"name": "clock", "type": {"type": "int", "logicalType": "time-millis"}},
    {"name": "sizes", "type": {"type": "map", "values": {"type": "enum", "name": "Size", "symbols": ["S", "L"]}}},
    {"name": "blob", "type": "bytes", "default": "\u00ff"},
    {"name": "next", "type": {"type": "array", "items": ["null", "Row"]}, "default": []}]}"#;
const ROW: &str = r#"{"n":0.1,"wide":-12345678901234567890123456789012345678901234567890.01,"money":-0.0100,"at":"1969-12-31T23:59:59.000000001Z","day":"1900-02-28","clock":"23:59:59.999","sizes":{"é\"":"L"},"blob":"/w==","next":[null]}"#;

fn through(schema: &AvroSchema, value: &str) -> Result<String, String> {
    let (mut bytes, mut json) = (Vec::new(), Vec::new());
    schema.encode(value.as_bytes(), &mut bytes).map_err(|fault| fault.to_string())?;
    schema.write_json(&mut &bytes[..], 1 << 20, &mut json).unwrap();
    Ok(String::from_utf8(json).unwrap())
}

#[test]
fn avro_values_come_back_as_they_were_or_are_refused_by_field() {
    let schema = AvroSchema::parse(ALL_TYPES, &[]).unwrap();
    for number in ["null", "-7", "9223372036854775807", "0.1", "0.1234567890123", "\"7\""] {
        let row = ROW.replace("0.1,", &format!("{number},"));
        assert_eq!(through(&schema, &row), Ok(row));
    }
    assert_eq!(through(&schema, &ROW.replace(r#","blob":"/w==","next":[null]"#, "")), Ok(ROW.replace("[null]", "[]")));
    for (from, to, why) in [
        ("-0.0100", "0.00001", "the field `money`: expected a number that fits DECIMAL(18, 4), found 0.00001"),
        ("\"L\"", "\"M\"", "the field `sizes.é\"`: expected one of S, L, found \"M\""),
        ("[null]", "[{}]", "the field `next.wide`: it is missing, and has no default"),
    ] {
        assert_eq!(through(&schema, &ROW.replace(from, to)), Err(why.into()));
    }
}

#[test]
fn a_few_bytes_of_avro_cannot_take_unbounded_memory_or_time() {
    let decode = |schema, mut bytes: &[u8]| {
        AvroSchema::parse(schema, &[]).unwrap().write_json(&mut bytes, 1_000, &mut Vec::new()).unwrap_err().to_string()
    };
    assert!(
        decode(r#"{"type": "array", "items": "null"}"#, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f")
            .contains("max_event_size")
    );
    assert!(
        decode(r#"{"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}"#, b"")
            .ends_with("too deeply")
    );
    let twins = r#"{"type": "record", "name": "A", "fields": [{"name": "x", "type": ["A",
        {"type": "record", "name": "B", "fields": [{"name": "x", "type": ["A", "B"]}]}]}]}"#;
    let deep = format!("{}1{}", "{\"x\":".repeat(60), "}".repeat(60));
    assert!(through(&AvroSchema::parse(twins, &[]).unwrap(), &deep).unwrap_err().ends_with("too many tries"));
}

#[test]
fn damaged_avro_never_panics_and_gives_only_valid_json() {
    let (mut rng, schema) = (fastrand::Rng::with_seed(1), ALL_TYPES.replace('\n', "") + "\n");
    let mut sound = schema.clone().into_bytes();
    AvroSchema::parse(ALL_TYPES, &[])
        .unwrap()
        .encode(ROW.replace("[null]", &format!("[{ROW}]")).as_bytes(), &mut sound)
        .unwrap();
    for round in 0..4_000 {
        let mut input = sound.clone();
        for _ in 0..rng.usize(1..4) {
            let place = rng.usize(if round % 4 == 0 { 0 } else { schema.len() }..input.len());
            input[place] = rng.u8(..);
        }
        super::fuzz::avro(&input);
    }
}

#[test]
fn protobuf_has_plain_values_for_well_known_types_and_needs_no_file_of_options() {
    let text = r#"syntax = "proto3"; package shop;
        import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
        import "google/protobuf/wrappers.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
        message First {}
        message Outer { map<string, int32> unused = 1; message Order {
          google.protobuf.Timestamp at = 1 [(confluent.field_meta) = {doc: "when"}];
          google.protobuf.Struct more = 2; google.protobuf.Int64Value count = 3; confluent.type.Decimal price = 4;
          map<int32, Size> sizes = 5; int32 zero = 6; optional int32 absent = 7; double odd = 8;
          oneof by { string name = 9; int32 number = 10; } } }
        enum Size { S = 0; L = 1; }"#;
    let file = protobuf::compile("shop.proto", text, &|_| None).unwrap();
    let schema = Schema::protobuf(Some(7), &file, Some("Outer.Order")).unwrap();
    let order = r#"{"at":"2026-01-01T00:00:00.000000001Z","more":{"a":[null,true,"x",1.5]},"count":0,"price":-1.50,"sizes":{"1":"L","2":9},"zero":0,"odd":"NaN","name":""}"#;
    let (mut bytes, mut json) = (Vec::new(), Vec::new());
    schema.encode(order.as_bytes(), &mut bytes).unwrap();
    assert_eq!(bytes[..8], [0, 0, 0, 0, 7, 4, 2, 2]);
    schema.write_json(&bytes, 1_000, &mut json).unwrap();
    assert_eq!(str::from_utf8(&json), Ok(order));
    let both = schema.encode(br#"{"name":"a","number":1}"#, &mut bytes);
    assert_eq!(both, Err("Protobuf, schema 7: only one of `name` and `number` can be set".into()));
    let broken = protobuf::compile("a.proto", "syntax = 'proto3';\nmessage {", &|_| None);
    assert!(broken.unwrap_err().starts_with("a.proto, line 2: "));
}

#[test]
fn a_bad_record_of_a_container_costs_only_itself_if_its_end_can_be_found() {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"s","type":"string"}]}"#;
    let sized = |bytes: &[u8]| {
        let mut out = Vec::new();
        headgate_state::varint::put_signed(&mut out, bytes.len() as i64);
        [&out, bytes].concat()
    };
    let records = [sized(b"a"), sized(b"\xff"), sized(&[b'x'; 100]), sized(b"b"), vec![1], sized(b"c")];
    let head = [&b"Obj\x01\x02"[..], &sized(b"avro.schema"), &sized(schema.as_bytes()), &[0; 17]].concat();
    let file = [&head[..], &[12], &sized(&records.concat()), &[0; 16]].concat();
    let decoded = ContainerReader::open(&file[..], 0, 50).unwrap().next_chunk().unwrap().unwrap().decode("test");
    assert_eq!(decoded.events.as_lines(), Some(&b"{\"s\":\"a\"}\n{\"s\":\"b\"}\n"[..]));
    let errors: Vec<_> =
        decoded.errors.iter().map(|error| String::from_utf8_lossy(error.bytes()).into_owned()).collect();
    assert_eq!(errors.len(), 3);
    assert!(
        errors[0].contains("not UTF-8") && errors[1].contains("max_event_size") && errors[2].contains("last 2 records")
    );
}
