//! One version of a plugin as a node type.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::options::{OperatorOptions, PluginSinkOptions, SourceOptions, schema_for};
use crate::codec::PluginFormat;
use crate::connector::{Endpoint, PluginSource};
use crate::manifest::{Manifest, Role};
use crate::operator::{Configured, InstancePool};
use crate::version::{Placement, Version};
use crate::worker::{Blocking, Remote};
use headgate_connectors::outbox::Delivery;
use headgate_model::node::{
    Changelog, Context, Inflow, Invalid, NodeShape, NodeType, Outflow, Revision, Runnable, Stats, Transform,
};
use headgate_model::vars::{Problem, Spot};

pub(crate) struct PluginNodeType {
    pub(super) version: Arc<Version>,
    pub placement: Placement,
    /// The manifest that the plugin gives when it has no options.
    pub manifest: Manifest,
    pub(super) timeout: Duration,
    /// The node has the option `watermark`, which goes by the sources that feed it.
    pub(super) has_watermark: bool,
    pub(super) spot: Spot,
}

/// The plugin's own options as JSON text, without those that have no value yet.
pub(crate) fn own_options(node_options: &Value) -> Vec<u8> {
    let known = node_options["options"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    known.map(|(name, value)| (name.clone(), value.clone())).collect::<Value>().to_string().into_bytes()
}

/// Points a schema's references at where it now stands: under this property of another.
pub(super) fn nest_references(schema: &mut Value, property: &str) {
    match schema {
        Value::Object(members) => {
            for (key, value) in members {
                match value.as_str().and_then(|target| target.strip_prefix('#')) {
                    Some(target) if key == "$ref" => *value = format!("#/properties/{property}{target}").into(),
                    _ => nest_references(value, property),
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                nest_references(item, property);
            }
        }
        _ => {}
    }
}

fn parse<T: DeserializeOwned>(options: Value) -> Result<T, Invalid> {
    serde_json::from_value(options).map_err(|error| Invalid::new("", error))
}

fn refused(why: String) -> Invalid {
    Invalid::new("options", why)
}

impl PluginNodeType {
    fn manifest_for(&self, options: &[u8]) -> Result<Manifest, String> {
        Manifest::parse(&self.placement.describe(options)?)
    }

    pub fn endpoint(&self, options: Arc<[u8]>, stats: &Arc<Stats>) -> Endpoint {
        Endpoint { placement: self.placement.clone(), options, stats: stats.clone(), timeout: self.timeout }
    }

    /// `hook` is the direction that the node needs.
    pub fn format(&self, options: &Value, hook: &str, stats: &Arc<Stats>) -> Result<PluginFormat, String> {
        let options: Arc<[u8]> = own_options(options).into();
        self.placement.check(&options, Some(hook), stats)?;
        let (manifest, stats) = (self.manifest_for(&options)?, stats.clone());
        let (framing, max_batch, shape) = (manifest.framing()?, manifest.max_batch(), Arc::new(manifest.shape()?));
        let transform: Arc<dyn Transform> = match self.placement.clone() {
            Placement::Worker(launcher) => {
                Arc::new(Blocking::new(Remote { launcher, options, shape, stats, max_batch }))
            }
            Placement::InProcess(library) => {
                Arc::new(InstancePool::new(Configured { library, options, shape, stats, max_batch })?)
            }
        };
        Ok(PluginFormat { transform, framing, is_isolated: matches!(self.placement, Placement::Worker(_)) })
    }

    fn operator(&self, node: OperatorOptions, options: Arc<[u8]>, context: &Context) -> Result<Runnable, Invalid> {
        let (stats, shape) = (context.stats.clone(), Arc::new(context.shape.clone()));
        let manifest = self.manifest_for(&options).map_err(refused)?;
        let max_batch = manifest.max_batch();
        if node.watermark.is_some() && !shape.stateful {
            return Err(Invalid::new("watermark", "applies only to a plugin that has state"));
        } else if node.watermark.is_none() && manifest.has("needs_watermark") {
            return Err(Invalid::new("", "the plugin goes by event time, so the node needs `watermark: {time: …}`"));
        }
        Ok(Runnable::Stateful(match self.placement.clone() {
            Placement::Worker(launcher) => {
                let remote = Arc::new(Remote { launcher, options, shape, stats, max_batch });
                match node.watermark {
                    Some(watermark) => Arc::new(watermark.wrap(remote, Remote::instance, context)?),
                    None => remote,
                }
            }
            Placement::InProcess(library) => {
                let configured = Configured { library, options, shape, stats, max_batch };
                match node.watermark {
                    Some(watermark) => Arc::new(watermark.wrap(Arc::new(configured), Configured::instance, context)?),
                    None if configured.shape.stateful => Arc::new(configured),
                    None => return Ok(Runnable::Stateless(Arc::new(InstancePool::new(configured).map_err(refused)?))),
                }
            }
        }))
    }
}

impl NodeType for PluginNodeType {
    fn title(&self) -> String {
        let capitalised = |word: &str| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
        };
        self.manifest.name.split(['_', '-']).map(capitalised).collect()
    }

    fn revisions(&self) -> Vec<Revision> {
        vec![Revision {
            file: self.version.file.clone(),
            name: self.manifest.name.clone(),
            version: self.manifest.version.clone(),
            digest: self.version.digest().into(),
            is_isolated: matches!(self.placement, Placement::Worker(_)),
        }]
    }

    fn schema(&self) -> Value {
        let mut options = self.manifest.options.clone().map_or(json!({"properties": {}}), Value::Object);
        nest_references(&mut options, "options");
        // If the node omits `options`, they are still checked and given their defaults.
        options["type"] = "object".into();
        options["x-implied"] = true.into();
        let mut schema = schema_for(self.manifest.role);
        schema["properties"]["options"] = options;
        schema
    }

    fn outflow(&self, inflow: &Inflow) -> Option<Result<Outflow, Problem>> {
        if self.manifest.inserts_only && inflow.changelog != Changelog::Inserts {
            let message = format!(
                "the plugin `{}` cannot take a changelog, since what it sends does not keep each row's kind; \
                 handle one event at a time, as a Python `Operator` does, or give the query a window",
                self.manifest.name
            );
            return Some(Err(Problem { spot: self.spot, message }));
        }
        let message =
            format!("the plugin `{}` works on its whole input, and this input never ends", self.manifest.name);
        let creates_rows = self.manifest.finite_input;
        let outflow = Outflow { changelog: inflow.changelog, creates_rows, delay: 0 };
        (creates_rows || self.has_watermark).then_some(if inflow.finite || !creates_rows {
            Ok(outflow)
        } else {
            Err(Problem { spot: self.spot, message })
        })
    }

    fn shape(&self, options: &Value) -> Result<NodeShape, Invalid> {
        if self.manifest.role == Role::Sink {
            return Ok(Delivery::shape(options));
        }
        self.manifest_for(&own_options(options)).and_then(Manifest::shape).map_err(|why| Invalid::new("plugin", why))
    }

    fn prepare(&self, node: Value, context: &Context) -> Result<Runnable, Invalid> {
        let options: Arc<[u8]> = own_options(&node).into();
        let needs = context.shape.is_exactly_once.then_some("recover");
        self.placement.check(&options, needs, context.stats).map_err(refused)?;
        let endpoint = self.endpoint(options.clone(), context.stats);
        match self.manifest.role {
            Role::Operator | Role::Codec => self.operator(parse(node)?, options, context),
            Role::Source => {
                let decoding = parse::<SourceOptions>(node)?.decoding.build(context)?;
                Ok(Runnable::Source(Arc::new(PluginSource { name: self.manifest.name.clone(), endpoint, decoding })))
            }
            Role::Sink => {
                let manifest = self.manifest_for(&options).map_err(refused)?;
                parse::<PluginSinkOptions>(node)?.sink.build(endpoint, &manifest, context)
            }
        }
    }
}
