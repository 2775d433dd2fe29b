//! Compares what leaves each port on the two sides, as multisets of events.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

use headgate_data::event::{Batch, Event, Path};
use indexmap::IndexMap;

use super::difference::{Difference, DifferenceKind, differences, fingerprint};

/// Past this many unmatched events for one port, further ones count as different at once.
const MAX_UNMATCHED: usize = 500_000;
/// The text of unmatched events is kept up to this size for each side of a port.
const MAX_KEPT_BYTES: usize = 4 << 20;
const MAX_SAMPLES: usize = 10;
const MAX_DIFFERENCES: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Live,
    Candidate,
}

pub struct PortReport {
    pub node: String,
    pub port: String,
    pub same: u64,
    pub only_live: u64,
    pub only_candidate: u64,
    /// The JSON text of a live event and of the candidate's for the same input. Either may be missing.
    pub samples: Vec<[Option<String>; 2]>,
    /// The most frequent first.
    pub differences: Vec<Difference>,
}

/// The input record that an event stems from: its source, its file or peer, and its place there.
type Cause = (u32, Option<std::sync::Arc<str>>, u64);

/// An event that only one side has given so far.
struct Kept {
    number: u64,
    cause: Option<Cause>,
    text: String,
}

/// Equal events of which one side has given more.
struct Surplus {
    side: Side,
    count: u64,
    /// The first of them, as far as there was room.
    kept: VecDeque<Kept>,
}

#[derive(Default)]
struct Port {
    same: u64,
    surplus: HashMap<u64, Surplus>,
    /// For each side, the events for which `surplus` had no room.
    untracked: [u64; 2],
    kept_bytes: [usize; 2],
    last_number: u64,
    /// The last live batch. The candidate's usually follows at once, and is usually the same byte for byte.
    waiting: Option<Batch>,
}

pub(super) struct Comparison {
    ignored: Vec<Path>,
    ports: BTreeMap<(String, String), Port>,
}

impl Comparison {
    pub fn new(ignored: Vec<Path>) -> Comparison {
        Comparison { ignored, ports: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    pub fn add(&mut self, node: &str, name: &str, side: Side, batch: &Batch) {
        let port = self.ports.entry((node.into(), name.into())).or_default();
        let is_same = |(left, right): (Event, Event)| left.bytes() == right.bytes() && left.kind() == right.kind();
        match (side, port.waiting.take()) {
            (Side::Candidate, Some(live))
                if live.len() == batch.len() && live.iter().zip(batch.iter()).all(is_same) =>
            {
                port.same += batch.len() as u64;
            }
            (_, waiting) => {
                let ignored = paths_in(&self.ignored, name);
                if let Some(live) = waiting {
                    port.add(Side::Live, &live, &ignored);
                }
                match side {
                    Side::Live => port.waiting = Some(batch.clone()),
                    Side::Candidate => port.add(side, batch, &ignored),
                }
            }
        }
    }

    pub fn finish(self) -> Vec<PortReport> {
        let report = |((node, name), mut port): ((String, String), Port)| {
            let ignored = paths_in(&self.ignored, &name);
            if let Some(live) = port.waiting.take() {
                port.add(Side::Live, &live, &ignored);
            }
            port.report(node, name, &ignored)
        };
        self.ports.into_iter().map(report).collect()
    }
}

/// An `err` port has the event that failed in its field `event`, so a field is ignored there too.
fn paths_in(ignored: &[Path], port: &str) -> Vec<Path> {
    let inside = ignored.iter().filter(|_| port == "err").filter_map(|path| Path::parse(&format!("event.{path}")).ok());
    ignored.iter().cloned().chain(inside).collect()
}

impl Port {
    fn add(&mut self, side: Side, batch: &Batch, ignored: &[Path]) {
        let (provenance, mut text) = (batch.provenance(), Vec::new());
        for event in batch.iter() {
            text.clear();
            event.write_json(&mut text);
            let is_full = self.surplus.len() >= MAX_UNMATCHED;
            let surplus = match self.surplus.entry(fingerprint(&text, ignored)) {
                Entry::Occupied(mut entry) if entry.get().side != side => {
                    let other = entry.get_mut();
                    self.same += 1;
                    other.count -= 1;
                    self.kept_bytes[other.side as usize] -= other.kept.pop_front().map_or(0, |kept| kept.text.len());
                    if other.count == 0 {
                        entry.remove();
                    }
                    continue;
                }
                Entry::Vacant(_) if is_full => {
                    self.untracked[side as usize] += 1;
                    continue;
                }
                entry => entry.or_insert_with(|| Surplus { side, count: 0, kept: VecDeque::new() }),
            };
            surplus.count += 1;
            if self.kept_bytes[side as usize] < MAX_KEPT_BYTES {
                self.last_number += 1;
                let origin = provenance.file.clone().or_else(|| provenance.peer.clone());
                let cause = event.was_read().then(|| (provenance.source, origin, event.ordinal()));
                let text = String::from_utf8_lossy(&text).into_owned();
                self.kept_bytes[side as usize] += text.len();
                surplus.kept.push_back(Kept { number: self.last_number, cause, text });
            }
        }
    }

    fn report(self, node: String, port: String, ignored: &[Path]) -> PortReport {
        let (mut only, mut kept) = (self.untracked, Vec::new());
        for surplus in self.surplus.into_values() {
            only[surplus.side as usize] += surplus.count;
            kept.extend(surplus.kept.into_iter().map(|event| (surplus.side, event)));
        }
        kept.sort_by_key(|(_, event)| event.number);
        // Events that no record has caused, such as a window's results, are paired in their order.
        let mut by_cause: IndexMap<Option<Cause>, [VecDeque<String>; 2]> = IndexMap::new();
        for (side, Kept { cause, text, .. }) in kept {
            by_cause.entry(cause).or_default()[side as usize].push_back(text);
        }
        // Once a side has run out of room, a missing event may merely not have been kept.
        let is_complete = self.kept_bytes.map(|bytes| bytes < MAX_KEPT_BYTES);
        let (mut samples, mut found) = (Vec::new(), IndexMap::<(DifferenceKind, String), Difference>::new());
        for [mut live, mut candidate] in by_cause.into_values() {
            while !live.is_empty() || !candidate.is_empty() {
                let pair = [live.pop_front(), candidate.pop_front()];
                let is_doubtful = (0..2).any(|side| pair[side].is_none() && !is_complete[side]);
                if is_doubtful && !samples.is_empty() {
                    continue;
                }
                let mut is_new = false;
                for difference in differences(&pair, ignored) {
                    let has_room = found.len() < MAX_DIFFERENCES;
                    match found.entry((difference.kind, difference.field.clone())) {
                        indexmap::map::Entry::Occupied(known) => known.into_mut().count += 1,
                        indexmap::map::Entry::Vacant(place) if has_room => is_new = place.insert(difference).count > 0,
                        indexmap::map::Entry::Vacant(_) => {}
                    }
                }
                // Beyond the first few, a sample must show a kind of difference that none has shown yet.
                if samples.len() < MAX_SAMPLES && (is_new || samples.len() < 3) {
                    samples.push(pair);
                }
            }
        }
        let mut differences: Vec<_> = found.into_values().collect();
        differences.sort_by_key(|difference| std::cmp::Reverse(difference.count));
        PortReport { node, port, same: self.same, only_live: only[0], only_candidate: only[1], samples, differences }
    }
}
