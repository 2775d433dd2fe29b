//! A Bloom filter, which keeps nearly all lookups of absent keys off the disk. All bits of a key are in one cache line.

use headgate_data::event::prefetch;

const BITS_FOR_EACH_KEY: usize = 12;
pub(super) const BLOCK_SIZE: usize = 64;

/// Its bytes are part of a run's format.
pub(super) struct Bloom(pub Vec<u8>);

/// Six positions in a block.
#[inline]
fn bits(hash: u64) -> impl Iterator<Item = (usize, u8)> {
    let mixed = (hash ^ hash >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (1..=6).map(move |probe| (mixed >> (64 - 9 * probe)) as usize % 512).map(|bit| (bit / 8, 1 << (bit % 8)))
}

impl Bloom {
    pub fn for_keys(count: usize) -> Bloom {
        Bloom(vec![0; (count * BITS_FOR_EACH_KEY / 8).max(1).next_multiple_of(BLOCK_SIZE)])
    }

    /// Runs are written in the order of hashes, so the high bits choose the block.
    #[inline]
    fn block(&self, hash: u64) -> usize {
        ((u128::from(hash) * (self.0.len() / BLOCK_SIZE) as u128) >> 64) as usize * BLOCK_SIZE
    }

    pub fn add(&mut self, hash: u64) {
        let block = self.block(hash);
        for (byte, bit) in bits(hash) {
            self.0[block + byte] |= bit;
        }
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        let block = self.block(hash);
        bits(hash).all(|(byte, bit)| self.0[block + byte] & bit != 0)
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        let start = self.0.as_ptr().wrapping_add(self.block(hash));
        prefetch(start);
        prefetch(start.wrapping_add(BLOCK_SIZE - 1));
    }
}
