//! Turns events into records, as the sink's options say.

use std::collections::BTreeSet;

use rdkafka::message::Header;
use rdkafka::producer::BaseRecord;

use super::changelog::{ChangelogFormat, is_update, write_envelope};
use super::sender::{Interruption, Record, RecordTarget};
use super::topic_template::render_topic;
use super::written;
use crate::event_time::EventTime;
use crate::schemas::{Catalog, KeyFormat, RegistryWait, Schemas, Unusable};
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::{Batch, Event, Form, KafkaRecords, Step, json, time};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{SinkContext, Template};

pub(super) struct RecordFormat {
    pub topic: Template,
    pub headers: Vec<(String, Template)>,
    pub time: Option<EventTime>,
    pub key: Option<Expression>,
    /// With a schema for the values this is JSON, which the schema then converts.
    pub encoding: Encoding,
    pub changelog: ChangelogFormat,
    pub schemas: Schemas,
}

/// Writes the records of one run.
pub(super) struct RecordWriter<'a> {
    format: &'a RecordFormat,
    context: &'a dyn SinkContext,
    encoder: Encoder,
    catalogs: Schemas<Catalog>,
    buffers: Buffers,
}

/// Room for the parts of one record.
#[derive(Default)]
struct Buffers {
    value: Vec<u8>,
    key: Vec<u8>,
    json: Vec<u8>,
    topic: String,
    header: String,
}

/// What the records of one batch have in common.
struct Surroundings<'a> {
    scope: &'a Scope,
    control_topics: &'a BTreeSet<String>,
    patience: &'a RegistryWait<'a>,
}

impl From<String> for Unusable {
    fn from(why: String) -> Unusable {
        Unusable::Record(why)
    }
}

impl RecordFormat {
    pub fn takes_row_kinds(&self) -> bool {
        self.changelog != ChangelogFormat::Op
    }

    pub fn writer<'a>(&'a self, context: &'a dyn SinkContext) -> Result<RecordWriter<'a>, String> {
        let (encoder, catalogs) = (Encoder::new(&self.encoding), self.schemas.open()?);
        Ok(RecordWriter { format: self, context, encoder, catalogs, buffers: Buffers::default() })
    }

    /// A tombstone has no fields to make a key of, and means nothing without the one that it came with.
    fn key_option(&self, event: Event) -> Option<&Expression> {
        self.key.as_ref().filter(|_| event.form() != Form::Tombstone)
    }

    fn record<'a>(
        &'a self,
        number: usize,
        topic: &'a str,
        event: Event<'a>,
        value: Option<&'a [u8]>,
        scope: &'a Scope,
    ) -> Result<Record<'a>, String> {
        let mut record = BaseRecord::with_opaque_to(topic, number);
        record.payload = value;
        if let Some(written) = event.written_kafka() {
            written::apply(written, event, scope, &mut record)?;
        } else if let Some((records, origin)) = event.kafka() {
            record.key = records.key(origin);
            for (name, value) in records.headers(origin) {
                let header = Header { key: &String::from_utf8_lossy(name), value };
                record.headers = Some(record.headers.unwrap_or_default().insert(header));
            }
        }
        if let Some(key) = self.key_option(event) {
            let text = key.value(event, scope).and_then(|key| (!key.is_null()).then(|| key.text(scope)).transpose());
            let text = text.map_err(|fault| format!("key: {fault}"))?;
            // The text that `META` gives for a binary key stands for that key's bytes.
            let is_own_key = text
                .zip(record.key)
                .is_some_and(|(text, own)| text.len() > own.len() && text == KafkaRecords::text(own));
            if !is_own_key {
                record.key = text.map(str::as_bytes);
            }
        }
        if self.changelog == ChangelogFormat::Upsert && record.key.is_none() {
            return Err("`changelog: upsert` needs a key for each record, and this one's is missing or NULL".into());
        }
        Ok(record)
    }

    /// Appends the JSON of a key whose text is `text`.
    fn write_key(&self, event: Event, text: &[u8], scope: &Scope, out: &mut Vec<u8>) -> Result<(), String> {
        let given = match event.written_kafka() {
            Some(written) => Step::member(written, "key"),
            None => event.kafka().and_then(|(records, origin)| records.decoded_key(origin)),
        };
        match (self.key_option(event), given) {
            (Some(key), _) => {
                key.value(event, scope).and_then(|key| key.write_json(out)).map_err(|fault| format!("key: {fault}"))?
            }
            (None, Some(given)) => out.extend_from_slice(given),
            (None, None) => json::write_string(out, &KafkaRecords::text(text)),
        }
        Ok(())
    }

    /// A tombstone has no fields, and must not be lost for the lack of one. So it goes without what cannot be worked out.
    fn add_headers_and_time(
        &self,
        record: &mut Record,
        event: Event,
        scope: &Scope,
        text: &mut String,
    ) -> Result<(), String> {
        let is_tombstone = record.payload.is_none();
        for (name, template) in &self.headers {
            match template.render(event, scope, text) {
                Ok(()) => {
                    let header = Header { key: name, value: Some(text.as_bytes()) };
                    record.headers = Some(record.headers.take().unwrap_or_default().insert(header));
                }
                Err(_) if is_tombstone => {}
                Err(why) => return Err(why),
            }
        }
        match self.time.as_ref().map_or(Ok(None), |time| time.of(event, scope)) {
            // The client takes 0 for the clock.
            Ok(nanos) => record.timestamp = nanos.map(|nanos| (nanos / 1_000_000).max(1)).or(record.timestamp),
            Err(_) if is_tombstone => {}
            Err(why) => return Err(why),
        }
        Ok(())
    }

    /// Whether the record for the new row of an update also does away with the old one, by having its topic and key.
    fn replaces(&self, old: Event, new: Event, scope: &Scope) -> bool {
        let place = |event| {
            let mut topic = String::new();
            self.topic.render(event, scope, &mut topic).ok()?;
            Some((self.record(0, "", event, None, scope).ok()?.key, topic))
        };
        is_update(old, new) && place(old).is_some_and(|own| Some(own) == place(new))
    }
}

impl RecordWriter<'_> {
    pub fn write(&mut self, batch: &Batch, target: &mut impl RecordTarget) -> Result<(), Interruption> {
        let (format, context) = (self.format, self.context);
        let (mut scope, control_topics) = (Scope::new(time::now()), context.control_topics());
        let patience = RegistryWait { stats: context.stats(), sleep: &|time| context.sleep(time) };
        self.catalogs.refresh();
        let (first, mut old_row) = (target.expect(batch.len()), None);
        // An upsert's value has no `@op`.
        let values = if format.changelog == ChangelogFormat::Upsert { &batch.without_kinds() } else { batch };
        format.encoding.prepare(std::slice::from_ref(values));
        for ((number, event), row) in (first..).zip(batch.iter()).zip(values.iter()) {
            scope.reset();
            if event.kind().retracts()
                && batch.get(number - first + 1).is_some_and(|next| format.replaces(event, next, &scope))
            {
                old_row = Some(event);
                target.merge_into_next(number);
                continue;
            }
            let value = &mut self.buffers.value;
            value.clear();
            let has_value = match (format.changelog, old_row.take()) {
                (ChangelogFormat::Debezium, old_row) => write_envelope(old_row, event, scope.now(), value),
                (ChangelogFormat::Upsert, _) if event.kind().retracts() => Ok(false),
                _ => self.encoder.message(row, value),
            };
            let surroundings = Surroundings { scope: &scope, control_topics: &control_topics, patience: &patience };
            match has_value
                .map_err(Unusable::Record)
                .and_then(|has_value| self.record(number, event, has_value, &surroundings))
            {
                Ok(record) => target.send(record)?,
                Err(Unusable::Record(why)) => target.refuse(number, why),
                Err(Unusable::Stop) => return Err(Interruption::Stop),
            }
        }
        Ok(())
    }

    /// The record for an event whose value, if it has one, is in the buffer.
    #[inline]
    fn record<'a>(
        &'a mut self,
        number: usize,
        event: Event<'a>,
        has_value: bool,
        &Surroundings { scope, control_topics, patience }: &Surroundings<'a>,
    ) -> Result<Record<'a>, Unusable> {
        let (format, Buffers { value, key, json, topic, header }) = (self.format, &mut self.buffers);
        let is_chosen_by_event = format.topic.constant().is_none();
        let name = match format.topic.constant() {
            Some(name) => name,
            None => render_topic(&format.topic, event, scope, control_topics, topic).map(|()| topic.as_str())?,
        };
        if let Some(catalog) = self.catalogs.value.as_mut().filter(|_| has_value) {
            std::mem::swap(value, json);
            value.clear();
            catalog.schema_for(name, is_chosen_by_event, patience)?.encode_event(json, value)?;
        }
        let mut record = format.record(number, name, event, has_value.then_some(&value[..]), scope)?;
        if let Some(text) = record.key.filter(|_| !matches!(self.catalogs.key, KeyFormat::Text)) {
            key.clear();
            format.write_key(event, text, scope, key)?;
            if let KeyFormat::Schema(catalog) = &mut self.catalogs.key {
                std::mem::swap(key, json);
                key.clear();
                let schema = catalog.schema_for(name, is_chosen_by_event, patience)?;
                schema.encode(json, key).map_err(|why| format!("key: {why}"))?;
            }
            record.key = Some(key);
        }
        format.add_headers_and_time(&mut record, event, scope, header)?;
        Ok(record)
    }
}
