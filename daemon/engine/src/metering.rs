//! Runs a node's work, and counts what goes in and out.

use super::GraphNode;
use super::report::Counts;
use headgate_data::event::{Batch, ERR, InputWarning, Output, Produced};
use headgate_model::node::Port;
use headgate_model::node::stats::{self, Cell};
use headgate_model::plan::Role;

#[derive(Default)]
pub(crate) struct Meters {
    taken: Vec<Cell>,
    given: Vec<Cell>,
    busy: Cell,
}

impl GraphNode {
    /// Events so far, taken and given, without its reports.
    pub(crate) fn counts(&self) -> [Counts; 2] {
        let taken = self.unbound.shape.inputs.iter().cloned().zip(self.meters.taken.iter().map(Cell::get));
        let given = self.outputs.iter().map(|port| port.name.clone()).zip(self.meters.given.iter().map(Cell::get));
        [taken.collect(), given.take(self.metrics_port()).collect()]
    }

    /// Events that have left by a port so far.
    pub fn given(&self, port: usize) -> u64 {
        self.meters.given.get(port).map_or(0, Cell::get)
    }

    pub(crate) fn install_meters(&mut self) {
        let stats = self.stats();
        let cells = |metric, ports: Vec<&str>| {
            stats.retain(metric, |port| ports.contains(&port));
            ports.iter().map(|port| stats.cell(metric, &[("port", port)])).collect()
        };
        let metered = self.metrics_port() + usize::from(!self.links[self.metrics_port()].is_empty());
        self.meters = Meters {
            taken: cells(
                stats::EVENTS_IN,
                self.unbound.shape.inputs.iter().take(self.feeds.len()).map(String::as_str).collect(),
            ),
            given: cells(stats::EVENTS_OUT, self.outputs.iter().take(metered).map(|port| port.name.as_str()).collect()),
            busy: if self.role() == Role::Sink { Cell::default() } else { stats.cell(stats::BUSY, &[]) },
        };
    }

    pub(crate) fn count_in(&self, port: usize, events: usize) {
        self.meters.taken[port].add(events as u64);
    }

    pub(crate) fn count_out(&self, port: usize, events: usize) {
        self.meters.given.get(port).into_iter().for_each(|cell| cell.add(events as u64));
    }

    pub(crate) fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let (result, warnings) = InputWarning::during(|| self.meters.busy.timed(work));
        warnings.into_iter().for_each(|warning| self.stats().warn_once(warning));
        result
    }

    /// Lets `work` write output for `input`, and returns what leaves the node, by port.
    pub(crate) fn run(&self, input: &Batch, work: impl FnOnce(&mut Output)) -> Vec<(usize, Batch)> {
        self.timed(|| self.let_out(self.collect(input, work)))
    }

    fn collect(&self, input: &Batch, work: impl FnOnce(&mut Output)) -> Vec<Produced> {
        let wanted = |(index, port): (usize, &Port)| {
            index == ERR || !self.links[index].is_empty() || port.has_schema() || self.is_watched(index)
        };
        let mut output =
            Output::new(self.config_name(), input, &self.outputs.iter().enumerate().map(wanted).collect::<Vec<_>>());
        work(&mut output);
        output.finish()
    }

    /// Holds each port's events to its schema, and counts them.
    pub(crate) fn let_out(&self, produced: Vec<Produced>) -> Vec<(usize, Batch)> {
        let mut leaving = Vec::new();
        let mut leave = |(port, Produced { count, batch }): (usize, Produced)| {
            self.count_out(port, count);
            leaving.extend(batch.map(|batch| (port, batch)));
        };
        for (index, produced) in produced.into_iter().enumerate() {
            match &produced.batch {
                Some(batch) if self.outputs[index].has_schema() => {
                    let fitted = self.collect(batch, |output| self.outputs[index].conform(batch, index, output));
                    fitted.into_iter().enumerate().for_each(&mut leave);
                }
                _ => leave((index, produced)),
            }
        }
        leaving
    }
}
