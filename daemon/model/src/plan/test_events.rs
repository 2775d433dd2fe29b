//! The events that a step of a test gives, and their metadata.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Default)]
pub struct TestEvents {
    /// JSON text.
    pub events: Vec<String>,
    pub metadata: TestMetadata,
}

/// The metadata of each event of the step.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestMetadata {
    /// The file that the events were read from.
    pub file: Option<String>,
    /// The address that the events came from.
    pub peer: Option<String>,
    /// The Kafka record that each event came in.
    pub kafka: Option<TestKafka>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TestKafka {
    /// The record's key.
    pub key: Option<String>,
    /// The record's headers.
    pub headers: Vec<TestHeader>,
    /// The record's topic.
    pub topic: String,
    /// The record's partition.
    pub partition: i32,
    /// The offset of the step's first event.
    pub offset: Option<i64>,
    /// Epoch milliseconds.
    pub timestamp: Option<i64>,
    /// Whether the record has no value. Its event is then written `{}`.
    pub tombstone: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestHeader {
    /// The header's name.
    pub key: String,
    /// The header's value.
    pub value: Option<String>,
}
