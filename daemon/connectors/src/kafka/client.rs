//! What the source and the sink share: how a client is configured, and how it reports errors.

use indexmap::IndexMap;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use schemars::JsonSchema;
use serde::Deserialize;

use headgate_model::node::{Context, Invalid};

/// Properties that would break the delivery promise, or run code that the file does not show.
const RESERVED: [(&str, &str); 11] = [
    ("bootstrap.servers", "use `brokers`"),
    ("metadata.broker.list", "use `brokers`"),
    ("group.id", "use `group`"),
    ("auto.offset.reset", "use `start`"),
    ("enable.auto.commit", "offsets are committed once the sinks have confirmed"),
    ("enable.auto.offset.store", "offsets are committed once the sinks have confirmed"),
    ("enable.partition.eof", "the source needs it to tell when it has caught up"),
    ("delivery.report.only.error", "only a delivery report confirms an event"),
    ("transactional.id", "transactions are not used"),
    ("plugin.library.paths", "it loads code"),
    ("sasl.kerberos.kinit.cmd", "it runs a command"),
];

#[derive(Deserialize, JsonSchema)]
pub(super) struct ClientOptions {
    /// `host:port`, several of those with commas between, or a list.
    #[schemars(length(min = 1))]
    brokers: Vec<String>,
    /// librdkafka properties, such as `security.protocol` and `compression.type`.
    properties: Option<IndexMap<String, String>>,
}

impl ClientOptions {
    pub fn build(self, context: &Context, defaults: &[(&str, &str)]) -> Result<ClientConfig, Invalid> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers.join(",")).set("client.id", "headgate");
        config.set("socket.keepalive.enable", "true").set("reconnect.backoff.max.ms", "2000");
        config.set_log_level(RDKafkaLogLevel::Warning);
        for &(name, value) in defaults {
            config.set(name, value);
        }
        for (name, mut value) in self.properties.unwrap_or_default() {
            if let Some((_, why)) = RESERVED.iter().find(|(reserved, _)| name.trim_start_matches("topic.") == *reserved)
            {
                return Err(Invalid::new("properties", format!("`{name}` cannot be set: {why}")));
            }
            if name.ends_with("acks") && value.trim() == "0" {
                return Err(Invalid::new("properties", "with `acks: 0` the broker would confirm nothing"));
            }
            if name.ends_with("acks") && value.trim() == "1" {
                config.set("enable.idempotence", "false");
            }
            if name.ends_with(".location") && value != "probe" {
                value = context.folder.join(value).to_string_lossy().into();
            }
            config.set(name, value);
        }
        config.create_native_config().map_err(|error| Invalid::new("properties", explain(&error)))?;
        Ok(config)
    }
}

/// The library's own wording would repeat a property's value, which may be a password.
pub(super) fn explain(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => why.clone(),
        other => other.rdkafka_error_code().map_or_else(|| other.to_string(), |code| code.to_string()),
    }
}

/// Whether an error from the client's callback says anything that the one before it did not.
pub(super) fn is_informative(error: &KafkaError) -> bool {
    !matches!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF))
}

pub(super) fn check_topic(option: &'static str, name: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..250).contains(&name.len()) && name != "." && name != ".." {
        Ok(())
    } else {
        Err(Invalid::new(option, "a topic's name has 1 to 249 ASCII letters, digits, `.`, `_` and `-`"))
    }
}
