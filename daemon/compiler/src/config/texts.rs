//! A configuration's files as text, from which it can be read again when they have changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// All paths are absolute. Secrets stay references. The serde form is part of the history's format.
#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Texts {
    /// The pipeline files in the order in which they were read, each as its path and its content.
    pub files: Vec<(PathBuf, String)>,
    /// The files that `script_file` options name.
    #[serde(default)]
    pub scripts: BTreeMap<PathBuf, String>,
}
