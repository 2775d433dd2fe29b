//! The running value of one aggregate. A row is retracted by adding it with a negative sign.

use std::cmp::Ordering;
use std::collections::btree_map::{BTreeMap, Entry};

use indexmap::IndexMap;
use serde::Deserialize;

use super::datum::{Datum, compare, read_value, write_value};
use super::inputs::{distinct_number, split_item};
use super::sketch::Sketch;
use super::sum::{DecimalSum, Sum};
use crate::sql::step::{Aggregate, Call};
use headgate_data::codec::MAX_EVENT_SIZE;
use headgate_data::event::json;
use headgate_model::expr::{Fault, Kind, Scope, Value};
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
    /// The items of a list as they came, each with its sign.
    #[serde(skip)]
    Items(Vec<(Datum, i64)>),
    /// What a stored group has in place of the last three, whose values are entries of a table.
    #[serde(skip)]
    Stored(StoredValues),
    #[serde(skip)]
    DecimalSum(DecimalSum),
    #[serde(skip)]
    Sketch(Box<Sketch>),
}

#[derive(Clone, Default)]
pub(super) struct StoredValues {
    pub len: usize,
    pub is_sorted: bool,
    /// The least or greatest of sorted values, or the list of all. It is looked up when the group's row is made.
    pub result: Datum,
    /// For `sum` and `avg` with DISTINCT.
    pub sums: Option<Box<(Sum, DecimalSum)>>,
}

impl StoredValues {
    /// Notes that a value has come for the first time, or has gone for good.
    pub fn count(&mut self, value: Value, sign: i64) {
        self.len = self.len.saturating_add_signed(sign as isize);
        if let (Some(sums), Value::Text(text)) = (&mut self.sums, value) {
            match distinct_number(text) {
                Value::Decimal(exact) => sums.1.add(exact, sign),
                number => sums.0.add(number, sign),
            }
        }
    }
}

mod pairs {
    use serde::{Deserialize, Deserializer};

    use std::collections::BTreeMap;

    use crate::sql::run::datum::Datum;

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<BTreeMap<Datum, i64>, D::Error> {
        Vec::<(Datum, i64)>::deserialize(from).map(BTreeMap::from_iter)
    }
}

#[inline(always)]
fn replaces(function: Aggregate, kept: &Datum, value: Value) -> bool {
    match (function, kept.value(), value) {
        (_, Value::Null, _) => true,
        (Aggregate::Min, kept, _) => compare(value, kept) == Ordering::Less,
        (Aggregate::Max, kept, _) => compare(value, kept) == Ordering::Greater,
        (Aggregate::ArgMin, Value::Json(kept), Value::Json(new)) => split_item(new).0 < split_item(kept).0,
        (Aggregate::ArgMax, Value::Json(kept), Value::Json(new)) => split_item(new).0 > split_item(kept).0,
        _ => function == Aggregate::Last,
    }
}

impl Accumulator {
    #[inline]
    pub fn new(function: Aggregate, retracts: bool) -> Accumulator {
        match function {
            Aggregate::Count => Accumulator::Count(0),
            Aggregate::CountDistinct | Aggregate::SumDistinct | Aggregate::AvgDistinct => {
                Accumulator::Distinct(Box::default())
            }
            Aggregate::Sum | Aggregate::Avg => Accumulator::Sum(Sum::default()),
            Aggregate::DecimalSum | Aggregate::DecimalAvg => Accumulator::DecimalSum(DecimalSum::default()),
            Aggregate::ArrayAgg | Aggregate::ListAgg => Accumulator::Items(Vec::new()),
            _ if function.is_extreme() && retracts => Accumulator::Sorted(BTreeMap::new()),
            _ if function.is_extreme() || matches!(function, Aggregate::First | Aggregate::Last) => {
                Accumulator::One(Datum::Null)
            }
            _ => Accumulator::Sketch(Box::new(Sketch::new(function))),
        }
    }

    /// Like [`Accumulator::new`], for a group that is stored.
    #[inline]
    pub fn stored(function: Aggregate, retracts: bool) -> Accumulator {
        match function {
            Aggregate::CountDistinct => Accumulator::Stored(StoredValues::default()),
            Aggregate::SumDistinct | Aggregate::AvgDistinct => {
                Accumulator::Stored(StoredValues { sums: Some(Box::default()), ..StoredValues::default() })
            }
            _ if function.is_list() || (function.is_extreme() && retracts) => {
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
            Accumulator::Items(items) => items.len(),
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
            Accumulator::Sum(sum) if let Some(integers) = sum.small() => {
                start(1, sum.count());
                varint::put_signed(out, integers);
            }
            Accumulator::Sum(sum) => {
                start(2, sum.count());
                sum.write(out);
            }
            Accumulator::One(datum) => {
                start(3, 0);
                write_value(datum.value(), out);
            }
            Accumulator::Stored(StoredValues { len, sums: Some(sums), .. }) => {
                start(6, *len as i64);
                varint::put_signed(out, sums.0.count());
                sums.0.write(out);
                sums.1.write(out);
            }
            Accumulator::Distinct(_) | Accumulator::Stored(StoredValues { is_sorted: false, .. }) => {
                start(4, self.size() as i64)
            }
            Accumulator::Sorted(_) | Accumulator::Items(_) | Accumulator::Stored(_) => start(5, self.size() as i64),
            Accumulator::DecimalSum(sum) => {
                start(7, 0);
                sum.write(out);
            }
            Accumulator::Sketch(sketch) => {
                start(7, 1);
                sketch.write(out);
            }
        }
    }

    /// Takes the stored form of a count or a sum of integers from `rest`, and appends it to `out` with this accumulator
    /// added. `None` for anything else, which must then be read and merged.
    #[inline(always)]
    pub fn add_to_stored(&self, id: u32, rest: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let (tag, count, integers) = match self {
            Accumulator::Count(count) => (0, *count, None),
            Accumulator::Sum(sum) => (1, sum.count(), Some(sum.small()?)),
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
        let (head, number) = (varint::take(rest)?, varint::take_signed(rest)?);
        let stored = |is_sorted, sums| {
            Accumulator::Stored(StoredValues { len: number as usize, is_sorted, result: Datum::Null, sums })
        };
        let accumulator = match (head & 7, number) {
            (0, _) => Accumulator::Count(number),
            (1, _) => Accumulator::Sum(Sum::of_integers(number, varint::take_signed(rest)?)),
            (2, _) => Accumulator::Sum(Sum::read(number, rest)?),
            (3, _) => Accumulator::One(Datum::of(read_value(rest)?)),
            (tag @ (4 | 5), _) => stored(tag == 5, None),
            (6, _) => {
                stored(false, Some(Box::new((Sum::read(varint::take_signed(rest)?, rest)?, DecimalSum::read(rest)?))))
            }
            (_, 0) => Accumulator::DecimalSum(DecimalSum::read(rest)?),
            (_, 1) => Accumulator::Sketch(Box::new(Sketch::read(rest)?)),
            _ => return None,
        };
        Some(((head >> 3) as u32, accumulator))
    }

    /// Each value with its count, if the accumulator has them in memory.
    pub fn counted_values(&self) -> impl Iterator<Item = (Value<'_>, i64)> {
        let texts = if let Accumulator::Distinct(counts) = self { Some(counts.iter()) } else { None };
        let data = if let Accumulator::Sorted(counts) = self { Some(counts.iter()) } else { None };
        let items = if let Accumulator::Items(items) = self { &items[..] } else { &[] };
        let texts = texts.into_iter().flatten().map(|(text, &times)| (Value::Text(text), times));
        let data = data.into_iter().flatten().chain(items.iter().map(|(item, times)| (item, times)));
        texts.chain(data.map(|(datum, &times)| (datum.value(), times)))
    }

    /// Values that are [`Accumulator::Stored`] are added to their table instead.
    #[inline(always)]
    pub fn add(&mut self, function: Aggregate, value: Value, times: i64) {
        match (self, value) {
            (_, Value::Null) => {}
            (Accumulator::Count(count), _) => *count += times,
            (Accumulator::Sum(sum), _) => sum.add(value, times),
            (Accumulator::One(kept), _) => {
                if replaces(function, kept, value) {
                    kept.set(value);
                }
            }
            (own, _) => own.add_to_collection(value, times),
        }
    }

    fn add_to_collection(&mut self, value: Value, times: i64) {
        match (self, value) {
            (Accumulator::Distinct(counts), Value::Text(text)) => match counts.get_mut(text) {
                Some(count) if *count + times == 0 => _ = counts.swap_remove(text),
                Some(count) => *count += times,
                None => _ = counts.insert(text.into(), times),
            },
            (Accumulator::Sorted(counts), _) => match counts.entry(Datum::of(value)) {
                Entry::Occupied(count) if *count.get() + times == 0 => _ = count.remove(),
                count => *count.or_default() += times,
            },
            (Accumulator::Items(items), _) => items.push((Datum::of(value), times)),
            (Accumulator::DecimalSum(sum), Value::Decimal(exact)) => sum.add(exact, times),
            (Accumulator::Sketch(sketch), _) => sketch.add(value, times),
            _ => {}
        }
    }

    /// Adds the rows of `other`, which arrived later.
    #[inline]
    pub fn merge(&mut self, function: Aggregate, other: &Accumulator) {
        match (self, other) {
            (Accumulator::Count(count), Accumulator::Count(more)) => *count += more,
            (Accumulator::Sum(sum), Accumulator::Sum(more)) => sum.merge(more),
            (Accumulator::DecimalSum(sum), Accumulator::DecimalSum(more)) => sum.merge(more),
            (Accumulator::Sketch(sketch), Accumulator::Sketch(more)) => sketch.merge(more),
            (own, Accumulator::One(datum)) => own.add(function, datum.value(), 1),
            _ => {}
        }
    }

    #[inline]
    pub fn result<'a>(&'a self, call: &'a Call, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        let is_average = matches!(call.function, Aggregate::Avg | Aggregate::AvgDistinct | Aggregate::DecimalAvg);
        Ok(match self {
            Accumulator::Count(count) => Value::Int(*count),
            Accumulator::Sum(sum) => sum.result(is_average, scope),
            Accumulator::One(datum) | Accumulator::Stored(StoredValues { is_sorted: true, result: datum, .. }) => {
                return call.result_of(datum.value(), scope);
            }
            Accumulator::Stored(StoredValues { sums: Some(sums), .. }) if sums.1.is_empty() => {
                sums.0.result(is_average, scope)
            }
            Accumulator::Stored(StoredValues { sums: Some(sums), .. }) => sums.1.result(is_average)?,
            Accumulator::DecimalSum(sum) => sum.result(is_average)?,
            Accumulator::Sketch(sketch) => {
                sketch.result(call.function, call.parameter(scope)?.float().unwrap_or_default())
            }
            Accumulator::Distinct(_) | Accumulator::Sorted(_) | Accumulator::Items(_) | Accumulator::Stored(_) => {
                Value::Int(self.size() as i64)
            }
        })
    }
}

impl Call {
    /// The result, given the value that was kept, the ordered item that won, or the list of all items.
    #[inline]
    fn result_of<'a>(&'a self, kept: Value<'a>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        match (self.function, kept) {
            (Aggregate::ArgMin | Aggregate::ArgMax, Value::Json(item)) => {
                Ok(Kind::read(self.kind, split_item(item).1, scope))
            }
            (function, Value::Json(list)) if function.is_list() && list.len() > MAX_EVENT_SIZE => {
                Err("the list is larger than 16 MiB".into())
            }
            (Aggregate::ListAgg, Value::Json(list)) => {
                let separator = self.parameter(scope)?.text(scope)?;
                let texts: Vec<_> = json::items(list).map(json::as_text).collect();
                if separator.len() * texts.len() > MAX_EVENT_SIZE {
                    return Err("the list is larger than 16 MiB".into());
                }
                Ok(Value::Text(scope.show(texts.join(separator))))
            }
            _ => Ok(kept),
        }
    }
}
