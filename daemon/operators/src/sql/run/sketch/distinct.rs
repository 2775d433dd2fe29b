//! Counts distinct values from their 64-bit hashes: exactly while they are few, and then by HyperLogLog.

use std::collections::BTreeSet;

use headgate_state::varint;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// A register holds the place of the first 1 among a hash's other bits, or this if there is none.
const MAX_REGISTER: usize = (u64::BITS - INDEX_BITS) as usize + 1;
const MAX_HASHES: usize = 1_024;

#[derive(Clone, Default)]
pub(in crate::sql::run) struct DistinctCount {
    hashes: BTreeSet<u64>,
    /// Empty until there are too many hashes.
    registers: Vec<u8>,
}

impl DistinctCount {
    pub fn add(&mut self, hash: u64) {
        if let Some(register) = self.registers.get_mut((hash >> (u64::BITS - INDEX_BITS)) as usize) {
            *register = (*register).max(((hash << INDEX_BITS).leading_zeros() as u8 + 1).min(MAX_REGISTER as u8));
        } else if self.hashes.insert(hash) && self.hashes.len() > MAX_HASHES {
            self.use_registers();
        }
    }

    fn use_registers(&mut self) {
        self.registers.resize(REGISTERS, 0);
        for hash in std::mem::take(&mut self.hashes) {
            self.add(hash);
        }
    }

    pub fn merge(&mut self, other: &DistinctCount) {
        if !other.registers.is_empty() {
            self.use_registers();
        }
        for (own, more) in self.registers.iter_mut().zip(&other.registers) {
            *own = (*own).max(*more);
        }
        for &hash in &other.hashes {
            self.add(hash);
        }
    }

    /// Uses the estimator of Ertl (2017), which needs no table of corrections for small counts.
    pub fn estimate(&self) -> i64 {
        if self.registers.is_empty() {
            return self.hashes.len() as i64;
        }
        let (size, mut histogram) = (REGISTERS as f64, [0.0; MAX_REGISTER + 1]);
        for &register in &self.registers {
            histogram[usize::from(register).min(MAX_REGISTER)] += 1.0;
        }
        let filled = histogram[1..].iter().rev().fold(0.0, |sum, count| (sum + count) / 2.0);
        let (mut power, mut empty) = (histogram[0] / size, histogram[0] / size);
        for doubling in 0..u64::BITS as i32 {
            power *= power;
            empty += power * 2_f64.powi(doubling);
        }
        (size * size / (2.0 * std::f64::consts::LN_2) / (filled + size * empty)).round() as i64
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, &self.registers);
        varint::put(out, self.hashes.len() as u64);
        out.extend(self.hashes.iter().flat_map(|hash| hash.to_le_bytes()));
    }

    pub fn read(rest: &mut &[u8]) -> Option<DistinctCount> {
        let registers = varint::take_bytes(rest).filter(|registers| [0, REGISTERS].contains(&registers.len()))?.into();
        let hashes = (0..varint::take(rest)?).map(|_| varint::take_array(rest).map(u64::from_le_bytes));
        Some(DistinctCount { hashes: hashes.collect::<Option<_>>()?, registers })
    }
}
