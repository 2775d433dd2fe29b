//! Transactional sinks that are replaced, renamed, stopped and killed, and that must deliver each event exactly once.

use crate::world::{EVENTS, World};

#[derive(Clone, Copy)]
struct Design {
    is_finite: bool,
    /// An isolated operator sends events of an epoch after its cut, and so does the `err` port of `picky`.
    is_isolated: bool,
    spills: bool,
    /// The number in the name of `cold`.
    name: u32,
    edition: u32,
}

impl Design {
    fn text(self) -> String {
        let Design { is_finite, name, edition, .. } = self;
        let count = if self.is_isolated { "isolated_count" } else { "count" };
        let when_full = if self.spills { "disk" } else { "block" };
        format!(
            "sources: {{a: {{type: played, finite: {is_finite}}}}}
operators: {{count: {{type: {count}, from: a, key: from, into: n}}}}
sinks:
  cold{name}: {{type: staging, from: count, edition: {edition}, buffer: {{max_size: 2500, when_full: {when_full}}}}}
  picky: {{type: discard, from: a}}
  refused: {{type: staging, from: picky.err, edition: {edition}}}"
        )
    }
}

fn ids_of(world: &World, sink: &str) -> Vec<u64> {
    let events = world.delivered.iter().filter(|(name, _)| name == sink);
    let mut ids: Vec<_> =
        events.map(|(_, event)| event.get("event").unwrap_or(event)["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

/// Makes one change or fault, and returns the design that runs afterwards.
fn disturb(world: &mut World, old: Design) -> Design {
    let new = if fastrand::bool() {
        Design { name: old.name + 1, ..old }
    } else {
        Design { edition: old.edition + 1, ..old }
    };
    match fastrand::u8(..8) {
        0..=2 => world.start(&old.text(), &[]).unwrap(),
        3 => {
            assert_eq!(world.stop(), None, "a stop is clean although sinks are down");
            world.start(&old.text(), &[]).unwrap();
        }
        4 => world.disk.is_full ^= true,
        // The files change while the daemon is dead.
        5 => match world.start(&new.text(), &[]) {
            Ok(()) => {
                world.confirm_change();
                return new;
            }
            Err(why) => {
                assert!(why.contains("still holds"), "{why}");
                world.start(&old.text(), &[]).unwrap();
            }
        },
        _ => match world.reload(&new.text(), &[]) {
            Ok(()) => {
                world.confirm_change();
                return new;
            }
            Err(why) => assert!(why.contains("still holds"), "{why}"),
        },
    }
    old
}

pub fn with_a_store(seed: u64) {
    let mut world = World::new(seed, true);
    let [is_finite, is_isolated, spills] = std::array::from_fn(|_| fastrand::bool());
    let mut design = Design { is_finite, is_isolated, spills, name: 0, edition: 0 };
    world.start(&design.text(), &[]).unwrap();
    for _ in 0..8 {
        world.down = ["cold", "picky", "refused"].into_iter().filter(|_| fastrand::u8(..4) == 0).collect();
        for _ in 0..3 {
            world.available = EVENTS.min(world.available + fastrand::usize(..3));
            world.steps(fastrand::usize(..150));
        }
        design = disturb(&mut world, design);
    }
    world.available = EVENTS;
    world.disk.is_full = false;
    world.down.clear();
    world.start(&Design { is_finite: true, ..design }.text(), &[]).unwrap();
    world.run_until("the run finishes", |world| world.pipeline.engine().is_finished());
    let all = 0..EVENTS as u64;
    assert_eq!(ids_of(&world, "cold"), all.clone().collect::<Vec<_>>(), "each event is delivered once");
    assert_eq!(ids_of(&world, "refused"), all.skip(1).step_by(2).collect::<Vec<_>>(), "each refusal is delivered once");
}

pub fn without_a_store(seed: u64) {
    let mut world = World::new(seed, false);
    let text = |edition: u32| {
        format!(
            "sources: {{posts: {{type: played}}}}\nsinks: {{cold: {{type: staging, from: posts, edition: {edition}}}}}"
        )
    };
    world.start(&text(0), &[]).unwrap();
    for edition in 1..8 {
        world.available = EVENTS.min(world.available + fastrand::usize(..6));
        world.down = fastrand::bool().then_some("cold").into_iter().collect();
        for _ in 0..20 {
            world.steps(10);
            let delivered = ids_of(&world, "cold");
            let early = world.answered.iter().find(|&&id| !delivered.contains(&(id as u64)));
            assert_eq!(early, None, "a request was answered while its event was only staged");
        }
        world.reload(&text(edition), &[]).unwrap();
    }
    world.available = EVENTS;
    world.down.clear();
    world.run_until("all requests are answered", |world| world.answered.len() == EVENTS);
    assert_eq!(ids_of(&world, "cold"), (0..EVENTS as u64).collect::<Vec<_>>());
}
