//! Records in stored state which query wrote it, so that an edited query keeps the state only if it still fits.

use serde::{Deserialize, Serialize};

use crate::keyed::{DAMAGED, Log, MAIN};
use crate::sql::step::{Aggregate, Call, SqlExpr, Step};
use headgate_data::event::time::Micros;
use headgate_state::Tables;

/// The name of the header that holds the signature. A state of version 1 has it as a key, which no group's can be.
const HEADER: &str = "query";
/// Marks a minimum or maximum that keeps all its values, so that rows can be taken back. Its state also serves without that.
const RETRACTING: &str = "retracting ";

/// The serde form of this type is part of the store's format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Signature {
    /// What the state is organised by: keys, window and sort order.
    shape: Vec<String>,
    #[serde(default)]
    lineage: Vec<String>,
    calls: Vec<String>,
    /// Stored accumulators name their call by these ids. No id is used twice, so a call that an edit has removed and
    /// another has brought back counts afresh.
    #[serde(default)]
    pub call_ids: Vec<u32>,
    #[serde(default)]
    next_call_id: u32,
    pub watermark: Option<Micros>,
    /// The positions of the calls that the stored groups lack.
    #[serde(skip)]
    pub added_calls: Vec<usize>,
}

impl Signature {
    pub fn of(step: &Step, lineage: &[String], retracts: bool) -> Signature {
        let of = |formula: &SqlExpr| formula.term.signature();
        let call = |call: &Call| match call.function {
            Aggregate::Min | Aggregate::Max if retracts => format!("{RETRACTING}{}", call.signature()),
            _ => call.signature(),
        };
        let (shape, calls) = match step {
            Step::Global(aggregation) => {
                let windows = aggregation.window.iter();
                let window = windows.map(|window| {
                    format!(
                        "{} {} {} {} {}",
                        window.kind.name(),
                        window.size,
                        window.slide,
                        window.offset,
                        of(&window.time)
                    )
                });
                (aggregation.keys.iter().map(of).chain(window).collect(), aggregation.calls.iter().map(call).collect())
            }
            Step::Deduplicate(ranking) => {
                let order = ranking
                    .order
                    .iter()
                    .map(|sort| format!("by {} {} {}", sort.descending, sort.nulls_first, of(&sort.by)));
                (
                    ranking.keys.iter().map(of).chain(order).chain([format!("last {}", ranking.keeps_last)]).collect(),
                    Vec::new(),
                )
            }
            _ => Default::default(),
        };
        Signature { shape, lineage: lineage.into(), calls, ..Signature::default() }.numbered()
    }

    fn numbered(self) -> Signature {
        let count = self.calls.len() as u32;
        Signature { call_ids: (0..count).collect(), next_call_id: count, ..self }
    }

    /// Moves the signature of a state of version 1 into the tables. Its calls have their positions as their ids.
    pub fn import(log: &mut Log, tables: &mut Tables) -> Option<()> {
        let stored = log.swap_remove(HEADER.as_bytes()).map(serde_json::from_slice::<Signature>).transpose().ok()?;
        stored.unwrap_or_default().numbered().flush(tables);
        Some(())
    }

    /// This query's signature for the state in the tables, or why that state does not fit.
    pub fn open(&self, tables: &Tables) -> Result<Signature, String> {
        let stored = tables.header(HEADER).map(serde_json::from_slice::<Signature>).transpose().map_err(|_| DAMAGED)?;
        let stored = stored.unwrap_or_default();
        let mut own = Signature { watermark: stored.watermark.filter(|_| stored.shape == self.shape), ..self.clone() };
        if tables.len(MAIN) == 0 {
            return Ok(own);
        } else if stored.shape != self.shape {
            return Err("its state was kept by other keys, windows or order".into());
        } else if stored.lineage != self.lineage {
            return Err("its state was kept for another part of the query".into());
        }
        let mut known: Vec<_> = stored.calls.iter().zip(stored.call_ids).collect();
        own.next_call_id = stored.next_call_id;
        for (position, (call, id)) in self.calls.iter().zip(&mut own.call_ids).enumerate() {
            let serves = |stored: &str| stored == call || stored.strip_prefix(RETRACTING) == Some(call);
            if let Some(place) = known.iter().position(|(stored, _)| serves(stored)) {
                *id = known.remove(place).1;
            } else {
                *id = own.next_call_id;
                own.next_call_id += 1;
                own.added_calls.push(position);
            }
        }
        Ok(own)
    }

    pub fn flush(&self, tables: &mut Tables) {
        tables.set_header(HEADER, serde_json::to_vec(self).unwrap_or_default());
    }
}
