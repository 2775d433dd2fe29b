//! The state of a group, and restoring all groups from the store.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::signature::Signature;
use crate::builtin::keyed::{Keyed, StateValue};
use headgate_data::event::json;
use headgate_data::event::time::Micros;
use headgate_model::node::State;

/// The serde form of this type is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Group {
    pub rows: i64,
    /// One accumulator for each aggregate call.
    pub values: Vec<Accumulator>,
    /// The row that was last sent for the group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// The end of the group's window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Micros>,
    /// Whether the current batch has changed the group.
    #[serde(skip)]
    pub is_touched: bool,
}

impl StateValue for Group {
    fn write(&self, out: &mut Vec<u8>) {
        json::write_value(out, self);
    }

    fn read(bytes: &[u8]) -> Option<Group> {
        serde_json::from_slice(bytes).ok()
    }
}

/// The partial aggregates of one batch, by key.
pub(super) type Partials = IndexMap<Box<[u8]>, Group, foldhash::fast::RandomState>;

/// Whether `group` can merge `partial` without exceeding `limit` distinct values.
pub(super) fn has_room_for(group: Option<&Group>, partial: &Group, limit: usize) -> bool {
    let size = |index: usize| group.and_then(|group| group.values.get(index)).map_or(0, Accumulator::size);
    partial.values.iter().enumerate().all(|(index, more)| size(index) + more.size() <= limit)
}

/// The stored groups, with their accumulators in the order of this query, and the watermark.
pub(super) fn restore(signature: &Signature, state: Option<&State>) -> Result<(Keyed<Group>, Option<Micros>), String> {
    let (mut groups, indices, watermark) = signature.open::<Group>(state)?;
    if let Some(indices) = indices {
        for (_, group) in groups.values_mut().filter(|(_, group)| !group.values.is_empty()) {
            let values = indices.iter().map(|&index| group.values.get(index).cloned()).collect::<Option<_>>();
            group.values = values.ok_or("its stored state is damaged")?;
        }
    }
    Ok((groups, watermark))
}
