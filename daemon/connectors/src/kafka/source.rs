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
use super::cluster::{Subscription, Topics};
use super::control;
use super::leased::{self, LeasedSetup};
use super::membership::{Client, Membership};
use super::notices::DEBUG_CONTEXT;
use super::progress::Progress;
use super::reader::{Ending, Reader};
use super::records::RecordDecoding;
use super::resume::Signature;
use super::start::KafkaStart;
use crate::POLL_INTERVAL;
use crate::schemas::{KeyFormat, MessageCodec, SchemaOptions, Schemas};
use headgate_data::codec::{Codec, Decoding};
use headgate_model::node::{
    ConnectorError, Context, ControlRecord, DecodingOptions, Invalid, NodeShape, Options, Positions, Rewind, Role,
    Runnable, Source, SourceContext,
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
    /// The topics to read. Either this or `topic_pattern` is required.
    #[schemars(length(min = 1))]
    topics: Option<Vec<String>>,
    /// A regular expression. The source reads each topic whose whole name matches, including topics that are created
    /// later.
    #[schemars(extend("x-fixed" = true))]
    topic_pattern: Option<String>,
    /// The consumer group. Without one, every partition is read and no offset is committed.
    group: Option<String>,
    /// A compacted topic that stores the state of the operators downstream of this source, so that the state
    /// [moves with its partition](../how-to/scaling.md) from one daemon to another.
    #[schemars(extend("x-fixed" = true))]
    state_topic: Option<String>,
    /// Where a partition with no stored or committed offset is read from: `beginning`, `end` or a time. Default: beginning.
    start: Option<String>,
    /// With `end`, the source stops at the end offset that each partition had when the source started. Without it, the
    /// source keeps reading.
    until: Option<Until>,
    #[serde(flatten)]
    client: ClientOptions,
    #[serde(flatten)]
    decoding: DecodingOptions<MessageCodec>,
    #[serde(flatten)]
    schemas: SchemaOptions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Until {
    End,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        let has_group = options.get("group").is_some();
        match (options.get("topics"), options.get("topic_pattern")) {
            (None, None) => return Err(Invalid::new("", "the option `topics` or `topic_pattern` is required")),
            (Some(_), Some(_)) => {
                return Err(Invalid::new("topic_pattern", "takes the place of `topics`, so give only one"));
            }
            _ => {}
        }
        Ok(NodeShape {
            has_state_topic: options.get("state_topic").is_some(),
            acknowledges: has_group,
            shares_progress: has_group,
            ..NodeShape::source(options.get("until").is_some())
        })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        context.stats.dropped("expired");
        let subscription = self.subscription()?;
        self.check_state_topic(&subscription)?;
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
        let queue_size = self.client.property("queued.max.messages.kbytes").map(String::from);
        let defaults = [DEFAULTS, if is_classic { CLASSIC_GROUP_DEFAULTS } else { &[] }].concat();
        let mut connection = self.client.build::<BaseConsumer>(context, &defaults)?;
        let config = &mut connection.config;
        config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        // The client needs a group name even without a group. It never joins or commits under the placeholder.
        config.set("group.id", self.group.as_deref().unwrap_or("headgate-ungrouped"));
        if self.state_topic.is_some() {
            connection.check_transactional()?;
            // Each partition has a consumer of its own.
            connection.config.set("queued.max.messages.kbytes", queue_size.as_deref().unwrap_or("4096"));
        }
        let schemas = self.schemas.build(self.decoding.codec(), Role::Source, context)?;
        if schemas.value.is_some() && self.decoding.has_encoding() {
            return Err(Invalid::new("encoding", "applies only to a codec that reads text"));
        }
        let mut decoding = self.decoding.build(context)?;
        if schemas.value.is_some() {
            decoding.codec = Codec::Bytes;
        }
        Ok(Runnable::Source(Arc::new(KafkaSource {
            connection,
            names_member,
            query_timeout: QUERY_TIMEOUT + Duration::from_millis(fetch_wait.unwrap_or(0).into()),
            subscription,
            group: self.group,
            state_topic: self.state_topic,
            start: KafkaStart::parse(self.start.as_deref())?,
            stops_at_end: self.until.is_some(),
            decoding,
            schemas,
        })))
    }
}

impl SourceOptions {
    fn subscription(&self) -> Result<Subscription, Invalid> {
        if let Some(pattern) = &self.topic_pattern {
            // The pattern is first compiled alone, so that an error shows only what was written.
            let whole = regex::Regex::new(pattern).and_then(|_| regex::Regex::new(&format!("^(?:{pattern})$")));
            return whole.map(Subscription::Pattern).map_err(|error| Invalid::new("topic_pattern", error));
        }
        let mut topics = self.topics.clone().unwrap_or_default();
        for topic in &topics {
            check_topic("topics", topic)?;
        }
        topics.sort();
        topics.dedup();
        Ok(Subscription::Names(topics))
    }

    fn check_state_topic(&self, subscription: &Subscription) -> Result<(), Invalid> {
        let Some(name) = &self.state_topic else { return Ok(()) };
        let why = match subscription {
            _ if self.group.is_none() => "needs a `group`",
            _ if self.until.is_some() => "cannot go with `until`, since a partition's input never ends for the group",
            Subscription::Names(topics) if topics.contains(name) => "must not be the topic that is read",
            Subscription::Names(topics) if topics.len() == 1 => return check_topic("state_topic", name),
            _ => {
                "needs exactly one topic in `topics`, because the state topic has one partition for each partition \
                of that topic"
            }
        };
        Err(Invalid::new("state_topic", why))
    }
}

struct KafkaSource {
    connection: Connection,
    /// The source may give itself a `group.instance.id`.
    names_member: bool,
    query_timeout: Duration,
    subscription: Subscription,
    group: Option<String>,
    state_topic: Option<String>,
    start: KafkaStart,
    stops_at_end: bool,
    decoding: Decoding,
    schemas: Schemas,
}

impl Source for KafkaSource {
    fn reserve(&self) -> Result<(), String> {
        self.schemas.open().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn topics(&self) -> &[String] {
        if let Subscription::Names(names) = &self.subscription { names } else { &[] }
    }

    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.decoding).filter(|_| self.schemas.value.is_none() && matches!(self.schemas.key, KeyFormat::Text))
    }

    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        if self.state_topic.is_some() {
            return Err(
                "its offsets belong to the state in its `state_topic`; use a new group and a new state topic".into()
            );
        }
        control::positions_at(&self.connection, &self.subscription, self.group.is_some(), to)
    }

    fn publish(&self, records: &[ControlRecord]) -> Result<(), String> {
        match self.topics() {
            _ if self.decoding.codec != Codec::Json => Err("it does not read JSON".into()),
            [topic] => control::publish(&self.connection, topic, records),
            _ => Err("it reads several topics, so the one to write to is not known".into()),
        }
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        if let (Some(state_topic), Some(group), [topic]) = (&self.state_topic, &self.group, self.topics()) {
            let KafkaSource { connection, start, decoding, schemas, names_member, .. } = self;
            let setup = LeasedSetup {
                connection,
                topic,
                state_topic,
                group,
                start: *start,
                decoding,
                schemas,
                names_member: *names_member,
            };
            return Ok(leased::run(setup, &**context)?);
        }
        while self.read(context)? == Ending::NeedsNewClient && context.sleep(POLL_INTERVAL) {}
        Ok(())
    }
}

impl KafkaSource {
    /// Reads with one client.
    fn read(&self, context: &Arc<dyn SourceContext>) -> Result<Ending, String> {
        let signature = Signature::of(&**context).filter(|_| self.group.is_some());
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
        let (subscription, stops_at_end) = (&self.subscription, self.stops_at_end);
        let decoding = RecordDecoding::open(&self.decoding, &self.schemas)?;
        let ending = Reader { client: &client, subscription, topics, decoding, stops_at_end }.run();
        context.stats().set_warning(None);
        let ending = ending?;
        if ending == Ending::Done {
            context.end();
            if self.group.is_some() {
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
            has_group: self.group.is_some(),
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
            let fetched = self.subscription.fetch(client, Duration::from_secs(seconds));
            serve_callbacks(client);
            why = match fetched {
                Ok(topics) if topics.leaders.is_empty() => {
                    topics.refusal().unwrap_or_else(|| "no topic matches `topic_pattern`".into())
                }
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
