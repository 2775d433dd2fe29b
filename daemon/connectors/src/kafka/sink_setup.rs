//! What the sink's three ways of delivering have in common.

use super::client::Connection;
use super::record_format::RecordFormat;
use super::staged::RecordStager;
use super::topic_config::TopicConfig;
use headgate_model::node::SinkContext;

/// The client's own default for `message.max.bytes`.
const MAX_RECORD_SIZE: usize = 1_000_000;

pub(super) struct SinkSetup {
    pub connection: Connection,
    pub format: RecordFormat,
}

impl SinkSetup {
    /// Asks the brokers. Nothing is known of a topic that they do not describe, or that a template chooses.
    pub fn topic_config(&self) -> TopicConfig {
        self.format.topic.constant().and_then(|name| TopicConfig::fetch(&self.connection, name)).unwrap_or_default()
    }

    pub fn stager<'a>(&'a self, context: &'a dyn SinkContext) -> Result<RecordStager<'a>, String> {
        let max_size = self.connection.config.get("message.max.bytes").and_then(|size| size.trim().parse().ok());
        let (writer, max_size) = (self.format.writer(context)?, max_size.unwrap_or(MAX_RECORD_SIZE));
        Ok(RecordStager { writer, topic: self.topic_config(), max_size })
    }
}
