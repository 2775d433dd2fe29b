//! Makes a changelog of a topic in which each record replaces the last one with its key.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::keyed::{Factory, KeyedOperator, MAIN};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, Form, OUT, Output, RowKind};
use headgate_model::node::stats::Cell;
use headgate_model::node::{Changelog, Context, Invalid, NodeShape, Options, Progress, Runnable, Signal};
use headgate_state::{Tables, varint};

const MAX_KEYS: usize = 100_000_000;

/// The operator that `changelog: upsert` puts behind a source.
#[derive(Deserialize, JsonSchema)]
pub struct NormalizeOptions {}

impl Options for NormalizeOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { stateful: true, changelog: Changelog::Deletes, ..NodeShape::default() })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        Ok(Factory::<Normalize>::runnable(context.stats.dropped("tombstone")))
    }
}

/// Its table has the last row under each topic and key, which is part of the store's format.
struct Normalize {
    /// Counts the tombstones for keys that have no row.
    unmatched: Arc<Cell>,
    key: Vec<u8>,
}

impl Normalize {
    fn take(&mut self, tables: &mut Tables, event: Event, output: &mut Output) -> Result<(), String> {
        let keyed = event.kafka().and_then(|(records, record)| Some((records.topic(record), records.key(record)?)));
        let (topic, key) = keyed.ok_or("`changelog: upsert` needs a key in each record")?;
        self.key.clear();
        varint::put_bytes(&mut self.key, topic.as_bytes());
        self.key.extend_from_slice(key);
        let (key, is_full) = (tables.key(MAIN, &self.key), tables.len(MAIN) >= MAX_KEYS);
        match (event.form(), tables.get(key)) {
            (Form::Tombstone, None) => self.unmatched.add(1),
            (Form::Tombstone, Some(old)) => {
                output.emit_as(OUT, RowKind::Delete, Some(event), old)?;
                tables.remove(key);
            }
            (Form::Object, None) if is_full => return Err("there are already 100,000,000 keys".into()),
            (Form::Object, old) => {
                if let Some(old) = old {
                    output.emit_as(OUT, RowKind::Before, Some(event), old)?;
                }
                output.emit_as(
                    OUT,
                    if old.is_some() { RowKind::After } else { RowKind::Insert },
                    Some(event),
                    event.bytes(),
                )?;
                tables.put(key, event.bytes());
            }
            _ => return Err("`changelog: upsert` needs a row or a tombstone in each record".into()),
        }
        Ok(())
    }
}

impl KeyedOperator for Normalize {
    type Setup = Cell;

    fn open(unmatched: Arc<Cell>, _: &mut Tables) -> Result<Normalize, String> {
        Ok(Normalize { unmatched, key: Vec::new() })
    }

    fn reconfigure(&mut self, unmatched: Arc<Cell>) {
        self.unmatched = unmatched;
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        for event in batch.iter() {
            if let Err(why) = self.take(tables, event, output) {
                output.reject(event, &why);
            }
        }
    }

    fn signal(&mut self, _: &mut Tables, _: Signal, _: Micros, _: &mut Output) -> Progress {
        Progress::Done
    }

    fn timer(&self) -> Option<Micros> {
        None
    }

    fn flush(&mut self, _: &mut Tables) {}
}
