//! Keys against a plain list, through expiry, eviction, changes of the limits, spills and successors.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::*;
use headgate_data::event::time::Micros;
use headgate_state::{MemoryDisk, Pool, Shard, Storage, Tables};

#[derive(Clone, Copy)]
struct Known {
    key: u8,
    first_seen: usize,
    used: Micros,
    deadline: Option<Micros>,
    count: u8,
}

fn limits(rng: &mut fastrand::Rng) -> KeyLimits {
    let ttl = rng.bool().then(|| Duration::from_millis(40));
    KeyLimits::new(ttl, Some(5), rng.bool().then_some(AtMaxKeys::Evict), &Arc::default())
}

/// `list` is in the order of last use.
fn use_key(keyed: &mut Keyed, tables: &mut Tables, list: &mut Vec<Known>, new: Known, rng: &mut fastrand::Rng) {
    let mut expected = match list.iter().position(|known| known.key == new.key) {
        Some(index) => list.remove(index),
        None if list.len() < 5 => new,
        None if keyed.limits.evicts => {
            list.remove(0);
            new
        }
        None => return assert!(keyed.touch(tables, tables.key(MAIN, &[new.key]), new.used).is_err()),
    };
    let bytes = [new.key];
    let key = tables.key(MAIN, &bytes);
    let mut entry = keyed.touch(tables, key, new.used).unwrap();
    assert_eq!((keyed.value().first().copied().unwrap_or(0), entry.deadline), (expected.count, expected.deadline));
    let mut member = Vec::new();
    entry.map_prefix(&mut member);
    member.push(expected.count);
    tables.put(tables.key(MAP, &member), b"");
    match rng.u8(..10) {
        0 => return keyed.remove(tables, key, entry),
        1 => entry.deadline = None,
        2 | 3 => entry.deadline = Some(new.used + rng.i64(1..90) * 1_000),
        _ => {}
    }
    expected = Known { used: new.used, deadline: entry.deadline, count: expected.count + 1, ..expected };
    keyed.store(tables, key, &mut entry, |out| out.push(expected.count));
    list.push(expected);
}

#[test]
fn keys_agree_with_a_plain_list() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let storage = Storage { pool: Arc::new(Pool::new(0, || {})), disk: Arc::new(MemoryDisk::default()) };
        let (shard, mut list, mut now) = (Shard::default(), Vec::<Known>::new(), 1_000_000);
        let mut keyed = shard.with(|tables| Keyed::new(limits(&mut rng), tables));
        storage.poll_room(&shard, Waker::noop());
        for step in 0..200 {
            // Several uses often share one time, and their order must still count.
            now += rng.i64(-4..10).max(0) * 1_000;
            shard.with(|tables| {
                let ttl = keyed.limits.ttl;
                let expiry = |known: &Known| known.deadline.or(ttl.map(|ttl| known.used + ttl));
                assert!(list.iter().filter_map(expiry).all(|expiry| keyed.timer(0).is_some_and(|due| due <= expiry)));
                keyed.expire(tables, 0, now);
                list.retain(|known| expiry(known).is_none_or(|expiry| expiry > now));
                assert!(keyed.timer(0).is_none_or(|due| due > now));
                let new = Known { key: rng.u8(..8), first_seen: step, used: now, deadline: None, count: 0 };
                use_key(&mut keyed, tables, &mut list, new, &mut rng);

                let mut by_arrival = list.clone();
                by_arrival.sort_by_key(|known| known.first_seen);
                assert!(
                    Sweep::default().step(tables).iter().map(|key| key[0]).eq(by_arrival.iter().map(|known| known.key))
                );
                assert_eq!(
                    tables.len(MAP),
                    list.iter().map(|known| usize::from(known.count)).sum::<usize>(),
                    "seed {seed}"
                );
                if rng.u8(..10) == 0 {
                    keyed.flush(tables);
                    keyed = Keyed::new(limits(&mut rng), tables);
                }
            });
            if seed % 8 == 0 && rng.u8(..20) == 0 {
                storage.pool.spill().and_then(|_| storage.pool.merge()).unwrap();
            }
        }
    }
}
