//! The records of a state topic, which are a stored format.
//!
//! A key starts with the format's version and a kind. For an operator's header and its entries, the operator's name
//! follows, so that daemons agree on it. An entry's key then has the table's number and the key in that table.

use std::collections::BTreeMap;

use headgate_state::{Shard, varint};

const VERSION: u8 = 1;
const POSITION: u8 = 0;
const HEADER: u8 = 1;
const ENTRY: u8 = 2;
const DAMAGED: &str = "it holds a record that Headgate has not written";

/// The key of the record in which the source keeps the offset that the state belongs to.
pub const POSITION_KEY: &[u8] = &[VERSION, POSITION];

/// Records for the state topic: each key, and then a flag and the value unless the key is deleted.
#[derive(Default)]
pub struct Changes(Vec<u8>);

impl Changes {
    fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        varint::put_bytes(&mut self.0, key);
        self.0.push(value.is_some().into());
        if let Some(value) = value {
            varint::put_bytes(&mut self.0, value);
        }
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    pub fn records(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let key = varint::take_bytes(&mut rest)?;
            Some((key, if *rest.split_off_first()? == 1 { Some(varint::take_bytes(&mut rest)?) } else { None }))
        })
    }
}

/// What an operator's entries mean.
#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    /// The title of the node's type.
    pub title: String,
    pub version: u32,
    /// The operator gives its state as a log, of which the shard is only a copy.
    pub has_log: bool,
}

/// One operator's state for one partition.
#[derive(Default)]
pub(super) struct NodeState {
    pub shard: Shard,
    /// `None` until the operator has saved once.
    pub owner: Option<Owner>,
    /// The header as the topic has it.
    header: Option<Vec<u8>>,
}

fn key_prefix(kind: u8, node: &str) -> Vec<u8> {
    let mut key = vec![VERSION, kind];
    varint::put_bytes(&mut key, node.as_bytes());
    key
}

impl NodeState {
    /// What has changed since the last call. `visit` sees each key that has a value, with its table's number.
    pub fn take_changes(&mut self, node: &str, mut visit: impl FnMut(u8, &[u8])) -> Changes {
        let (mut changes, mut key) = (Changes::default(), key_prefix(ENTRY, node));
        let prefix = key.len();
        let header = self.shard.with(|tables| {
            tables.drain_journal(|table, own, value| {
                key.truncate(prefix);
                key.push(table);
                key.extend_from_slice(own);
                changes.push(&key, value);
                if value.is_some() {
                    visit(table, own);
                }
            });
            self.owner.as_ref().map(|Owner { title, version, has_log }| {
                let mut header = vec![u8::from(*has_log)];
                varint::put(&mut header, (*version).into());
                varint::put_bytes(&mut header, title.as_bytes());
                for (name, value) in tables.headers() {
                    varint::put_bytes(&mut header, name.as_bytes());
                    varint::put_bytes(&mut header, value);
                }
                header
            })
        });
        if self.header != header {
            changes.push(&key_prefix(HEADER, node), header.as_deref());
            self.header = header;
        }
        changes
    }

    fn read_header(&mut self) -> Option<()> {
        let Some(mut rest) = self.header.as_deref() else { return Some(()) };
        let take_text = |rest: &mut &[u8]| String::from_utf8(varint::take_bytes(rest)?.into()).ok();
        let (has_log, version) = (*rest.split_off_first()? == 1, varint::take(&mut rest)?.try_into().ok()?);
        self.owner = Some(Owner { title: take_text(&mut rest)?, version, has_log });
        while !rest.is_empty() {
            let (name, value) = (take_text(&mut rest)?, varint::take_bytes(&mut rest)?);
            self.shard.with(|tables| tables.set_header(&name, value.into()));
        }
        Some(())
    }
}

/// The state of one partition, as far as it has been read from the topic.
#[derive(Default)]
pub struct RestoredState {
    nodes: BTreeMap<String, NodeState>,
    position: Option<Vec<u8>>,
}

impl RestoredState {
    pub fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        match key {
            POSITION_KEY => self.position = value.map(Vec::from),
            [VERSION, kind, rest @ ..] => self.apply_to_node(*kind, rest, value).ok_or(DAMAGED)?,
            [version @ 2..32, ..] => {
                return Err(format!("it has format {version}, from a newer Headgate; this one reads up to {VERSION}"));
            }
            _ => return Err(DAMAGED.into()),
        }
        Ok(())
    }

    fn apply_to_node(&mut self, kind: u8, mut rest: &[u8], value: Option<&[u8]>) -> Option<()> {
        let name = str::from_utf8(varint::take_bytes(&mut rest)?).ok()?;
        if !self.nodes.contains_key(name) {
            self.nodes.insert(name.into(), NodeState::default());
        }
        let node = self.nodes.get_mut(name)?;
        match (kind, rest) {
            (ENTRY, [table, key @ ..]) => node.shard.with(|tables| tables.apply(*table, key, value)),
            (HEADER, []) => {
                node.shard.with(|tables| tables.clear_headers());
                (node.header, node.owner) = (value.map(Vec::from), None);
                node.read_header()
            }
            _ => None,
        }
    }

    /// The value under [`POSITION_KEY`].
    pub fn position(&self) -> Option<&[u8]> {
        self.position.as_deref()
    }

    pub fn keys(&self) -> usize {
        self.nodes.values().map(|node| node.shard.len()).sum()
    }

    pub(super) fn into_nodes(self) -> BTreeMap<String, NodeState> {
        self.nodes
    }
}
