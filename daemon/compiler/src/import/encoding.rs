//! What a Vector sink does to an event before it writes it, as a script in front of our sink.

use serde_json::{Value, json};

use super::draft::{Draft, Section, script};
use super::fields::{self, Field};
use super::options::Options;

/// Vector works out templates and keys from the whole event, and removes fields afterwards. So wherever the script
/// changes the event, it first saves the fields that the sink's options read as metadata.
pub(super) struct Reshaping {
    saved: Vec<String>,
    /// The statements that change the event.
    changes: Vec<String>,
    /// How many of those come before the ones for the options under `encoding`.
    early: usize,
    /// The statements that set metadata.
    pub metadata: Vec<String>,
}

impl Reshaping {
    pub fn read(options: &mut Options) -> Result<Reshaping, String> {
        let mut paths = |key| -> Result<Vec<Field>, String> {
            options.texts(key).iter().flatten().map(|path| Field::parse(path)).collect()
        };
        let (kept, removed) = (paths("encoding.only_fields")?, paths("encoding.except_fields")?);
        let mut changes = Vec::new();
        if !kept.is_empty() {
            changes.push("kept = {}".into());
            let keep =
                |field: &Field| format!("if exists({0}) {{ kept = set!(kept, {1}, {0}) }}", field.vrl(), field.steps());
            changes.extend(kept.iter().map(keep));
            changes.push(". = kept".into());
        }
        changes.extend(removed.iter().map(|field| format!("del({})", field.vrl())));
        let unit =
            [("unix", "seconds"), ("unix_ms", "milliseconds"), ("unix_us", "microseconds"), ("unix_ns", "nanoseconds")];
        let spot = options.spot_of("encoding.timestamp_format");
        if let Some(unit) = options.choice("encoding.timestamp_format", &unit) {
            changes.push("time = parse_timestamp(.timestamp, \"%+\") ?? null".into());
            changes.push(format!("if time != null {{ .timestamp = to_unix_timestamp!(time, \"{unit}\") }}"));
            options.warn(spot, "`encoding.timestamp_format` applies only to the field `timestamp`");
        }
        options.accept("encoding.timestamp_format", &["rfc3339"]);
        options.accept("encoding.json.pretty", &["false"]);
        options.ignore(&["encoding.metric_tag_values"]);
        Ok(Reshaping { saved: Vec::new(), changes, early: 0, metadata: Vec::new() })
    }

    /// Adds a change that the sink makes before it encodes the event. Call this before any field is read.
    pub fn change(&mut self, statement: impl Into<String>) {
        self.changes.insert(self.early, statement.into());
        self.early += 1;
    }

    /// Sets the sink's codec. Call this before any field is read.
    pub fn set_codec(&mut self, options: &mut Options, node: &mut Value) -> Result<(), String> {
        let codec = options.text("encoding.codec").or_else(|| options.text("encoding"));
        node["codec"] = match codec.as_deref().ok_or("it has no `encoding.codec`")? {
            "json" | "ndjson" => "json",
            "text" | "raw_message" => "text",
            "logfmt" => {
                self.changes.push(". = { \"message\": encode_logfmt(.) }".into());
                "text"
            }
            "csv" => {
                let columns = options.texts("encoding.csv.fields").unwrap_or_default();
                if let Some(nested) = columns.iter().find(|name| name.contains(['.', '['])) {
                    return Err(format!("a CSV column cannot be the path `{nested}`"));
                }
                let cells: Vec<_> =
                    columns.iter().map(|name| format!("{}: {}", json!(name), Field::named(name).vrl())).collect();
                self.changes.push(format!(". = {{ {} }}", cells.join(", ")));
                options.copy("encoding.csv.delimiter", node, "delimiter");
                node["escape_formulas"] = false.into();
                options.warn(options.spot, "its CSV has a header row, which Vector's has not");
                "csv"
            }
            other => return Err(format!("Headgate has no equal for the codec `{other}` here")),
        }
        .into();
        Ok(())
    }

    /// The SQL with which the sink reads a field of the event as it arrived.
    pub fn field(&mut self, field: &Field) -> String {
        if self.changes.is_empty() {
            return field.sql();
        }
        let path = field.vrl();
        let place = self.saved.iter().position(|known| *known == path).unwrap_or_else(|| {
            self.saved.push(path);
            self.saved.len() - 1
        });
        format!("META('saved_{}')", place + 1)
    }

    pub fn template(&mut self, written: &str) -> Result<String, String> {
        fields::template(written, |field| self.field(field))
    }

    /// Adds the sink, behind the script if there is need of one.
    pub fn add_sink(self, options: &mut Options, node: Value, draft: &mut Draft) {
        let saving = self.saved.iter().zip(1..).map(|(path, number)| format!("%saved_{number} = {path}"));
        let lines: Vec<_> = saving.chain(self.metadata).chain(self.changes).collect();
        let from = if lines.is_empty() {
            None
        } else {
            Some(draft.add(Section::Operators, options, "_encoding", None, script(lines.join("\n"))))
        };
        draft.add(Section::Sinks, options, "", from.as_deref(), node);
    }
}
