//! The options of the `sql` node type.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::keyed::WhenFull;
use headgate_model::node::{
    Code, CompileContext, Context, Invalid, NodeShape, Options, QueryText, Runnable, Span, Timeout,
};
use headgate_model::plan::Diagnostics;

/// Runs a query over the nodes that its FROM names: see [SQL](sql.md).
#[derive(Deserialize, JsonSchema)]
pub struct SqlOptions {
    /// The query.
    #[expect(dead_code, reason = "`plan_node` reads it with its place")]
    query: QueryText,
    /// How far events may be out of order, for windows, interval joins and OVER. Default: 0s, and no limit on finite input.
    pub(super) lateness: Option<Span>,
    /// After this long without an event, an input holds the watermark back no longer. `never` turns that off. Default: 1m.
    pub(super) idle_timeout: Option<Timeout>,
    /// An event whose time is further ahead of the clock goes to `err`. Default: 1h.
    pub(super) max_future: Option<Span>,
    /// On endless input, a key of a group, a join, a rank or OVER that no event has had for this long is forgotten.
    pub(super) ttl: Option<Span>,
    /// The most keys of one operator, the most rows or distinct values of one key, and the most rows that wait for the watermark. Default: 1,000,000.
    #[schemars(range(min = 1))]
    pub(super) max_keys: Option<usize>,
    /// At `max_keys`: whether a new key's event goes to `err`, or the key that was used longest ago is forgotten.
    pub(super) when_full: Option<WhenFull>,
}

/// This is used only for a node whose query has errors, so that its other options and its links are checked too.
impl Options for SqlOptions {
    fn compile(_: &CompileContext, _: &mut Diagnostics) -> Option<Code> {
        Some(Code {
            shape: NodeShape::with_output("late"),
            uses: BTreeMap::new(),
            digest: 0,
            reads: Default::default(),
            compiled: None,
        })
    }

    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Err(Invalid::new("query", "it does not compile"))
    }
}
