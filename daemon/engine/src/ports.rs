//! Runs a piece of a node's work, holds its output to the ports' schemas, and counts what goes in and out.

use headgate_data::codec::Decoded;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, ERR, InputWarning, Output, Produced};
use headgate_model::node::stats::Cell;
use headgate_model::node::{Port, RecentError};

use crate::graph::GraphNode;

/// The batches that leave a node, each with the index of its port.
pub(crate) type Outputs = Vec<(usize, Batch)>;

impl GraphNode {
    /// Events that have come in by a port so far.
    pub fn events_in(&self, port: usize) -> u64 {
        self.meters().and_then(|meters| meters.events_in(port)).map_or(0, Cell::get)
    }

    /// Events that have left by a port so far.
    pub fn events_out(&self, port: usize) -> u64 {
        self.meters().and_then(|meters| meters.events_out(port)).map_or(0, Cell::get)
    }

    /// Remembers the last of these `err` events, so that `status` can show why they fail.
    pub(crate) fn note_errors(&self, errors: &Batch, now: Micros) {
        for event in errors.iter().skip(errors.len().saturating_sub(RecentError::KEPT)) {
            self.stats().note_error(RecentError::of(event, now));
        }
    }

    pub(crate) fn count_in(&self, port: usize, events: usize) {
        if let Some(cell) = self.meters().and_then(|meters| meters.events_in(port)) {
            cell.add(events as u64);
        }
    }

    pub(crate) fn count_out(&self, port: usize, events: usize) {
        if let Some(cell) = self.meters().and_then(|meters| meters.events_out(port)) {
            cell.add(events as u64);
        }
    }

    /// Counts the time of `work` as the node's, and logs the warnings that it raises.
    pub(crate) fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let (result, warnings) = InputWarning::during(|| match self.meters() {
            Some(meters) => self.stats().working(|| meters.busy().timed(work)),
            None => work(),
        });
        for warning in warnings {
            self.stats().warn_once(warning);
        }
        result
    }

    /// Lets `work` write output for `input`.
    pub(crate) fn run(&self, input: &Batch, work: impl FnOnce(&mut Output)) -> Outputs {
        self.timed(|| self.emit(self.collect(input, work)))
    }

    /// Like [`GraphNode::run`], for a batch that has come in by an input port.
    pub(crate) fn take(&self, port: usize, input: &Batch, work: impl FnOnce(&mut Output)) -> Outputs {
        self.run(input, |output| {
            output.set_input_port(self.id, port);
            work(output);
        })
    }

    fn collect(&self, input: &Batch, work: impl FnOnce(&mut Output)) -> Vec<Produced> {
        let is_wanted = |(index, port): (usize, &Port)| {
            index == ERR
                || !self.links[index].is_empty()
                || port.has_schema()
                || self.is_watched(index)
                || self.is_observed()
        };
        let wanted: Vec<_> = self.outputs.iter().enumerate().map(is_wanted).collect();
        let mut output = Output::new(self.config_name(), input, &wanted);
        work(&mut output);
        output.finish()
    }

    /// Like [`GraphNode::emit`], for what a source has decoded.
    pub(crate) fn emit_decoded(&self, Decoded { events, errors, .. }: Decoded) -> Outputs {
        let Some(spelling) = self.unbound.changelog else { return self.emit(vec![events.into(), errors.into()]) };
        let read = self.timed(|| events.read_changelog(spelling, self.config_name()));
        if read.tombstones > 0 {
            self.stats().dropped("tombstone").add(read.tombstones as u64);
        }
        let mut outputs = self.emit(vec![read.rows.into(), errors.into()]);
        outputs.extend(self.emit(vec![Produced::default(), read.errors.into()]));
        outputs
    }

    /// Checks each port's events against its schema, and counts them.
    pub(crate) fn emit(&self, produced: Vec<Produced>) -> Outputs {
        let mut outputs = Vec::new();
        let mut push = |port: usize, Produced { count, batch }| {
            self.count_out(port, count);
            outputs.extend(batch.map(|batch| (port, batch)));
        };
        for (index, produced) in produced.into_iter().enumerate() {
            match &produced.batch {
                Some(batch) if self.outputs[index].has_schema() => {
                    let checked = self.collect(batch, |output| self.outputs[index].conform(batch, index, output));
                    for (port, produced) in checked.into_iter().enumerate() {
                        push(port, produced);
                    }
                }
                _ => push(index, produced),
            }
        }
        outputs
    }
}
