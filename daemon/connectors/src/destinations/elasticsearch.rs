//! The bulk API of Elasticsearch and OpenSearch. Items fail one by one, under HTTP 200.

use std::time::Duration;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::batching::{
    BatchDefaults, BatchingSink, Item, ItemEncoder, ItemFailure, Order, Protocol, Reply, Request, Verdict,
};
use crate::compression::Compression;
use crate::http::endpoint::{Answer, Call, Connections, Endpoint, EndpointDefaults, EndpointOptions};
use headgate_data::event::{Event, Form, RowKind, json};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{Context, Invalid, Options, Runnable, Sql, Template, TemplateText};

const DEFAULTS: EndpointDefaults = EndpointDefaults {
    batch: BatchDefaults { max_events: 10_000, max_size: 4 << 20, linger: Duration::from_millis(100) },
    concurrency: 4,
    compression: Compression::Gzip,
    takes_zstd: false,
};
/// A longer id fails the whole request.
const MAX_ID_BYTES: usize = 512;
const MAX_INDEX_BYTES: usize = 255;
/// Leaves out of the answer all but the results, which makes it a tenth as long.
const FILTER: &str = "error,errors,items.*.status,items.*.error";
/// How the errors begin that come with status 400, although no document could succeed until the cluster is changed.
const SET_UP_FAULTS: [&str; 8] = [
    "index_closed_exception",
    "validation_exception",
    "no handler found",
    "illegal_argument_exception: pipeline with id [",
    "illegal_argument_exception: only write ops with an op_type of create",
    "illegal_argument_exception: no write index is defined",
    "illegal_argument_exception: explicit index in bulk is not allowed",
    "illegal_argument_exception: request [",
];
/// Errors that an ingest pipeline raises for one document, with status 500.
const DOCUMENT_FAULTS: [&str; 4] =
    ["fail_processor_exception", "script_exception", "illegal_argument_exception", "parse_exception"];

/// Indexes events in Elasticsearch or OpenSearch. See [Elasticsearch](elasticsearch.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    #[serde(flatten)]
    endpoint: EndpointOptions,
    /// The index, alias or data stream. It must start with fixed text.
    index: TemplateText,
    /// The document's id. Default: the server makes one.
    id: Option<Sql>,
    /// The bulk action. If a document with the same id exists, `index` replaces it and `create` leaves it unchanged. A
    /// data stream needs `create`.
    action: Option<Action>,
    /// The ingest pipeline.
    pipeline: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Index,
    Create,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let (endpoint, limits) = self.endpoint.build(context, &DEFAULTS)?;
        let index = context.template("index", &self.index)?;
        check_index(&index).map_err(|why| Invalid::new("index", why))?;
        let mut url = endpoint.url("/_bulk");
        url.query_pairs_mut().append_pair("filter_path", FILTER).extend_pairs(self.pipeline.map(|id| ("pipeline", id)));
        let id = self.id.map(|id| context.expression("id", &id)).transpose()?;
        let action = self.action.unwrap_or_default();
        Ok(BatchingSink::runnable(Elasticsearch { endpoint, url, index, id, action }, limits))
    }
}

/// Refuses fixed text that would make every name invalid.
fn check_index(index: &Template) -> Result<(), String> {
    // The server works out a name in angle brackets by its own date math.
    if index.constant().is_some_and(|name| name.starts_with('<')) {
        return Ok(());
    } else if index.prefix().is_empty() || index.prefix() == "." {
        return Err("must start with fixed text, so that an event cannot choose just any index".into());
    } else if index.prefix().starts_with(['_', '-', '+']) {
        return Err("the name of an index cannot start with `_`, `-` or `+`".into());
    }
    let is_forbidden = |letter: &char| letter.is_uppercase() || "\\/*?\"<>| ,#:".contains(*letter);
    match index.fixed_parts().flat_map(str::chars).find(is_forbidden) {
        None => Ok(()),
        Some(letter) => Err(format!("the name of an index cannot hold `{letter}`; a date is `{{{{ strftime(…) }}}}`")),
    }
}

struct Elasticsearch {
    endpoint: Endpoint,
    url: Url,
    index: Template,
    id: Option<Expression>,
    action: Action,
}

impl Protocol for Elasticsearch {
    type Client = Connections;

    fn client(&self) -> Result<Connections, String> {
        self.endpoint.connections()
    }

    fn takes_row_kinds(&self) -> bool {
        self.id.is_some()
    }

    fn encoder(&self) -> impl ItemEncoder {
        let mut target = Vec::new();
        if let Some(index) = self.index.constant() {
            write_target(index, &mut target);
        }
        BulkEncoder { sink: self, index: String::new(), target }
    }

    async fn send(&self, connections: &Connections, request: &Request) -> Reply {
        let mut call = Call::post(self.url.clone(), "application/x-ndjson", request.bytes());
        // The reason of each item may quote its document.
        call.max_answer_size += 4_096 * request.len() + 4 * call.body.len();
        self.endpoint.exchange(connections, call, |answer| self.judge(&answer, request.len())).await
    }
}

struct BulkEncoder<'a> {
    sink: &'a Elasticsearch,
    index: String,
    /// The part of the action line that names the index.
    target: Vec<u8>,
}

fn write_target(index: &str, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(b"\":{\"_index\":");
    json::write_string(out, index);
}

impl ItemEncoder for BulkEncoder<'_> {
    fn encode(&mut self, event: Event, scope: &Scope, item: &mut Item) -> Result<(), String> {
        let Elasticsearch { index, id, action, .. } = self.sink;
        if index.constant().is_none() {
            index.render(event, scope, &mut self.index)?;
            if self.index.len() > MAX_INDEX_BYTES {
                return Err(format!("index: the name is longer than {MAX_INDEX_BYTES} bytes"));
            }
            write_target(&self.index, &mut self.target);
        }
        let is_change = event.kind() != RowKind::Plain;
        let deletes = event.kind().retracts() || (id.is_some() && event.form() == Form::Tombstone);
        let out = &mut item.bytes;
        out.extend_from_slice(match action {
            _ if deletes => b"{\"delete",
            Action::Create if !is_change => b"{\"create",
            Action::Create | Action::Index => b"{\"index",
        });
        let target_start = out.len();
        out.extend_from_slice(&self.target);
        if let Some(id) = id {
            out.extend_from_slice(b",\"_id\":");
            json::write_string(out, document_id(id, event, scope).map_err(|why| format!("id: {why}"))?);
            item.order = Order::Row;
            item.identity.extend_from_slice(&out[target_start..]);
        }
        out.extend_from_slice(b"}}\n");
        if !deletes {
            if is_change {
                out.extend_from_slice(event.bytes());
            } else {
                event.write_json(out);
            }
            out.push(b'\n');
        }
        Ok(())
    }
}

fn document_id<'a>(id: &'a Expression, event: Event<'a>, scope: &'a Scope) -> Result<&'a str, String> {
    let value = id.value(event, scope).map_err(|fault| fault.to_string())?;
    match value.text(scope).map_err(|fault| fault.to_string())? {
        _ if value.is_null() => Err("it is NULL".into()),
        "" => Err("it is empty".into()),
        text if text.len() > MAX_ID_BYTES => Err(format!("it is longer than {MAX_ID_BYTES} bytes")),
        text => Ok(text),
    }
}

#[derive(Deserialize)]
struct BulkAnswer {
    #[serde(default)]
    items: Vec<ItemAnswer>,
    error: Option<Box<serde_json::Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ItemAnswer {
    Index(ItemResult),
    Create(ItemResult),
    Delete(ItemResult),
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
    error: Option<Box<serde_json::Value>>,
}

impl Elasticsearch {
    fn judge(&self, answer: &Answer, count: usize) -> Verdict {
        let parsed = serde_json::from_slice::<BulkAnswer>(&answer.body).ok();
        if !answer.status.is_success() {
            let Some(cause) = parsed.and_then(|parsed| parsed.error).map(|error| cause_of(&error)) else {
                // Without an error of the server's own, a 400 is from something on the way, and says nothing of events.
                return match self.endpoint.judge_failure(answer, self.endpoint.explain(answer)) {
                    Verdict::Invalid(why) if answer.status == 400 => Verdict::retry(why),
                    verdict => verdict,
                };
            };
            let why = self.endpoint.explain_with(answer, &cause);
            return if is_set_up_fault(&cause) {
                Verdict::retry(why)
            } else {
                self.endpoint.judge_failure(answer, why)
            };
        }
        let Some(BulkAnswer { items, .. }) = parsed.filter(|parsed| parsed.items.len() == count) else {
            let unexpected = || {
                format!(
                    "{}; this answer does not have one result for each \
                document",
                    self.endpoint.explain(answer)
                )
            };
            return Verdict::retry(answer.cut_short.clone().unwrap_or_else(unexpected));
        };
        let failures = items.iter().enumerate().filter_map(|(position, item)| Some((position, judge_item(item)?)));
        Verdict::Items(failures.collect())
    }
}

/// `None` for an item that is stored.
fn judge_item(item: &ItemAnswer) -> Option<ItemFailure> {
    let (ItemAnswer::Index(result) | ItemAnswer::Create(result) | ItemAnswer::Delete(result)) = item;
    match (item, result.status) {
        (_, 200..=299) | (ItemAnswer::Create(_), 409) | (ItemAnswer::Delete(_), 404) => return None,
        _ => {}
    }
    let cause = result.error.as_deref().map(cause_of).unwrap_or_default();
    let is_own_fault = match result.status {
        400 | 413 | 422 => !is_set_up_fault(&cause),
        500 => DOCUMENT_FAULTS.iter().any(|kind| cause.contains(kind)),
        _ => false,
    };
    let why = format!("the document was answered {}: {cause}", result.status);
    Some(if is_own_fault { ItemFailure::Refused(why) } else { ItemFailure::Retry(why) })
}

/// Only the start of the text counts, since the rest may quote a document.
fn is_set_up_fault(cause: &str) -> bool {
    SET_UP_FAULTS.iter().any(|start| cause.starts_with(start))
}

/// An error's type and reason, and those of the errors that caused it.
fn cause_of(error: &serde_json::Value) -> String {
    let chain = std::iter::successors(Some(error), |error| error.get("caused_by")).take(4);
    let describe = |error: &serde_json::Value| match (error["type"].as_str(), error["reason"].as_str()) {
        (Some(kind), Some(reason)) => format!("{kind}: {reason}"),
        (Some(text), None) | (None, Some(text)) => text.into(),
        (None, None) => error.as_str().map_or_else(|| error.to_string(), Into::into),
    };
    let mut cause = chain.map(describe).collect::<Vec<_>>().join("; ");
    cause.truncate(cause.floor_char_boundary(2_000));
    cause
}
