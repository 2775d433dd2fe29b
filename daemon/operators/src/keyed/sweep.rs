//! A walk over all keys, in steps between which the operator may do other work.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, MAIN};
use super::key::KeyList;
use headgate_state::Tables;

/// About this many keys are in one step.
const STEP: usize = 2_048;
/// Sorting this many keys is no pause to speak of.
const MAX_SORTED: usize = 20_000;
/// Sorting this many takes 64 MiB.
const MAX_SORTED_AT_END: usize = 4_000_000;

/// Keys come in the order in which they first came, unless there are too many to sort. A key that is added meanwhile may
/// be left out. The serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
pub struct Sweep {
    /// The operator's input has ended, so no event waits for the sweep.
    is_final: bool,
    position: Position,
    /// The ids and hashes of the keys that are left, last first.
    #[serde(skip)]
    sorted: Option<Vec<(u64, u64)>>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
enum Position {
    #[default]
    Start,
    Id(u64),
    Hash(u64),
    End,
}

impl Sweep {
    pub fn at_end_of_input() -> Sweep {
        Sweep { is_final: true, ..Sweep::default() }
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.position, Position::Start)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.position, Position::End)
    }

    pub fn step(&mut self, tables: &mut Tables) -> KeyList {
        let mut keys = KeyList::default();
        if let Position::Start = self.position {
            let limit = if self.is_final && !tables.has_spilled() { MAX_SORTED_AT_END } else { MAX_SORTED };
            self.position = if tables.len(MAIN) <= limit { Position::Id(0) } else { Position::Hash(0) };
        }
        match self.position {
            Position::Id(first) => {
                let sorted = self.sorted.get_or_insert_with(|| sort(tables, first));
                let step: Vec<_> = sorted.drain(sorted.len().saturating_sub(STEP)..).rev().collect();
                let hashes: Vec<_> = step.iter().map(|&(_, hash)| hash).collect();
                for (place, &(id, hash)) in step.iter().enumerate() {
                    tables.prefetch(&hashes, place);
                    tables.scan(MAIN, hash..=hash, |key, mut value| {
                        if Entry::read(&mut value).is_some_and(|entry| entry.id == id) {
                            keys.push(key.bytes());
                        }
                    });
                }
                self.position = sorted.last().map_or(Position::End, |&(id, _)| Position::Id(id));
            }
            Position::Hash(first) => {
                let hashes = tables.hashes_from(first, STEP);
                self.position = hashes.end().checked_add(1).map_or(Position::End, Position::Hash);
                tables.scan(MAIN, hashes, |key, _| keys.push(key.bytes()));
            }
            Position::Start | Position::End => {}
        }
        keys
    }
}

fn sort(tables: &mut Tables, first_id: u64) -> Vec<(u64, u64)> {
    let mut sorted = Vec::with_capacity(tables.len(MAIN));
    let mut next = Some(0);
    while let Some(hashes) = next.map(|first| tables.hashes_from(first, STEP)) {
        next = hashes.end().checked_add(1);
        tables.scan(MAIN, hashes, |key, mut value| {
            sorted.extend(
                Entry::read(&mut value).filter(|entry| entry.id >= first_id).map(|entry| (entry.id, key.hash())),
            );
        });
    }
    sorted.sort_unstable_by_key(|&(id, _)| std::cmp::Reverse(id));
    sorted
}
