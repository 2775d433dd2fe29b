//! Comparison and arithmetic.

use std::cmp::Ordering;

use super::value::read_number;
use super::{Constant, Decimal, Fault, Value};
use headgate_data::event::json::excerpt;
use headgate_data::event::{Raw, WarningKind, time, words};

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        ["=", "<>", "<", "<=", ">", ">="][self as usize]
    }

    /// Compares a field's JSON text with a constant without making a value of it. `None` leaves it to `apply`.
    #[inline(always)]
    pub fn apply_to_raw(self, raw: Raw, constant: &Constant) -> Option<bool> {
        const EXACT_AS_FLOAT: u64 = 1 << 53;
        let right = match constant {
            Constant::Plain(Value::Int(number)) if number.unsigned_abs() <= EXACT_AS_FLOAT => *number as f64,
            Constant::Plain(Value::Float(number)) => *number,
            Constant::Text(text) if matches!(self, Comparison::Equal | Comparison::NotEqual) => {
                return Some(words::are_equal(raw.plain_string()?, text) == (self == Comparison::Equal));
            }
            _ => return None,
        };
        let (digits, scale) = raw.short_decimal()?;
        // Scaling a whole number is exact wherever it matters, and quicker than dividing.
        let (left, right) = match constant {
            Constant::Plain(Value::Int(_)) => (digits as f64, right * scale),
            _ => (digits as f64 / scale, right),
        };
        Some(self.outcomes() >> (u8::from(left >= right) + u8::from(left > right)) & 1 == 1)
    }

    /// A bit each for whether the comparison holds if the left is less, equal and greater.
    #[inline(always)]
    fn outcomes(self) -> u8 {
        [0b010, 0b101, 0b001, 0b011, 0b100, 0b110][self as usize]
    }

    pub(super) fn holds_for(self, order: Ordering) -> bool {
        self.outcomes() >> (order as i8 + 1) & 1 == 1
    }

    /// `None` is SQL's unknown.
    #[inline]
    pub fn apply(self, left: Value, right: Value) -> Result<Option<bool>, Fault> {
        if left.is_null() || right.is_null() {
            return Ok(None);
        }
        Ok(Some(match self {
            Comparison::Equal => equal(left, right)?,
            Comparison::NotEqual => !equal(left, right)?,
            Comparison::Less => order(left, right)?.is_lt(),
            Comparison::AtMost => order(left, right)?.is_le(),
            Comparison::Greater => order(left, right)?.is_gt(),
            Comparison::AtLeast => order(left, right)?.is_ge(),
        }))
    }
}

#[inline]
pub(super) fn equal(left: Value, right: Value) -> Result<bool, Fault> {
    let tree = |value: Value| {
        let mut text = Vec::new();
        value.write_json(&mut text)?;
        serde_json::from_slice::<serde_json::Value>(&text).map_err(|error| Fault::from(error.to_string()))
    };
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(left == right),
        (Value::Json(_) | Value::Tree(_), Value::Json(_) | Value::Tree(_)) => Ok(tree(left)? == tree(right)?),
        _ => Ok(order(left, right)?.is_eq()),
    }
}

#[inline]
pub fn order(left: Value, right: Value) -> Result<Ordering, Fault> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Ok(left.cmp(&right)),
        (Value::Float(left), Value::Int(right)) => Ok(float_against_int(left, right)),
        _ => order_mixed(left, right).ok_or_else(|| format!("cannot compare {left} with {right}").into()),
    }
}

fn order_mixed(left: Value, right: Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => {
            check_text_order(left, right, left.cmp(right));
            return Some(left.cmp(right));
        }
        (Value::Bool(left), Value::Bool(right)) => return Some(left.cmp(&right)),
        (Value::Interval(left), Value::Interval(right)) => return Some(left.cmp(&right)),
        (Value::Months(left), Value::Months(right)) => return Some(left.cmp(&right)),
        (Value::Time(_) | Value::Date(_), _) | (_, Value::Time(_) | Value::Date(_)) => {
            return Some(left.time().ok()?.cmp(&right.time().ok()?));
        }
        (Value::Decimal(_), _) | (_, Value::Decimal(_))
            if let (Ok(left), Ok(right)) = (left.decimal(), right.decimal()) =>
        {
            return Some(left.compare(right));
        }
        _ => {}
    }
    let sign = |digits: &str| if digits.starts_with('-') { Ordering::Less } else { Ordering::Greater };
    match (left.number().ok()?, right.number().ok()?) {
        (Value::Int(left), Value::Int(right)) => Some(left.cmp(&right)),
        (Value::Float(left), Value::Int(right)) => Some(float_against_int(left, right)),
        (Value::Int(left), Value::Float(right)) => Some(float_against_int(right, left).reverse()),
        (Value::Wide(left), Value::Int(_)) => Some(sign(left)),
        (Value::Int(_), Value::Wide(right)) => Some(sign(right).reverse()),
        (Value::Wide(left), Value::Wide(right)) => {
            let size = (left.len(), left).cmp(&(right.len(), right));
            Some(sign(left).cmp(&sign(right)).then(if sign(left).is_lt() { size.reverse() } else { size }))
        }
        (left, right) => left.float().ok()?.partial_cmp(&right.float().ok()?),
    }
}

/// Warns if two strings look like numbers or times, and their order as text is the reverse of their order by value.
#[inline]
fn check_text_order(left: &str, right: &str, found: Ordering) {
    let is_numeric = |text: &str| text.starts_with(|first: char| first.is_ascii_digit() || first == '-');
    if is_numeric(left) && is_numeric(right) {
        check_order_by_value(left, right, found);
    }
}

fn check_order_by_value(left: &str, right: &str, found: Ordering) {
    let spelling = |text: &str| (text.len(), text.as_bytes().get(10).copied(), text.ends_with('Z'));
    let (meant, kind) = if left.as_bytes().get(4) != Some(&b'-') {
        (read_number(left).and_then(|left| order(left, read_number(right)?).ok()), "DOUBLE")
    } else if spelling(left) != spelling(right) && left.len() > 10 && right.len() > 10 {
        (time::parse(left).and_then(|left| Some(left.cmp(&time::parse(right)?))), "TIMESTAMP")
    } else {
        return;
    };
    if meant == Some(found.reverse()) && found.is_ne() {
        let (first, second) = if found.is_lt() { (left, right) } else { (right, left) };
        WarningKind::TextOrder.raise(|| {
            let (first, second) = (excerpt(first), excerpt(second));
            format!(
                "{first:?} comes before {second:?}, since both are text; to compare their values, cast with `::{kind}`"
            )
        });
    }
}

/// Compares exactly, even if no float can represent the integer.
#[inline]
fn float_against_int(float: f64, int: i64) -> Ordering {
    match float.partial_cmp(&(int as f64)) {
        Some(Ordering::Equal) | None => (float as i128).cmp(&i128::from(int)),
        Some(order) => order,
    }
}

pub(super) fn finite(number: f64) -> Result<Value<'static>, Fault> {
    if number.is_finite() { Ok(Value::Float(number)) } else { Err("the result is not a finite number".into()) }
}

pub(super) fn overflow() -> Fault {
    "the result overflows a 64-bit integer".into()
}

pub(super) fn too_many_digits() -> Fault {
    "the result has more than 38 digits".into()
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    pub fn apply(self, left: Value, right: Value) -> Result<Value<'static>, Fault> {
        if left.is_null() || right.is_null() {
            return Ok(Value::Null);
        } else if left.is_temporal() || right.is_temporal() {
            return self.on_times(left, right);
        } else if matches!(left, Value::Decimal(_)) || matches!(right, Value::Decimal(_)) {
            return self.on_decimals(left.decimal()?, right.decimal()?);
        }
        let (left, right) = (left.number()?, right.number()?);
        if matches!(self, Arithmetic::Divide | Arithmetic::Remainder) && right.float()? == 0.0 {
            return Err("division by zero".into());
        }
        if self == Arithmetic::Divide || matches!(left, Value::Float(_)) || matches!(right, Value::Float(_)) {
            let (left, right) = (left.float()?, right.float()?);
            return finite(match self {
                Arithmetic::Add => left + right,
                Arithmetic::Subtract => left - right,
                Arithmetic::Multiply => left * right,
                Arithmetic::Divide => left / right,
                Arithmetic::Remainder => left % right,
            });
        }
        let wide = |value| match value {
            Value::Int(number) => Ok(i128::from(number)),
            Value::Wide(digits) => digits.parse().map_err(|_| overflow()),
            _ => Err(overflow()),
        };
        let is_wide = matches!(left, Value::Wide(_)) || matches!(right, Value::Wide(_));
        let (left, right) = (wide(left)?, wide(right)?);
        let result = match self {
            Arithmetic::Add => left.checked_add(right),
            Arithmetic::Subtract => left.checked_sub(right),
            Arithmetic::Multiply => left.checked_mul(right),
            Arithmetic::Divide | Arithmetic::Remainder => left.checked_rem(right),
        };
        match result.map(|result| (i64::try_from(result), result)) {
            Some((Ok(result), _)) => Ok(Value::Int(result)),
            // A sum may be beyond 64 bits, and what is calculated from it stays exact.
            Some((_, result)) if is_wide => Decimal::new(result, 0).map(Value::Decimal).ok_or_else(too_many_digits),
            _ => Err(overflow()),
        }
    }

    fn on_decimals(self, left: Decimal, right: Decimal) -> Result<Value<'static>, Fault> {
        let result = match self {
            Arithmetic::Divide | Arithmetic::Remainder if right.digits() == 0 => return Err("division by zero".into()),
            Arithmetic::Add => left.checked_add(right),
            Arithmetic::Subtract => left.checked_add(right.negated()),
            Arithmetic::Multiply => left.checked_mul(right),
            Arithmetic::Divide => left.checked_div(right),
            Arithmetic::Remainder => left.checked_rem(right),
        };
        result.map(Value::Decimal).ok_or_else(too_many_digits)
    }

    fn on_times(self, left: Value, right: Value) -> Result<Value<'static>, Fault> {
        use Arithmetic::{Add, Multiply, Subtract};
        let time = |time: Option<i64>| time.filter(|&time| time::calendar(time).is_some()).map(Value::Time);
        let date = |days: i32, more: Option<i64>| {
            let later = more?.checked_add(days.into())?;
            time(later.checked_mul(time::DAY)).map(|_| Value::Date(later as i32))
        };
        let result = match (self, left, right) {
            (Add, Value::Months(left), Value::Months(right)) => left.checked_add(right).map(Value::Months),
            (Subtract, Value::Months(left), Value::Months(right)) => left.checked_sub(right).map(Value::Months),
            (Add, Value::Months(months), other) | (Add, other, Value::Months(months)) => {
                time(time::add_months(other.time()?, months))
            }
            (Subtract, other, Value::Months(months)) => time(time::add_months(other.time()?, months.saturating_neg())),
            (Multiply, Value::Months(months), other) | (Multiply, other, Value::Months(months)) => {
                other.integer()?.checked_mul(months.into()).and_then(|months| months.try_into().ok()).map(Value::Months)
            }
            (Add, Value::Date(days), Value::Int(more)) | (Add, Value::Int(more), Value::Date(days)) => {
                date(days, Some(more))
            }
            (Subtract, Value::Date(days), Value::Int(fewer)) => date(days, fewer.checked_neg()),
            (Subtract, Value::Date(left), Value::Date(right)) => Some(Value::Int(i64::from(left) - i64::from(right))),
            (Add, Value::Interval(left), Value::Interval(right)) => left.checked_add(right).map(Value::Interval),
            (Subtract, Value::Interval(left), Value::Interval(right)) => left.checked_sub(right).map(Value::Interval),
            (Add, Value::Interval(length), other) | (Add, other, Value::Interval(length)) => {
                time(other.time()?.checked_add(length))
            }
            (Subtract, other, Value::Interval(length)) => time(other.time()?.checked_sub(length)),
            (Subtract, left, right) => left.time()?.checked_sub(right.time()?).map(Value::Interval),
            (Multiply, Value::Interval(length), other) | (Multiply, other, Value::Interval(length)) => {
                Some(length as f64 * other.float()?)
                    .filter(|length| length.abs() < 1e18)
                    .map(|length| Value::Interval(length as i64))
            }
            _ => return Err(format!("cannot calculate with {left} and {right}").into()),
        };
        result.ok_or_else(|| "the time is out of range".into())
    }
}
