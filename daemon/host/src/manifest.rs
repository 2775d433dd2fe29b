//! What a plugin says about itself.

use indexmap::IndexMap;
use serde::Deserialize;

use headgate_data::codec::Framing;
use headgate_data::event::OUT;
use headgate_model::node::{Changelog, NodeShape, PortOptions};
use headgate_model::plan::check_name;

/// The input ports by which a codec gets its records and its events.
pub(crate) const DECODE: usize = 0;
pub(crate) const ENCODE: usize = 1;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Operator,
    Source,
    Sink,
    Codec,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["operator", "source", "sink", "codec"][self as usize]
    }
}

/// Unknown keys are ignored, so that a later minor version can add some.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub name: String,
    pub version: String,
    #[serde(rename = "role")]
    role_name: Option<String>,
    #[serde(skip)]
    pub role: Role,
    #[serde(default)]
    requires: Vec<String>,
    #[serde(default)]
    stateless: bool,
    #[serde(default)]
    pub finite_input: bool,
    #[serde(default)]
    pub inserts_only: bool,
    pub options: Option<serde_json::Map<String, serde_json::Value>>,
    inputs: Option<Vec<String>>,
    #[serde(default)]
    outputs: IndexMap<String, PortOptions>,
    /// The keys that came with ABI 1.1. An older plugin may use these names for anything.
    #[serde(flatten)]
    later: serde_json::Map<String, serde_json::Value>,
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Manifest, String> {
        let mut manifest: Manifest =
            serde_json::from_slice(json).map_err(|error| format!("its manifest is not valid: {error}"))?;
        check_name("plugin", &manifest.name)?;
        if manifest.version.len() > 64 || manifest.version.contains(char::is_control) {
            return Err("its version is longer than 64 bytes, or holds a control character".into());
        }
        if let Some(name) = &manifest.role_name {
            let role = [Role::Operator, Role::Source, Role::Sink, Role::Codec].into_iter().find(|it| it.name() == name);
            manifest.role = role.ok_or_else(|| format!("it has the role `{name}`, which this daemon does not know"))?;
        }
        if manifest.role == Role::Codec {
            manifest.framing()?;
        }
        match manifest.requires.first() {
            Some(capability) => Err(format!("it requires the capability `{capability}`, which this daemon lacks")),
            None => Ok(manifest),
        }
    }

    pub fn has(&self, flag: &str) -> bool {
        self.later.get(flag).is_some_and(|value| value == true)
    }

    pub fn max_batch(&self) -> usize {
        self.later.get("max_batch").and_then(|rows| rows.as_u64()).filter(|&rows| rows > 0).unwrap_or(u64::MAX) as usize
    }

    pub fn framing(&self) -> Result<Framing, String> {
        match self.later.get("framing").and_then(|framing| framing.as_str()) {
            Some("lines") => Ok(Framing::TextLines),
            Some("length") => Ok(Framing::LengthPrefixed),
            Some("message") => Ok(Framing::Whole),
            _ => Err("a codec's `framing` must be \"lines\", \"length\" or \"message\"".into()),
        }
    }

    pub fn shape(self) -> Result<NodeShape, String> {
        let changelog = if self.has("sends_changelog") { Changelog::Deletes } else { Changelog::Inserts };
        let mut shape = match self.role {
            Role::Operator => NodeShape { stateful: !self.stateless, changelog, ..NodeShape::default() },
            Role::Source => return Ok(NodeShape { acknowledges: true, ..NodeShape::source(self.has("finite")) }),
            Role::Sink => return Ok(NodeShape::default()),
            Role::Codec => {
                return Ok(NodeShape { inputs: vec!["decode".into(), "encode".into()], ..NodeShape::default() });
            }
        };
        if let Some(inputs) = self.inputs.filter(|inputs| !inputs.is_empty()) {
            for input in &inputs {
                check_name("port", input)?;
            }
            shape.inputs = inputs.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        }
        for (name, options) in self.outputs {
            let port = if name == "out" { &mut shape.outputs[OUT] } else { shape.add_output(&name)? };
            port.describe(options)?;
        }
        Ok(shape)
    }
}
