//! A route with its description, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::wire;
use headgate_model::node::schema_of;
use headgate_runtime::Daemon;

const JSON: &str = "application/json";

type Shape = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    method: Method,
    pub path: String,
    summary: String,
    pub handler: MethodRouter<Arc<Daemon>>,
    query: fn() -> Value,
    /// The request body's schema, and whether a body is required.
    body: Option<(Shape, bool)>,
    reply: Reply,
}

struct Reply {
    status: &'static str,
    meaning: &'static str,
    content: Vec<(&'static str, Shape)>,
}

impl Route {
    /// A route with no query and no body that answers 204. The builder methods change that.
    pub fn new<T: 'static>(method: Method, path: &str, summary: &str, handler: impl Handler<T, Arc<Daemon>>) -> Route {
        Route {
            handler: on(MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET), handler),
            method,
            path: format!("/v1/{path}"),
            summary: summary.into(),
            query: Value::default,
            body: None,
            reply: Reply { status: "204", meaning: "Done", content: Vec::new() },
        }
    }

    pub fn query<T: JsonSchema>(self) -> Route {
        Route { query: schema_of::<T>, ..self }
    }

    pub fn takes<T: JsonSchema>(self) -> Route {
        Route { body: Some((SchemaGenerator::subschema_for::<T>, true)), ..self }
    }

    pub fn may_take<T: JsonSchema>(self) -> Route {
        Route { body: Some((SchemaGenerator::subschema_for::<T>, false)), ..self }
    }

    fn replies<T: JsonSchema>(self, status: &'static str, meaning: &'static str, media: &[&'static str]) -> Route {
        let content = media.iter().map(|&media| (media, SchemaGenerator::subschema_for::<T> as Shape)).collect();
        Route { reply: Reply { status, meaning, content }, ..self }
    }

    pub fn gives<T: JsonSchema>(self) -> Route {
        self.replies::<T>("200", "The answer", &[JSON])
    }

    pub fn streams(self, media: &[&'static str]) -> Route {
        self.replies::<String>("200", "The file", media)
    }

    pub fn streams_lines_of<T: JsonSchema>(self) -> Route {
        self.replies::<T>(
            "200",
            "One of these on each line, for as long as the pipeline runs",
            &["application/x-ndjson"],
        )
    }

    pub fn upgrades<T: JsonSchema>(self) -> Route {
        self.replies::<T>("101", "Each message is one of these", &[JSON])
    }

    fn describe(&self, generator: &mut SchemaGenerator) -> Value {
        let mut content = |shapes: &[(&str, Shape)]| {
            shapes.iter().map(|(media, shape)| (*media, json!({"schema": shape(generator)}))).collect::<Value>()
        };
        let names = self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path =
            names.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let query = (self.query)();
        let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
            json!({"name": name, "in": "query", "description": schema["description"].as_str().unwrap_or_default(), "schema": schema})
        });
        let refusal = content(&[(JSON, SchemaGenerator::subschema_for::<wire::Error>)]);
        let mut operation = json!({
            "summary": self.summary,
            "parameters": in_path.chain(in_query).collect::<Value>(),
            "responses": {
                self.reply.status: {"description": self.reply.meaning, "content": content(&self.reply.content)},
                "default": {"description": "Why the request was refused", "content": refusal},
            },
        });
        if let Some((shape, required)) = self.body {
            operation["requestBody"] = json!({"required": required, "content": content(&[(JSON, shape)])});
        }
        operation
    }
}

pub(super) fn document(routes: &[Route]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] = route.describe(&mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Headgate", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}
