//! A source's keyed map as the node's positions, and the part of it that is safe.
//!
//! The position `plugin:NAME` holds the version of this layout. Each entry is a position `plugin:NAME:KEY`, with its key
//! and its value in hex. So a plugin of another name starts with an empty map.

use std::collections::{BTreeMap, HashMap, VecDeque};

use headgate_model::node::{ChunkNumber, PositionUpdates, Positions, State};

pub(crate) const MAX_MAP_SIZE: usize = 16 << 20;
const LAYOUT: &str = "1";
/// Past this many polls that wait for a checkpoint, further ones are merged into the last.
const MAX_PENDING: usize = 1_024;

type Changes = HashMap<Vec<u8>, Option<Vec<u8>>>;

pub(super) struct SourceMap {
    name: String,
    /// The source has written to its map at some time, so it can read its input again.
    is_used: bool,
    /// The size of each entry of the present map, and their sum.
    sizes: HashMap<Vec<u8>, usize>,
    size: usize,
    safe: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The changes that are not safe yet, each with the last chunk that they go with.
    pending: VecDeque<(ChunkNumber, Changes)>,
}

impl SourceMap {
    /// The loaded entries may still be waiting for a checkpoint.
    pub fn load(plugin: &str, positions: &Positions) -> Result<SourceMap, String> {
        let name = format!("plugin:{plugin}");
        if positions.get(&name).is_some_and(|layout| layout != LAYOUT) {
            return Err("its positions are from a newer version of Headgate".into());
        }
        let prefix = format!("{name}:");
        let own = positions.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
        let safe =
            own.map(|(key, value)| Ok((hex::decode(key)?, hex::decode(value)?))).collect::<Result<BTreeMap<_, _>, _>>();
        let safe = safe.map_err(|error: hex::FromHexError| format!("its positions are damaged: {error}"))?;
        let sizes: HashMap<_, _> = safe.iter().map(|(key, value)| (key.clone(), key.len() + value.len())).collect();
        let (is_used, size) = (positions.contains_key(&name), sizes.values().sum());
        Ok(SourceMap { name, is_used, sizes, size, safe, pending: VecDeque::new() })
    }

    /// The loaded entries with the changes that have become safe, as a state's log.
    pub fn safe_log(&self) -> Vec<u8> {
        let mut state = State::default();
        for (key, value) in &self.safe {
            state.put(key, Some(value));
        }
        state.log
    }

    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Every chunk must move a position once any does. A shutdown may drop those that do, and a later chunk that it kept
    /// would then have them acknowledged.
    pub fn marker(&self) -> PositionUpdates {
        self.is_used.then(|| (self.name.clone(), Some(LAYOUT.into()))).into_iter().collect()
    }

    /// Takes the changes of one poll. `send` sends its chunks, the last of them with the updates, and returns its number.
    pub fn change(
        &mut self,
        log: Vec<u8>,
        send: impl FnOnce(&SourceMap, PositionUpdates) -> ChunkNumber,
    ) -> Result<(), String> {
        let state = State::of_log(0, false, log);
        let changes = state.changes().ok_or("the plugin's worker sent a damaged answer")?;
        for (&key, value) in &changes {
            self.size -= self.sizes.remove(key).unwrap_or(0);
            if let Some(size) = value.map(|value| key.len() + value.len()) {
                self.sizes.insert(key.into(), size);
                self.size += size;
            }
        }
        if self.size > MAX_MAP_SIZE {
            return Err("the plugin's positions take more than 16 MiB".into());
        }
        self.is_used |= !changes.is_empty();
        let updates =
            changes.iter().map(|(key, value)| (format!("{}:{}", self.name, hex::encode(key)), value.map(hex::encode)));
        let number = send(self, updates.chain(self.marker()).collect());
        let mut all = if self.pending.len() >= MAX_PENDING {
            self.pending.pop_back().unwrap_or_default().1
        } else {
            Changes::new()
        };
        all.extend(changes.into_iter().map(|(key, value)| (key.into(), value.map(Into::into))));
        self.pending.push_back((number, all));
        Ok(())
    }

    /// The last chunk that is not known to be safe.
    pub fn last_pending(&self) -> Option<ChunkNumber> {
        self.pending.back().map(|(number, _)| *number)
    }

    /// Returns whether more has become safe.
    pub fn commit(&mut self, committed: ChunkNumber) -> bool {
        let before = self.pending.len();
        while let Some((_, changes)) = self.pending.pop_front_if(|(number, _)| *number <= committed) {
            for (key, value) in changes {
                match value {
                    Some(value) => self.safe.insert(key, value),
                    None => self.safe.remove(&key),
                };
            }
        }
        self.pending.len() < before
    }
}
