//! What a script has written to `%kafka`, which takes the place of what the event's record had.

use std::borrow::Cow;

use rdkafka::message::{Header, OwnedHeaders};

use super::sender::Record;
use headgate_data::event::{Event, KafkaRecords, Step, json};
use headgate_model::expr::Scope;

/// The bytes that a name, a key or a value stands for. Binary ones that the script has left alone keep their own.
fn bytes_of<'a>(text: Option<&'a [u8]>, mut own: impl Iterator<Item = &'a [u8]>, scope: &'a Scope) -> Option<&'a [u8]> {
    let text = json::as_text(text.filter(|text| *text != b"null")?);
    let is_meant = |bytes: &&[u8]| matches!(KafkaRecords::text(bytes), Cow::Owned(spelt) if spelt == text);
    Some(own.find(is_meant).unwrap_or_else(|| scope.keep(text.as_bytes())))
}

pub(super) fn apply<'a>(
    written: &'a [u8],
    event: Event<'a>,
    scope: &'a Scope,
    record: &mut Record<'a>,
) -> Result<(), String> {
    let (origin, part) = (event.kafka(), |name| Step::member(written, name).filter(|text| *text != b"null"));
    let own_key = origin.and_then(|(all, own)| all.key(own));
    let is_decoded_key = origin.and_then(|(all, own)| all.decoded_key(own)).is_some_and(|key| Some(key) == part("key"));
    record.key = if is_decoded_key { own_key } else { bytes_of(part("key"), own_key.into_iter(), scope) };
    let own_values = || origin.into_iter().flat_map(|(all, own)| all.headers(own)).filter_map(|(_, value)| value);
    let headers: Vec<_> = match part("headers") {
        None => Vec::new(),
        Some(object @ [b'{', ..]) => {
            json::members(object).map(|(name, value)| (json::unescape(name), Some(value))).collect()
        }
        Some(list) => {
            let header = |item| Some((json::as_text(Step::member(item, "key")?), Step::member(item, "value")));
            let headers = list.starts_with(b"[").then(|| json::items(list).map(header).collect());
            headers
                .flatten()
                .ok_or("`%kafka.headers` must be an object, or a list of objects with `key` and `value`")?
        }
    };
    let add = |all: OwnedHeaders, (name, value): &(Cow<str>, _)| {
        all.insert(Header { key: name, value: bytes_of(*value, own_values(), scope) })
    };
    record.headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
    if let Some(text) = part("timestamp") {
        let millis = json::as_text(text).parse().ok().filter(|&millis: &i64| millis > 0);
        let millis = millis.ok_or("`%kafka.timestamp` must be epoch milliseconds")?;
        // A record's own timestamp is not passed on unless the sink's `time` says so.
        record.timestamp = Some(millis).filter(|_| origin.is_none_or(|(_, own)| own.timestamp != Some(millis)));
    }
    record.payload.take_if(|_| part("tombstone") == Some(b"true"));
    Ok(())
}
