//! The options of the `sql` node type.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::keyed::AtMaxKeys;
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
    /// When an input has sent no event for this long, the watermark moves on without waiting for that input. With
    /// `never`, the watermark always waits. Default: 1m.
    pub(super) idle_timeout: Option<Timeout>,
    /// How far an event's time may be ahead of the clock. An event that is further ahead goes to the `err` port.
    /// Default: 1h.
    pub(super) max_future: Option<Span>,
    /// On endless input, the state of a key in GROUP BY, a join, a rank or OVER is deleted when no event with that key
    /// has arrived for this long.
    pub(super) ttl: Option<Span>,
    /// One limit for each of three things: the keys of one operator of the query, the rows or distinct values of one
    /// key, and the rows that wait for the watermark. Default: 1,000,000.
    #[schemars(range(min = 1))]
    pub(super) max_keys: Option<usize>,
    /// What happens to an event with a new key once `max_keys` is reached. `refuse` sends the event to the `err` port.
    /// `evict` deletes the least recently used key to make room, but only on endless input.
    pub(super) when_full: Option<AtMaxKeys>,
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
