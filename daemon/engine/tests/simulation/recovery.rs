//! What an operator does in an incident: rollbacks, replays, rewinds and restores, with crashes in between.

use std::collections::BTreeSet;

use crate::disk::Disk;
use crate::world::{EVENTS, World};

#[derive(Clone, Default)]
struct Design {
    /// The event from which `a` has read after each rewind. The count's label is the number of rewinds.
    starts: Vec<usize>,
    /// Each edit of `gate` makes it fail for other events.
    edits: Vec<usize>,
    count_is_isolated: bool,
}

impl Design {
    fn text(&self, label: usize) -> String {
        let count = if self.count_is_isolated { "isolated_count" } else { "count" };
        let (version, divisor) = (self.edits.len(), self.edits.last().unwrap_or(&3));
        format!(
            "variables: {{set: 0}}
sources: {{a: {{type: played}}}}
operators:
  count: {{type: {count}, from: a, key: from, into: n, label: {label}, version: {version}}}
  gate: {{type: script, from: count, script: 'assert!($set > 0 || mod(int!(.id), {divisor}) != 0)'}}
sinks: {{side: {{type: discard, from: gate, buffer: {{max_size: 2500}}}}}}"
        )
    }
}

struct Schedule {
    world: World,
    design: Design,
    label: usize,
    may_repeat: bool,
}

impl Schedule {
    fn crash(&mut self) {
        self.may_repeat = true;
        self.world.start(&self.design.text(self.label), &[]).unwrap();
    }

    fn reload(&mut self) {
        self.world.reload(&self.design.text(self.label), &[]).unwrap();
        self.world.confirm_change();
    }

    fn rewind(&mut self) {
        let next = fastrand::usize(..=self.world.available);
        self.design.starts.push(next);
        self.label = self.design.starts.len();
        self.world.rewind(&self.design.text(self.label), &["a".into(), "count".into()], next).unwrap();
        self.world.confirm_change();
    }

    /// As the daemon does it: a batch leaves the store once a checkpoint covers what has come of it.
    fn replay(&mut self, may_crash: bool) {
        for _ in 0..self.world.disk.kept_errors.len() {
            let oldest = self.world.disk.kept_errors[0].clone();
            while !self.world.replay("gate", &oldest) {
                self.world.down.clear();
                self.world.steps(20);
            }
            if may_crash && fastrand::u8(..4) == 0 {
                self.world.steps(fastrand::usize(..30));
                return self.crash();
            }
            self.world.confirm_change();
            self.world.disk.kept_errors.remove(0);
            if may_crash && fastrand::u8(..4) == 0 {
                return self.crash();
            }
        }
    }

    fn check(&self) {
        let start_of = |label: usize| label.checked_sub(1).map_or(0, |rewind| self.design.starts[rewind]);
        let mut ids = Vec::new();
        for (_, event) in &self.world.delivered {
            let [id, label, count] = ["id", "label", "n"].map(|name| event[name].as_u64().unwrap() as usize);
            assert_eq!(count, id + 1 - start_of(label), "state counts each event once: {event}");
            ids.extend((label == self.label).then_some(id));
        }
        let distinct = BTreeSet::from_iter(ids.iter().copied());
        assert!(distinct.iter().copied().eq(start_of(self.label)..EVENTS), "events are lost: {distinct:?}");
        assert!(ids.len() == distinct.len() || self.may_repeat, "only a crash or a restore repeats events");
    }
}

pub fn play(seed: u64) {
    // These seeds keep all state in memory.
    let mut world = World::new(seed * 4 + 1, true);
    let design = Design { count_is_isolated: fastrand::bool(), ..Design::default() };
    world.start(&design.text(0), &[]).unwrap();
    let mut schedule = Schedule { world, design, label: 0, may_repeat: false };
    let (mut backup, may_crash): (Option<(Disk, usize)>, _) = (None, fastrand::u8(..4) > 0);
    for _ in 0..8 {
        schedule.world.available = EVENTS.min(schedule.world.available + fastrand::usize(..7));
        schedule.world.down = if fastrand::u8(..3) == 0 { ["side"].into() } else { BTreeSet::new() };
        schedule.world.steps(fastrand::usize(..300));
        match fastrand::u8(..9) {
            0 if may_crash => schedule.crash(),
            0 | 1 => {
                schedule.design.edits.push(fastrand::usize(1..5));
                schedule.reload();
            }
            2 => {
                schedule.design.edits.pop();
                schedule.reload();
            }
            3 => schedule.rewind(),
            4 | 5 if backup.is_none() => backup = Some((schedule.world.disk.clone(), schedule.label)),
            4 | 5 if may_crash && let Some(saved) = backup.take() => {
                (schedule.world.disk, schedule.label) = saved;
                schedule.crash();
            }
            6 => _ = schedule.world.set(fastrand::i64(0..2)),
            _ => schedule.replay(may_crash),
        }
    }
    schedule.world.available = EVENTS;
    schedule.world.down.clear();
    assert!(schedule.world.set(1));
    schedule
        .world
        .run_until("all is delivered", |world| world.has_delivered_all() && world.threads.store_requests.is_empty());
    schedule.replay(false);
    schedule.world.run_until("the replay is delivered", World::has_delivered_all);
    assert!(schedule.world.disk.kept_errors.is_empty());
    schedule.check();
}
