//! A lookup table that a port keeps current.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, KafkaRecords, Output, RowKind};
use headgate_model::lookup::{KeyMap, RowBuffer, Rows, Table, TableMeters, Version, key};
use headgate_model::node::{
    Context, Invalid, NodeShape, Operator, OperatorFactory, Options, Runnable, Size, State, Stats,
};

const STATE_VERSION: u32 = 1;
/// The first byte of a state entry's key. The rest is a key of the map that the entry belongs to, if any.
const KEY_FIELDS: u8 = b'k';
const HEADER: u8 = b'h';
const ROW: u8 = b'r';
const RECORD: u8 = b'm';
/// Once this many more keys have changed than there are rows, the whole table is the smaller thing to save.
const CHANGE_SLACK: usize = 1_024;

/// A table whose rows are the events of the ports in `from`. The last write for a key wins.
#[derive(Deserialize, JsonSchema)]
pub struct PortTableOptions {
    /// The fields that identify a row.
    #[schemars(length(min = 1), extend("x-fixed" = true))]
    #[expect(dead_code, reason = "the compiler gives the table its key, since readers are checked against it")]
    key: Vec<String>,
    /// The most memory that the rows may take. A row that would pass it goes to `err`. Default: 1GiB.
    max_size: Option<Size>,
}

impl Options for PortTableOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { stateful: true, ..NodeShape::default() })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let max_size = Size::or(self.max_size, 1 << 30);
        Ok(Runnable::Stateful(Arc::new(Factory { table: context.table()?, max_size, stats: context.stats.clone() })))
    }
}

struct Factory {
    table: Arc<Table>,
    max_size: usize,
    stats: Arc<Stats>,
}

fn key_fields(table: &Table) -> String {
    table.key.iter().map(|field| format!("`{}`", field.name)).collect::<Vec<_>>().join(", ")
}

impl OperatorFactory for Factory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let damaged = || "its stored state is damaged".to_owned();
        let (mut rows, mut records, mut headers) = (Rows::default(), KeyMap::default(), Vec::new());
        let entries = State::open(state, STATE_VERSION)?;
        for (&name, &value) in &entries {
            match name {
                [KEY_FIELDS] => {}
                [HEADER, position @ ..] => headers.push((position, value)),
                [ROW, identity @ ..] => {
                    let (key, row) = value.split_at_checked(identity.len()).ok_or_else(damaged)?;
                    rows.map.insert(key, row);
                }
                [RECORD, record_key @ ..] => _ = records.insert(record_key, value),
                _ => return Err(damaged()),
            }
        }
        headers.sort_unstable();
        for (_, header) in headers {
            rows.add_header(header);
        }
        let stored_key = String::from_utf8_lossy(entries.get(&[KEY_FIELDS][..]).copied().unwrap_or_default());
        if !rows.map.is_empty() && stored_key != key_fields(&self.table) {
            return Err(format!("its rows are kept by the key {stored_key}"));
        }
        let writer = Writer { max_size: self.max_size, records, changed: None, buffer: RowBuffer::default() };
        let (table, stats) = (self.table.clone(), self.stats.clone());
        Ok(Box::new(PortTable { table, stats, rows, writer, saved_headers: 0 }))
    }
}

struct PortTable {
    table: Arc<Table>,
    stats: Arc<Stats>,
    rows: Rows,
    writer: Writer,
    /// How many of the rows' lists of column names the store has.
    saved_headers: usize,
}

/// All that a write needs besides the rows.
struct Writer {
    max_size: usize,
    /// For the key of a Kafka record, the key of the last row that came with it. A tombstone has only the former.
    records: KeyMap,
    /// The state entries that have changed since the last save. `None` makes the next save a whole one.
    changed: Option<HashSet<Box<[u8]>, foldhash::fast::RandomState>>,
    buffer: RowBuffer,
}

fn entry_name(kind: u8, key: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::once(kind).chain(key::identity(key))
}

/// A changelog that has been through a file or a topic has its row kind in `@op`.
fn retracts(event: Event) -> bool {
    event.kind().retracts() || matches!(event.field("@op"), Some(b"\"-D\"" | b"\"-U\""))
}

impl Writer {
    fn size(&self, rows: &Rows) -> usize {
        rows.map.size() + self.records.size()
    }

    fn mark(&mut self, kind: u8, key: &[u8]) {
        if let Some(changed) = &mut self.changed {
            changed.insert(entry_name(kind, key).collect());
        }
    }

    fn apply(&mut self, table: &Table, rows: &mut Rows, event: Event, buffer: &mut RowBuffer) -> Result<(), String> {
        buffer.record_key.clear();
        if let Some((records, record)) = event.kafka() {
            if let Some(record_key) = records.key(record) {
                // Each topic has keys of its own. A hash of its name takes less room in each row than the name.
                let topic = xxhash_rust::xxh3::xxh3_64(records.topic(record).as_bytes()).to_le_bytes();
                buffer.record_key.extend(topic[..5].iter().map(|byte| byte & 0x7f));
                key::push_text(&mut buffer.record_key, &KafkaRecords::text(record_key));
            }
            if record.tombstone && event.kind() == RowKind::Plain {
                return self.apply_tombstone(rows, &buffer.record_key);
            }
        }
        key::of_event(event, &table.key, &mut buffer.key)?;
        if retracts(event) {
            self.remove(rows, &buffer.key);
            return Ok(());
        }
        rows.encode(event, buffer);
        self.put(rows, buffer)
    }

    fn apply_tombstone(&mut self, rows: &mut Rows, record_key: &[u8]) -> Result<(), String> {
        if record_key.is_empty() {
            return Err("the tombstone has no key, so it names no row".into());
        }
        if let Some(key) = self.records.get(record_key).map(|(_, key)| key.to_vec()) {
            self.remove(rows, &key);
        }
        Ok(())
    }

    fn put(&mut self, rows: &mut Rows, RowBuffer { key, record_key, value, .. }: &RowBuffer) -> Result<(), String> {
        let growth = |map: &KeyMap, key: &[u8], value: &[u8]| {
            KeyMap::size_of((key, value)).saturating_sub(map.get(key).map_or(0, KeyMap::size_of))
        };
        let of_record = if record_key.is_empty() { 0 } else { growth(&self.records, record_key, key) };
        let added = growth(&rows.map, key, value) + of_record;
        if added > 0 && self.size(rows) + added > self.max_size {
            return Err(format!("the table is full, since it has reached max_size ({} bytes)", self.max_size));
        }
        self.forget_record(rows, key);
        rows.map.insert(key, value);
        self.mark(ROW, key);
        if !record_key.is_empty() {
            self.records.insert(record_key, key);
            self.mark(RECORD, record_key);
        }
        Ok(())
    }

    fn remove(&mut self, rows: &mut Rows, key: &[u8]) {
        if rows.map.get(key).is_some() {
            self.forget_record(rows, key);
            rows.map.remove(key);
            self.mark(ROW, key);
        }
    }

    /// The row with this key is about to go, so a tombstone for its record must not delete the row's successor.
    fn forget_record(&mut self, rows: &Rows, key: &[u8]) {
        if !self.records.is_empty()
            && let Some(row) = rows.get(key)
            && self.records.get(row.record_key).is_some_and(|(_, last)| key::is_same(last, key))
        {
            self.records.remove(row.record_key);
            self.mark(RECORD, row.record_key);
        }
    }
}

impl PortTable {
    fn update_meters(&self) {
        TableMeters::new(&self.stats).set(self.rows.map.len(), self.writer.size(&self.rows));
    }
}

impl Operator for PortTable {
    fn activate(&mut self) {
        self.table.publish(Version::Rows(self.rows.clone()));
        self.update_meters();
    }

    fn process(&mut self, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        let PortTable { table, rows, writer, .. } = self;
        let mut buffer = std::mem::take(&mut writer.buffer);
        // Readers see all of a batch or none of it, so the `-U` of an update leaves no gap before its `+U`.
        table.update(rows, |rows| {
            for event in batch.iter() {
                if let Err(why) = writer.apply(table, rows, event, &mut buffer) {
                    output.reject(event, &why);
                }
            }
        });
        writer.buffer = buffer;
        writer.changed.take_if(|changed| changed.len() > rows.map.len() + writer.records.len() + CHANGE_SLACK);
        self.update_meters();
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(factory) = (factory as &dyn Any).downcast_ref::<Factory>() {
            self.writer.max_size = factory.max_size;
        }
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        let changed = self.writer.changed.replace(HashSet::default()).filter(|_| !whole);
        let mut state = State { version: STATE_VERSION, whole: changed.is_none(), log: Vec::new() };
        let first_header = if state.whole { 0 } else { self.saved_headers };
        for (position, header) in (0u32..).zip(self.rows.headers()).skip(first_header) {
            state.put(&[&[HEADER][..], &position.to_be_bytes()].concat(), Some(header));
        }
        self.saved_headers = self.rows.headers().len();
        let (mut name, mut value) = (Vec::new(), Vec::new());
        let mut put = |state: &mut State, kind: u8, (key, content): (&[u8], &[u8])| {
            name.clear();
            name.extend(entry_name(kind, key));
            value.clear();
            // The name does not say which parts of a row's key are numbers.
            value.extend_from_slice(if kind == ROW { key } else { &[] });
            value.extend_from_slice(content);
            state.put(&name, Some(&value));
        };
        let map = |kind| if kind == ROW { &self.rows.map } else { &self.writer.records };
        let Some(changed) = changed else {
            state.put(&[KEY_FIELDS], Some(key_fields(&self.table).as_bytes()));
            for kind in [ROW, RECORD] {
                for entry in map(kind).iter() {
                    put(&mut state, kind, entry);
                }
            }
            return Ok(state);
        };
        for name in changed {
            match map(name[0]).get(&name[1..]) {
                Some(entry) => put(&mut state, name[0], entry),
                None => state.put(&name, None),
            }
        }
        Ok(state)
    }
}
