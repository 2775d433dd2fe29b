//! Loki's JSON push API. A request holds streams, each with its labels and its entries.

use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;
use reqwest::Url;
use reqwest::header::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::batching::{BatchDefaults, BatchingSink, Item, ItemEncoder, Order, Protocol, Reply, Request, Verdict};
use crate::compression::Compression;
use crate::event_time::{EventTime, Nanos};
use crate::http::endpoint::{Answer, Call, Connections, Endpoint, EndpointDefaults, EndpointOptions};
use headgate_data::event::{Event, json};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{Context, Invalid, Options, Runnable, Sql, Template, TemplateText};

const DEFAULTS: EndpointDefaults = EndpointDefaults {
    batch: BatchDefaults { max_events: 10_000, max_size: 1 << 20, linger: Duration::from_millis(100) },
    concurrency: 4,
    compression: Compression::Gzip,
    takes_zstd: false,
};
const MAX_TENANT_BYTES: usize = 150;
/// Repeats are found among at least this many of the latest entries.
const REMEMBERED_ENTRIES: usize = 50_000;
/// Loki's status for a request that it has dropped because the tenant is blocked.
const INGESTION_BLOCKED: u16 = 260;

/// Pushes events to Loki as log lines. See [Loki](loki.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    #[serde(flatten)]
    endpoint: EndpointOptions,
    /// The labels of the event's stream. There must be at least one.
    labels: IndexMap<String, TemplateText>,
    /// The log line. Default: the event's JSON.
    line: Option<Sql>,
    /// The entry's time. Default: the field `timestamp`, or the current time if the event has no such field.
    time: Option<Sql>,
    /// The tenant, which is sent as `X-Scope-OrgID`.
    tenant: Option<TemplateText>,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let (endpoint, limits) = self.endpoint.build(context, &DEFAULTS)?;
        let mut labels = Vec::new();
        for (name, value) in &self.labels {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
            if !name.bytes().all(is_allowed) || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
                let rule = "a name has only letters, digits and `_`, and does not start with a digit";
                return Err(Invalid::new("labels", format!("Loki does not take `{name}`; {rule}")));
            }
            labels.push((name.clone(), context.template("labels", value)?.of_entry(name)));
        }
        if labels.is_empty() {
            return Err(Invalid::new("labels", "Loki needs at least one label"));
        }
        let tenant = self.tenant.map(|tenant| context.template("tenant", &tenant)).transpose()?;
        if let Some(tenant) = tenant.as_ref().and_then(Template::constant) {
            check_tenant(tenant).map_err(|why| Invalid::new("tenant", why))?;
        }
        let loki = Loki {
            url: endpoint.url("/loki/api/v1/push"),
            endpoint,
            labels,
            line: self.line.map(|line| context.expression("line", &line)).transpose()?,
            time: EventTime::new(self.time.as_ref(), context)?,
            tenant,
        };
        Ok(BatchingSink::runnable(loki, limits))
    }
}

/// These are Loki's own rules. Among other things they exclude `|`, which would name several tenants.
fn check_tenant(tenant: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!-_.*'()".contains(&byte);
    if matches!(tenant, "" | "." | "..") || tenant.len() > MAX_TENANT_BYTES || !tenant.bytes().all(is_allowed) {
        let rule = format!("up to {MAX_TENANT_BYTES} letters, digits and characters of `!-_.*'()`");
        return Err(format!("{:?} is not a tenant's name, which has {rule}", json::excerpt(tenant)));
    }
    Ok(())
}

struct Loki {
    endpoint: Endpoint,
    url: Url,
    labels: Vec<(String, Template)>,
    line: Option<Expression>,
    time: EventTime,
    tenant: Option<Template>,
}

impl Protocol for Loki {
    type Client = Connections;

    fn client(&self) -> Result<Connections, String> {
        self.endpoint.connections()
    }

    fn encoder(&self) -> impl ItemEncoder {
        EntryEncoder { sink: self, text: String::new(), json: Vec::new(), last_clock: 0, repeats: Repeats::default() }
    }

    async fn send(&self, connections: &Connections, request: &Request) -> Reply {
        let mut call = Call::post(self.url.clone(), "application/json", body(request));
        if let Some(tenant) = HeaderValue::from_bytes(request.key()).ok().filter(|tenant| !tenant.is_empty()) {
            call.headers.insert("x-scope-orgid", tenant);
        }
        self.endpoint.exchange(connections, call, |answer| self.judge(&answer)).await
    }
}

/// Each group opens a stream, and each item is an entry with a comma after it.
fn body(request: &Request) -> Vec<u8> {
    let mut body = Vec::with_capacity(request.bytes().len() + 4_096);
    body.extend_from_slice(b"{\"streams\":[");
    for (stream, entries) in request.by_group() {
        body.extend_from_slice(stream);
        for entry in entries {
            body.extend_from_slice(entry);
        }
        body.pop();
        body.extend_from_slice(b"]},");
    }
    body.pop();
    body.extend_from_slice(b"]}");
    body
}

impl Loki {
    fn judge(&self, answer: &Answer) -> Verdict {
        let why = || self.endpoint.explain(answer);
        let says = |text: &str| memchr::memmem::find(&answer.body, text.as_bytes()).is_some();
        match answer.status.as_u16() {
            INGESTION_BLOCKED => Verdict::retry(why()),
            // Loki's answer has no body, so a page is from something else, such as a proxy's login form.
            200..=299 if answer.body.trim_ascii_start().starts_with(b"<") => Verdict::retry(why()),
            200..=299 => Verdict::Stored,
            // The distributor cannot pass such a request on to its ingesters, however often it tries.
            500 if says("message larger than max") => Verdict::TooLarge(why()),
            _ => self.endpoint.judge_failure(answer, why()),
        }
    }
}

struct EntryEncoder<'a> {
    sink: &'a Loki,
    text: String,
    json: Vec<u8>,
    /// The last time that was taken from the clock.
    last_clock: Nanos,
    repeats: Repeats,
}

impl EntryEncoder<'_> {
    fn write_stream(&mut self, event: Event, scope: &Scope, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend_from_slice(b"{\"stream\":{");
        for (name, value) in &self.sink.labels {
            value.render(event, scope, &mut self.text)?;
            json::write_string(out, name);
            out.push(b':');
            json::write_string(out, &self.text);
            out.push(b',');
        }
        out.pop();
        out.extend_from_slice(b"},\"values\":[");
        Ok(())
    }
}

impl ItemEncoder for EntryEncoder<'_> {
    fn encode(&mut self, event: Event, scope: &Scope, item: &mut Item) -> Result<(), String> {
        if let Some(tenant) = &self.sink.tenant {
            tenant.render(event, scope, &mut self.text)?;
            check_tenant(&self.text).map_err(|why| format!("tenant: {why}"))?;
            item.key.extend_from_slice(self.text.as_bytes());
        }
        self.write_stream(event, scope, &mut item.group)?;
        item.order = Order::Stream;
        item.identity.extend_from_slice(&item.key);
        item.identity.extend_from_slice(&item.group);
        let line = match &self.sink.line {
            Some(line) => match line.value(event, scope) {
                Ok(value) if value.is_null() => return Err("line: it is NULL".into()),
                value => value.and_then(|value| value.text(scope)).map_err(|fault| format!("line: {fault}"))?,
            },
            None => {
                self.json.clear();
                event.write_json(&mut self.json);
                str::from_utf8(&self.json).map_err(|error| format!("line: {error}"))?
            }
        };
        let time = match self.sink.time.of(event, scope)? {
            Some(time) => time.saturating_add(self.repeats.count(&item.identity, time, line)),
            None => {
                self.last_clock = (self.last_clock + 1).max(scope.now().saturating_mul(1_000));
                self.last_clock
            }
        };
        item.bytes.extend_from_slice(b"[\"");
        json::write_integer(&mut item.bytes, time);
        item.bytes.extend_from_slice(b"\",");
        json::write_string(&mut item.bytes, line);
        item.bytes.extend_from_slice(b"],");
        Ok(())
    }
}

/// Loki keeps only one of the entries that have the same stream, time and line. Logs with times in whole seconds have
/// many such entries, so each repeat is sent a nanosecond later than the one before.
#[derive(Default)]
struct Repeats {
    latest: HashMap<u64, Nanos>,
    earlier: HashMap<u64, Nanos>,
}

impl Repeats {
    /// How often this entry has come before.
    fn count(&mut self, stream: &[u8], time: Nanos, line: &str) -> Nanos {
        if self.latest.len() >= REMEMBERED_ENTRIES {
            std::mem::swap(&mut self.latest, &mut self.earlier);
            self.latest.clear();
        }
        let hash = xxh3_64_with_seed(line.as_bytes(), xxh3_64(stream) ^ time as u64);
        let count = self.latest.entry(hash).or_insert_with(|| self.earlier.get(&hash).copied().unwrap_or_default());
        *count += 1;
        *count - 1
    }
}
