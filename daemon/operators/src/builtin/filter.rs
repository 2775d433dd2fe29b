use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, OUT, Output};
use headgate_model::expr::{Scope, Term};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Runnable, Sql, Transform};

const UNMATCHED: usize = super::FIRST_OWN_PORT;

/// Passes the events for which a condition is true. The others leave by `unmatched`.
#[derive(Deserialize, JsonSchema)]
pub struct FilterOptions {
    /// The condition.
    r#where: Sql,
}

impl Options for FilterOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::with_output("unmatched"))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Stateless(Arc::new(Filter(context.expression("where", &self.r#where)?.into_term()))))
    }
}

struct Filter(Term);

impl Transform for Filter {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.0.select(batch, &mut Scope::new(now), |event, outcome| match outcome {
            Ok(holds) => output.forward(if holds { OUT } else { UNMATCHED }, event),
            Err(fault) => output.reject(event, &format!("where: {fault}")),
        });
    }
}
