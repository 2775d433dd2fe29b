//! The numbers by which the engine and the store know nodes.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Role {
    Source,
    Operator,
    Sink,
}

/// A node's number in its pipeline. The number stays the same across reloads and is never reused.
pub type NodeId = u32;

/// The ids that a pipeline's nodes have, by role and name.
#[derive(Clone, Default, PartialEq)]
pub struct NodeIds {
    pub ids: BTreeMap<(Role, String), NodeId>,
    /// The highest id ever given out.
    pub last: NodeId,
}
