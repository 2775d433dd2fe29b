//! Top-N, and ORDER BY with LIMIT. On endless input the first rows of each key are a changelog. For a window they are sent
//! when it closes, and on finite input at the end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::datum::write_order;
use super::open_windows::OpenWindows;
pub(super) use super::ranked_rows::Places;
use super::ranked_rows::{Changes, Partition, RankedRow, Rules};
use super::rows::{MAX_ROWS_PER_CALL, object_of, with_members, write_key};
use super::signature::Signature;
use crate::keyed::{Entry, KeyLimits, Keyed, KeyedOperator, MAIN, OWN_TABLES, Opened, Sweep, ordered_time};
use crate::sql::step::{Rank, RankFunction, SqlExpr};
use headgate_data::event::time::{LastMinute, Micros, SECOND};
use headgate_data::event::{Batch, Event, OUT, Output, RowKind, json};
use headgate_model::expr::{Row, Scope, Value};
use headgate_model::node::watermark::{Inputs, LATE, Watermark, WatermarkSetup};
use headgate_model::node::{Progress, Signal, stats};
use headgate_state::{Table, Tables};

const HEADER: &str = "rank";
/// From a number to a key whose rows are yet to be sent, because the call that changed them had sent enough.
const UNSENT: Table = Table::ordered(OWN_TABLES + 2);
/// Where a variable gives the limit, this many ranks are kept, so that a higher limit finds its rows.
const ADJUSTABLE_DEPTH: u64 = 1_000;

pub(super) struct Setup {
    pub rank: Rank,
    pub places: Places,
    pub watermark: Option<WatermarkSetup>,
    pub limits: KeyLimits,
    pub max_rows: usize,
    pub finite: bool,
    pub retracts: bool,
    /// Counts the rows that are taken back and are not there.
    pub unmatched: stats::Cell,
    pub signature: Signature,
}

impl Places {
    pub fn of(rank: &Rank, is_adjustable: bool) -> Result<Places, String> {
        let scope = Scope::new(0);
        let count = |count: &SqlExpr| match count.term.value(&Row::of_slots(&[], &scope)).and_then(Value::integer) {
            Ok(..0) if rank.is_sort => Err("LIMIT and OFFSET cannot be negative".into()),
            Ok(count) => Ok(count.max(0).unsigned_abs()),
            Err(fault) => Err(format!("the number of rows `{}`: {fault}", count.text)),
        };
        let skipped = rank.offset.as_ref().map_or(Ok(0), count)?;
        let last_sent = rank.limit.as_ref().map(count).transpose()?.map(|limit| skipped + limit);
        if is_adjustable && last_sent > Some(ADJUSTABLE_DEPTH) {
            return Err("a variable can ask for at most 1,000 ranks".into());
        }
        let depth = if is_adjustable { Some(ADJUSTABLE_DEPTH) } else { last_sent.map(|last| last.max(1)) };
        Ok(Places { skipped, last_sent: last_sent.unwrap_or(u64::MAX), depth })
    }
}

impl Setup {
    fn rules(&self) -> Rules {
        Rules { function: self.rank.function, places: self.places, is_numbered: self.rank.column.is_some() }
    }

    fn sends_changelog(&self) -> bool {
        !self.finite && self.watermark.is_none()
    }
}

/// Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
struct Header {
    /// The limit with which every key's rows have been sent, or are being sent by `sweep`.
    last_sent: u64,
    depth: Option<u64>,
    /// Sends each key's rows: anew after the limit has changed, or at the end of finite input.
    sweep: Option<Sweep>,
    next_unsent: u64,
}

/// The output of one call, and how many more rows it should send.
struct Sender<'a, 'o> {
    setup: Arc<Setup>,
    output: &'a mut Output<'o>,
    budget: usize,
    text: Vec<u8>,
}

impl Sender<'_, '_> {
    /// Returns whether the call may send more.
    fn send(&mut self, kind: RowKind, rank: u64, row: &[u8]) -> bool {
        if let Some(column) = &self.setup.rank.column {
            let _ = with_members(row, [column], &mut self.text, |_, out| {
                json::write_integer(out, rank);
                Ok(())
            });
        }
        if let Err(why) = self.output.emit_as(OUT, kind, None, if self.text.is_empty() { row } else { &self.text }) {
            self.output.report(None, &why);
        }
        self.budget = self.budget.saturating_sub(1 + row.len() / 512);
        self.budget > 0
    }

    /// Rows leave before others come, and a row that replaces another at its rank is that one's update.
    fn send_changes(&mut self, Changes { mut gone, mut came }: Changes) {
        if self.setup.retracts && !gone.is_empty() && !came.is_empty() {
            cancel_out(&mut gone, &mut came);
        }
        let rules = self.setup.rules();
        let are_ranks_unique =
            rules.function == RankFunction::RowNumber && (rules.is_numbered || rules.places.last_sent == 1);
        let new_ranks: IndexSet<_> = came.iter().map(|(rank, _)| *rank).filter(|_| are_ranks_unique).collect();
        let mut replaced = BTreeMap::new();
        for (rank, row) in gone {
            if new_ranks.contains(&rank) && !replaced.contains_key(&rank) {
                replaced.insert(rank, row);
            } else {
                self.send(RowKind::Delete, rank, &row);
            }
        }
        for (rank, row) in came {
            let old = replaced.remove(&rank);
            if let Some(old) = &old {
                self.send(RowKind::Before, rank, old);
            }
            self.send(if old.is_some() { RowKind::After } else { RowKind::Insert }, rank, &row);
        }
    }
}

/// Leaves out the rows that have gone and come again just as they were.
fn cancel_out(gone: &mut Vec<RankedRow>, came: &mut Vec<RankedRow>) {
    let mut balance = HashMap::<RankedRow, i64>::new();
    for (row, change) in gone.iter().map(|row| (row, -1)).chain(came.iter().map(|row| (row, 1))) {
        *balance.entry(row.clone()).or_default() += change;
    }
    for (rows, sign) in [(gone, -1), (came, 1)] {
        rows.retain(|row| {
            balance.get_mut(row).filter(|count| count.signum() == sign).map(|count| *count -= sign).is_some()
        });
    }
}

#[derive(Default)]
struct Scratch {
    key: Vec<u8>,
    order: Vec<u8>,
    text: Vec<u8>,
    minutes: [LastMinute; 2],
    inputs: Inputs,
}

pub(super) struct TopN {
    setup: Arc<Setup>,
    signature: Signature,
    header: Header,
    keyed: Keyed,
    partition: Partition,
    /// For a rank by window. A key then begins with its window's end.
    windows: Option<(OpenWindows, Watermark)>,
    /// The keys that the present batch has changed.
    touched: IndexSet<Box<[u8]>, foldhash::fast::RandomState>,
    has_unsent: bool,
    /// The depth that the stored rows were kept to, if the query now wants more.
    earlier_depth: Option<u64>,
}

impl TopN {
    fn load(&mut self, tables: &mut Tables, key: &[u8]) -> Option<Entry> {
        let mut entry = self.keyed.load(tables, tables.key(MAIN, key))?;
        self.partition.read(&mut entry, self.keyed.value());
        Some(entry)
    }

    fn store(&mut self, tables: &mut Tables, key: &[u8], mut entry: Entry) {
        self.keyed.store(tables, tables.key(MAIN, key), &mut entry, |out| self.partition.write(out));
    }

    fn take(
        &mut self,
        tables: &mut Tables,
        sender: &mut Sender,
        (batch, event): (&Batch, Event),
        (scope, scratch): (&Scope, &mut Scratch),
    ) -> Result<(), String> {
        let (setup, row, now) = (sender.setup.clone(), Row::new(event, scope), scope.now());
        let (Scratch { key, order, text, minutes, inputs }, mut end) = (scratch, None);
        key.clear();
        if let (Some((_, watermark)), Some(window)) = (&mut self.windows, &setup.rank.window) {
            let time = window.read(&row, watermark.latest_allowed(now), minutes)?;
            if time.own < watermark.time {
                sender.output.forward(LATE, event);
                return Ok(());
            }
            watermark.observe(inputs, (0, batch, event), time.reached, now);
            key.extend(ordered_time(*end.insert(time.own + 1)));
        }
        write_key(&setup.rank.ranking.keys, &row, key)?;
        order.clear();
        write_order(&setup.rank.ranking.order, &row, order)?;
        let (text, retracts) = (object_of(event, text), event.kind().retracts());
        if retracts && tables.get(tables.key(MAIN, key)).is_none() {
            setup.unmatched.add(1);
            return Ok(());
        }
        let mut entry = loop {
            match self.keyed.open(tables, tables.key(MAIN, key), now)? {
                Opened::Ready(entry) => break entry,
                // The victim may have changes that must be sent before it is forgotten.
                Opened::Blocked(_) if !self.touched.is_empty() => self.send_touched(tables, sender),
                Opened::Blocked(victim) => self.keyed.forget(tables, &victim),
            }
        };
        if let (Some((open, _)), Some(end), []) = (&mut self.windows, end, self.keyed.value()) {
            open.list(tables, end, key);
        }
        self.partition.read(&mut entry, self.keyed.value());
        let has_changed = if retracts {
            let was_there = self.partition.retract(tables, text);
            setup.unmatched.add((!was_there).into());
            was_there
        } else if self.partition.is_beyond(setup.places, order) {
            false
        } else if self.partition.len >= setup.max_rows as u64 {
            return Err(format!("the rank already has {} rows with this key; raise `max_keys`", self.partition.len));
        } else {
            self.partition.insert(tables, (order, text), setup.rank.ranking.keeps_last, setup.retracts);
            true
        };
        if has_changed && setup.sends_changelog() && !self.touched.contains(&key[..]) {
            self.touched.insert(key[..].into());
        } else if !setup.sends_changelog() && self.partition.should_prune(setup.places) {
            self.partition.settle(tables, setup.rules(), None);
        }
        self.store(tables, key, entry);
        Ok(())
    }

    /// Sends what is due of one key, and returns whether that was all of it.
    fn send_key(&mut self, tables: &mut Tables, sender: &mut Sender, key: &[u8]) -> bool {
        let Some(entry) = self.load(tables, key) else { return true };
        let (rules, mut changes) = (self.setup.rules(), Changes::default());
        sender.budget = sender.budget.saturating_sub(1);
        let is_done = if self.setup.sends_changelog() {
            self.partition.settle(tables, rules, Some(&mut changes));
            sender.send_changes(changes);
            true
        } else {
            self.partition.send_final(tables, rules, |rank, row| sender.send(RowKind::Plain, rank, row))
        };
        if !is_done || (self.setup.sends_changelog() && self.partition.len > 0) {
            self.store(tables, key, entry);
        } else if self.setup.sends_changelog() || self.windows.is_some() {
            self.keyed.remove(tables, tables.key(MAIN, key), entry);
        }
        is_done
    }

    fn send_or_queue(&mut self, tables: &mut Tables, sender: &mut Sender, key: &[u8]) {
        if self.has_unsent || sender.budget == 0 || !self.send_key(tables, sender, key) {
            tables.put(tables.key(UNSENT, &self.header.next_unsent.to_be_bytes()), key);
            self.header.next_unsent += 1;
            self.has_unsent = true;
        }
    }

    fn send_touched(&mut self, tables: &mut Tables, sender: &mut Sender) {
        for key in std::mem::take(&mut self.touched) {
            self.send_or_queue(tables, sender, &key);
        }
    }

    /// Sends the keys that are queued, and those of the windows that end by `until`.
    fn send_due(&mut self, tables: &mut Tables, sender: &mut Sender, until: Micros) -> Progress {
        while let Some((number, key)) = tables.first(UNSENT) {
            if sender.budget == 0 || !self.send_key(tables, sender, &key) {
                return Progress::More;
            }
            tables.remove(tables.key(UNSENT, &number));
        }
        self.has_unsent = false;
        while let Some((_, key)) = self.windows.as_mut().and_then(|(open, _)| open.pop(tables, until)) {
            self.send_or_queue(tables, sender, &key);
            if self.has_unsent {
                return Progress::More;
            }
        }
        Progress::Done
    }

    /// Takes one step of the sweep, if there is one, and returns whether it is over.
    fn continue_sweep(&mut self, tables: &mut Tables, sender: &mut Sender) -> bool {
        let Some(sweep) = self.header.sweep.as_mut().filter(|sweep| !sweep.is_done()) else {
            self.header.sweep = None;
            return true;
        };
        for key in sweep.step(tables).iter() {
            self.send_or_queue(tables, sender, key);
        }
        false
    }

    fn follow_limit(&mut self, has_rows: bool) {
        let last_sent = self.setup.places.last_sent;
        if std::mem::replace(&mut self.header.last_sent, last_sent) != last_sent
            && has_rows
            && self.setup.sends_changelog()
        {
            self.header.sweep = Some(Sweep::default());
        }
    }

    fn watermark_time(&mut self, now: Micros) -> Micros {
        let Some((_, watermark)) = &mut self.windows else { return Micros::MIN };
        watermark.publish(now);
        watermark.time
    }

    fn sender<'a, 'o>(&self, events: usize, output: &'a mut Output<'o>) -> Sender<'a, 'o> {
        Sender { setup: self.setup.clone(), output, budget: 4 * (MAX_ROWS_PER_CALL + events), text: Vec::new() }
    }
}

impl KeyedOperator for TopN {
    type Setup = Setup;

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<TopN, String> {
        let (signature, has_rows) = (setup.signature.open(tables)?, tables.len(MAIN) > 0);
        let mut header: Header =
            tables.header(HEADER).and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default();
        let earlier_depth = std::mem::replace(&mut header.depth, setup.places.depth);
        let earlier_depth = earlier_depth.filter(|&depth| has_rows && depth < setup.places.last_sent);
        let windows =
            setup.watermark.as_ref().map(|own| (OpenWindows::new(tables), Watermark::new(signature.watermark, own)));
        let (keyed, has_unsent) = (Keyed::new(setup.limits.clone(), tables), tables.len(UNSENT) > 0);
        let (partition, touched) = Default::default();
        let mut top = TopN { setup, signature, header, keyed, partition, windows, touched, has_unsent, earlier_depth };
        top.follow_limit(has_rows);
        Ok(top)
    }

    fn notice(&self) -> Option<String> {
        let depth = self.earlier_depth?;
        Some(format!(
            "only the first {depth} ranks were kept so far, so the further ranks are filled only by rows that \
            arrive from now on"
        ))
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.keyed.limits = setup.limits.clone();
        if let (Some((_, watermark)), Some(own)) = (&mut self.windows, &setup.watermark) {
            watermark.reconfigure(own);
        }
        self.setup = setup;
        self.follow_limit(true);
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (mut sender, mut scope, mut scratch) =
            (self.sender(batch.len(), output), Scope::new(now), Scratch::default());
        self.keyed.expire(tables, batch.len(), now);
        if let Some((_, watermark)) = &mut self.windows {
            watermark.begin(0, batch, now);
        }
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.take(tables, &mut sender, (batch, event), (&scope, &mut scratch)) {
                sender.output.reject(event, &why);
            }
        }
        self.send_touched(tables, &mut sender);
        let until = self.watermark_time(now);
        self.send_due(tables, &mut sender, until);
    }

    /// At a timer, one step of a sweep is enough, so that events are taken between the steps.
    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        let (mut sender, is_end) = (self.sender(0, output), matches!(signal, Signal::End { .. }));
        self.keyed.expire(tables, 0, now);
        if let Some((open, watermark)) = &mut self.windows {
            watermark.follow(signal, open.first_end(), now, |until| OpenWindows::last_end(tables, until));
        }
        let until = if is_end { Micros::MAX } else { self.watermark_time(now) };
        if self.send_due(tables, &mut sender, until) == Progress::More {
            return Progress::More;
        }
        let sends_at_end = self.setup.finite && self.windows.is_none();
        if is_end && sends_at_end {
            self.header.sweep.get_or_insert_with(Sweep::at_end_of_input);
        } else if sends_at_end {
            return Progress::Done;
        }
        if !self.continue_sweep(tables, &mut sender) && is_end {
            return Progress::More;
        } else if is_end && sends_at_end {
            // Final rows cannot be taken back, so a later run ranks only its own.
            self.keyed.clear(tables);
        }
        Progress::Done
    }

    fn timer(&self) -> Option<Micros> {
        if self.has_unsent || (self.header.sweep.is_some() && self.setup.sends_changelog()) {
            return Some(0);
        }
        let closing = self.windows.as_ref().and_then(|(open, watermark)| watermark.due(open.first_end()?));
        self.keyed.timer(SECOND).into_iter().chain(closing).min()
    }

    fn input_watermark(&self, port: usize) -> Option<Micros> {
        self.windows.as_ref()?.1.signalled(port)
    }

    fn output_watermark(&self) -> Option<Micros> {
        self.windows.as_ref().filter(|_| !self.has_unsent).map(|(open, watermark)| open.closed_until(watermark.time))
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        if let Some((_, watermark)) = &mut self.windows {
            watermark.restart_idle_timeouts(now);
        }
    }

    fn flush(&mut self, tables: &mut Tables) {
        self.signature.watermark = self.windows.as_ref().and_then(|(_, watermark)| watermark.stored());
        self.signature.flush(tables);
        self.keyed.flush(tables);
        tables.set_header(HEADER, serde_json::to_vec(&self.header).unwrap_or_default());
    }
}
