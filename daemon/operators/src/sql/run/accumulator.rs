//! The running value of one aggregate. A row is retracted by adding it with a negative sign.

use std::cmp::Ordering;
use std::collections::btree_map::{BTreeMap, Entry};

use indexmap::IndexMap;
use serde::Deserialize;

use super::datum::{Datum, compare, read_value, storable, write_value};
use crate::keyed::{MAX_KEY_BYTES, write_canonical};
use crate::sql::step::{Aggregate, Call};
use headgate_data::event::json;
use headgate_model::expr::{Fault, Row, Scope, Value};
use headgate_state::varint;

/// Its serde form is how states of version 1 have it.
#[derive(Clone, Deserialize)]
pub(super) enum Accumulator {
    Count(i64),
    Sum(Sum),
    /// The least, greatest, first or last value.
    One(Datum),
    /// The count of each value, by its JSON text.
    Distinct(Box<IndexMap<Box<str>, i64, foldhash::fast::RandomState>>),
    /// The count of each value in sorted order, for a minimum or maximum whose rows may be retracted.
    Sorted(#[serde(with = "pairs")] BTreeMap<Datum, i64>),
    /// What a stored group has in place of the last two, whose values are entries of a table.
    #[serde(skip)]
    Stored(StoredValues),
}

#[derive(Clone, Default)]
pub(super) struct StoredValues {
    pub len: usize,
    pub is_sorted: bool,
    /// The least or greatest of sorted values. It is looked up when the group's row is made.
    pub extreme: Datum,
}

/// Integers are summed exactly. Floats use compensated summation, so the order of adding hardly matters.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Sum {
    count: i64,
    integers: i128,
    float_count: i64,
    /// The bits of the sum and of its error, since JSON has no infinity.
    floats: [u64; 2],
}

mod pairs {
    use serde::{Deserialize, Deserializer};

    use std::collections::BTreeMap;

    use crate::sql::run::datum::Datum;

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
                text if text.len() > MAX_KEY_BYTES => Err("the value is longer than 1 MiB; count its hash".into()),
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

    /// Like [`Accumulator::new`], for a group that is stored.
    #[inline]
    pub fn stored(function: Aggregate, retracts: bool) -> Accumulator {
        match function {
            Aggregate::CountDistinct => Accumulator::Stored(StoredValues::default()),
            Aggregate::Min | Aggregate::Max if retracts => {
                Accumulator::Stored(StoredValues { is_sorted: true, ..StoredValues::default() })
            }
            _ => Accumulator::new(function, retracts),
        }
    }

    /// The number of distinct values that the accumulator has.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Accumulator::Distinct(counts) => counts.len(),
            Accumulator::Sorted(counts) => counts.len(),
            Accumulator::Stored(values) => values.len,
            _ => 0,
        }
    }

    /// Appends the stored form: the id of the accumulator's call above three bits of tag, and then its numbers.
    #[inline]
    pub fn write(&self, id: u32, out: &mut Vec<u8>) {
        let mut start = |tag: u64, number: i64| {
            varint::put(out, u64::from(id) << 3 | tag);
            varint::put_signed(out, number);
        };
        match self {
            Accumulator::Count(count) => start(0, *count),
            Accumulator::Sum(Sum { count, integers, float_count: 0, floats: [0, 0] })
                if let Ok(integers) = i64::try_from(*integers) =>
            {
                start(1, *count);
                varint::put_signed(out, integers);
            }
            Accumulator::Sum(Sum { count, integers, float_count, floats }) => {
                start(2, *count);
                for number in [*float_count, *integers as i64, (*integers >> 64) as i64] {
                    varint::put_signed(out, number);
                }
                out.extend_from_slice(floats.map(u64::to_le_bytes).as_flattened());
            }
            Accumulator::One(datum) => {
                start(3, 0);
                write_value(datum.value(), out);
            }
            Accumulator::Distinct(_) | Accumulator::Stored(StoredValues { is_sorted: false, .. }) => {
                start(4, self.size() as i64)
            }
            Accumulator::Sorted(_) | Accumulator::Stored(_) => start(5, self.size() as i64),
        }
    }

    /// Takes the stored form of a count or a sum of integers from `rest`, and appends it to `out` with this accumulator
    /// added. `None` for anything else, which must then be read and merged.
    #[inline(always)]
    pub fn add_to_stored(&self, id: u32, rest: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let (tag, count, integers) = match self {
            Accumulator::Count(count) => (0, *count, None),
            Accumulator::Sum(Sum { count, integers, float_count: 0, floats: [0, 0] }) => {
                (1, *count, Some(i64::try_from(*integers).ok()?))
            }
            _ => return None,
        };
        varint::put(out, varint::take(rest).filter(|&head| head == u64::from(id) << 3 | tag)?);
        varint::put_signed(out, varint::take_signed(rest)?.checked_add(count)?);
        if let Some(integers) = integers {
            varint::put_signed(out, varint::take_signed(rest)?.checked_add(integers)?);
        }
        Some(())
    }

    /// The id of the call, and its accumulator. `None` if the bytes are damaged.
    #[inline]
    pub fn read(rest: &mut &[u8]) -> Option<(u32, Accumulator)> {
        let (head, count) = (varint::take(rest)?, varint::take_signed(rest)?);
        let accumulator = match head & 7 {
            0 => Accumulator::Count(count),
            1 => Accumulator::Sum(Sum { count, integers: varint::take_signed(rest)?.into(), ..Sum::default() }),
            2 => {
                let (float_count, low) = (varint::take_signed(rest)?, varint::take_signed(rest)?);
                let integers = i128::from(varint::take_signed(rest)?) << 64 | i128::from(low as u64);
                let floats = [varint::take_array(rest)?, varint::take_array(rest)?].map(u64::from_le_bytes);
                Accumulator::Sum(Sum { count, integers, float_count, floats })
            }
            3 => Accumulator::One(Datum::of(read_value(rest)?)),
            tag @ (4 | 5) => {
                Accumulator::Stored(StoredValues { len: count as usize, is_sorted: tag == 5, extreme: Datum::Null })
            }
            _ => return None,
        };
        Some(((head >> 3) as u32, accumulator))
    }

    /// Each distinct value with its count, if the accumulator has them in memory.
    pub fn counted_values(&self) -> impl Iterator<Item = (Value<'_>, i64)> {
        let texts = if let Accumulator::Distinct(counts) = self { Some(counts.iter()) } else { None };
        let data = if let Accumulator::Sorted(counts) = self { Some(counts.iter()) } else { None };
        let texts = texts.into_iter().flatten().map(|(text, &times)| (Value::Text(text), times));
        texts.chain(data.into_iter().flatten().map(|(datum, &times)| (datum.value(), times)))
    }

    /// Values that are [`Accumulator::Stored`] are added to their table instead.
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
            (Accumulator::Distinct(_) | Accumulator::Stored(_), _) => {}
            (Accumulator::Sorted(counts), _) => match counts.entry(Datum::of(value)) {
                Entry::Occupied(count) if *count.get() + times == 0 => _ = count.remove(),
                count => *count.or_default() += times,
            },
        }
    }

    /// Adds the rows of `other`, which arrived later.
    #[inline]
    pub fn merge(&mut self, function: Aggregate, other: &Accumulator) {
        match (self, other) {
            (Accumulator::Count(count), Accumulator::Count(more)) => *count += more,
            (Accumulator::Sum(sum), Accumulator::Sum(more)) => {
                sum.count += more.count;
                sum.float_count += more.float_count;
                sum.integers = sum.integers.saturating_add(more.integers);
                for bits in more.floats.into_iter().filter(|&bits| bits != 0) {
                    sum.add_float(f64::from_bits(bits));
                }
            }
            (own, Accumulator::One(datum)) => own.add(function, datum.value(), 1),
            _ => {}
        }
    }

    pub fn result<'a>(&'a self, function: Aggregate, scope: &'a Scope) -> Value<'a> {
        match self {
            Accumulator::Count(count) => Value::Int(*count),
            Accumulator::One(datum) | Accumulator::Stored(StoredValues { is_sorted: true, extreme: datum, .. }) => {
                datum.value()
            }
            Accumulator::Distinct(_) | Accumulator::Sorted(_) | Accumulator::Stored(_) => {
                Value::Int(self.size() as i64)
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
