//! Sends events to any HTTP server. Only the status says what became of a request.

use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use super::endpoint::{Answer, Call, Connections, Endpoint, EndpointDefaults, EndpointOptions};
use super::envelope::{BodyOption, Envelope};
use crate::batching::{BatchDefaults, BatchingSink, Item, ItemEncoder, Protocol, Reply, Request, Verdict};
use crate::compression::Compression;
use headgate_data::codec::{Encoder, Encoding, Framing};
use headgate_data::event::{Batch, Event};
use headgate_model::expr::Scope;
use headgate_model::node::{Context, EncodingOptions, Invalid, Options, Runnable};

const DEFAULTS: EndpointDefaults = EndpointDefaults {
    batch: BatchDefaults { max_events: 10_000, max_size: 1 << 20, linger: Duration::from_millis(100) },
    concurrency: 1,
    compression: Compression::None,
    takes_zstd: true,
};

/// Sends events to a URL, many in each request. See [Sending](sending.md#the-http-sink).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    #[serde(flatten)]
    endpoint: EndpointOptions,
    /// `POST`, `PUT`, `PATCH` or `DELETE`. Default: `POST`.
    method: Option<String>,
    /// How events make up a body: `lines`, a JSON `array`, or an object with the three options below. Default: `lines`.
    body: Option<BodyOption>,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let (endpoint, mut limits) = self.endpoint.build(context, &DEFAULTS)?;
        let encoding = self.encoding.build(context)?;
        let envelope = Envelope::new(self.body, encoding.codec)?;
        let name = self.method.as_deref().unwrap_or("POST");
        let method = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
            .into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(name))
            .ok_or_else(|| Invalid::new("method", format!("expected POST, PUT, PATCH or DELETE, found `{name}`")))?;
        limits.max_size = envelope.room(limits.max_size);
        if encoding.codec.framing() == Framing::Whole && envelope.separator.is_empty() {
            limits.max_events = 1;
        }
        Ok(BatchingSink::runnable(Http { endpoint, method, envelope, encoding }, limits))
    }
}

struct Http {
    endpoint: Endpoint,
    method: Method,
    envelope: Envelope,
    encoding: Encoding,
}

impl Http {
    /// A request's key is its CSV header, and each item ends with the separator.
    fn body(&self, request: &Request) -> Bytes {
        let Envelope { prefix, separator, suffix, .. } = &self.envelope;
        let records = request.bytes();
        if prefix.is_empty() && request.key().is_empty() && suffix == separator {
            return records;
        }
        [prefix.as_bytes(), request.key(), &records[..records.len() - separator.len()], suffix.as_bytes()]
            .concat()
            .into()
    }
}

impl Protocol for Http {
    type Client = Connections;

    fn client(&self) -> Result<Connections, String> {
        self.endpoint.connections()
    }

    fn encoder(&self) -> impl ItemEncoder {
        RecordEncoder { sink: self, encoder: Encoder::new(&self.encoding), header: None }
    }

    async fn send(&self, connections: &Connections, request: &Request) -> Reply {
        let call = Call::post(self.endpoint.base_url().clone(), self.envelope.content_type, self.body(request));
        let call = Call { method: self.method.clone(), ..call };
        let judge = |answer: Answer| {
            if answer.status.is_success() { Verdict::Stored } else { self.endpoint.judge_by_statuses(&answer) }
        };
        self.endpoint.exchange(connections, call, judge).await
    }
}

struct RecordEncoder<'a> {
    sink: &'a Http,
    encoder: Encoder,
    /// What the codec has written before the first record.
    header: Option<Vec<u8>>,
}

impl ItemEncoder for RecordEncoder<'_> {
    fn begin_batch(&mut self, batch: &Batch) {
        self.sink.encoding.prepare(std::slice::from_ref(batch));
    }

    fn encode(&mut self, event: Event, _: &Scope, item: &mut Item) -> Result<(), String> {
        match &self.header {
            Some(header) => {
                item.key.extend_from_slice(header);
                self.encoder.record(event, &mut item.bytes)?;
            }
            // The header is what the first write of an event has more than the second. Both halves of a request need it.
            None => {
                self.encoder.record(event, &mut item.key)?;
                self.encoder.record(event, &mut item.bytes)?;
                item.key.truncate(item.key.len() - item.bytes.len());
                self.header = Some(item.key.clone());
            }
        }
        item.bytes.extend_from_slice(self.sink.envelope.separator.as_bytes());
        Ok(())
    }

    /// The first event of each CSV body decides its columns.
    fn begin_request(&mut self) -> bool {
        let has_header = self.sink.encoding.codec.framing() == Framing::CsvRows;
        if has_header {
            self.encoder = Encoder::new(&self.sink.encoding);
            self.header = None;
        }
        has_header
    }
}
