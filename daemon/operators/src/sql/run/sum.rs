//! Running sums, and their stored forms.

use serde::Deserialize;

use headgate_data::event::json;
use headgate_model::expr::{Decimal, Fault, Scope, Value};
use headgate_state::varint;

/// Integers are summed exactly. Floats use compensated summation, so the order of adding hardly matters. Its serde form is
/// how states of version 1 have it.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Sum {
    count: i64,
    integers: i128,
    float_count: i64,
    /// The bits of the sum and of its error, since JSON has no infinity.
    floats: [u64; 2],
}

/// Accepts at most 30 digits, so that no realistic number of rows can overflow the sum.
pub(super) fn summable(digits: &str) -> Option<i128> {
    digits.parse().ok().filter(|_| digits.trim_start_matches('-').len() <= 30)
}

pub(super) fn put_wide(out: &mut Vec<u8>, number: i128) {
    varint::put_signed(out, number as i64);
    varint::put_signed(out, (number >> 64) as i64);
}

pub(super) fn take_wide(rest: &mut &[u8]) -> Option<i128> {
    let low = varint::take_signed(rest)?;
    Some(i128::from(varint::take_signed(rest)?) << 64 | i128::from(low as u64))
}

impl Sum {
    #[inline]
    pub fn of_integers(count: i64, integers: i64) -> Sum {
        Sum { count, integers: integers.into(), ..Sum::default() }
    }

    #[inline]
    pub fn count(&self) -> i64 {
        self.count
    }

    /// The sum, if it is one of integers that fits 64 bits.
    #[inline(always)]
    pub fn small(&self) -> Option<i64> {
        self.integers.try_into().ok().filter(|_| self.float_count == 0 && self.floats == [0, 0])
    }

    #[inline]
    fn add_float(&mut self, number: f64) {
        let [sum, error] = self.floats.map(f64::from_bits);
        let total = sum + number;
        let added = total - sum;
        self.floats = [total, error + ((sum - (total - added)) + (number - added))].map(f64::to_bits);
    }

    #[inline(always)]
    pub fn add(&mut self, value: Value, times: i64) {
        self.count += times;
        match value {
            Value::Float(number) => {
                self.float_count += times;
                self.add_float(number * times as f64);
            }
            Value::Int(number) => self.integers = self.integers.saturating_add(i128::from(number) * i128::from(times)),
            Value::Wide(digits) => {
                self.integers = self.integers.saturating_add(summable(digits).unwrap_or(0) * i128::from(times))
            }
            _ => {}
        }
    }

    #[inline]
    pub fn merge(&mut self, more: &Sum) {
        self.count += more.count;
        self.float_count += more.float_count;
        self.integers = self.integers.saturating_add(more.integers);
        for bits in more.floats.into_iter().filter(|&bits| bits != 0) {
            self.add_float(f64::from_bits(bits));
        }
    }

    fn total(&self) -> f64 {
        // Once all floats have been retracted, their leftover rounding error is ignored.
        let mut whole = if self.float_count == 0 { Sum::default() } else { self.clone() };
        whole.add_float(self.integers as f64);
        whole.floats.map(f64::from_bits).iter().sum()
    }

    pub fn result<'a>(&self, is_average: bool, scope: &'a Scope) -> Value<'a> {
        match i64::try_from(self.integers) {
            _ if self.count <= 0 => Value::Null,
            _ if is_average => Value::Float(self.total() / self.count as f64),
            _ if self.float_count != 0 => Value::Float(self.total()),
            Ok(sum) => Value::Int(sum),
            Err(_) => {
                let mut digits = Vec::new();
                json::write_integer(&mut digits, self.integers);
                Value::of_number(scope.keep(&digits))
            }
        }
    }

    /// Appends all but the count.
    pub fn write(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.float_count);
        put_wide(out, self.integers);
        out.extend_from_slice(self.floats.map(u64::to_le_bytes).as_flattened());
    }

    pub fn read(count: i64, rest: &mut &[u8]) -> Option<Sum> {
        let (float_count, integers) = (varint::take_signed(rest)?, take_wide(rest)?);
        let floats = [varint::take_array(rest)?, varint::take_array(rest)?].map(u64::from_le_bytes);
        Some(Sum { count, integers, float_count, floats })
    }
}

#[derive(Clone)]
pub(super) struct DecimalSum {
    count: i64,
    /// `None` once the sum has had more than 38 digits.
    total: Option<Decimal>,
}

impl Default for DecimalSum {
    fn default() -> DecimalSum {
        DecimalSum { count: 0, total: Some(Decimal::of_integer(0)) }
    }
}

impl DecimalSum {
    pub fn is_empty(&self) -> bool {
        self.count <= 0
    }

    pub fn add(&mut self, number: Decimal, times: i64) {
        self.merge(&DecimalSum { count: times, total: number.checked_mul(Decimal::of_integer(times)) });
    }

    pub fn merge(&mut self, more: &DecimalSum) {
        self.count += more.count;
        self.total = self.total.zip(more.total).and_then(|(own, more)| own.checked_add(more));
    }

    pub fn result(&self, is_average: bool) -> Result<Value<'static>, Fault> {
        if self.is_empty() {
            return Ok(Value::Null);
        }
        let total = self.total.and_then(|total| {
            if is_average { total.checked_div(Decimal::of_integer(self.count)) } else { Some(total) }
        });
        total.map(Value::Decimal).ok_or_else(|| "the sum has more than 38 digits".into())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.count);
        put_wide(out, self.total.map_or(0, Decimal::digits));
        out.push(self.total.map_or(u8::MAX, Decimal::scale));
    }

    pub fn read(rest: &mut &[u8]) -> Option<DecimalSum> {
        let (count, digits) = (varint::take_signed(rest)?, take_wide(rest)?);
        Some(DecimalSum { count, total: Decimal::new(digits, *rest.split_off_first()?) })
    }
}
