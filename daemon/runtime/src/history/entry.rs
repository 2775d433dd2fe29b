//! One change in the history.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use headgate_data::event::{json, time};
use headgate_engine::{ShownValues, VariableChange};
use headgate_model::vars::scrub;

/// Longer texts and values are cut, and further names are left out, so that the history's size is bounded.
const MAX_TEXT: usize = 1_000;
const MAX_NAMES: usize = 20;

/// Who asks for a change, and why.
#[derive(Clone)]
pub struct Requester {
    pub who: String,
    pub reason: Option<String>,
}

impl Requester {
    pub fn named(who: &str) -> Requester {
        Requester { who: who.into(), reason: None }
    }

    /// The name of a Unix user, or the number if it has none. This may ask a directory service.
    pub fn name_of_user(id: u32) -> String {
        uzers::get_user_by_uid(id).map_or(id.to_string(), |user| user.name().to_string_lossy().into())
    }

    pub(crate) fn own_user() -> Requester {
        Requester::named(&Requester::name_of_user(rustix::process::geteuid().as_raw()))
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryOutcome {
    Applied,
    Refused,
}

/// The serde form is part of the history's format, and of the API.
#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub struct HistoryEntry {
    pub number: u64,
    pub time: String,
    /// A Unix user, a token's name, a control input's name, `watcher`, `SIGHUP`, `guard` or `clock`.
    pub who: String,
    /// The command's name, or `swap` or `expire`.
    pub kind: String,
    /// Null if the change is not one pipeline's.
    pub pipeline: Option<String>,
    pub summary: String,
    pub outcome: EntryOutcome,
    /// The values of variables by their names, or the versions of plugins.
    pub before: Value,
    pub after: Value,
    pub reason: Option<String>,
    /// The `@by` of a control message, which nothing has verified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_by: Option<String>,
}

fn fit(text: &str) -> String {
    let text = scrub(text);
    let end = text.floor_char_boundary(MAX_TEXT);
    if end < text.len() { format!("{}…", &text[..end]) } else { text.into() }
}

/// A value that no longer is JSON when it has been masked or cut becomes a string.
fn fit_values(values: &ShownValues) -> Value {
    let value = |value: &Arc<Value>| {
        let text = fit(&value.to_string());
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    };
    values.iter().take(MAX_NAMES).map(|(name, own)| (fit(name), value(own))).collect()
}

impl HistoryEntry {
    /// `outcome` is a summary of what was done, or why it was refused.
    pub(crate) fn new(kind: &str, pipeline: Option<&str>, by: &Requester, outcome: Result<&str, &str>) -> HistoryEntry {
        HistoryEntry {
            number: 0,
            time: time::format(time::now()),
            who: fit(&by.who),
            kind: kind.into(),
            pipeline: pipeline.map(Into::into),
            summary: fit(outcome.unwrap_or_else(|why| why)),
            outcome: if outcome.is_ok() { EntryOutcome::Applied } else { EntryOutcome::Refused },
            before: Value::Null,
            after: Value::Null,
            reason: by.reason.as_deref().map(fit),
            claimed_by: None,
        }
    }

    /// `remark` ends the summary.
    pub(crate) fn of_variables(
        kind: &str,
        pipeline: &str,
        by: &Requester,
        change: &VariableChange,
        remark: &str,
    ) -> HistoryEntry {
        let (before, after) = (fit_values(&change.before), fit_values(&change.after));
        let shown = |value: &Value| json::excerpt(&value.to_string()).into_owned();
        let part = |(name, value): (&String, &Value)| match before.get(name).filter(|_| change.refusal.is_none()) {
            Some(old) => format!("${name} from {} to {}", shown(old), shown(value)),
            None if change.is_unset => format!("${name}"),
            None => format!("${name} to {}", shown(value)),
        };
        let parts: Vec<_> = after.as_object().into_iter().flatten().map(part).collect();
        let until = change.until.map(|until| format!(" until {}", time::format(until))).unwrap_or_default();
        let summary = format!("{}{until}{remark}", parts.join(", "));
        let refusal =
            change.refusal.as_ref().map(|why| if parts.is_empty() { why.clone() } else { format!("{summary}: {why}") });
        let entry = HistoryEntry::new(kind, Some(pipeline), by, refusal.as_deref().map_or(Ok(&summary), Err));
        HistoryEntry { before, after, claimed_by: change.claimed_by.as_deref().map(fit), ..entry }
    }

    pub(super) fn log(&self) {
        let HistoryEntry { number, who, kind, summary, .. } = self;
        let outcome = if self.outcome == EntryOutcome::Applied { "" } else { ", refused" };
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        // A refusal has been logged in full.
        let summary = summary.lines().next().unwrap_or_default();
        let line = format!("change {number}, {kind} by {who}{outcome}: {summary}{reason}").replace('\n', " ");
        match &self.pipeline {
            Some(pipeline) => tracing::info!(pipeline = %pipeline, "{line}"),
            None => tracing::info!("{line}"),
        }
    }
}
