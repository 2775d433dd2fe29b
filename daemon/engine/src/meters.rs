//! The counters that a running node updates for each batch.

use headgate_model::node::stats::{self, Cell, Stats};

pub(crate) struct Meters {
    events_in: Vec<Cell>,
    events_out: Vec<Cell>,
    busy: Cell,
}

impl Meters {
    /// Creates every series at zero, and drops those of ports that are gone.
    pub fn install(stats: &Stats, inputs: &[&str], outputs: &[&str], is_timed: bool) -> Meters {
        let cells = |metric, ports: &[&str]| {
            stats.retain(metric, |port| ports.contains(&port));
            ports.iter().map(|port| stats.cell(metric, &[("port", port)])).collect()
        };
        Meters {
            events_in: cells(stats::EVENTS_IN, inputs),
            events_out: cells(stats::EVENTS_OUT, outputs),
            busy: if is_timed { stats.cell(stats::BUSY, &[]) } else { Cell::default() },
        }
    }

    pub fn events_in(&self, port: usize) -> Option<&Cell> {
        self.events_in.get(port)
    }

    pub fn events_out(&self, port: usize) -> Option<&Cell> {
        self.events_out.get(port)
    }

    pub fn busy(&self) -> &Cell {
        &self.busy
    }
}
