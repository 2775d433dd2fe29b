//! What a node's input is like, which is known once the graph is linked.

use std::collections::BTreeSet;
use std::fmt;

use super::NodeId;
use headgate_data::event::time::Micros;

/// The kinds of rows that a port can carry.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Changelog {
    #[default]
    Inserts,
    Updates,
    Deletes,
}

#[derive(Clone, Default, PartialEq)]
pub struct Inflow {
    pub finite: bool,
    pub changelog: Changelog,
    /// The sources whose events arrive. 0 stands for rows that an operator makes by itself.
    pub sources: BTreeSet<NodeId>,
    /// How far windows on the way may hold a row back, by the clock.
    pub delay: Micros,
    /// For a transactional sink: the fields and types of the schema that all ports which feed it have, if they agree.
    pub columns: Vec<(String, &'static str)>,
    /// For a node with several input ports: the sources and the kinds of rows of each.
    pub ports: Vec<Inflow>,
}

impl Inflow {
    pub fn port(&self, port: usize) -> &Inflow {
        self.ports.get(port).unwrap_or(self)
    }
}

/// What the output is like, for an operator whose output depends on its [`Inflow`].
pub struct Outflow {
    pub changelog: Changelog,
    /// The operator makes its own rows, so they come from no source.
    pub creates_rows: bool,
    /// What the operator adds to [`Inflow::delay`].
    pub delay: Micros,
}

impl fmt::Display for Changelog {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["I", "I,UB,UA", "I,UB,UA,D"][*self as usize])
    }
}
