//! A lookup table that a port keeps current. Readers have its rows in a form of their own, and each write also goes to the
//! operator's shard, which is what checkpoints store.

use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::keyed::{DAMAGED, Factory, KeyedOperator, Log};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, KafkaRecords, Output, RowKind};
use headgate_model::lookup::{KeyMap, RowBuffer, Rows, Table, TableMeters, Version, key};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Progress, Runnable, Signal, Size, Stats};
use headgate_state::Tables;

/// The one table of the shard. The first byte of an entry's key is its kind, and the rest is a key of that kind's map.
const ENTRIES: headgate_state::Table = headgate_state::Table::hashed(0);
const HEADER: u8 = b'h';
const ROW: u8 = b'r';
const RECORD: u8 = b'm';
/// The shard's header that names the fields of the key.
const KEY_FIELDS: &str = "key";
const RESTORED_AT_ONCE: usize = 4_096;

/// A table whose rows are the events of the ports in `from`. The last write for a key wins.
#[derive(Deserialize, JsonSchema)]
pub struct PortTableOptions {
    /// The fields that identify a row.
    #[schemars(length(min = 1), extend("x-fixed" = true))]
    #[expect(dead_code, reason = "the compiler gives the table its key, since readers are checked against it")]
    key: Vec<String>,
    /// The most memory that the rows may take. A row that would exceed the limit goes to the `err` port. Default: 1GiB.
    max_size: Option<Size>,
}

impl Options for PortTableOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { stateful: true, ..NodeShape::default() })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let max_size = Size::or(self.max_size, 1 << 30);
        Ok(Factory::<PortTable>::runnable(Setup { table: context.table()?, max_size, stats: context.stats.clone() }))
    }
}

struct Setup {
    table: Arc<Table>,
    max_size: usize,
    stats: Arc<Stats>,
}

fn key_fields(table: &Table) -> String {
    table.key.iter().map(|field| format!("`{}`", field.name)).collect::<Vec<_>>().join(", ")
}

struct PortTable {
    setup: Arc<Setup>,
    rows: Rows,
    writer: Writer,
    /// How many of the rows' lists of column names the shard has.
    saved_headers: usize,
}

/// All that a write needs besides the rows.
struct Writer {
    max_size: usize,
    /// For the key of a Kafka record, the key of the last row that came with it. A tombstone has only the former.
    records: KeyMap,
    /// The entries that the present batch has changed.
    changed: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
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
        self.changed.insert(entry_name(kind, key).collect());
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
        TableMeters::new(&self.setup.stats).set(self.rows.map.len(), self.writer.size(&self.rows));
    }

    fn write_changes(&mut self, tables: &mut Tables) {
        for (position, header) in (0_u32..).zip(self.rows.headers()).skip(self.saved_headers) {
            tables.put(tables.key(ENTRIES, &[&[HEADER][..], &position.to_be_bytes()].concat()), header);
        }
        self.saved_headers = self.rows.headers().len();
        let mut value = Vec::new();
        for name in self.writer.changed.drain() {
            let (kind, entry) = (name[0], tables.key(ENTRIES, &name));
            let Some((key, content)) = if kind == ROW { &self.rows.map } else { &self.writer.records }.get(&name[1..])
            else {
                tables.remove(entry);
                continue;
            };
            // The name does not say which parts of a row's key are numbers.
            if kind == ROW { key } else { &[] }.clone_into(&mut value);
            value.extend_from_slice(content);
            tables.put(entry, &value);
        }
    }
}

impl KeyedOperator for PortTable {
    type Setup = Setup;

    /// No release has stored a table as a log.
    fn import(_: &Setup, _: Log, _: &mut Tables) -> Option<()> {
        None
    }

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<PortTable, String> {
        let (mut rows, mut records, mut headers) = (Rows::default(), KeyMap::default(), Vec::new());
        let (mut next, mut is_damaged) = (Some(0), false);
        while let Some(hashes) = next.map(|first| tables.hashes_from(first, RESTORED_AT_ONCE)) {
            next = hashes.end().checked_add(1);
            tables.scan(ENTRIES, hashes, |name, value| match name.bytes() {
                [HEADER, position @ ..] => headers.push((position.to_vec(), value.to_vec())),
                [ROW, identity @ ..] if let Some((key, row)) = value.split_at_checked(identity.len()) => {
                    rows.map.insert(key, row);
                }
                [RECORD, record_key @ ..] => _ = records.insert(record_key, value),
                _ => is_damaged = true,
            });
        }
        headers.sort_unstable();
        for (_, header) in &headers {
            rows.add_header(header);
        }
        let stored_key = String::from_utf8_lossy(tables.header(KEY_FIELDS).unwrap_or_default());
        if is_damaged {
            return Err(DAMAGED.into());
        } else if !rows.map.is_empty() && stored_key != key_fields(&setup.table) {
            return Err(format!("the table's stored rows have another key, {stored_key}"));
        }
        let writer =
            Writer { max_size: setup.max_size, records, changed: HashSet::default(), buffer: RowBuffer::default() };
        Ok(PortTable { setup, rows, writer, saved_headers: headers.len() })
    }

    fn activate(&mut self) {
        self.setup.table.publish(Version::Rows(self.rows.clone()));
        self.update_meters();
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.writer.max_size = setup.max_size;
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        let (table, writer) = (&self.setup.table, &mut self.writer);
        let mut buffer = std::mem::take(&mut writer.buffer);
        // Readers see all of a batch or none of it, so the `-U` of an update leaves no gap before its `+U`.
        table.update(&mut self.rows, |rows| {
            for event in batch.iter() {
                if let Err(why) = writer.apply(table, rows, event, &mut buffer) {
                    output.reject(event, &why);
                }
            }
        });
        writer.buffer = buffer;
        self.write_changes(tables);
        self.update_meters();
    }

    fn signal(&mut self, _: &mut Tables, _: Signal, _: Micros, _: &mut Output) -> Progress {
        Progress::Done
    }

    fn timer(&self) -> Option<Micros> {
        None
    }

    fn flush(&mut self, tables: &mut Tables) {
        tables.set_header(KEY_FIELDS, key_fields(&self.setup.table).into());
    }
}
