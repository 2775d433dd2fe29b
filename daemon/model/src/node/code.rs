//! Options that are programs. They are compiled once for a node, and not each time that a variable changes.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{NodeShape, VariableDefault};
use crate::lookup::TableSet;
use crate::plan::{NodePlan, Plan};
use crate::vars::Spot;

/// A node as it was written, in its pipeline.
pub struct CompileContext<'a> {
    pub plan: &'a Plan,
    pub node: &'a NodePlan,
    /// The defaults of any node's variables.
    pub defaults: &'a dyn Fn(&NodePlan) -> BTreeMap<String, VariableDefault>,
}

pub struct Code {
    pub shape: NodeShape,
    /// The variables that the programs use, each with the place of its first use.
    pub uses: BTreeMap<String, Spot>,
    /// The lookup tables that the programs read.
    pub reads: TableSet,
    /// Changes whenever `compiled` would.
    pub digest: u64,
    /// `None` if the programs have errors, which have been reported.
    pub compiled: Option<Arc<dyn Any + Send + Sync>>,
}
