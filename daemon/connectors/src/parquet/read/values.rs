//! Writes one value as JSON, by its physical type and what its column says that it means.

use std::cell::RefCell;

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::schema::types::ColumnDescriptor;

use crate::logical::binary::{write_base64, write_decimal, write_interval, write_uuid, write_wide_decimal};
use crate::logical::times::{self, Unit};
use headgate_data::event::{Scanner, json, words};

thread_local! {
    static SCANNER: RefCell<Scanner> = RefCell::default();
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// A number is itself, and bytes are binary data.
    Plain,
    Unsigned,
    Decimal {
        scale: usize,
    },
    Date,
    Time(Unit),
    Timestamp {
        unit: Unit,
        is_utc: bool,
    },
    Interval,
    Float16,
    Uuid,
    Text,
    Json,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Meaning {
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => Unit::Millis,
            TimeUnit::MICROS => Unit::Micros,
            TimeUnit::NANOS => Unit::Nanos,
        };
        // The library works out the older, converted type wherever a logical type has one.
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Time(time)), _) => Meaning::Time(unit(&time.unit)),
            (Some(LogicalType::Timestamp(time)), _) => {
                Meaning::Timestamp { unit: unit(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Uuid), _) => Meaning::Uuid,
            (Some(LogicalType::Float16), _) => Meaning::Float16,
            (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Meaning::Text,
            (_, ConvertedType::JSON) => Meaning::Json,
            (_, ConvertedType::DECIMAL) => Meaning::Decimal { scale: column.type_scale().max(0) as usize },
            (_, ConvertedType::DATE) => Meaning::Date,
            (_, ConvertedType::TIME_MILLIS) => Meaning::Time(Unit::Millis),
            (_, ConvertedType::TIME_MICROS) => Meaning::Time(Unit::Micros),
            (_, ConvertedType::TIMESTAMP_MILLIS) => Meaning::Timestamp { unit: Unit::Millis, is_utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Meaning::Timestamp { unit: Unit::Micros, is_utc: true },
            (_, ConvertedType::INTERVAL) => Meaning::Interval,
            (_, ConvertedType::UINT_8 | ConvertedType::UINT_16 | ConvertedType::UINT_32 | ConvertedType::UINT_64) => {
                Meaning::Unsigned
            }
            _ => Meaning::Plain,
        }
    }
}

pub(super) trait ToJson {
    /// Appends the value, or nothing if it is not one of its type.
    fn write(&self, meaning: Meaning, out: &mut Vec<u8>) -> Option<()>;
}

impl ToJson for bool {
    fn write(&self, _: Meaning, out: &mut Vec<u8>) -> Option<()> {
        json::write_bool(out, *self);
        Some(())
    }
}

impl ToJson for i32 {
    fn write(&self, meaning: Meaning, out: &mut Vec<u8>) -> Option<()> {
        match meaning {
            Meaning::Unsigned => i64::from(self.cast_unsigned()).write(meaning, out),
            _ => i64::from(*self).write(meaning, out),
        }
    }
}

impl ToJson for i64 {
    fn write(&self, meaning: Meaning, out: &mut Vec<u8>) -> Option<()> {
        match meaning {
            Meaning::Unsigned => json::write_integer(out, self.cast_unsigned()),
            Meaning::Decimal { scale } => write_decimal(out, itoa::Buffer::new().format(*self), scale)?,
            Meaning::Date => times::write_date(out, *self),
            Meaning::Time(unit) => times::write_time(out, *self, unit),
            Meaning::Timestamp { unit, is_utc } => times::write_timestamp(out, *self, unit, is_utc),
            _ => json::write_integer(out, *self),
        }
        Some(())
    }
}

impl ToJson for Int96 {
    fn write(&self, _: Meaning, out: &mut Vec<u8>) -> Option<()> {
        let &[low, high, day] = self.data() else { return None };
        times::write_julian(out, day.cast_signed(), (u64::from(high) << 32 | u64::from(low)).cast_signed())
    }
}

impl ToJson for f32 {
    fn write(&self, meaning: Meaning, out: &mut Vec<u8>) -> Option<()> {
        if !self.is_finite() {
            return f64::from(*self).write(meaning, out);
        }
        // As a double, 0.1 would get digits that nobody wrote.
        json::write_value(out, self);
        Some(())
    }
}

impl ToJson for f64 {
    fn write(&self, _: Meaning, out: &mut Vec<u8>) -> Option<()> {
        match *self {
            f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
            // pandas and NumPy mark a missing number in this way.
            number if number.is_nan() => out.extend_from_slice(b"null"),
            number => json::write_float(out, number).ok()?,
        }
        Some(())
    }
}

impl ToJson for FixedLenByteArray {
    fn write(&self, meaning: Meaning, out: &mut Vec<u8>) -> Option<()> {
        ByteArray::write(self, meaning, out)
    }
}

impl ToJson for ByteArray {
    fn write(&self, meaning: Meaning, out: &mut Vec<u8>) -> Option<()> {
        let bytes = self.data();
        match meaning {
            Meaning::Json if SCANNER.with_borrow_mut(|scanner| scanner.validate(bytes).is_ok()) => {
                if memchr::memchr2(b'\n', b'\r', bytes).is_some() {
                    json::write_compact(out, bytes);
                } else {
                    out.extend_from_slice(bytes.trim_ascii());
                }
            }
            Meaning::Text | Meaning::Json => match words::plain_text(bytes) {
                Some(_) => {
                    out.push(b'"');
                    out.extend_from_slice(bytes);
                    out.push(b'"');
                }
                None => json::write_string(out, std::str::from_utf8(bytes).ok()?),
            },
            Meaning::Decimal { scale } => write_wide_decimal(out, bytes, scale)?,
            Meaning::Float16 => from_float16(u16::from_le_bytes(bytes.try_into().ok()?)).write(meaning, out)?,
            Meaning::Uuid => write_uuid(out, bytes)?,
            Meaning::Interval => write_interval(out, bytes)?,
            _ => write_base64(out, bytes),
        }
        Some(())
    }
}

fn from_float16(bits: u16) -> f32 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f32::from(bits & 0x3ff));
    let magnitude = match exponent {
        0 => fraction * 2f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1_024.0 + fraction) * 2f32.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
