//! Runs a source, a sink or a codec in a unit test.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::host::Host;
use crate::codec::{decode_row, encode_row};
use crate::source::{Running, read_position};
use crate::{Codec, Event, OUT, Polled, Records, Request, Result, Sink, Source};

/// A source that begins with no position.
pub struct SourceHarness<S: Source> {
    running: Running<S>,
    options: Vec<u8>,
}

impl<S: Source> SourceHarness<S> {
    /// Checks the options, and opens the source.
    pub fn new(options: Json) -> Result<Self> {
        let options = serde_json::to_vec(&options)?;
        S::check(&serde_json::from_slice(&options)?)?;
        Ok(SourceHarness { running: Running::open(&options, None)?, options })
    }

    /// Polls once, and returns the records.
    pub fn poll(&mut self) -> Result<(Vec<Vec<u8>>, Polled)> {
        let host = Host::with_out();
        let records = Records { services: &host, wait: Duration::from_millis(100), max_bytes: 512 << 10 };
        let (polled, _) = self.running.poll(records)?;
        Ok((host.records.take(), polled))
    }

    /// Tells the source that all it has given is safe.
    pub fn commit(&mut self) -> Result {
        self.running.source.committed(&read_position::<S>(Some(&self.running.json))?)
    }

    /// Drops the source, and opens another version, or the same one, at its position.
    pub fn swap<New: Source>(self) -> Result<SourceHarness<New>> {
        let SourceHarness { running: Running { source, json, .. }, options } = self;
        drop(source);
        Ok(SourceHarness { running: Running::open(&options, Some(&json))?, options })
    }
}

/// An open sink.
pub struct SinkHarness<S> {
    /// The sink itself, for calling [`Sink::recover`] or looking at its fields.
    pub sink: S,
}

/// What a sink has not stored. Each item is `{"error", "event"}`.
#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sent {
    /// These would go to `err`.
    pub rejected: Vec<Json>,
    /// These would come again.
    pub retried: Vec<Json>,
}

impl<S: Sink> SinkHarness<S> {
    /// Checks the options, and opens the sink.
    pub fn new(options: Json) -> Result<Self> {
        let options = serde_json::from_value(options)?;
        S::check(&options)?;
        Ok(SinkHarness { sink: S::open(options)? })
    }

    /// Sends one request.
    pub fn send(&mut self, events: &[Json]) -> Result<Sent> {
        self.send_with(events.iter().map(|event| (event.clone(), json!({}))).collect(), "", None)
    }

    /// Sends one request of events that have metadata, with a key and perhaps a marker.
    pub fn send_with(&mut self, events: Vec<(Json, Json)>, key: &str, marker: Option<&str>) -> Result<Sent> {
        let (texts, mut host) =
            (events.iter().map(|(event, _)| event.to_string()).collect::<Vec<_>>(), Host::default());
        host.begin(events);
        let rows: Vec<_> = texts.iter().map(String::as_bytes).collect();
        self.sink.send(Request { services: &host, rows: &rows, key, marker, timeout: Duration::from_secs(60) })?;
        Ok(Sent { rejected: host.take_events("err"), retried: host.take_events("retry") })
    }
}

/// A codec. Records go in and come out without their framing.
pub struct CodecHarness<C> {
    codec: C,
}

impl<C: Codec> CodecHarness<C> {
    /// Makes the codec from its options.
    pub fn new(options: Json) -> Result<Self> {
        Ok(CodecHarness { codec: C::new(serde_json::from_value(options)?)? })
    }

    /// The events of a record, or why it would go to `err`.
    pub fn decode(&mut self, record: &[u8]) -> Result<Vec<Json>> {
        let mut host = Host::with_out();
        decode_row(&mut self.codec, Event { services: &host, row: 0, bytes: record });
        first_error(&mut host).map(|()| host.take_events(OUT))
    }

    /// The record for an event, or why the event would go to `err`.
    pub fn encode(&mut self, event: Json) -> Result<Vec<u8>> {
        let (text, mut host, mut record) = (event.to_string(), Host::with_out(), Vec::new());
        host.begin(vec![(event, json!({}))]);
        encode_row(&mut self.codec, Event { services: &host, row: 0, bytes: text.as_bytes() }, &mut record);
        first_error(&mut host).map(|()| record)
    }
}

fn first_error(host: &mut Host) -> Result {
    host.take_events("err").first().map_or(Ok(()), |error| Err(error["error"].as_str().unwrap_or_default().into()))
}
