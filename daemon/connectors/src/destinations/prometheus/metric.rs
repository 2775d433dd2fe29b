//! One entry of `metrics`: its options, and what it takes from an event.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::series::{Declaration, Kind, Update};
use headgate_data::event::Event;
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{Context, Invalid, Sql, Template, TemplateText};

/// Those of Prometheus' own clients.
const DEFAULT_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const MAX_BUCKETS: usize = 100;
const MAX_LABELS: usize = 32;
const MAX_LABEL_VALUE_BYTES: usize = 1_024;

#[derive(Deserialize, JsonSchema)]
pub(super) struct MetricOptions {
    /// What the metric does with each value.
    r#type: Kind,
    /// The number to add, set or observe. Default for a counter: 1.
    value: Option<Sql>,
    /// Each combination of the labels' values is one series.
    labels: Option<BTreeMap<String, TemplateText>>,
    /// The upper bounds of a histogram's buckets, in ascending order. Default: from 0.005 to 10.
    #[schemars(length(min = 1))]
    buckets: Option<Vec<f64>>,
    /// The metric's description.
    help: Option<String>,
    /// Only events for which this is true count in the metric.
    r#where: Option<Sql>,
}

pub(super) struct Metric {
    pub declaration: Arc<Declaration>,
    value: Option<Expression>,
    /// One for each of the declaration's label names.
    labels: Vec<Template>,
    condition: Option<Expression>,
}

/// The names that a metric takes on the page.
pub(super) fn names_of(name: &str, is_histogram: bool) -> Result<Vec<String>, String> {
    if !is_name(&name.replace(':', "_")) {
        return Err(format!("`{name}` is not a metric's name, which has letters, `_`, `:` and later also digits"));
    }
    let suffixes: &[&str] = if is_histogram { &["", "_bucket", "_sum", "_count"] } else { &[""] };
    let names: Vec<_> = suffixes.iter().map(|suffix| format!("{name}{suffix}")).collect();
    match names.iter().find(|name| name.starts_with("headgate_")) {
        Some(name) => Err(format!("`{name}` starts with `headgate_`, which is for the daemon's own metrics")),
        None => Ok(names),
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl MetricOptions {
    pub fn build(self, name: String, context: &Context) -> Result<Metric, Invalid> {
        self.check().map_err(|why| Invalid::new("metrics", format!("`{name}` {why}")))?;
        let expression = |sql: Option<Sql>| sql.map(|sql| context.expression("metrics", &sql)).transpose();
        let (mut label_names, mut labels) = (Vec::new(), Vec::new());
        for (label, text) in self.labels.unwrap_or_default() {
            labels.push(context.template("metrics", &text)?.of_entry(&format!("{name}.labels.{label}")));
            label_names.push(label);
        }
        let kind = self.r#type;
        let bounds = if kind == Kind::Histogram { self.buckets.unwrap_or(DEFAULT_BUCKETS.into()) } else { Vec::new() };
        let help = self.help.unwrap_or_else(|| format!("Made from events by the sink {}.", context.node));
        Ok(Metric {
            declaration: Arc::new(Declaration { name, help, kind, label_names, bounds }),
            value: expression(self.value)?,
            labels,
            condition: expression(self.r#where)?,
        })
    }

    fn check(&self) -> Result<(), String> {
        let is_histogram = self.r#type == Kind::Histogram;
        if self.value.is_none() && self.r#type != Kind::Counter {
            return Err("needs a `value`".into());
        }
        if let Some(bounds) = &self.buckets {
            if !is_histogram {
                return Err("is not a histogram, so it takes no `buckets`".into());
            } else if bounds.len() > MAX_BUCKETS || !bounds.is_sorted_by(|lower, upper| lower < upper) {
                return Err(format!("needs at most {MAX_BUCKETS} `buckets`, each larger than the one before"));
            }
        }
        for (count, label) in self.labels.iter().flat_map(BTreeMap::keys).enumerate() {
            if count == MAX_LABELS {
                return Err(format!("has more than {MAX_LABELS} labels"));
            } else if !is_name(label) {
                return Err(format!("has the label `{label}`, but a name has letters, `_` and later also digits"));
            } else if label.starts_with("__") || (is_histogram && label == "le") {
                return Err(format!("has the label `{label}`, which Prometheus keeps for itself"));
            }
        }
        Ok(())
    }
}

impl Metric {
    /// Sets `update` to what the event does to this metric. `text` is room for one label's value.
    pub fn evaluate(&self, event: Event, scope: &Scope, text: &mut String, update: &mut Update) -> Result<(), String> {
        let Declaration { name, kind, label_names, .. } = &*self.declaration;
        update.applies = match &self.condition {
            Some(condition) => condition.holds(event, scope).map_err(|why| format!("metrics.{name}.where: {why}"))?,
            None => true,
        };
        if !update.applies {
            return Ok(());
        }
        update.value = match (event.kind().retracts(), kind) {
            (false, _) => Some(self.value(event, scope).map_err(|why| format!("metrics.{name}.value: {why}"))?),
            (true, Kind::Gauge) => None,
            (true, _) => {
                return Err(format!(
                    "metrics.{name}: this changelog row retracts an earlier row, which only a gauge \
                    supports"
                ));
            }
        };
        update.labels.clear();
        for (label, template) in label_names.iter().zip(&self.labels) {
            template.render(event, scope, text)?;
            if text.len() > MAX_LABEL_VALUE_BYTES {
                return Err(format!("metrics.{name}.labels.{label}: it is longer than {MAX_LABEL_VALUE_BYTES} bytes"));
            }
            append_label(label, text, &mut update.labels);
        }
        Ok(())
    }

    fn value(&self, event: Event, scope: &Scope) -> Result<f64, String> {
        let Some(expression) = &self.value else { return Ok(1.0) };
        let value = expression.value(event, scope).map_err(|fault| fault.to_string())?;
        if value.is_null() {
            return Err("it is NULL".into());
        }
        match value.float().map_err(|fault| fault.to_string())? {
            number if !number.is_finite() => Err("it is not finite".into()),
            number if number < 0.0 && self.declaration.kind == Kind::Counter => {
                Err(format!("it is {number}, and a counter cannot go down"))
            }
            number => Ok(number),
        }
    }
}

fn append_label(name: &str, mut value: &str, out: &mut String) {
    if !out.is_empty() {
        out.push(',');
    }
    out.push_str(name);
    out.push_str("=\"");
    while let Some(at) = memchr::memchr3(b'\\', b'"', b'\n', value.as_bytes()) {
        let (plain, rest) = value.split_at(at);
        out.extend([plain, "\\", if rest.starts_with('\n') { "n" } else { &rest[..1] }]);
        value = &rest[1..];
    }
    out.push_str(value);
    out.push('"');
}
