//! An endless pipeline that is relinked, edited, reset, stopped and killed, while its sinks and its disk come and go.

use std::collections::BTreeSet;

use crate::world::{EVENTS, KNOBS, World, knob_time};

/// What a reload can change. The events of `a` always reach `main` and `totals`.
#[derive(Clone, Copy, Default)]
struct Design {
    /// How often `a` and the operators that count its events have been reset.
    resets: u32,
    count_version: u32,
    count_is_isolated: bool,
    /// The numbers in the names of nodes that can be renamed. `None` leaves the node out.
    slow: Option<u32>,
    b: Option<u32>,
    main: u32,
    a_edition: u32,
    /// Which of `a`, `b` and `posts` feed `side`, as bits.
    side_links: u8,
    main_spills: bool,
    /// The control input also feeds the data path, so that data must be buffered while it is not paused.
    shares_control: bool,
}

impl Design {
    fn random() -> Design {
        Design {
            count_is_isolated: fastrand::u8(..3) == 0,
            slow: fastrand::bool().then_some(0),
            b: Some(0),
            side_links: fastrand::u8(1..8),
            main_spills: fastrand::u8(..3) == 0,
            shares_control: fastrand::u8(..3) == 0,
            ..Design::default()
        }
    }

    fn edited(mut self) -> Design {
        let renamed =
            |number: Option<u32>| if fastrand::bool() { None } else { Some(number.map_or(0, |number| number + 1)) };
        match fastrand::u8(..12) {
            0..=2 => self.side_links = fastrand::u8(1..8),
            3 | 4 => self.slow = renamed(self.slow),
            5 => self.b = renamed(self.b),
            6 => self.main += 1,
            7 => self.main_spills ^= true,
            8 => self.count_version += 1,
            9 => self.a_edition += 1,
            _ => self.resets += 1,
        }
        self
    }

    fn reset_since(self, before: Design) -> Vec<String> {
        let names = if self.resets > before.resets { &["a", "count", "total"][..] } else { &[] };
        names.iter().map(|&name| name.into()).collect()
    }

    fn side_inputs(self) -> String {
        let names = [Some("a".into()), self.b.map(|number| format!("b{number}")), Some("posts".into())];
        let linked = names.into_iter().enumerate().filter(|(bit, _)| self.side_links & 1 << bit != 0);
        let names: Vec<String> = linked.filter_map(|(_, name)| name).collect();
        if names.is_empty() { "a".into() } else { names.join(", ") }
    }

    fn text(self) -> String {
        let Design { resets, count_version, main, a_edition, .. } = self;
        let b = self.b.map(|number| format!("b{number}"));
        let b_source = b.as_ref().map_or(String::new(), |b| format!("{b}: {{type: played}}"));
        let side = self.side_inputs();
        let count = if self.count_is_isolated { "isolated_count" } else { "count" };
        let also = if self.shares_control { ", knobs" } else { "" };
        let (slow, last) = match self.slow {
            Some(number) => (
                format!(
                    "slow{number}: {{type: isolated_count, from: right, control: knobs, key: from, into: m, version: $v}}"
                ),
                format!("slow{number}"),
            ),
            None => (String::new(), "right".into()),
        };
        let when_full = if self.main_spills { "disk" } else { "block" };
        format!(
            "variables: {{v: 0, w: 0, set: 0}}
sources:
  a: {{type: played, edition: {a_edition}}}
  knobs: {{type: played}}
  posts: {{type: played}}
  {b_source}
operators:
  left: {{type: map, from: a, control: knobs, set: {{left: $v}}}}
  count: {{type: {count}, from: left, key: from, into: n, label: {resets}, version: {count_version}}}
  right: {{type: map, from: [count{also}], control: knobs, set: {{right: $w, set: $set}}}}
  total: {{type: sql, query: 'SELECT count(*) AS n FROM a'}}
  {slow}
sinks:
  main{main}: {{type: discard, from: {last}, buffer: {{max_size: 2500, when_full: {when_full}}}}}
  dead: {{type: discard, from: main{main}.err, buffer: {{max_size: 2500}}}}
  side: {{type: discard, from: [{side}]}}
  totals: {{type: discard, from: total}}"
        )
    }
}

struct Schedule {
    world: World,
    design: Design,
    /// The events that sinks had been sent when their relinking was confirmed or a stop was clean. Each must be delivered.
    owed: BTreeSet<(String, String, u64)>,
    last_set: i64,
    may_repeat: bool,
}

impl Schedule {
    fn new(seed: u64, is_durable: bool) -> Schedule {
        let (mut world, design) = (World::new(seed, is_durable), Design::random());
        world.start(&design.text(), &[]).unwrap();
        Schedule { world, design, owed: BTreeSet::new(), last_set: 0, may_repeat: false }
    }

    /// Some input comes, sinks go down or come back, and the pipeline runs for a while.
    fn pass_time(&mut self) {
        self.world.available = EVENTS.min(self.world.available + fastrand::usize(..8));
        for name in ["main", "side", "dead", "totals"] {
            match fastrand::u8(..6) {
                0 => _ = self.world.down.remove(name),
                1 | 2 if matches!(name, "main" | "side") => _ = self.world.down.insert(name),
                3 if fastrand::u8(..4) == 0 => _ = self.world.down.insert(name),
                _ => {}
            }
        }
        self.world.steps(fastrand::usize(..400));
    }

    fn crash(&mut self) {
        self.may_repeat = true;
        self.world.start(&self.design.text(), &[]).unwrap();
    }

    fn stop_and_start(&mut self) {
        assert_eq!(self.world.stop(), None, "a stop is clean although sinks are down");
        self.owed.extend(self.world.threads.sent_to_sinks.clone());
        self.world.start(&self.design.text(), &[]).unwrap();
    }

    /// Returns the design from before, unless the reload was refused.
    fn reload(&mut self, new: Design) -> Option<Design> {
        let reset = new.reset_since(self.design);
        if let Err(why) = self.world.reload(&new.text(), &reset) {
            assert!(why.contains("still holds") || why.contains("has not stopped"), "{why}");
            return None;
        }
        // A source under a new name is a new source, which reads from the beginning.
        self.may_repeat |= !reset.is_empty() || new.b != self.design.b;
        Some(std::mem::replace(&mut self.design, new))
    }

    fn reload_and_confirm(&mut self) {
        let Some(old) = self.reload(self.design.edited()) else { return };
        let sent = self.world.threads.sent_to_sinks.clone();
        self.world.confirm_change();
        if old.side_inputs() != self.design.side_inputs() {
            self.owed.extend(sent.into_iter().filter(|(sink, ..)| sink == "side"));
        }
    }

    /// The daemon dies before it has confirmed a reload, so its user asks for the change again at the start.
    fn crash_during_reload(&mut self, new: Design) {
        let Some(old) = self.reload(new) else { return };
        self.world.steps(fastrand::usize(..30));
        self.may_repeat = true;
        if let Err(why) = self.world.start(&self.design.text(), &self.design.reset_since(old)) {
            assert!(why.contains("still holds"), "{why}");
            self.design = old;
            self.world.start(&old.text(), &[]).unwrap();
        }
        self.world.confirm_change();
    }

    /// Requests are answered while a sink that they never reach is down.
    fn check_that_posts_are_answered(&mut self) {
        self.world.down = ["main", "dead"].into();
        self.world.run_until("all requests are answered", |world| world.answered.len() == EVENTS);
    }

    fn finish(&mut self) {
        self.world.available = EVENTS;
        self.world.disk.is_full = false;
        self.check_that_posts_are_answered();
        self.world.down.clear();
        self.world.run_until("all is delivered", World::has_delivered_all);
    }

    fn check_deliveries(&self) {
        let (delivered, keys) = (&self.world.delivered, self.world.delivered_keys());
        let distinct: BTreeSet<_> = keys.iter().cloned().collect();
        let lost: Vec<_> = self.owed.difference(&distinct).collect();
        assert!(lost.is_empty(), "a sink has lost events that it had been sent: {lost:?}");
        let is_repeatable = |(_, from, _): &&(String, String, u64)| from == "posts";
        let repeats = keys.iter().filter(|key| !is_repeatable(key)).count()
            - distinct.iter().filter(|key| !is_repeatable(key)).count();
        assert!(repeats == 0 || self.may_repeat, "only a crash or a reset repeats events");

        let mut since_last_reset = BTreeSet::new();
        for (_, event) in delivered.iter().filter(|(sink, event)| sink == "main" && event["from"] == "a") {
            assert_eq!(event["n"], event["id"].as_u64().unwrap() + 1, "state counts each event once: {event}");
            // An isolated operator buffers events between the two nodes, and they then see the newer values.
            assert!(
                event["left"] == event["right"] || self.design.count_is_isolated,
                "an event sees half a message: {event}"
            );
            if event["label"] == self.design.resets {
                since_last_reset.insert(event["id"].as_u64());
            }
        }
        assert_eq!(since_last_reset.len(), EVENTS, "events are lost, or a reset has been undone");
        let last_total = delivered.iter().rfind(|(sink, _)| sink == "totals").unwrap();
        assert_eq!(last_total.1["n"], EVENTS, "SQL counts each event once");
        assert_eq!(
            Some(self.world.variable("left", "v") as usize),
            (0..KNOBS).map(knob_time).max(),
            "the latest stamp wins"
        );
    }
}

pub fn with_a_store(seed: u64) {
    let mut schedule = Schedule::new(seed, true);
    let may_crash = fastrand::u8(..4) > 0;
    for _ in 0..5 {
        schedule.pass_time();
        match fastrand::u8(..12) {
            0 if may_crash => schedule.crash(),
            1 if may_crash => schedule.crash_during_reload(schedule.design.edited()),
            2..=4 if may_crash => {
                schedule.reload_and_confirm();
                schedule.world.steps(fastrand::usize(..2) * fastrand::usize(..300));
                schedule.crash();
            }
            0..=6 => schedule.reload_and_confirm(),
            7 | 8 => schedule.stop_and_start(),
            9 => schedule.world.disk.is_full ^= true,
            _ => schedule.last_set += i64::from(schedule.world.set(schedule.last_set + 1)),
        }
        assert_eq!(schedule.world.variable("right", "set"), schedule.last_set, "a confirmed write is never lost");
    }
    schedule.finish();
    schedule.check_deliveries();
}

/// Events that a checkpoint has stored in front of an operator move on to a dead sink, and the operator is then removed.
/// The schedules above seldom crash at just that moment.
pub fn with_an_operator_removed(seed: u64) {
    let mut schedule = Schedule::new(seed, true);
    let design = Design { main_spills: false, ..schedule.design };
    for number in 1..5 {
        if schedule.reload(Design { slow: Some(number), ..design }).is_some() {
            schedule.world.confirm_change();
        }
        schedule.world.available = EVENTS.min(schedule.world.available + fastrand::usize(1..5));
        schedule.world.down = ["main"].into();
        schedule.world.steps(fastrand::usize(..400));
        schedule.crash_during_reload(Design { slow: None, ..design });
        schedule.world.down.clear();
        schedule.world.steps(200);
    }
    schedule.finish();
    schedule.check_deliveries();
}

pub fn without_a_store(seed: u64) {
    let mut schedule = Schedule::new(seed, false);
    for _ in 0..5 {
        schedule.pass_time();
        let delivered = schedule.world.delivered_keys();
        for key in schedule.world.threads.sent_to_sinks.iter().filter(|(_, from, _)| from == "posts") {
            let is_answered = schedule.world.answered.contains(&(key.2 as usize));
            assert!(!is_answered || delivered.contains(key), "a request was answered before its delivery: {key:?}");
        }
        schedule.reload_and_confirm();
    }
    schedule.finish();
    schedule.check_deliveries();
}
