use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::FIRST_OWN_PORT;
use crate::event::time::Micros;
use crate::event::{Batch, Event, OUT, Output};
use crate::expr::{Expression, Scope};
use crate::node::{Body, Context, Invalid, Options, Outline, Sql, Transform};

/// Sends each event to the first route whose condition is true. The rest leave by `out`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct RouteOptions {
    /// Port names and their conditions, in the order of trying.
    #[schemars(extend("x-fixed" = true))]
    routes: IndexMap<String, Sql>,
    /// Sends an event to every route that matches. Default: false.
    all: Option<bool>,
}

impl Options for RouteOptions {
    fn outline(options: &serde_json::Value) -> Result<Outline, Invalid> {
        let mut outline = Outline::default();
        outline.outputs[OUT].needs_link = true;
        for name in options["routes"].as_object().into_iter().flat_map(|routes| routes.keys()) {
            outline.add_output(name).map_err(|why| Invalid::new("routes", why))?.needs_link = true;
        }
        Ok(outline)
    }

    fn prepare(self, context: &Context) -> Result<Body, Invalid> {
        let routes = self.routes.into_iter().map(|(name, sql)| Ok((name, context.expression("routes", &sql)?)));
        Ok(Body::Stateless(Arc::new(Route {
            routes: routes.collect::<Result<_, _>>()?,
            all: self.all.unwrap_or(false),
        })))
    }
}

struct Route {
    routes: Vec<(String, Expression)>,
    all: bool,
}

impl Route {
    fn choose(&self, event: Event, scope: &Scope, ports: &mut Vec<usize>) -> Result<(), String> {
        for (index, (name, condition)) in self.routes.iter().enumerate() {
            if condition.holds(event, scope).map_err(|fault| format!("route {name}: {fault}"))? {
                ports.push(FIRST_OWN_PORT + index);
                if !self.all {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Transform for Route {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (mut scope, mut ports) = (Scope::new(now), Vec::new());
        for event in batch.iter() {
            scope.reset();
            ports.clear();
            match self.choose(event, &scope, &mut ports) {
                Ok(()) if ports.is_empty() => output.forward(OUT, event),
                Ok(()) => ports.iter().for_each(|&port| output.forward(port, event)),
                Err(why) => output.reject(event, &why),
            }
        }
    }
}
