//! The state of one group, and of all.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::signature::Signature;
use crate::builtin::keyed::{Keyed, StateValue};
use headgate_data::event::json;
use headgate_data::event::time::Micros;
use headgate_model::node::State;

/// Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Group {
    pub rows: i64,
    /// One for each call.
    pub values: Vec<Accumulator>,
    /// The row that was last sent for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// Of its window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Micros>,
    /// It has changed in the batch at hand.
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

/// What some rows add to each group, by key.
pub(super) type Partials = IndexMap<Box<[u8]>, Group, foldhash::fast::RandomState>;

/// Whether a group can take a partial one without passing `most` distinct values.
pub(super) fn has_room_for(group: Option<&Group>, partial: &Group, most: usize) -> bool {
    let size = |place: usize| group.and_then(|group| group.values.get(place)).map_or(0, Accumulator::size);
    partial.values.iter().enumerate().all(|(place, more)| size(place) + more.size() <= most)
}

/// The stored groups, with their accumulators in the order of this query, and the watermark.
pub(super) fn restore(signature: &Signature, state: Option<&State>) -> Result<(Keyed<Group>, Option<Micros>), String> {
    let (mut groups, places, watermark) = signature.open::<Group>(state)?;
    if let Some(places) = places {
        for (_, group) in groups.values_mut().filter(|(_, group)| !group.values.is_empty()) {
            let values = places.iter().map(|&place| group.values.get(place).cloned()).collect::<Option<_>>();
            group.values = values.ok_or("its stored state is damaged")?;
        }
    }
    Ok((groups, watermark))
}
