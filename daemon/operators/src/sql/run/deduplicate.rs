//! Keeps the first row of each key, by the ORDER BY of ROW_NUMBER().

use std::any::Any;
use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::datum::{Datum, compare, storable, write_key};
use super::rows::MAX_ROWS_PER_CALL;
use super::signature::Signature;
use crate::builtin::keyed::{KeyPolicy, Keyed, StateValue};
use crate::sql::step::{Ranking, Sort};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, OUT, Output, RowKind, json};
use headgate_model::expr::{Row, Scope, Value};
use headgate_model::node::{Operator, OperatorFactory, Progress, Signal, State};

pub(super) struct Setup {
    pub ranking: Ranking,
    pub key_policy: KeyPolicy,
    pub signature: Signature,
    pub finite: bool,
}

/// The row that ranks first for a key so far. Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
struct BestRow {
    order: Vec<Datum>,
    /// The row's JSON. Empty if no later row can replace the row.
    row: String,
    is_sent: bool,
}

impl StateValue for BestRow {
    fn write(&self, out: &mut Vec<u8>) {
        json::write_value(out, self);
    }

    fn read(bytes: &[u8]) -> Option<BestRow> {
        serde_json::from_slice(bytes).ok()
    }
}

struct Deduplicate {
    setup: Arc<Setup>,
    rows: Keyed<BestRow>,
    /// How many keys have been flushed since the end of input.
    flushed: usize,
}

pub(super) struct Factory(pub Arc<Setup>);

impl OperatorFactory for Factory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let setup = &self.0;
        Ok(Box::new(Deduplicate { setup: setup.clone(), rows: setup.signature.open(state)?.0, flushed: 0 }))
    }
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
    fn take(
        &mut self,
        event: Event,
        scope: &Scope,
        text: &mut Vec<u8>,
        now: Micros,
        output: &mut Output,
    ) -> Result<(), String> {
        let Setup { ranking, key_policy, finite, .. } = &*self.setup;
        let row = Row::new(event, scope);
        let order = scope.values(ranking.order.len());
        for (value, sort) in order.iter_mut().zip(&ranking.order) {
            *value = sort
                .by
                .term
                .value(&row)
                .and_then(storable)
                .map_err(|fault| format!("ORDER BY {}: {fault}", sort.by.text))?;
        }
        text.clear();
        write_key(&ranking.keys, &row, text)?;
        let best = self.rows.touch(text, now, key_policy)?;
        if order.is_empty() && !ranking.keeps_last {
            if !std::mem::replace(&mut best.is_sent, true) {
                output.forward(OUT, event);
            }
            return Ok(());
        }
        let mut orderings = ranking
            .order
            .iter()
            .zip(&*order)
            .zip(&best.order)
            .map(|((sort, new), kept)| sort.compare(*new, kept.value()));
        if !best.row.is_empty()
            && !orderings.find(|ordering| ordering.is_ne()).map_or(ranking.keeps_last, Ordering::is_lt)
        {
            return Ok(());
        }
        text.clear();
        event.write_json(text);
        if !finite {
            if best.is_sent {
                output.emit_as(OUT, RowKind::Before, Some(event), best.row.as_bytes())?;
            }
            output.emit_as(OUT, if best.is_sent { RowKind::After } else { RowKind::Insert }, Some(event), text)?;
        }
        best.order.resize(order.len(), Datum::Null);
        for (kept, new) in best.order.iter_mut().zip(&*order) {
            kept.set(*new);
        }
        str::from_utf8(text).unwrap_or("{}").clone_into(&mut best.row);
        best.is_sent = !finite;
        Ok(())
    }
}

impl Operator for Deduplicate {
    fn process(&mut self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.rows.expire(now, &self.setup.key_policy);
        let mut scope = Scope::new(now);
        let mut text = Vec::new();
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.take(event, &scope, &mut text, now, output) {
                output.reject(event, &why);
            }
        }
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        if signal == Signal::Timer {
            self.rows.expire(now, &self.setup.key_policy);
            return Progress::Done;
        }
        let first = std::mem::take(&mut self.flushed);
        for index in first..first + MAX_ROWS_PER_CALL {
            let Some((key, best)) = self.rows.get_index(index) else { return Progress::Done };
            if !best.is_sent {
                if let Err(why) = output.emit(OUT, None, best.row.as_bytes()) {
                    output.report(None, &why);
                }
                let key = key.to_vec();
                if let Some(best) = self.rows.get_mut(&key) {
                    best.is_sent = true;
                }
            }
        }
        self.flushed = first + MAX_ROWS_PER_CALL;
        Progress::More
    }

    fn timer(&self) -> Option<Micros> {
        self.rows.timer(&self.setup.key_policy)
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(Factory(setup)) = (factory as &dyn Any).downcast_ref() {
            self.setup = setup.clone();
        }
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        self.setup.signature.save(&mut self.rows, whole, None)
    }
}
