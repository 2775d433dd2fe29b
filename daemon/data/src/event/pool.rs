//! Large buffers are reused: fresh ones would cost a page fault for every 4 KiB that passes through.

use std::ops::RangeInclusive;

use parking_lot::Mutex;

const POOLED_SIZES: RangeInclusive<usize> = (32 << 10)..=(2 << 20);
const MAX_SPARE: usize = 24;

pub static BYTES: Pool<u8> = Pool::new();

pub struct Pool<T>(Mutex<Vec<Vec<T>>>);

/// Rounds up to a multiple of an eighth of the next power of two.
fn rounded(capacity: usize) -> usize {
    capacity.next_multiple_of((capacity.next_power_of_two() / 8).max(1))
}

impl<T> Pool<T> {
    pub(super) const fn new() -> Pool<T> {
        Pool(Mutex::new(Vec::new()))
    }

    /// An empty buffer with room for `capacity` items.
    pub fn take(&self, capacity: usize) -> Vec<T> {
        self.take_up_to(capacity, usize::MAX)
    }

    /// Like [`Pool::take`], but never returns a much larger buffer. This is for a reader that fills whatever room it
    /// gets. Otherwise it would get the buffers of operators that enlarge its events, and both sizes would keep
    /// growing.
    pub fn take_bounded(&self, capacity: usize) -> Vec<T> {
        self.take_up_to(capacity, rounded(capacity))
    }

    fn take_up_to(&self, capacity: usize, most: usize) -> Vec<T> {
        // Of the buffers that fit, the one returned last is the likeliest to be in a cache. A smaller buffer is never
        // taken, since growing would copy it.
        let fitting = || {
            let mut spare = self.0.lock();
            let place = spare.iter().rposition(|buffer| (capacity..=most).contains(&buffer.capacity()));
            place.map(|place| spare.remove(place))
        };
        let mut buffer = if POOLED_SIZES.contains(&(capacity * size_of::<T>())) {
            fitting().unwrap_or_default()
        } else {
            Vec::new()
        };
        if buffer.capacity() == 0 {
            // Rounding lets the buffer be reused for a request of a slightly different size.
            buffer.reserve_exact(rounded(capacity));
        }
        buffer
    }

    pub fn give(&self, mut buffer: Vec<T>) {
        if POOLED_SIZES.contains(&(buffer.capacity() * size_of::<T>())) {
            buffer.clear();
            let mut spare = self.0.lock();
            let oldest = if spare.len() == MAX_SPARE { Some(spare.remove(0)) } else { None };
            spare.push(buffer);
            // The lock is released first, so that no thread waits while the oldest buffer is freed.
            drop(spare);
            drop(oldest);
        }
    }
}
