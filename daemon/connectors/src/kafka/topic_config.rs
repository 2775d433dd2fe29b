//! The settings of a topic that make its brokers refuse records. Knowing them keeps a refusal from taking a whole batch.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct TopicConfig {
    /// `max.message.bytes`, which limits a whole batch.
    pub max_batch_size: Option<u64>,
    pub is_compacted: bool,
}

impl TopicConfig {
    /// `None` if the brokers do not tell. They may be down, or the user may lack the right to ask.
    pub fn fetch(config: &ClientConfig, topic: &str) -> Option<TopicConfig> {
        let admin: AdminClient<DefaultClientContext> =
            config.clone().set("allow.auto.create.topics", "false").set("enable.idempotence", "false").create().ok()?;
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
        })
    }
}
