//! The delivery promises, over thousands of schedules. `SCHEDULES` sets how many, and `SEED` the first.

use std::collections::BTreeSet;

use super::world::{EVENTS, KNOBS, Shape, World, knob_time};

fn variable(world: &World, name: &str) -> i64 {
    let views = world.engine().variables(Some("stamp")).ok().unwrap();
    views.iter().find(|view| view.name == name).unwrap().value.as_i64().unwrap()
}

fn play(seed: u64) {
    let mut world = World::new(seed);
    let (may_crash, mut last_set) = (world.rng.u8(..3) > 0, 0);
    for _ in 0..4 {
        (0..world.rng.u8(..120)).for_each(|_| world.step());
        let shape = world.shape;
        match world.rng.u8(..7) {
            0 | 1 if may_crash => world.crash(),
            0..=2 => world.restart(),
            3 => world.reload(Shape { version: shape.version + 1, has_extra_node: !shape.has_extra_node, ..shape }),
            4 => world.reload(Shape { buffers_on_disk: !shape.buffers_on_disk, ..shape }),
            _ => {
                last_set += 1;
                world.set(last_set);
            }
        }
        assert_eq!(variable(&world, "set"), last_set, "a write that was acknowledged is never lost");
    }
    world.finish();

    let mut seen = BTreeSet::new();
    for event in &world.delivered {
        let (from, id) = (event["from"].as_str().unwrap(), event["id"].as_u64().unwrap());
        assert_eq!(event["n"], id + 1, "state counts each event once, in its source's order: {event}");
        assert_eq!(event["v"], event["w"], "no event sees half of a control message");
        assert!(seen.insert((from, id)) || may_crash, "only a crash repeats an event: {event}");
    }
    assert_eq!(seen.len(), 2 * EVENTS + if world.shape.shares_control { KNOBS } else { 0 }, "nothing is lost");
    assert_eq!(Some(variable(&world, "v") as usize), (0..KNOBS).map(knob_time).max(), "the latest stamp wins");
}

#[test]
fn no_schedule_loses_an_event_or_counts_one_twice() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (setting("SEED", 0), setting("SCHEDULES", 2_000));
    std::thread::scope(|scope| {
        for half in 0..2 {
            scope.spawn(move || {
                for seed in (first + half..first + count).step_by(2) {
                    assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "repeat it with SEED={seed} SCHEDULES=1");
                }
            });
        }
    });
}
