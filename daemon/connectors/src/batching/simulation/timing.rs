//! When the batcher sends, by its virtual clock.

use std::time::Duration;

use crate::batching::batcher::Batcher;
use crate::batching::{BatchLimits, Item, Order, Verdict};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn batcher(concurrency: usize) -> Batcher {
    Batcher::new(BatchLimits { max_events: 10, max_size: 1_000, linger: ms(100), concurrency, max_backoff: ms(800) }, 1)
}

fn item() -> Item {
    Item { bytes: b"event".into(), ..Item::default() }
}

#[test]
fn an_open_request_waits_for_its_timeout_or_a_flush_and_grows_while_no_slot_is_free() {
    let mut batcher = batcher(1);
    batcher.push(&item(), ms(0));
    batcher.push(&item(), ms(60));
    assert_eq!(batcher.next_timer(), Some(ms(100)));
    assert!(batcher.poll(ms(99)).is_none());
    let first = batcher.poll(ms(100)).unwrap();
    assert_eq!(first.request.len(), 2);

    for at in [110, 300, 500] {
        batcher.push(&item(), ms(at));
        assert!(batcher.poll(ms(at)).is_none() && batcher.next_timer().is_none());
    }
    batcher.complete(first, Verdict::Stored, ms(600));
    let second = batcher.poll(ms(600)).unwrap();
    assert_eq!(second.request.len(), 3);
    batcher.complete(second, Verdict::Stored, ms(600));

    batcher.push(&item(), ms(600));
    batcher.flush();
    assert!(batcher.poll(ms(600)).is_some());
}

#[test]
fn retries_wait_longer_each_time_and_at_least_as_long_as_the_server_asks() {
    let (mut batcher, mut now) = (batcher(1), ms(100));
    batcher.push(&item(), ms(0));
    for (after, longest) in [(0, 100), (0, 200), (0, 400), (0, 800), (0, 800), (5_000, 5_000)] {
        let attempt = batcher.poll(now).unwrap();
        batcher.complete(attempt, Verdict::Retry { why: "down".into(), after: ms(after) }, now);
        let wait = batcher.next_timer().unwrap() - now;
        assert!((ms(after.max(longest / 2))..=ms(longest)).contains(&wait), "{wait:?}");
        assert_eq!(batcher.failure(), Some("down"));
        now += wait;
    }
    let attempt = batcher.poll(now).unwrap();
    batcher.complete(attempt, Verdict::Stored, now);
    assert_eq!((batcher.take_ack().unwrap().events, batcher.failure()), (1, None));
}

#[test]
fn all_slots_are_used_also_when_every_item_has_an_order() {
    for order in [Order::Any, Order::Stream] {
        let mut batcher = batcher(8);
        for number in 0..1_000_u32 {
            batcher.push(&Item { order, identity: number.to_le_bytes().into(), ..item() }, ms(0));
        }
        assert_eq!(std::iter::from_fn(|| batcher.poll(ms(0))).count(), 8);
    }
}

#[test]
fn a_request_is_confirmed_only_with_all_before_it() {
    let mut batcher = batcher(2);
    for _ in 0..20 {
        batcher.push(&item(), ms(0));
    }
    let (first, second) = (batcher.poll(ms(0)).unwrap(), batcher.poll(ms(0)).unwrap());
    batcher.complete(second, Verdict::Refused("no".into()), ms(1));
    assert!(batcher.take_ack().is_none());
    batcher.complete(first, Verdict::Stored, ms(2));
    let ack = batcher.take_ack().unwrap();
    assert_eq!((ack.events, ack.refused.iter().map(|(at, _)| *at).collect()), (20, Vec::from_iter(10..20)));
}
