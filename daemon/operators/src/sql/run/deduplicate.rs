//! Keeps the first row of each key, by the ORDER BY of ROW_NUMBER().

use std::cmp::Ordering;
use std::sync::Arc;

use serde::Deserialize;

use super::datum::{Datum, compare, read_value, storable, write_value};
use super::rows::write_key;
use super::signature::Signature;
use crate::keyed::{KeyLimits, Keyed, KeyedOperator, Log, MAIN, Sweep};
use crate::sql::step::{Ranking, Sort};
use headgate_data::event::time::{Micros, SECOND};
use headgate_data::event::{Batch, Event, OUT, Output, RowKind};
use headgate_model::expr::{Row, Scope, Value};
use headgate_model::node::{Progress, Signal};
use headgate_state::{Tables, varint};

pub(super) struct Setup {
    pub ranking: Ranking,
    pub limits: KeyLimits,
    pub signature: Signature,
    pub finite: bool,
}

/// The row that ranks first for a key so far. It is stored as a byte for `is_sent`, the row after its length, and the
/// values of ORDER BY.
#[derive(Default)]
struct BestRow<'a> {
    is_sent: bool,
    /// The row's JSON. Empty if no later row can replace the row.
    row: &'a [u8],
    order: &'a [u8],
}

impl BestRow<'_> {
    /// A new key has no bytes.
    fn read(mut bytes: &[u8]) -> BestRow<'_> {
        let is_sent = bytes.split_off_first().is_some_and(|&flag| flag != 0);
        BestRow { is_sent, row: varint::take_bytes(&mut bytes).unwrap_or_default(), order: bytes }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(self.is_sent.into());
        varint::put_bytes(out, self.row);
        out.extend_from_slice(self.order);
    }
}

/// How states of version 1 have it.
#[derive(Deserialize)]
struct OldBestRow {
    order: Vec<Datum>,
    row: String,
    is_sent: bool,
}

pub(super) struct Deduplicate {
    setup: Arc<Setup>,
    rows: Keyed,
    signature: Signature,
    /// Sends the rows that have waited for the end of input.
    sweep: Option<Sweep>,
    key: Vec<u8>,
    text: Vec<u8>,
    value: Vec<u8>,
}

impl Sort {
    fn compare(&self, new: Value, kept: Value) -> Ordering {
        match (new.is_null(), kept.is_null()) {
            (false, false) if self.descending => compare(kept, new),
            (false, false) => compare(new, kept),
            (new, kept) if self.nulls_first => kept.cmp(&new),
            (new, kept) => new.cmp(&kept),
        }
    }
}

impl Deduplicate {
    fn take(&mut self, tables: &mut Tables, event: Event, scope: &Scope, output: &mut Output) -> Result<(), String> {
        let Setup { ranking, finite, .. } = &*self.setup;
        let row = Row::new(event, scope);
        let order = scope.values(ranking.order.len());
        for (value, sort) in order.iter_mut().zip(&ranking.order) {
            let found = sort.by.term.value(&row).and_then(storable);
            *value = found.map_err(|fault| format!("ORDER BY {}: {fault}", sort.by.text))?;
        }
        self.key.clear();
        write_key(&ranking.keys, &row, &mut self.key)?;
        let key = tables.key(MAIN, &self.key);
        let mut entry = self.rows.touch(tables, key, scope.now())?;
        let mut best = BestRow::read(self.rows.value());
        let mut kept = best.order;
        let mut orderings = (ranking.order.iter().zip(&*order))
            .map(|(sort, new)| sort.compare(*new, read_value(&mut kept).unwrap_or(Value::Null)));
        self.value.clear();
        if order.is_empty() && !ranking.keeps_last {
            if !std::mem::replace(&mut best.is_sent, true) {
                output.forward(OUT, event);
            }
            best.write(&mut self.value);
        } else if best.row.is_empty()
            || orderings.find(|ordering| ordering.is_ne()).map_or(ranking.keeps_last, Ordering::is_lt)
        {
            self.text.clear();
            event.write_json(&mut self.text);
            if !finite {
                if best.is_sent {
                    output.emit_as(OUT, RowKind::Before, Some(event), best.row)?;
                }
                output.emit_as(
                    OUT,
                    if best.is_sent { RowKind::After } else { RowKind::Insert },
                    Some(event),
                    &self.text,
                )?;
            }
            BestRow { is_sent: !finite, row: &self.text, order: &[] }.write(&mut self.value);
            for &value in &*order {
                write_value(value, &mut self.value);
            }
        } else {
            best.write(&mut self.value);
        }
        self.rows.store(tables, key, &mut entry, |out| out.extend_from_slice(&self.value));
        Ok(())
    }
}

impl KeyedOperator for Deduplicate {
    type Setup = Setup;

    fn import(_: &Setup, mut log: Log, tables: &mut Tables) -> Option<()> {
        Signature::import(&mut log, tables)?;
        Keyed::import(log, tables, |_, _, _, old, new| {
            let OldBestRow { order, row, is_sent } = serde_json::from_slice(old).ok()?;
            BestRow { is_sent, row: row.as_bytes(), order: &[] }.write(new);
            for datum in &order {
                write_value(datum.value(), new);
            }
            Some(())
        })
    }

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<Deduplicate, String> {
        let (signature, rows) = (setup.signature.open(tables)?, Keyed::new(setup.limits.clone(), tables));
        let (sweep, key, text, value) = Default::default();
        Ok(Deduplicate { setup, rows, signature, sweep, key, text, value })
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.rows.limits = setup.limits.clone();
        self.setup = setup;
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.rows.expire(tables, batch.len(), now);
        let mut scope = Scope::new(now);
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.take(tables, event, &scope, output) {
                output.reject(event, &why);
            }
        }
    }

    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        if signal == Signal::Timer {
            self.rows.expire(tables, 0, now);
            return Progress::Done;
        }
        for key in self.sweep.get_or_insert_with(Sweep::at_end_of_input).step(tables).iter() {
            let key = tables.key(MAIN, key);
            let Some(mut entry) = self.rows.load(tables, key) else { continue };
            let best = BestRow::read(self.rows.value());
            if !best.is_sent {
                if let Err(why) = output.emit(OUT, None, best.row) {
                    output.report(None, &why);
                }
                self.value.clear();
                BestRow { is_sent: true, ..best }.write(&mut self.value);
                self.rows.store(tables, key, &mut entry, |out| out.extend_from_slice(&self.value));
            }
        }
        if self.sweep.take_if(|sweep| sweep.is_done()).is_some() { Progress::Done } else { Progress::More }
    }

    fn timer(&self) -> Option<Micros> {
        self.rows.timer(SECOND)
    }

    fn flush(&mut self, tables: &mut Tables) {
        self.rows.flush(tables);
        self.signature.flush(tables);
    }
}
