//! The running value of one aggregate. A row is retracted by adding it with a negative sign.

use std::cmp::Ordering;
use std::collections::btree_map::{BTreeMap, Entry};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::datum::{Datum, compare, storable, write_canonical};
use crate::builtin::keyed::MAX_KEY_BYTES;
use crate::sql::step::{Aggregate, Call};
use headgate_data::event::json;
use headgate_model::expr::{Fault, Row, Scope, Value};

/// The serde form of this type is part of the store's format.
#[derive(Clone, Deserialize, Serialize)]
pub(super) enum Accumulator {
    Count(i64),
    Sum(Sum),
    /// The least, greatest, first or last value.
    One(Datum),
    /// The count of each value, by its JSON text.
    Distinct(Box<IndexMap<Box<str>, i64, foldhash::fast::RandomState>>),
    /// The count of each value in sorted order, for a minimum or maximum whose rows may be retracted.
    Sorted(#[serde(with = "pairs")] BTreeMap<Datum, i64>),
}

/// Integers are summed exactly. Floats use compensated summation, so the order of adding hardly matters.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Sum {
    count: i64,
    integers: i128,
    float_count: i64,
    /// The bits of the sum and of its error, since JSON has no infinity.
    floats: [u64; 2],
}

mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use std::collections::BTreeMap;

    use crate::sql::run::datum::Datum;

    pub fn serialize<S: Serializer>(map: &BTreeMap<Datum, i64>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(map)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<BTreeMap<Datum, i64>, D::Error> {
        Vec::<(Datum, i64)>::deserialize(from).map(BTreeMap::from_iter)
    }
}

impl Sum {
    #[inline]
    fn add_float(&mut self, number: f64) {
        let [sum, error] = self.floats.map(f64::from_bits);
        let total = sum + number;
        let added = total - sum;
        self.floats = [total, error + ((sum - (total - added)) + (number - added))].map(f64::to_bits);
    }

    fn total(&self) -> f64 {
        // Once all floats have been retracted, their leftover rounding error is ignored.
        let mut whole = if self.float_count == 0 { Sum::default() } else { self.clone() };
        whole.add_float(self.integers as f64);
        whole.floats.map(f64::from_bits).iter().sum()
    }
}

/// Accepts at most 30 digits, so that no realistic number of rows can overflow the sum.
fn summable(digits: &str) -> Option<i128> {
    digits.parse().ok().filter(|_| digits.trim_start_matches('-').len() <= 30)
}

impl Call {
    /// The row's input to this aggregate, checked so that adding it cannot fail. `text` is scratch space.
    #[inline(always)]
    pub(super) fn input<'a>(&'a self, row: &Row<'a>, text: &mut Vec<u8>) -> Result<Value<'a>, Fault> {
        if self.function == Aggregate::CountDistinct {
            text.clear();
            write_canonical(&self.argument.term, row, text)?;
            return match &text[..] {
                b"null" => Ok(Value::Null),
                text if text.len() > MAX_KEY_BYTES => Err("the value is longer than 4 KiB; count its hash".into()),
                text => Ok(Value::Text(str::from_utf8(row.scope.keep(text)).unwrap_or_default())),
            };
        }
        match (self.function, self.argument.term.value(row)?) {
            (Aggregate::Count, value) | (_, value @ (Value::Null | Value::Int(_))) => Ok(value),
            (Aggregate::Sum | Aggregate::Avg, value) => match value.number()? {
                Value::Wide(digits) if summable(digits).is_none() => Err("the integer has more than 30 digits".into()),
                number => storable(number),
            },
            (_, value) => storable(value),
        }
    }
}

#[inline(always)]
fn replaces(function: Aggregate, kept: &Datum, value: Value) -> bool {
    match function {
        _ if matches!(kept, Datum::Null) => true,
        Aggregate::Min => compare(value, kept.value()) == Ordering::Less,
        Aggregate::Max => compare(value, kept.value()) == Ordering::Greater,
        _ => function == Aggregate::Last,
    }
}

impl Accumulator {
    pub fn new(function: Aggregate, retracts: bool) -> Accumulator {
        match function {
            Aggregate::Count => Accumulator::Count(0),
            Aggregate::CountDistinct => Accumulator::Distinct(Box::default()),
            Aggregate::Sum | Aggregate::Avg => Accumulator::Sum(Sum::default()),
            Aggregate::Min | Aggregate::Max if retracts => Accumulator::Sorted(BTreeMap::new()),
            _ => Accumulator::One(Datum::Null),
        }
    }

    /// The number of distinct values that the accumulator stores.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Accumulator::Distinct(counts) => counts.len(),
            Accumulator::Sorted(counts) => counts.len(),
            _ => 0,
        }
    }

    /// Whether adding `value` would increase [`Self::size`].
    pub fn lacks(&self, value: Value) -> bool {
        match (self, value) {
            (_, Value::Null) => false,
            (Accumulator::Distinct(counts), Value::Text(text)) => !counts.contains_key(text),
            (Accumulator::Sorted(counts), _) => !counts.contains_key(&Datum::of(value)),
            _ => false,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, function: Aggregate, value: Value, times: i64) {
        match (self, value) {
            (_, Value::Null) => {}
            (Accumulator::Count(count), _) => *count += times,
            (Accumulator::Sum(sum), _) => {
                sum.count += times;
                match value {
                    Value::Float(number) => {
                        sum.float_count += times;
                        sum.add_float(number * times as f64);
                    }
                    Value::Int(number) => {
                        sum.integers = sum.integers.saturating_add(i128::from(number) * i128::from(times))
                    }
                    Value::Wide(digits) => {
                        sum.integers = sum.integers.saturating_add(summable(digits).unwrap_or(0) * i128::from(times))
                    }
                    _ => {}
                }
            }
            (Accumulator::One(kept), _) => {
                if replaces(function, kept, value) {
                    kept.set(value);
                }
            }
            (Accumulator::Distinct(counts), Value::Text(text)) => match counts.get_mut(text) {
                Some(count) if *count + times == 0 => _ = counts.swap_remove(text),
                Some(count) => *count += times,
                None => _ = counts.insert(text.into(), times),
            },
            (Accumulator::Distinct(_), _) => {}
            (Accumulator::Sorted(counts), _) => match counts.entry(Datum::of(value)) {
                Entry::Occupied(count) if *count.get() + times == 0 => _ = count.remove(),
                count => *count.or_default() += times,
            },
        }
    }

    /// Adds the rows of `other`, which arrived later.
    pub fn merge(&mut self, function: Aggregate, other: &Accumulator) {
        match (self, other) {
            (Accumulator::Count(count), Accumulator::Count(more)) => *count += more,
            (Accumulator::Sum(sum), Accumulator::Sum(more)) => {
                sum.count += more.count;
                sum.float_count += more.float_count;
                sum.integers = sum.integers.saturating_add(more.integers);
                for bits in more.floats {
                    sum.add_float(f64::from_bits(bits));
                }
            }
            (own, Accumulator::One(datum)) => own.add(function, datum.value(), 1),
            (own, Accumulator::Distinct(counts)) => {
                for (text, &times) in counts.iter() {
                    own.add(function, Value::Text(text), times);
                }
            }
            (own, Accumulator::Sorted(counts)) => {
                for (datum, &times) in counts {
                    own.add(function, datum.value(), times);
                }
            }
            _ => {}
        }
    }

    pub fn result<'a>(&'a self, function: Aggregate, scope: &'a Scope) -> Value<'a> {
        match self {
            Accumulator::Count(count) => Value::Int(*count),
            Accumulator::Distinct(counts) => Value::Int(counts.len() as i64),
            Accumulator::One(datum) => datum.value(),
            Accumulator::Sorted(counts) => {
                let mut present = counts.iter().filter(|(_, count)| **count > 0).map(|(datum, _)| datum.value());
                if function == Aggregate::Min { present.next() } else { present.next_back() }.unwrap_or(Value::Null)
            }
            Accumulator::Sum(sum) if sum.count <= 0 => Value::Null,
            Accumulator::Sum(sum) if function == Aggregate::Avg => Value::Float(sum.total() / sum.count as f64),
            Accumulator::Sum(sum) if sum.float_count != 0 => Value::Float(sum.total()),
            Accumulator::Sum(sum) => i64::try_from(sum.integers).map_or_else(
                |_| {
                    let mut digits = Vec::new();
                    json::write_integer(&mut digits, sum.integers);
                    Value::of_number(scope.keep(&digits))
                },
                Value::Int,
            ),
        }
    }
}
