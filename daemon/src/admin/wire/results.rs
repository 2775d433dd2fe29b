//! The shapes that carry events.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use headgate_model::node::PortKind;
use headgate_model::vars::scrub;
use headgate_runtime::store::Page;

const PAGE: usize = 10_000;

/// An event, with its bytes as they are.
pub(crate) type Row = Box<RawValue>;

/// A port's events are numbered from 1.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Results {
    pub kind: PortKind,
    #[schemars(with = "Vec<Value>")]
    pub rows: Vec<Row>,
    /// The number of the last of these rows, and the `after` of the next page.
    pub next: u64,
    /// The events up to this number are no longer kept.
    pub dropped: u64,
    /// The number of the newest event.
    pub last: u64,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Sample {
    #[schemars(with = "Vec<Value>")]
    pub rows: Vec<Row>,
    /// Events since the line before that passed the rate, or came faster than they were read.
    pub skipped: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TryRequest {
    #[schemars(with = "Vec<serde_json::Map<String, Value>>")]
    pub events: Vec<Row>,
    /// The input port, or a query's table. Default: the first.
    pub port: Option<String>,
    /// Values to use in place of the node's present ones.
    #[serde(default)]
    pub variables: BTreeMap<String, Value>,
}

/// By output port.
pub(crate) type Tried = IndexMap<String, Rows>;

#[derive(JsonSchema, Serialize)]
pub(crate) struct Rows {
    pub kind: PortKind,
    #[schemars(with = "Vec<Value>")]
    pub rows: Vec<Row>,
}

/// By node, and then by port.
pub(crate) type Updates = IndexMap<String, IndexMap<String, Update>>;

#[derive(Clone, JsonSchema, PartialEq, Serialize)]
pub(crate) struct Update {
    pub kind: PortKind,
    /// Events since the daemon started.
    pub count: u64,
    /// With `view`: the number of the newest result.
    pub last: Option<u64>,
}

/// The events with their secrets masked. A field that is not valid JSON once masked, such as a number, becomes a
/// string.
pub(crate) fn rows(texts: Vec<String>) -> Vec<Row> {
    let masked = |text: &str| RawValue::from_string(scrub(text).into());
    let by_field = |text: &str| {
        let field = |(name, value): (String, Row)| {
            Ok((scrub(&name).into_owned(), masked(value.get()).or_else(|_| to_raw_value(&scrub(value.get())))?))
        };
        let fields = serde_json::from_str::<IndexMap<String, Row>>(text)?.into_iter().map(field);
        to_raw_value(&fields.collect::<serde_json::Result<IndexMap<_, _>>>()?)
    };
    let row = |text: String| {
        masked(&text).or_else(|_| by_field(&text)).or_else(|_| to_raw_value(&BTreeMap::from([("raw", scrub(&text))])))
    };
    texts.into_iter().flat_map(row).collect()
}

impl Results {
    /// Converts the page that was read after event number `after`. It is an error if the port has not got that far.
    pub fn after(after: u64, Page { kind, rows: texts, next, dropped, last }: Page) -> Result<Results, String> {
        if after <= last {
            Ok(Results { kind, rows: rows(texts), next, dropped, last })
        } else {
            Err(format!("`after` is {after}, but the port's newest event is number {last}"))
        }
    }

    /// Reads up to `limit` events into one page, and stops at the event that was the newest when reading began.
    pub fn gather<E>(after: u64, limit: usize, read: impl Fn(u64, usize) -> Result<Results, E>) -> Result<Results, E> {
        let mut all = read(after, limit.min(PAGE))?;
        while let left @ 1.. = (limit - all.rows.len()).min(all.last.saturating_sub(all.next) as usize)
            && let page = read(all.next, left.min(PAGE))?
            && !page.rows.is_empty()
        {
            all.next = page.next;
            all.rows.extend(page.rows);
        }
        Ok(all)
    }
}
