//! What a row gives to an aggregate.
//!
//! For a list, `arg_min` and `arg_max` that is an *ordered item*: the sortable bytes of its order in hex, a space, and the
//! value's JSON. It is held as [`Value::Json`], since that compares by its bytes.

use super::datum::{storable, write_order};
use super::sum::summable;
use crate::keyed::{MAX_KEY_BYTES, write_canonical};
use crate::sql::step::{Aggregate, Call};
use headgate_data::event::{Raw, json};
use headgate_model::expr::{Constant, Decimal, Fault, Row, Scope, Term, Value};

/// Splits an ordered item into its order and its JSON.
pub(super) fn split_item(item: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b' ', item).map_or((&[], item), |space| (&item[..space], &item[space + 1..]))
}

/// Orders an item by this number first.
pub(super) fn numbered<'a>(number: u64, item: Value<'a>, scope: &'a Scope) -> Value<'a> {
    let Value::Json(item) = item else { return item };
    Value::Json(scope.show(format_args!("{number:016x}{}", String::from_utf8_lossy(item))).as_bytes())
}

/// The number that the distinct value of `sum` or `avg` stands for. A decimal has a `D` before its digits.
pub(super) fn distinct_number(text: &str) -> Value<'_> {
    let exact = text.strip_prefix('D').and_then(|digits| Decimal::parse(digits.as_bytes(), None));
    exact.map_or_else(|| Value::of_number(text.as_bytes()), Value::Decimal)
}

impl Call {
    /// Whether the call's items have no order but that of their rows.
    pub(super) fn goes_by_arrival(&self) -> bool {
        let has_items = self.function.is_list() || matches!(self.function, Aggregate::ArgMin | Aggregate::ArgMax);
        has_items && self.order.is_empty() && !self.is_distinct
    }

    /// Does what [`Self::input`] does for an ordinary number, and returns whether it was one. The value is written in
    /// place, since copying one that was just made stalls the processor.
    #[inline(always)]
    pub(super) fn read_number<'a>(&'a self, row: &Row<'a>, input: &mut Value<'a>) -> bool {
        use Aggregate::{Avg, Count, Max, Min, Sum};
        match (self.function, &self.argument.term) {
            (Count, Term::Constant(Constant::Plain(Value::Int(_) | Value::Bool(_)))) => *input = Value::Int(1),
            (Count | Sum | Avg | Min | Max, Term::Field(path))
                if let Some((digits, scale)) = row.event.raw(path).and_then(Raw::short_decimal) =>
            {
                *input = if scale == 1.0 { Value::Int(digits) } else { Value::Float(digits as f64 / scale) };
            }
            _ => return false,
        }
        true
    }

    /// The row's input to this aggregate, checked so that adding it cannot fail. `text` is scratch space.
    #[inline(always)]
    pub(super) fn input<'a>(&'a self, row: &Row<'a>, text: &mut Vec<u8>) -> Result<Value<'a>, Fault> {
        use Aggregate::{Avg, Count, CountDistinct, First, Last, Max, Min, Sum};
        match self.function {
            CountDistinct => {
                Ok(self.canonical(row, text)?.map_or(Value::Null, |text| Value::Text(kept(text, row.scope))))
            }
            Count | Sum | Avg | Min | Max | First | Last => match (self.function, self.argument.term.value(row)?) {
                (Count, value) | (_, value @ (Value::Null | Value::Int(_))) => Ok(value),
                (Sum | Avg, value) => match summand(value)? {
                    Value::Decimal(exact) if exact.scale() == 0 => summand(Value::Wide(row.scope.show(exact))),
                    Value::Decimal(exact) => Ok(Value::Float(exact.to_float())),
                    number => Ok(number),
                },
                (_, value) => storable(value),
            },
            _ => self.other_input(row, text),
        }
    }

    #[inline(always)]
    fn canonical<'a, 't>(&'a self, row: &Row<'a>, text: &'t mut Vec<u8>) -> Result<Option<&'t [u8]>, Fault> {
        text.clear();
        write_canonical(&self.argument.term, row, text)?;
        match &text[..] {
            b"null" => Ok(None),
            text if text.len() > MAX_KEY_BYTES => Err("the value is longer than 1 MiB; count its hash".into()),
            text => Ok(Some(text)),
        }
    }

    #[inline(never)]
    fn other_input<'a>(&'a self, row: &Row<'a>, text: &mut Vec<u8>) -> Result<Value<'a>, Fault> {
        if self.function == Aggregate::ApproxCountDistinct {
            let hash = |text| Value::Int(xxhash_rust::xxh3::xxh3_64(text).cast_signed());
            return Ok(self.canonical(row, text)?.map_or(Value::Null, hash));
        }
        let value = self.argument.term.value(row)?;
        Ok(match self.function {
            _ if value.is_null() => value,
            Aggregate::DecimalSum | Aggregate::DecimalAvg => Value::Decimal(value.decimal()?),
            Aggregate::SumDistinct | Aggregate::AvgDistinct => Value::Text(match summand(value)? {
                Value::Decimal(exact) => row.scope.show(format_args!("D{}", exact.trimmed(0))),
                number => number.integer().map_or(number, Value::Int).text(row.scope)?,
            }),
            Aggregate::ArgMin | Aggregate::ArgMax | Aggregate::ArrayAgg | Aggregate::ListAgg => {
                self.item(value, row, text)?
            }
            _ => match value.float()? {
                // The square of a larger number is no float.
                number if number.abs() < 1e150 => Value::Float(number),
                _ => return Err(value.is_not("a number below 1e150")),
            },
        })
    }

    fn item<'a>(&'a self, value: Value<'a>, row: &Row<'a>, text: &mut Vec<u8>) -> Result<Value<'a>, Fault> {
        if self.function.is_extreme()
            && self.order.iter().any(|sort| matches!(sort.by.term.value(row), Ok(Value::Null)))
        {
            return Ok(Value::Null);
        }
        text.clear();
        write_order(&self.order, row, text)?;
        let order = row.scope.keep(text);
        text.clear();
        text.extend(
            order.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[usize::from(digit)]),
        );
        text.push(b' ');
        match (self.function, value) {
            (Aggregate::ArrayAgg, Value::Json([b'[', only @ .., b']'])) => text.extend_from_slice(only),
            (Aggregate::ListAgg, _) => json::write_string(text, value.text(row.scope)?),
            _ => self.argument.term.write_json(row, text)?,
        }
        if text.len() > MAX_KEY_BYTES {
            Err("the value is longer than 1 MiB".into())
        } else {
            Ok(Value::Json(row.scope.keep(text)))
        }
    }

    /// A percentile's fraction, or a list's separator.
    pub(super) fn parameter<'a>(&'a self, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        let Some(parameter) = &self.parameter else { return Ok(Value::Text(",")) };
        let value = parameter.term.value(&Row::of_slots(&[], scope))?;
        match value {
            Value::Text(_) if self.function == Aggregate::ListAgg => Ok(value),
            _ if self.function == Aggregate::ListAgg => Err(value.is_not("a string as the separator")),
            _ if let Ok(fraction @ 0.0..=1.0) = value.float() => Ok(Value::Float(fraction)),
            _ => Err(value.is_not("a fraction from 0 to 1, such as 0.99")),
        }
    }

    pub(super) fn check_parameter(&self, scope: &Scope) -> Result<(), String> {
        self.parameter(scope).map(drop).map_err(|fault| format!("{}: {fault}", self.argument.text))
    }
}

fn kept<'a>(text: &[u8], scope: &'a Scope) -> &'a str {
    str::from_utf8(scope.keep(text)).unwrap_or_default()
}

#[inline(always)]
fn summand(value: Value) -> Result<Value, Fault> {
    match value.number()? {
        Value::Wide(digits) if summable(digits).is_none() => Err("the integer has more than 30 digits".into()),
        number => storable(number),
    }
}
