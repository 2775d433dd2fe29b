//! The value that a variable has until a control message sets it.

use std::sync::Arc;

use serde_json::Value;

/// A variable's default.
#[derive(Clone, PartialEq)]
pub struct VariableDefault {
    pub value: Arc<Value>,
    /// As written, so with references in place of secrets.
    pub shown: Arc<Value>,
}

impl VariableDefault {
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.value.to_string().as_bytes())
    }
}
