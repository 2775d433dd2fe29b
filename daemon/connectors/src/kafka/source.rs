//! Consumes topics, alone or in a group. Offsets are committed only for what a checkpoint has made safe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, Connection, check_topic, explain};
use super::cluster::Topics;
use super::control;
use super::membership::{Client, Membership};
use super::notices::DEBUG_CONTEXT;
use super::progress::Progress;
use super::reader::{Ending, Reader};
use super::resume::Signature;
use crate::POLL_INTERVAL;
use headgate_data::codec::{Codec, Decoding};
use headgate_model::node::{
    ConnectorError, Context, ControlRecord, DecodingOptions, Invalid, NodeShape, Options, Positions, Rewind, Runnable,
    Source, SourceContext, Start,
};

const DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    // Start offsets are always given, so this only applies to one that is out of range.
    ("auto.offset.reset", "earliest"),
    // The default stalls for a second whenever the queue has filled.
    ("fetch.queue.backoff.ms", "10"),
    ("queued.max.messages.kbytes", "16384"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("statistics.interval.ms", "1000"),
];
/// With `group.protocol: consumer` the brokers decide these, and the client refuses them.
const CLASSIC_GROUP_DEFAULTS: &[(&str, &str)] = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// The runtime ends this wait at the shutdown's deadline.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Reads Kafka topics.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    /// The topics to read.
    #[schemars(length(min = 1))]
    topics: Vec<String>,
    /// The consumer group. Without one, every partition is read and no offset is committed.
    group: Option<String>,
    /// Where a partition with no stored or committed offset is read from.
    start: Option<Start>,
    /// `end` stops at the end that each partition had at the start.
    until: Option<Until>,
    #[serde(flatten)]
    client: ClientOptions,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Until {
    End,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        let has_group = options.get("group").is_some();
        Ok(NodeShape {
            acknowledges: has_group,
            shares_progress: has_group,
            ..NodeShape::source(options.get("until").is_some())
        })
    }

    fn prepare(mut self, context: &Context) -> Result<Runnable, Invalid> {
        context.stats.dropped("expired");
        for topic in &self.topics {
            check_topic("topics", topic)?;
        }
        self.topics.sort();
        self.topics.dedup();
        if self.group.as_deref().is_some_and(|group| group.is_empty() || group.contains('\0')) {
            return Err(Invalid::new("group", "must be a name"));
        }
        let is_classic =
            !self.client.property("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer"));
        // The newer protocol refuses a static member that returns before its old session has timed out.
        let names_member = is_classic && self.client.property("group.instance.id").is_none();
        // A query may wait behind a fetch on the same connection.
        let fetch_wait = self.client.property("fetch.wait.max.ms").and_then(|time| time.parse::<u32>().ok());
        let debug = self.client.property("debug").map_or(DEBUG_CONTEXT.into(), |own| format!("{own},{DEBUG_CONTEXT}"));
        let defaults = [DEFAULTS, if is_classic { CLASSIC_GROUP_DEFAULTS } else { &[] }].concat();
        let mut connection = self.client.build::<BaseConsumer>(context, &defaults)?;
        let config = &mut connection.config;
        config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        // The client needs a group name even without a group. It never joins or commits under the placeholder.
        config.set("group.id", self.group.as_deref().unwrap_or("headgate-ungrouped"));
        Ok(Runnable::Source(Arc::new(KafkaSource {
            connection,
            names_member,
            query_timeout: QUERY_TIMEOUT + Duration::from_millis(fetch_wait.unwrap_or(0).into()),
            topics: self.topics,
            has_group: self.group.is_some(),
            start: self.start.unwrap_or_default(),
            stops_at_end: self.until.is_some(),
            decoding: self.decoding.build()?,
        })))
    }
}

struct KafkaSource {
    connection: Connection,
    /// The source may give itself a `group.instance.id`.
    names_member: bool,
    query_timeout: Duration,
    topics: Vec<String>,
    has_group: bool,
    start: Start,
    stops_at_end: bool,
    decoding: Decoding,
}

impl Source for KafkaSource {
    fn topics(&self) -> &[String] {
        &self.topics
    }

    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.decoding)
    }

    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        control::positions_at(&self.connection, &self.topics, self.has_group, to)
    }

    fn publish(&self, records: &[ControlRecord]) -> Result<(), String> {
        match &self.topics[..] {
            _ if self.decoding.codec != Codec::Json => Err("it does not read JSON".into()),
            [topic] => control::publish(&self.connection, topic, records),
            _ => Err("it reads several topics, so the one to write to is not known".into()),
        }
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        while self.read(context)? == Ending::NeedsNewClient && context.sleep(POLL_INTERVAL) {}
        Ok(())
    }
}

impl KafkaSource {
    /// Reads with one client.
    fn read(&self, context: &Arc<dyn SourceContext>) -> Result<Ending, String> {
        let signature = Signature::of(&**context).filter(|_| self.has_group);
        let mut config = self.connection.config.clone();
        let static_signature = signature.as_ref().filter(|_| self.names_member);
        if let Some(signature) = static_signature {
            let Some(topics) = self.wait_for_topics(&self.connect(&config, context, None)?)? else {
                return Ok(Ending::Done);
            };
            config.set("group.instance.id", instance_id(signature, &topics));
        }
        let client = self.connect(&config, context, signature.clone())?;
        let Some(topics) = self.wait_for_topics(&client)? else { return Ok(Ending::Done) };
        context.stats().clear_error();
        let membership = client.context();
        let cluster_id = client.client().fetch_cluster_id(Duration::ZERO);
        {
            let mut progress = membership.progress.lock();
            progress.cluster_id = cluster_id;
            progress.late_topics = topics.missing().map(String::from).collect();
        }
        let stops_at_end = self.stops_at_end;
        let ending =
            Reader { client: &client, names: &self.topics, topics, decoding: &self.decoding, stops_at_end }.run()?;
        if ending == Ending::Done {
            context.end();
            if self.has_group {
                let committed = membership.commit_checkpointed(&client, FINAL_COMMIT_TIMEOUT);
                committed.map_err(|error| format!("cannot commit the last offsets: {}", explain(&error)))?;
            }
        }
        if static_signature.is_some() {
            membership.leave(&client);
        }
        Ok(ending)
    }

    fn connect(
        &self,
        config: &ClientConfig,
        context: &Arc<dyn SourceContext>,
        signature: Option<Signature>,
    ) -> Result<Client, String> {
        let membership = Membership {
            context: context.clone(),
            start: self.start,
            has_group: self.has_group,
            query_timeout: self.query_timeout,
            token_file: self.connection.token_file.clone(),
            progress: Mutex::new(Progress::new(&context.positions(), signature)),
            fault: Mutex::default(),
        };
        config.create_with_context(membership).map_err(|error| explain(&error))
    }

    /// The topics, once at least one can be read, or `None` for stop. Short tries come first, so that a stop is not kept
    /// waiting.
    fn wait_for_topics(&self, client: &Client) -> Result<Option<Topics>, String> {
        let context = &client.context().context;
        if self.connection.token_file.is_set() {
            serve_callbacks(client);
        }
        let mut why = String::new();
        for seconds in [1, 1, 2, 4] {
            let fetched = Topics::fetch(client, self.topics.iter().map(String::as_str), Duration::from_secs(seconds));
            serve_callbacks(client);
            why = match fetched {
                Ok(topics) if topics.leaders.is_empty() => topics.refusal().unwrap_or_default(),
                Ok(topics) => return Ok(Some(topics)),
                Err(why) => why,
            };
            if !context.sleep(POLL_INTERVAL) {
                return Ok(None);
            }
        }
        match context.stats().status().1 {
            Some(reason) if !reason.starts_with(&why) => Err(format!("{why}; {reason}")),
            _ => Err(why),
        }
    }
}

/// Polls a client that has no partitions yet. That gives it its token, and brings out the topics' ids and its own errors,
/// such as a refused password.
fn serve_callbacks(client: &Client) {
    let began = Instant::now();
    // A poll goes on through callbacks until its time is up, and ends early only to return an error.
    while client.poll(POLL_INTERVAL / 5).is_some() && began.elapsed() < POLL_INTERVAL {}
}

/// A name under which the daemon gets its partitions back at once after a crash. The group does not rebalance for a member
/// that returns, so the name changes with the partitions that there are to share.
fn instance_id(signature: &Signature, topics: &Topics) -> String {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    hasher.update(signature.metadata().as_bytes());
    for (topic, leaders) in &topics.leaders {
        hasher.update(format!(" {topic}:{}", leaders.len()).as_bytes());
    }
    format!("headgate-{:016x}", hasher.digest())
}
