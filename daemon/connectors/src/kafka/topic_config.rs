//! The settings of a topic that make its brokers refuse records. Knowing them keeps a refusal from taking a whole batch.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;

use super::client::{Connection, explain};

const TIMEOUT: Duration = Duration::from_secs(2);
/// The client's own default for `batch.size`.
const BATCH_SIZE: u64 = 1_000_000;

pub(super) fn admin_client(connection: &Connection) -> Result<AdminClient<DefaultClientContext>, String> {
    if connection.token_file.is_set() {
        return Err("the library's admin client cannot be given a token".into());
    }
    let (mut config, _) = connection.for_helper();
    config.set("allow.auto.create.topics", "false").set("enable.idempotence", "false").remove("group.protocol");
    // It would warn of each property that is meant for the node's main client.
    config.set("log_level", "0").set_log_level(RDKafkaLogLevel::Emerg);
    config.create().map_err(|error| explain(&error))
}

#[derive(Default)]
pub(super) struct TopicConfig {
    /// `max.message.bytes`, which limits a whole batch.
    pub max_batch_size: Option<u64>,
    pub is_compacted: bool,
    /// The topic deletes records for their age or its size.
    pub deletes: bool,
}

impl TopicConfig {
    /// `None` if the brokers do not tell. They may be down, or the user may lack the right to ask.
    pub fn fetch(connection: &Connection, topic: &str) -> Option<TopicConfig> {
        let admin = admin_client(connection).ok()?;
        // The client would otherwise wait for a controller, which not every service names.
        let broker = admin.inner().fetch_metadata(Some(topic), TIMEOUT).ok()?.brokers().first()?.id();
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).broker_id(broker);
        let runtime = tokio::runtime::Builder::new_current_thread().build().ok()?;
        let answers = runtime.block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        let described = answers.ok()?.pop()?.ok()?;
        let value = |name| described.get(name)?.value.as_deref();
        Some(TopicConfig {
            max_batch_size: value("max.message.bytes").and_then(|size| size.parse().ok()),
            is_compacted: value("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            deletes: value("cleanup.policy").is_some_and(|policy| policy.contains("delete")),
        })
    }

    /// Has a client make batches that the topic can take.
    pub fn fit(&self, config: &mut ClientConfig) {
        let batch_size = config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(BATCH_SIZE);
        if let Some(limit) = self.max_batch_size.filter(|limit| (1..batch_size).contains(limit)) {
            config.set("batch.size", limit.to_string());
        }
    }
}
