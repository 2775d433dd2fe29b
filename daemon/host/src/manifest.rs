//! What a plugin says about itself.

use indexmap::IndexMap;
use serde::Deserialize;

use headgate_data::event::OUT;
use headgate_model::node::{NodeShape, PortOptions};
use headgate_model::plan::check_name;

/// Unknown keys are ignored, so that a later minor version can add some.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub name: String,
    pub version: String,
    role: Option<String>,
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
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Manifest, String> {
        let manifest: Manifest =
            serde_json::from_slice(json).map_err(|error| format!("its manifest is not valid: {error}"))?;
        check_name("plugin", &manifest.name)?;
        if manifest.version.len() > 64 || manifest.version.contains(char::is_control) {
            return Err("its version is longer than 64 bytes, or holds a control character".into());
        }
        if let Some(role) = manifest.role.as_ref().filter(|&role| role != "operator") {
            return Err(format!("it has the role `{role}`, and this daemon runs only operator plugins"));
        }
        match manifest.requires.first() {
            Some(capability) => Err(format!("it requires the capability `{capability}`, which this daemon lacks")),
            None => Ok(manifest),
        }
    }

    pub fn shape(self) -> Result<NodeShape, String> {
        let mut shape = NodeShape { stateful: !self.stateless, ..NodeShape::default() };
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
