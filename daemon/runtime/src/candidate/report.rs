//! What a shadow run has found. The serde form is that of the API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use headgate_engine::{Difference, DifferenceKind, PortReport};
use headgate_model::vars::{parse_value, scrub};

/// A longer event is cut, and shown as a string.
const MAX_SAMPLE: usize = 16 << 10;

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShadowVerdict {
    Same,
    Different,
    NoEvents,
    FellBehind,
    Failed,
}

#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub struct ShadowReport {
    pub verdict: ShadowVerdict,
    /// Why the candidate has failed or fallen behind.
    pub error: Option<String>,
    pub pipeline: String,
    /// When the run ended.
    pub time: String,
    pub seconds: f64,
    /// The events that the sources have given meanwhile.
    pub events: u64,
    pub ports: Vec<ComparedPort>,
    /// The changed nodes that a shadow run cannot try: sources, sinks, tables and the ends of loops.
    pub not_compared: Vec<String>,
    /// The time that the compared operators have worked.
    pub cpu_seconds: Sides<f64>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, Serialize)]
pub struct Sides<T> {
    pub live: T,
    pub candidate: T,
}

#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub struct ComparedPort {
    pub node: String,
    /// An output port, or the input port of a node whose links have changed.
    pub port: String,
    pub same: u64,
    pub only_live: u64,
    pub only_candidate: u64,
    /// The two outputs of one input event. A side that has none is null.
    pub samples: Vec<Sides<Value>>,
    /// The most frequent first.
    pub differences: Vec<FieldDifference>,
}

#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub struct FieldDifference {
    /// `changed`, `added` or `removed` for a field, and `missing` or `extra` for a whole event of the candidate.
    pub kind: String,
    pub field: String,
    /// Among the differing events that there was room to keep.
    pub count: u64,
    pub example: Sides<Value>,
}

fn sides(texts: [Option<String>; 2]) -> Sides<Value> {
    let value = |text: String| {
        let text = scrub(&text);
        let text = &text[..text.floor_char_boundary(MAX_SAMPLE)];
        parse_value(text.as_bytes()).unwrap_or_else(|_| text.into())
    };
    let [live, candidate] = texts.map(|text| text.map(value).unwrap_or_default());
    Sides { live, candidate }
}

impl From<PortReport> for ComparedPort {
    fn from(
        PortReport { node, port, same, only_live, only_candidate, samples, differences }: PortReport,
    ) -> ComparedPort {
        let difference = |Difference { kind, field, count, example }| {
            let kind = match kind {
                DifferenceKind::Changed => "changed",
                DifferenceKind::Added => "added",
                DifferenceKind::Removed => "removed",
                DifferenceKind::Missing => "missing",
                DifferenceKind::Extra => "extra",
            };
            FieldDifference { kind: kind.into(), field: scrub(&field).into(), count, example: sides(example) }
        };
        let (samples, differences) =
            (samples.into_iter().map(sides).collect(), differences.into_iter().map(difference).collect());
        ComparedPort { node, port, same, only_live, only_candidate, samples, differences }
    }
}
