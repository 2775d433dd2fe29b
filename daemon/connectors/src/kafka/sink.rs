//! Produces to a topic. Only the broker's delivery report confirms an event.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use rdkafka::producer::BaseProducer;
use schemars::JsonSchema;
use serde::Deserialize;

use super::changelog::ChangelogFormat;
use super::client::ClientOptions;
use super::exactly_once::KafkaDestination;
use super::leased::LeasedSink;
use super::record_format::RecordFormat;
use super::sender::{Interruption, REPORT_WAIT, Sender};
use super::sink_setup::SinkSetup;
use super::topic_template::check_template;
use crate::event_time::EventTime;
use crate::outbox::{Delivery, Outbox};
use crate::schemas::{MessageCodec, SchemaOptions};
use headgate_data::codec::Codec;
use headgate_model::node::{
    ConnectorError, Context, EncodingOptions, Invalid, Next, NodeShape, Options, Role, Runnable, Sink, SinkContext,
    SinkInput, Sql, Stats, TemplateText,
};

const DEFAULTS: &[(&str, &str)] = &[
    // Retries neither reorder nor repeat.
    ("enable.idempotence", "true"),
    // Keys go to the partitions that Java clients would choose.
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "0"),
    ("queue.buffering.max.kbytes", "32768"),
];

/// Sends each event to a topic, as one record.
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// The topic to write to. A [template](kafka.md#a-topic-for-each-event) must start with fixed text.
    topic: TemplateText,
    /// The record's key. Default: the key that the event came with.
    key: Option<Sql>,
    /// Headers to add after those that the event came with.
    headers: Option<IndexMap<String, TemplateText>>,
    /// The record's timestamp. Default: the current time.
    time: Option<Sql>,
    /// How the rows of a [changelog](../concepts/changelogs.md) are written. Default: `op`.
    #[schemars(extend("x-fixed" = true))]
    changelog: Option<ChangelogFormat>,
    delivery: Option<Delivery>,
    #[serde(flatten)]
    client: ClientOptions,
    #[serde(flatten)]
    encoding: EncodingOptions<MessageCodec>,
    #[serde(flatten)]
    schemas: SchemaOptions,
}

impl Options for SinkOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(Delivery::shape(options))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let topic = context.template("topic", &self.topic)?;
        check_template(&topic)?;
        let mut headers = Vec::new();
        for (name, text) in self.headers.unwrap_or_default() {
            let value = context.template("headers", &text)?.of_entry(&name);
            headers.push((name, value));
        }
        let schemas = self.schemas.build(self.encoding.codec, Role::Sink, context)?;
        let (changelog, encoding) = (self.changelog.unwrap_or_default(), self.encoding.build(context)?);
        if changelog == ChangelogFormat::Debezium && encoding.codec != Codec::default() {
            return Err(Invalid::new(
                "changelog",
                "`debezium` applies only with the codecs `json`, `avro` and `protobuf`",
            ));
        }
        let connection = self.client.build::<BaseProducer>(context, DEFAULTS)?;
        let time = self.time.map(|time| EventTime::new(Some(&time), context)).transpose()?;
        let key = self.key.map(|key| context.expression("key", &key)).transpose()?;
        let setup =
            SinkSetup { connection, format: RecordFormat { topic, headers, time, key, encoding, changelog, schemas } };
        if self.delivery != Some(Delivery::ExactlyOnce) {
            return Ok(Runnable::Sink(Arc::new(KafkaSink { setup, stats: context.stats.clone() })));
        }
        setup.connection.check_transactional()?;
        Ok(match context.leases {
            Some(leases) => {
                Runnable::Sink(Arc::new(LeasedSink { setup, leases: leases.clone(), name: context.node.into() }))
            }
            None => Outbox::runnable(KafkaDestination(setup), context),
        })
    }
}

/// Delivers at least once.
struct KafkaSink {
    setup: SinkSetup,
    stats: Arc<Stats>,
}

impl KafkaSink {
    fn produce(&self, sender: &mut Sender, context: &dyn SinkContext) -> Result<(), Interruption> {
        let mut writer = self.setup.format.writer(context).map_err(Interruption::Failed)?;
        loop {
            match context.next(sender.patience()) {
                Next::Stop => return Ok(()),
                Next::Idle => sender.poll(REPORT_WAIT)?,
                // The client sends its records within milliseconds by itself.
                Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) => sender.poll(Duration::ZERO)?,
                Next::Input(SinkInput::Batch(batch)) => {
                    writer.write(&batch, sender)?;
                    sender.poll(Duration::ZERO)?;
                }
            }
        }
    }
}

impl Sink for KafkaSink {
    fn reserve(&self) -> Result<(), String> {
        self.setup.format.schemas.open().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn takes_row_kinds(&self) -> bool {
        self.setup.format.takes_row_kinds()
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let (SinkSetup { connection, format }, topic) = (&self.setup, self.setup.topic_config());
        let mut config = connection.config.clone();
        topic.fit(&mut config);
        let (token_file, stats) = (connection.token_file.clone(), self.stats.clone());
        let mut sender = Sender::connect(config, token_file, format.topic.constant(), stats, context)?;
        sender.is_compacted = topic.is_compacted;
        let outcome = match self.produce(&mut sender, context) {
            Ok(()) | Err(Interruption::Stop) => sender.finish(),
            failed => failed,
        };
        match outcome {
            Err(Interruption::Failed(why)) => Err(why.into()),
            Ok(()) | Err(Interruption::Stop) => Ok(()),
        }
    }
}
