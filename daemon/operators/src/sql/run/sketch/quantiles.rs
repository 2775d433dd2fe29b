//! Counts numbers in buckets whose width is a fixed share of their size, so that a number can also be taken out again.

use std::collections::btree_map::{BTreeMap, Entry};

use headgate_state::varint;

/// A bucket is a float without the last bits of its mantissa. With 7 left, each is under 0.8% wide, and every whole
/// number up to 256 has its own.
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 1 - 7;

/// From a bucket, with the sign of its numbers, to their count.
#[derive(Clone, Default)]
pub(in crate::sql::run) struct Quantiles(BTreeMap<i64, i64>);

impl Quantiles {
    pub fn add(&mut self, number: f64, times: i64) {
        let nearest = ((number.abs().to_bits() + (1 << (DROPPED_BITS - 1))).min(f64::MAX.to_bits()) >> DROPPED_BITS)
            .cast_signed();
        self.count(if number < 0.0 { -nearest } else { nearest }, times);
    }

    fn count(&mut self, bucket: i64, times: i64) {
        match self.0.entry(bucket) {
            Entry::Occupied(count) if *count.get() + times == 0 => _ = count.remove(),
            count => *count.or_default() += times,
        }
    }

    pub fn merge(&mut self, other: &Quantiles) {
        for (&bucket, &times) in &other.0 {
            self.count(bucket, times);
        }
    }

    /// The least number that at least this fraction of the numbers do not exceed.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let counts = || self.0.iter().filter(|(_, count)| **count > 0);
        let mut left = (counts().map(|(_, count)| *count as f64).sum::<f64>() * fraction * (1.0 - 1e-15)).ceil() as i64;
        let (bucket, _) = counts().find(|(_, count)| {
            left -= **count;
            left <= 0
        })?;
        Some(f64::from_bits(bucket.unsigned_abs() << DROPPED_BITS).copysign(*bucket as f64))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        varint::put(out, self.0.len() as u64);
        let mut last = 0;
        for (&bucket, &count) in &self.0 {
            varint::put_signed(out, bucket - std::mem::replace(&mut last, bucket));
            varint::put_signed(out, count);
        }
    }

    pub fn read(rest: &mut &[u8]) -> Option<Quantiles> {
        let mut bucket = 0_i64;
        let entries = (0..varint::take(rest)?).map(|_| {
            bucket = bucket.checked_add(varint::take_signed(rest)?)?;
            Some((bucket, varint::take_signed(rest)?))
        });
        entries.collect::<Option<_>>().map(Quantiles)
    }
}
