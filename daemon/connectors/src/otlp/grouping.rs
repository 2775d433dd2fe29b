//! Encodes each event as a record, and puts the records of a request under their resources, scopes and metrics.
//!
//! An item's key is its signal, and its bytes are the record as a field of its parent. Its group holds the fields of
//! the messages around the record, as a Protobuf message of our own with one field for each *part*.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::from_event::{FieldWriter, members};
use super::hints::{Hints, Place};
use super::leaf::unescaped;
use super::scalar::{one_of, parse_time, unexpected};
use super::schema::{LOG_RECORD, METRIC, RESOURCE_FIELDS, SCOPE_FIELDS, SPAN};
use super::signal::Signal;
use super::table::{Child, Field, Kind, Message};
use super::wire::{OpenField, Reader, Width, put_bytes, put_number};
use crate::batching::{Item, ItemEncoder, Order};
use headgate_data::event::{Event, Form, json};
use headgate_model::expr::Scope;

/// Keeping the keys of attributes unique takes a search among the top-level fields for each.
const MAX_FIELDS: usize = 10_000;
/// The field of a request that holds its resources.
const RESOURCES: u8 = 1;
/// The field that holds the scopes of a resource, and the log records, spans or metrics of a scope.
const CONTENTS: u8 = 2;
/// The fields of a `LogRecord` that an event without a `signal` fills.
const LOG_TIME: u8 = 1;
const LOG_BODY: u8 = 5;
const LOG_ATTRIBUTES: u8 = 6;
const LOG_OBSERVED_TIME: u8 = 11;
/// The group of such an event: an empty resource and an empty scope.
const PLAIN_GROUP: &[u8] = b"\x0a\x02\x0a\x00\x0a\x02\x0a\x00";

pub(super) fn signal_of(key: &[u8]) -> Signal {
    Signal::ALL.into_iter().find(|signal| key == [*signal as u8]).unwrap_or(Signal::Log)
}

/// The fields with those of a flattened message in its place.
fn flattened(fields: &[Field]) -> impl Iterator<Item = &Field> {
    fields.iter().flat_map(|field| match field.kind {
        Kind::Flattened(inner) => inner.fields,
        _ => std::slice::from_ref(field),
    })
}

/// The last event's resource or scope. It is most of an event's text, and the next event usually has the same.
#[derive(Default)]
struct CachedPart {
    /// The hints and the values that `encoded` was made from. Empty if it is not valid.
    source: Vec<u8>,
    next_source: Vec<u8>,
    encoded: Vec<u8>,
}

impl CachedPart {
    fn encode(&mut self, fields: &[Field], event: Event, hints: &Hints) -> Result<&[u8], String> {
        self.next_source.clear();
        self.next_source.extend_from_slice(hints.text());
        for field in flattened(fields) {
            self.next_source.push(b'\n');
            self.next_source.extend_from_slice(event.field(field.name).unwrap_or_default());
        }
        if self.next_source != self.source {
            self.source.clear();
            self.encoded.clear();
            FieldWriter(hints).top_level(fields, event, &mut self.encoded)?;
            std::mem::swap(&mut self.source, &mut self.next_source);
        }
        Ok(&self.encoded)
    }
}

pub(super) struct RecordEncoder {
    hints: Hints,
    resource: CachedPart,
    scope: CachedPart,
}

impl ItemEncoder for RecordEncoder {
    fn encode(&mut self, event: Event, scope: &Scope, item: &mut Item) -> Result<(), String> {
        // A field takes at least five bytes, so only a long event needs counting.
        if event.bytes().len() > 5 * MAX_FIELDS && event.members().nth(MAX_FIELDS).is_some() {
            return Err(format!("the event has more than {MAX_FIELDS} top-level fields"));
        }
        self.hints.load(event)?;
        let name = event.field("signal").and_then(json::string_body).map(unescaped);
        let signal = Signal::ALL.into_iter().find(|signal| name.as_deref() == Some(signal.name().as_bytes()));
        item.key.push(signal.unwrap_or(Signal::Log) as u8);
        let Some(signal) = signal else {
            item.group.extend_from_slice(PLAIN_GROUP);
            return self.plain_record(event, scope, &mut item.bytes);
        };
        put_bytes(&mut item.group, 1, self.resource.encode(&RESOURCE_FIELDS, event, &self.hints)?);
        put_bytes(&mut item.group, 1, self.scope.encode(&SCOPE_FIELDS, event, &self.hints)?);
        match signal {
            Signal::Log => self.record(CONTENTS, &LOG_RECORD, None, event, &mut item.bytes),
            Signal::Span => self.record(CONTENTS, &SPAN, None, event, &mut item.bytes),
            Signal::Metric => self.data_point(event, item),
        }
    }
}

impl RecordEncoder {
    pub fn new() -> RecordEncoder {
        RecordEncoder { hints: Hints::new(), resource: CachedPart::default(), scope: CachedPart::default() }
    }

    fn data_point(&self, event: Event, item: &mut Item) -> Result<(), String> {
        let name = event.field("type").unwrap_or(b"null");
        let text = json::as_text(name);
        let Some(variant) = METRIC.children.iter().find(|variant| variant.protocol_name == text) else {
            let names: Vec<_> = METRIC.children.iter().map(|variant| variant.protocol_name).collect();
            return Err(format!("type: {}", unexpected(&one_of(&names), name)));
        };
        for (number, fields) in [(1, METRIC.fields), (variant.number, variant.message.fields)] {
            let part = OpenField::new(&mut item.group, number);
            FieldWriter(&self.hints).top_level(fields, event, &mut item.group)?;
            part.close(&mut item.group);
        }
        // A store of metrics may reject a point that is older than the last one of its series.
        item.order = Order::Stream;
        item.identity.extend_from_slice(&self.resource.encoded);
        let Child { number, message, .. } = variant.message.children[0];
        self.record(number, message, Some(variant.message), event, &mut item.bytes)
    }

    /// A field that the protocol lacks is sent as an attribute, in place of any that has its name. `data` is the message
    /// around a data point.
    fn record(
        &self,
        number: u8,
        message: &Message,
        data: Option<&Message>,
        event: Event,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let has = |fields: &[Field], name: &str| flattened(fields).any(|field| field.name == name);
        let is_extra = |name: &str| {
            !(name == "signal"
                || [message.fields, &RESOURCE_FIELDS, &SCOPE_FIELDS].iter().any(|fields| has(fields, name))
                || data.is_some_and(|data| name == "type" || has(METRIC.fields, name) || has(data.fields, name)))
        };
        let has_extras = event.kind().label().is_some() || event.members().any(|(name, _)| is_extra(&name));
        let (writer, top) = (FieldWriter(&self.hints), Place::default());
        let open = OpenField::new(out, number);
        for field in message.fields {
            if !has_extras || field.name != "attributes" {
                writer.top_level(std::slice::from_ref(field), event, out)?;
                continue;
            }
            let place = top.member(b"attributes");
            let own = event.field("attributes").filter(|own| *own != b"null").unwrap_or(b"{}");
            let in_attributes = |why| format!("attributes: {why}");
            for (key, value) in members(own).map_err(in_attributes)? {
                let key = json::unescape(key);
                if event.field(&key).is_none() || !is_extra(&key) {
                    writer.pair(field.number, key.as_bytes(), value, &place, 0, out).map_err(in_attributes)?;
                }
            }
            self.members_as_attributes(field.number, event, is_extra, out)?;
        }
        open.close(out);
        Ok(())
    }

    fn members_as_attributes(
        &self,
        number: u8,
        event: Event,
        is_wanted: impl Fn(&str) -> bool,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (writer, top) = (FieldWriter(&self.hints), Place::default());
        for (name, value) in event.members() {
            // The keys of attributes must be unique. As in expressions, the last member with a name counts.
            if is_wanted(&name) && event.field(&name).is_some_and(|last| std::ptr::eq(last, value)) {
                let written = writer.pair(number, name.as_bytes(), value, &top, 0, out);
                written.map_err(|why| format!("{}: {why}", json::excerpt(&name)))?;
            }
        }
        if let Some(label) = event.kind().label() {
            writer.pair(number, b"@op", format!("\"{label}\"").as_bytes(), &top, 0, out)?;
        }
        Ok(())
    }

    fn plain_record(&self, event: Event, scope: &Scope, out: &mut Vec<u8>) -> Result<(), String> {
        let open = OpenField::new(out, CONTENTS);
        // A `timestamp` that is not a time is no fault, since it is sent as an attribute too.
        if let Some(Ok(time)) = event.field("timestamp").map(parse_time) {
            put_number(out, LOG_TIME, Width::Fixed64, time);
        }
        put_number(out, LOG_OBSERVED_TIME, Width::Fixed64, scope.now().saturating_mul(1_000) as u64);
        if event.form() == Form::Opaque {
            let body = OpenField::new(out, LOG_BODY);
            put_bytes(out, 7, event.bytes());
            body.close(out);
        } else if let Some(message) = event.field("message") {
            let written = FieldWriter(&self.hints).value(LOG_BODY, message, &Place::default(), 0, out);
            written.map_err(|why| format!("message: {why}"))?;
        }
        self.members_as_attributes(LOG_ATTRIBUTES, event, |name| name != "message", out)?;
        open.close(out);
        Ok(())
    }
}

/// The next part of a group: its field number and its content.
fn next_part<'a>(group: &mut Reader<'a>) -> Option<(u8, &'a [u8])> {
    let (number, wire) = group.field().ok()??;
    Some((number as u8, wire.bytes().ok()?))
}

/// The request for these groups, each with its items.
pub(super) fn request_body(groups: &[(&[u8], Vec<&[u8]>)]) -> Vec<u8> {
    type Map<'a, T> = IndexMap<&'a [u8], T, RandomState>;
    let mut resources: Map<Map<Vec<_>>> = Map::default();
    let mut size = 0;
    for (group, records) in groups {
        size += group.len() + records.iter().map(|record| record.len()).sum::<usize>();
        let mut parts = Reader(group);
        let [resource, scope] = [(); 2].map(|()| next_part(&mut parts).unwrap_or_default().1);
        resources.entry(resource).or_default().entry(scope).or_default().push((parts, records));
    }
    let mut out = Vec::with_capacity(size + 64);
    for (resource, scopes) in resources {
        let open_resource = OpenField::new(&mut out, RESOURCES);
        out.extend_from_slice(resource);
        for (scope, contents) in scopes {
            let open_scope = OpenField::new(&mut out, CONTENTS);
            out.extend_from_slice(scope);
            for (parts, records) in contents {
                put_contents(&mut out, parts, records);
            }
            open_scope.close(&mut out);
        }
        open_resource.close(&mut out);
    }
    out
}

/// Only data points have `parts` left: the fields of their metric, and those of its gauge, sum or other variant.
fn put_contents(out: &mut Vec<u8>, mut parts: Reader, records: &[&[u8]]) {
    let open = next_part(&mut parts).zip(next_part(&mut parts)).map(|((_, metric), (variant, data))| {
        let open_metric = OpenField::new(out, CONTENTS);
        out.extend_from_slice(metric);
        let open_data = OpenField::new(out, variant);
        out.extend_from_slice(data);
        (open_metric, open_data)
    });
    for record in records {
        out.extend_from_slice(record);
    }
    if let Some((open_metric, open_data)) = open {
        open_data.close(out);
        open_metric.close(out);
    }
}
