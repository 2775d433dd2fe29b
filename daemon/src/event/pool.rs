//! Large buffers are reused: fresh ones would cost a page fault for every 4 KiB that passes through.

use std::ops::RangeInclusive;

use parking_lot::Mutex;

use super::index::Field;

const POOLED_SIZES: RangeInclusive<usize> = (32 << 10)..=(2 << 20);
const MOST_SPARE: usize = 12;

pub(crate) static BYTES: Pool<u8> = Pool(Mutex::new(Vec::new()));
pub(super) static FIELDS: Pool<Field> = Pool(Mutex::new(Vec::new()));
pub(super) static TAGS: Pool<u16> = Pool(Mutex::new(Vec::new()));

pub(crate) struct Pool<T>(Mutex<Vec<Vec<T>>>);

impl<T> Pool<T> {
    /// An empty buffer with room for `capacity` items.
    pub fn take(&self, capacity: usize) -> Vec<T> {
        let spare = POOLED_SIZES.contains(&(capacity * size_of::<T>())).then(|| self.0.lock().pop());
        let mut buffer = spare.flatten().unwrap_or_default();
        buffer.reserve_exact(capacity);
        buffer
    }

    pub fn give(&self, mut buffer: Vec<T>) {
        if POOLED_SIZES.contains(&(buffer.capacity() * size_of::<T>())) {
            buffer.clear();
            let mut spare = self.0.lock();
            if spare.len() < MOST_SPARE {
                spare.push(buffer);
            }
        }
    }
}
