//! What has come of a call in a worker, and writing it to a node's output.

use std::ops::Range;

use super::output_log::apply;
use super::process::Answer;
use super::protocol::Retry;
use super::remote::publish;
use headgate_data::event::{BYTES, Batch, Output};
use headgate_model::node::{Progress, Stats};

/// The result of some events, or of a signal: an answer, or why the events go to `err`.
pub(super) struct Outcome {
    pub rows: Range<usize>,
    pub answer: Result<Answer, String>,
}

impl Outcome {
    /// The rows that the plugin wants again are left out.
    pub fn of_rows(rows: Range<usize>, answer: Answer) -> Outcome {
        let done = answer.reply.retry.as_ref().map_or(rows.len(), |retry| retry.row.min(rows.len()));
        Outcome { rows: rows.start..rows.start + done, answer: Ok(answer) }
    }

    pub fn retry(&self) -> Option<&Retry> {
        self.answer.as_ref().ok()?.reply.retry.as_ref()
    }
}

/// How many of a batch's first rows these outcomes cover.
pub(super) fn rows_done(outcomes: &[Outcome]) -> usize {
    outcomes.iter().map(|outcome| outcome.rows.end).max().unwrap_or(0)
}

/// Writes what the calls have sent to the output.
pub(super) fn deliver(outcomes: Vec<Outcome>, stats: &Stats, batch: &Batch, output: &mut Output) -> Progress {
    let mut progress = Progress::Done;
    for Outcome { rows, answer } in outcomes {
        let own = if rows.len() == batch.len() { batch.clone() } else { batch.slice(rows) };
        let mut draft = output.draft();
        let sent = answer.and_then(|answer| {
            publish(stats, &answer.reply.reports);
            if let Some(why) = answer.reply.error {
                return Err(why);
            }
            apply(&answer.bytes, &answer.paths, &own, &mut draft).ok_or("the plugin's worker sent a damaged answer")?;
            BYTES.give(answer.bytes);
            Ok(answer.reply.more || answer.reply.retry.is_some())
        });
        match sent {
            Ok(more) => {
                output.absorb(draft);
                progress = if more { Progress::More } else { Progress::Done };
            }
            Err(why) if own.is_empty() => output.report(None, &why),
            Err(why) => {
                for event in own.iter() {
                    output.reject(event, &why);
                }
            }
        }
    }
    progress
}
