//! What the graph needs to know about a node: its ports, whether it has state, and how a source behaves.

use std::collections::BTreeSet;

use super::inflow::Changelog;
use super::ports::Port;

#[derive(Clone, PartialEq)]
pub struct NodeShape {
    pub inputs: Vec<String>,
    /// `out` and `err` come first.
    pub outputs: Vec<Port>,
    pub stateful: bool,
    /// The kinds of rows that the node may send, even if it gets only plain events.
    pub changelog: Changelog,
    /// Pairs of an input and an output port that no event can pass between.
    pub silent: Vec<(usize, usize)>,
    pub loop_edge: Option<LoopEdge>,
    /// The source ends by itself.
    pub finite: bool,
    /// The source acknowledges processed input to the system that it reads, so nothing is read a second time.
    pub acknowledges: bool,
    /// What the source has read exists nowhere else, and no client will send it again.
    pub is_irreplaceable: bool,
    /// The system that the source reads keeps the position, and may share the input among daemons.
    pub shares_progress: bool,
    /// A second run of the source could not resume where the first stopped.
    pub runs_once: bool,
    /// The sink confirms events when it has staged them, and delivers them after their checkpoint.
    pub is_transactional: bool,
    /// The sink has `delivery: exactly_once`. It may refuse an event after it has staged it.
    pub is_exactly_once: bool,
    /// The source keeps the state of the operators behind it, for each partition.
    pub has_state_topic: bool,
    /// The operator has one state for all its events.
    pub is_keyless: bool,
    /// A resource that the source needs, and that only one node in a daemon can have.
    pub claim: Option<String>,
    /// The names that the sink takes on `/metrics`, which no other node in a daemon can have.
    pub metric_names: BTreeSet<String>,
}

#[derive(Clone, PartialEq)]
pub enum LoopEdge {
    /// `names` are the variables that the loop gives to the nodes of its block.
    Start {
        names: BTreeSet<String>,
        per_event: bool,
    },
    End {
        start: String,
    },
}

impl Default for NodeShape {
    fn default() -> Self {
        let outputs = vec![Port::named("out"), Port::named("err")];
        NodeShape {
            inputs: vec!["in".into()],
            outputs,
            stateful: false,
            changelog: Changelog::Inserts,
            silent: Vec::new(),
            loop_edge: None,
            finite: false,
            acknowledges: false,
            is_irreplaceable: false,
            shares_progress: false,
            runs_once: false,
            is_transactional: false,
            is_exactly_once: false,
            has_state_topic: false,
            is_keyless: false,
            claim: None,
            metric_names: BTreeSet::new(),
        }
    }
}

impl NodeShape {
    /// Adds a port after `out`, `err` and those added before.
    pub fn add_output(&mut self, name: &str) -> Result<&mut Port, String> {
        crate::plan::check_name("port", name)?;
        if name == "metrics" || self.outputs.iter().any(|port| port.name == name) {
            return Err(format!("the port name `{name}` is taken"));
        }
        Ok(self.outputs.push_mut(Port::named(name)))
    }

    pub fn with_output(name: &str) -> NodeShape {
        let mut shape = NodeShape::default();
        shape.outputs.push(Port::named(name));
        shape
    }

    pub fn source(finite: bool) -> NodeShape {
        NodeShape { finite, ..NodeShape::default() }
    }
}
