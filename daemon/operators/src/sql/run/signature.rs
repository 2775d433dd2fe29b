//! Records in stored state which query wrote it, so that an edited query keeps the state only if it still fits.

use serde::{Deserialize, Serialize};

use crate::keyed::{DAMAGED, Log, MAIN};
use crate::sql::step::{Call, Join, JoinSide, Over, Ranking, Sort, SqlExpr, Step};
use headgate_data::event::time::Micros;
use headgate_model::node::{Changelog, Inflow};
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
    pub fn of(step: &Step, lineage: &[String], inflow: &Inflow) -> Signature {
        let retracts = inflow.changelog != Changelog::Inserts;
        let of = |formula: &SqlExpr| formula.term.signature();
        let call = |call: &Call| match call.function {
            function if function.is_extreme() && retracts => format!("{RETRACTING}{}", call.signature()),
            _ if call.goes_by_arrival() && retracts => format!("{} by value", call.signature()),
            _ => call.signature(),
        };
        let ranked = |ranking: &Ranking| -> Vec<_> {
            let own = ranking.keys.iter().map(of).chain(ranking.order.iter().map(Sort::signature));
            own.chain([format!("last {}", ranking.keeps_last)]).chain(retracts.then(|| "changelog".into())).collect()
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
            Step::Deduplicate(ranking) => (ranked(ranking), Vec::new()),
            Step::Rank(rank) => {
                let own = format!("{} numbered {}", rank.function.name(), rank.column.is_some());
                ([ranked(&rank.ranking), vec![own]].concat(), Vec::new())
            }
            // Stored rows have the inputs of all calls by position, so the calls are part of the shape.
            Step::Over(Over { keys, time, ties, is_range, aggregates, lags }) => {
                let order =
                    time.iter().map(|time| format!("at {}", of(&time.time))).chain(ties.iter().map(Sort::signature));
                let frames =
                    aggregates.iter().map(|it| format!("{} {is_range} {}", call(&it.call), it.preceding.unwrap_or(-1)));
                let lags = lags.iter().map(|lag| format!("lag {} {}", of(&lag.value), lag.offset));
                (
                    keys.iter().map(of).chain(order).chain(frames).chain(lags).collect(),
                    aggregates.iter().map(|it| call(&it.call)).collect(),
                )
            }
            Step::Join(Join { sides, pairing, times }) => {
                let side = |(port, side): (usize, &JoinSide)| {
                    let keys: Vec<_> = side.keys.iter().map(of).collect();
                    let time = times.as_ref().map(|times| of(&times.sides[port].time)).unwrap_or_default();
                    let is_changelog = inflow.port(port).changelog != Changelog::Inserts;
                    // On finite input, a row that has no partner is not sent before the end.
                    let alone =
                        if pairing.kind.pads(1 - port) { u8::from(!inflow.finite || times.is_some()) + 1 } else { 0 };
                    format!("{} at {time} changelog {is_changelog} alone {alone}", keys.join(" "))
                };
                (sides.iter().enumerate().map(side).collect(), Vec::new())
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
        self.open_unless(tables, tables.len(MAIN) == 0)
    }

    /// Like [`Signature::open`]. A state that `is_empty` fits any query.
    pub fn open_unless(&self, tables: &Tables, is_empty: bool) -> Result<Signature, String> {
        let stored = tables.header(HEADER).map(serde_json::from_slice::<Signature>).transpose().map_err(|_| DAMAGED)?;
        let stored = stored.unwrap_or_default();
        let mut own = Signature { watermark: stored.watermark.filter(|_| stored.shape == self.shape), ..self.clone() };
        if is_empty {
            return Ok(own);
        } else if stored.shape != self.shape {
            return Err("its stored state was built with other keys, windows or order".into());
        } else if stored.lineage != self.lineage {
            return Err("its stored state belongs to another part of the query".into());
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
