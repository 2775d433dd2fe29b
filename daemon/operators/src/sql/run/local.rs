//! The parallel half of an aggregation. It passes its rows on with a summary, so that the serial half reads the rows
//! only if one may be late or may exceed a limit.

use super::accumulator::Accumulator;
use super::partials::Partials;
use super::rows::{Rows, Scratch, set_start};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, OUT, Output, RowKind, WarningKind};
use headgate_model::expr::{Scope, Value};
use headgate_model::node::Transform;
use headgate_model::node::watermark::{Input, Inputs};

pub(super) struct Local(pub Rows);

pub(super) struct Summary {
    /// With a window, each key is prefixed by the start of the last window that contains its rows.
    pub partials: Partials,
    /// The latest time of each input.
    pub latest: Vec<(Input, Micros)>,
    /// The earliest end of any window that contains a row.
    pub first_end: Micros,
    /// The furthest that the batch's event time had passed the end of a row's earliest window when that row came.
    pub lag: Micros,
}

impl Transform for Local {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let rows = &self.0;
        let mut scope = Scope::new(now);
        let mut scratch = Scratch::default();
        let calls = &rows.aggregation.calls;
        let mut summary = Summary {
            partials: Partials::new(batch.len(), calls.len()),
            latest: Vec::new(),
            first_end: Micros::MAX,
            lag: Micros::MIN,
        };
        let mut inputs = Inputs::default();
        let mut newest = Micros::MIN;
        let mut slice = 0..0;
        if batch.get(0).is_some_and(|event| event.kind() == RowKind::Plain && event.field("@op").is_some()) {
            WarningKind::Changelog.raise(|| {
                "its events have the field `@op`, but count as new rows; set `changelog: op` on their source".into()
            });
        }
        for event in batch.iter() {
            scope.reset();
            let row = match rows.read(event, &scope, now, &mut scratch) {
                Ok(row) => row,
                Err(why) => {
                    output.reject(event, &why);
                    continue;
                }
            };
            output.forward(OUT, event);
            if let (Some(window), Some(time)) = (&rows.aggregation.window, row.time) {
                if row.inputs.is_some() {
                    // Consecutive rows mostly share a window, and the division costs as much as the rest of the work.
                    if !slice.contains(&time) {
                        slice.start = window.last_start(time);
                        slice.end = slice.start + window.slide;
                    }
                    set_start(&mut scratch.key, slice.start);
                    summary.first_end = summary.first_end.min(slice.end);
                    summary.lag = summary.lag.max(newest.saturating_sub(slice.end));
                }
                newest = newest.max(time);
                let index = inputs.index_of(batch, event, |input| {
                    summary.latest.push((input, time));
                    summary.latest.len() - 1
                });
                summary.latest[index].1 = summary.latest[index].1.max(time);
            }
            let Some(values) = row.inputs else { continue };
            let new = || calls.iter().map(|call| Accumulator::new(call.function, rows.retracts));
            for ((own, call), input) in
                summary.partials.count(&scratch.key, row.sign, new).iter_mut().zip(calls).zip(values)
            {
                match (own, input) {
                    // Matching in place spares the usual cases a copy of the value.
                    (Accumulator::Count(count), Value::Int(_)) => *count += row.sign,
                    (Accumulator::Sum(sum), &Value::Int(number)) => sum.add(Value::Int(number), row.sign),
                    (Accumulator::Sum(sum), &Value::Float(number)) => sum.add(Value::Float(number), row.sign),
                    (own, _) => own.add(call.function, *input, row.sign),
                }
            }
        }
        output.summarise(summary);
    }
}
