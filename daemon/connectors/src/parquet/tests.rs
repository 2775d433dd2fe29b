//! Events through the writer and back through the reader. tests/destinations holds each against other programs.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::data_type::Int32Type;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::read::RowReader;
use super::write::{Columns, Writer, read_lines};
use crate::compression::Compression;
use headgate_data::event::Builder;

fn write_with(mut columns: Columns, lines: &str, compression: Compression) -> Bytes {
    let observed = read_lines(lines.as_bytes(), |batch| {
        for event in batch.iter() {
            columns.observe(event);
        }
        Ok(())
    });
    observed.unwrap();
    let mut writer = Writer::new(Vec::new(), &columns, compression).unwrap();
    read_lines(lines.as_bytes(), |batch| writer.write(batch)).unwrap();
    writer.finish().unwrap().into()
}

fn write(lines: &str) -> Bytes {
    write_with(Columns::default(), lines, Compression::None)
}

fn read_from(file: &Bytes, first_row: u64) -> Result<String, String> {
    let mut reader = RowReader::open(Arc::new(file.clone()), first_row, 16 << 20)?;
    let mut lines = Vec::new();
    while let Some(chunk) = reader.next_chunk()? {
        for event in chunk.decode("test").events.iter() {
            event.write_json(&mut lines);
            lines.push(b'\n');
        }
    }
    Ok(String::from_utf8(lines).unwrap())
}

fn read(file: &Bytes) -> String {
    read_from(file, 0).unwrap()
}

fn metadata(file: &Bytes) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(file).unwrap()
}

fn types(file: &Bytes) -> Vec<String> {
    let metadata = metadata(file);
    let columns = metadata.file_metadata().schema_descr().columns().iter();
    let names = columns.map(|column| match column.logical_type_ref() {
        Some(LogicalType::Timestamp(time)) if time.unit == TimeUnit::NANOS => "NANOS".into(),
        Some(_) => column.converted_type().to_string(),
        None => column.physical_type().to_string(),
    });
    names.collect()
}

fn as_field(values: &str) -> String {
    values.split(' ').map(|value| format!("{{\"a\":{value}}}\n")).collect()
}

#[test]
fn each_set_of_values_gets_a_type_that_gives_them_back() {
    for (expected, values) in [
        ("BOOLEAN", "true null false"),
        ("INT64", "-9223372036854775808 0 9223372036854775807 9007199254740993"),
        ("UINT_64", "1 18446744073709551615"),
        ("DOUBLE", "0.1 -2.5 1e300 0.30000000000000004"),
        ("UTF8", r#""" "a\"\\\n\u0000é" null"#),
        ("UTF8", "null"),
        ("TIMESTAMP_MICROS", r#""0001-01-01T00:00:00Z" "1969-12-31T23:59:59.999999Z" "9999-12-31T23:59:59.120Z""#),
        ("NANOS", r#""1969-12-31T23:59:59.123456789Z" "2026-01-01T00:00:00Z""#),
        ("UTF8", r#""2026-01-01T00:00:00.123456789Z" "0001-01-01T00:00:00Z""#),
        ("UTF8", r#""2026-01-01T00:00:00.1234567891Z""#),
        ("UTF8", r#""2026-01-01T00:00:00Z" "2026-01-01T00:00:00+02:00""#),
        ("UTF8", r#""2016-12-31T23:59:60Z" "2026-02-30T00:00:00Z""#),
        ("JSON", r#"1 "1" true {"b":[1.50]} null"#),
        ("JSON", "0.5 9007199254740993"),
        ("JSON", "-1 18446744073709551615"),
        ("JSON", "18446744073709551616"),
        ("JSON", "1e999"),
        ("JSON", "1e-999"),
    ] {
        let file = write(&as_field(values));
        assert_eq!((types(&file), read(&file)), (vec![expected.into()], as_field(values)));
    }
    assert_eq!(read(&write(&as_field("1 2.5"))), as_field("1.0 2.5"));
    assert_eq!(read(&write(&as_field(r#""2026-01-01T00:00:00.5+00:00""#))), as_field(r#""2026-01-01T00:00:00.500Z""#));
}

#[test]
fn keys_are_matched_by_their_meaning_and_the_last_duplicate_wins() {
    let lines = "{\"a\":1,\"\\\\n\":2}\n{\"\\u0061\":3,\"\\n\":4}\n{\"a\":5,\"a\":null}\n{\"a\":null,\"a\":6}";
    let expected = [
        r#"{"a":1,"\\n":2,"\n":null}"#,
        r#"{"a":3,"\\n":null,"\n":4}"#,
        r#"{"a":null,"\\n":null,"\n":null}"#,
        r#"{"a":6,"\\n":null,"\n":null}"#,
    ];
    assert_eq!(read(&write(lines)).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn fields_past_the_limit_on_columns_are_kept() {
    let fields: String = (0..2_000).map(|number| format!(",\"f{number}\":{number}")).collect();
    let line = format!("{{\"_extra\":1{fields},\"\":[2]}}\n");
    let file = write(&line);
    assert_eq!((types(&file).len(), read(&file)), (501, line));
    assert_eq!(read(&write("{}\n{}\n")), "{}\n{}\n");
}

#[test]
fn a_schema_fixes_the_columns_and_refuses_what_they_cannot_hold() {
    let columns = Columns::declared([("n", "int"), ("x", "float"), ("t", "timestamp"), ("s", "string"), ("o", "any")]);
    let check = |text: &str| {
        let batch = Builder::from_lines(text.into(), |_, _, _| panic!("not JSON")).finish(Arc::default());
        columns.check(batch.get(0).unwrap())
    };
    let line = r#"{"x":1,"t":"2026-01-01T02:00:00+02:00","s":"2026-01-01T00:00:00Z","o":1,"more":true}"#;
    assert_eq!(check(line), Ok(()));
    assert_eq!(check(r#"{"t":"2026-01-01T00:00:00.123456789Z","n":null}"#), Ok(()));
    for bad in [r#"{"n":9223372036854775808}"#, r#"{"n":1.5}"#, r#"{"x":9007199254740993}"#, r#"{"t":"soon"}"#] {
        assert!(check(bad).unwrap_err().contains("cannot hold"), "{bad}");
    }
    let file = write_with(columns.clone(), line, Compression::None);
    assert_eq!(types(&file), ["INT64", "DOUBLE", "TIMESTAMP_MICROS", "UTF8", "JSON", "JSON"]);
    let expected = r#"{"n":null,"x":1.0,"t":"2026-01-01T00:00:00Z","s":"2026-01-01T00:00:00Z","o":1,"more":true}"#;
    assert_eq!(read(&file).trim_end(), expected);
}

#[test]
fn a_large_file_has_several_row_groups_and_can_be_read_from_any_row() {
    let line = |id: u64| format!("{{\"id\":{id},\"rare\":{}}}\n", if id % 1_500 == 7 { "\"x\"" } else { "null" });
    let lines: String = (0..270_000).map(line).collect();
    let file = write_with(Columns::default(), &lines, Compression::Zstd);
    assert_eq!(metadata(&file).num_row_groups(), 2);
    for first in [0, 100_001, 1 << 18, 269_999, 270_000] {
        assert!(read_from(&file, first).unwrap() == (first..270_000).map(line).collect::<String>(), "{first}");
    }
}

#[test]
fn an_event_that_is_nested_deeper_than_input_is_written_and_a_damaged_line_is_not() {
    let deep = format!("{{\"a\":1}}\n{{\"a\":{}{}}}\n{{\"a\":2}}\n", "[".repeat(200), "]".repeat(200));
    assert_eq!(metadata(&write(&deep)).file_metadata().num_rows(), 3);
    assert_eq!(read_lines(&b"{\"a\":"[..], |_| Ok(())).unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn no_damage_to_one_byte_panics() {
    let lines = r#"{"a":1,"b":"text","c":[1],"d":true,"e":0.5}"#.to_owned() + "\n{}\n";
    for compression in [Compression::None, Compression::Gzip] {
        let file = write_with(Columns::default(), &lines.repeat(5), compression);
        let damage = (0..file.len()).flat_map(|place| [0x01, 0x80, 0xff].map(|mask| (place, mask)));
        let refused = damage.filter(|&(place, mask)| {
            let mut bytes = file.to_vec();
            bytes[place] ^= mask;
            read_from(&bytes.into(), 0).is_err()
        });
        assert!(refused.count() > file.len());
    }
}

/// A file with one row, whose one column has the values 1 and 2 at these levels.
fn with_levels(field: &str, definitions: &[i16], repetitions: &[i16]) -> Bytes {
    let schema = parse_message_type(&format!("message m {{ {field} }}")).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int32Type>().write_batch(&[1, 2], Some(definitions), Some(repetitions)).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap().into()
}

#[test]
fn the_older_spellings_of_lists_and_maps_are_read() {
    for (field, definition, repetition, expected) in [
        ("repeated int32 a;", 1, 1, "[1,2]"),
        ("optional group a (LIST) { repeated int32 array; }", 2, 1, "[1,2]"),
        ("required group a (LIST) { repeated group bag { optional int32 array_element; } }", 2, 1, "[1,2]"),
        ("required group a (LIST) { repeated group array { required int32 n; } }", 1, 1, r#"[{"n":1},{"n":2}]"#),
        ("required group a (LIST) { repeated group a_tuple { required int32 n; } }", 1, 1, r#"[{"n":1},{"n":2}]"#),
        ("required group a (LIST) { repeated group array (LIST) { repeated int32 array; } }", 2, 2, "[[1,2]]"),
        (
            "required group a (MAP_KEY_VALUE) { repeated group map { required int32 key; } }",
            1,
            1,
            r#"{"1":null,"2":null}"#,
        ),
    ] {
        assert_eq!(read(&with_levels(field, &[definition; 2], &[0, repetition])), as_field(expected), "{field}");
    }
}

#[test]
fn a_schema_that_is_nested_too_deeply_is_refused() {
    let field = format!("{} repeated int32 a; {}", "required group g {".repeat(120), "}".repeat(120));
    assert!(read_from(&with_levels(&field, &[1, 1], &[0, 1]), 0).unwrap_err().contains("nested more than"));
}
