//! Inserts into ClickHouse over HTTP. One bad row fails a whole insert, and only the error's code says whose fault it is.

use std::cell::Cell;
use std::time::Duration;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::batching::{BatchDefaults, BatchingSink, Item, ItemEncoder, Protocol, Reply, Request, Verdict};
use crate::compression::Compression;
use crate::http::endpoint::{Answer, Call, Connections, Endpoint, EndpointDefaults, EndpointOptions};
use headgate_data::event::Event;
use headgate_model::expr::Scope;
use headgate_model::node::{Context, Invalid, Options, Runnable};

/// Each insert makes a part that the server must merge, so it prefers few and large ones.
const DEFAULTS: EndpointDefaults = EndpointDefaults {
    batch: BatchDefaults { max_events: 100_000, max_size: 8 << 20, linger: Duration::from_secs(1) },
    concurrency: 4,
    compression: Compression::Gzip,
    takes_zstd: true,
};
/// Without this setting, most versions refuse RFC 3339.
const TIME_FORMAT: &str = "date_time_input_format";
/// A replicated table drops an insert that has the same rows as an earlier one, unless their tokens differ.
const TOKEN: &str = "insert_deduplication_token";

const UNKNOWN_SETTING: u32 = 115;
/// The codes of a value that cannot be parsed, converted or stored, and of a violated constraint.
const BAD_DATA: [u32; 29] = [
    6, 25, 26, 27, 32, 38, 41, 53, 69, 70, 72, 117, 128, 130, 131, 153, 190, 321, 349, 376, 395, 407, 441, 467, 469,
    675, 676, 691, 722,
];
/// Too many parts. It also refuses an insert that has rows for too many partitions, which no retry mends.
const TOO_MANY_PARTS: u32 = 252;
const MEMORY_LIMIT_EXCEEDED: u32 = 241;

/// Inserts events into a ClickHouse table, as one row each. See [ClickHouse](clickhouse.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    #[serde(flatten)]
    endpoint: EndpointOptions,
    /// The table's database. Default: the user's default one.
    database: Option<String>,
    /// The table, which must exist.
    table: String,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let (endpoint, limits) = self.endpoint.build(context, &DEFAULTS)?;
        let mut table = identifier("table", &self.table)?;
        if let Some(database) = &self.database {
            table = format!("{}.{table}", identifier("database", database)?);
        }
        let mut url = endpoint.base_url().clone();
        if let Some((name, _)) = url.query_pairs().find(|(name, _)| name == "query" || name == TOKEN) {
            return Err(Invalid::new("url", format!("the sink sets `{name}` itself")));
        }
        if !url.query_pairs().any(|(name, _)| name == TIME_FORMAT) {
            url.query_pairs_mut().append_pair(TIME_FORMAT, "best_effort");
        }
        url.query_pairs_mut().append_pair("query", &format!("INSERT INTO {table} FORMAT JSONEachRow"));
        Ok(BatchingSink::runnable(ClickHouse { endpoint, url }, limits))
    }
}

fn identifier(option: &'static str, name: &str) -> Result<String, Invalid> {
    if name.is_empty() || name.contains(char::is_control) {
        return Err(Invalid::new(option, "must not be empty or hold a control character"));
    }
    Ok(format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`")))
}

struct ClickHouse {
    endpoint: Endpoint,
    url: Url,
}

struct Session {
    connections: Connections,
    /// Keeps the tokens of this run apart from all others, since rows that come under a used token are dropped.
    id: u128,
    /// Versions before 22.2 do not know the setting.
    takes_token: Cell<bool>,
}

impl Protocol for ClickHouse {
    type Client = Session;

    fn client(&self) -> Result<Session, String> {
        let mut id = [0; 16];
        openssl::rand::rand_bytes(&mut id).map_err(|error| format!("cannot get random bytes: {error}"))?;
        Ok(Session { connections: self.endpoint.connections()?, id: u128::from_le_bytes(id), takes_token: true.into() })
    }

    fn encoder(&self) -> impl ItemEncoder {
        RowEncoder
    }

    async fn send(&self, session: &Session, request: &Request) -> Reply {
        loop {
            let (mut url, has_token) = (self.url.clone(), session.takes_token.get());
            if has_token {
                let (first, last) = request.span();
                url.query_pairs_mut().append_pair(TOKEN, &format!("{:x}-{first}-{last}", session.id));
            }
            let call = Call::post(url, "application/x-ndjson", request.bytes());
            let mut refuses_token = false;
            let judge = |answer: Answer| {
                let text = String::from_utf8_lossy(&answer.body);
                refuses_token =
                    has_token && error_code(&answer, &text) == Some(UNKNOWN_SETTING) && text.contains(TOKEN);
                self.judge(&answer, &text)
            };
            let reply = self.endpoint.exchange(&session.connections, call, judge).await;
            if !refuses_token {
                return reply;
            }
            session.takes_token.set(false);
        }
    }
}

impl ClickHouse {
    fn judge(&self, answer: &Answer, text: &str) -> Verdict {
        let why = self.endpoint.explain(answer);
        match error_code(answer, text) {
            Some(code) if BAD_DATA.contains(&code) => Verdict::Invalid(why),
            Some(TOO_MANY_PARTS) if text.contains("Too many partitions") => Verdict::Invalid(why),
            Some(MEMORY_LIMIT_EXCEEDED) => Verdict::Throttled { why, after: Duration::ZERO },
            // The parser has many more codes, and names the row or the field with each.
            Some(_) if text.contains("(at row ") || text.contains(" the value of key ") => Verdict::Invalid(why),
            Some(_) => Verdict::Retry { why, after: answer.retry_after() },
            None if !answer.status.is_success() => self.endpoint.judge_failure(answer, why),
            // An insert is answered with nothing, and an error can follow a status that was sent early.
            None => match &answer.cut_short {
                None if text.trim().is_empty() => Verdict::Stored,
                cut_short => Verdict::retry(cut_short.clone().unwrap_or(why)),
            },
        }
    }
}

/// The code of the server's exception. Old versions have it only in the text.
fn error_code(answer: &Answer, text: &str) -> Option<u32> {
    let in_header = answer.headers.get("x-clickhouse-exception-code").and_then(|code| code.to_str().ok());
    let in_text = || text.split_once("Code: ")?.1.split(|letter: char| !letter.is_ascii_digit()).next();
    in_header.or_else(in_text)?.parse().ok()
}

struct RowEncoder;

impl ItemEncoder for RowEncoder {
    fn encode(&mut self, event: Event, _: &Scope, item: &mut Item) -> Result<(), String> {
        event.write_json(&mut item.bytes);
        item.bytes.push(b'\n');
        Ok(())
    }
}
