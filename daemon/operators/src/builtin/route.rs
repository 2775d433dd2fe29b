use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::FIRST_OWN_PORT;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, OUT, Output};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Runnable, Sql, Transform};

/// Sends each event to the first route whose condition is true. An event that matches no route goes to the `out` port.
#[derive(Deserialize, JsonSchema)]
pub struct RouteOptions {
    /// A map from output port name to condition. The conditions are tried in the order in which they are written.
    #[schemars(extend("x-fixed" = true))]
    routes: IndexMap<String, Sql>,
    /// Sends an event to every route that matches. Default: false.
    all: Option<bool>,
}

impl Options for RouteOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        let mut shape = NodeShape::default();
        shape.outputs[OUT].needs_link = true;
        for name in options["routes"].as_object().into_iter().flat_map(|routes| routes.keys()) {
            shape.add_output(name).map_err(|why| Invalid::new("routes", why))?.needs_link = true;
        }
        Ok(shape)
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let routes = self.routes.into_iter().map(|(name, sql)| Ok((name, context.expression("routes", &sql)?)));
        Ok(Runnable::Stateless(Arc::new(Route {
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
        let mut scope = Scope::new(now);
        let mut ports = Vec::new();
        for event in batch.iter() {
            scope.reset();
            ports.clear();
            match self.choose(event, &scope, &mut ports) {
                Ok(()) if ports.is_empty() => output.forward(OUT, event),
                Ok(()) => {
                    for &port in &ports {
                        output.forward(port, event);
                    }
                }
                Err(why) => output.reject(event, &why),
            }
        }
    }
}
