//! What the source and the sink share: how a client is configured, and how it reports errors.

use std::path::PathBuf;

use indexmap::IndexMap;
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::{FromClientConfig, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::time;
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
    ("transactional.id", "Headgate sets it itself, for `delivery: exactly_once` and for `state_topic`"),
    ("plugin.library.paths", "it loads code"),
    ("sasl.kerberos.kinit.cmd", "it runs a command"),
];
/// The client asks for a token again after four fifths of this time. The broker goes by the token's real expiry.
const TOKEN_LIFETIME_MS: i64 = 30_000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ClientOptions {
    /// The bootstrap brokers: one `host:port`, several separated by commas, or a list.
    #[schemars(length(min = 1))]
    brokers: Vec<String>,
    /// librdkafka properties, such as `security.protocol` and `compression.type`.
    properties: Option<IndexMap<String, String>>,
    /// A file with the token for `sasl.mechanism: OAUTHBEARER`. It is read again twice a minute.
    oauth_token_file: Option<String>,
}

/// What a client is made from.
pub(super) struct Connection {
    pub config: ClientConfig,
    pub token_file: TokenFile,
}

impl Connection {
    /// What to make a further client from, beside the node's main one.
    pub fn for_helper(&self) -> (ClientConfig, QuietCallbacks) {
        let mut config = self.config.clone();
        config.remove("debug").remove("group.instance.id").remove("statistics.interval.ms");
        let (failure, last_error) = Default::default();
        (config, QuietCallbacks { token_file: self.token_file.clone(), failure, last_error })
    }

    /// Refuses properties that transactions cannot go with.
    pub fn check_transactional(&self) -> Result<(), Invalid> {
        if self.config.get("enable.idempotence").is_some_and(|value| value.trim() == "false") {
            return Err(Invalid::new("properties", "transactions need `acks: all` and `enable.idempotence`"));
        }
        Ok(())
    }
}

/// Keeps a client's errors for whoever uses it to ask for.
pub(super) struct QuietCallbacks {
    token_file: TokenFile,
    /// The first record that was not delivered: its topic, and why.
    failure: Mutex<Option<(String, RDKafkaErrorCode)>>,
    last_error: Mutex<Option<String>>,
}

impl QuietCallbacks {
    pub fn take_failure(&self) -> Option<(String, RDKafkaErrorCode)> {
        self.failure.lock().take()
    }

    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().take()
    }
}

impl ClientContext for QuietCallbacks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// The client would warn of each property that is meant for the node's main client.
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if is_informative(&error) {
            *self.last_error.lock() = Some(reason.into());
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.token_file.read()?)
    }
}

impl ConsumerContext for QuietCallbacks {}

impl ProducerContext for QuietCallbacks {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, _: usize) {
        if let Err((error, message)) = result {
            let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
            // The records that a failure takes with it are reported too, and may come first.
            let is_purged = |code| matches!(code, RDKafkaErrorCode::PurgeQueue | RDKafkaErrorCode::PurgeInflight);
            let mut failure = self.failure.lock();
            if failure.as_ref().is_none_or(|&(_, known)| is_purged(known) && !is_purged(code)) {
                *failure = Some((message.topic().into(), code));
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct TokenFile(Option<PathBuf>);

impl TokenFile {
    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub fn read(&self) -> Result<OAuthToken, String> {
        let path = self.0.as_ref().ok_or("there is no `oauth_token_file`")?;
        let token = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let lifetime_ms = time::now() / time::MILLISECOND + TOKEN_LIFETIME_MS;
        Ok(OAuthToken { token: token.trim().into(), principal_name: "headgate".into(), lifetime_ms })
    }
}

impl ClientOptions {
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.as_ref()?.get(name).map(|value| value.trim())
    }

    /// `C` is the kind of client, since a consumer and a producer refuse different properties.
    pub fn build<C: FromClientConfig>(
        self,
        context: &Context,
        defaults: &[(&str, &str)],
    ) -> Result<Connection, Invalid> {
        self.check_token()?;
        let has_properties = self.properties.is_some();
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
        if has_properties {
            try_client::<C>(config.clone())?;
        }
        trust_the_system(&mut config, |name| std::env::var_os(name).is_some());
        Ok(Connection { config, token_file: TokenFile(self.oauth_token_file.map(|path| context.folder.join(path))) })
    }

    fn check_token(&self) -> Result<(), Invalid> {
        let uses_sasl = self.property("security.protocol").is_some_and(|name| name.to_lowercase().starts_with("sasl"));
        let mechanism = self.property("sasl.mechanism").or(self.property("sasl.mechanisms")).unwrap_or("GSSAPI");
        let needs_token = uses_sasl && mechanism == "OAUTHBEARER";
        let makes_token = self.property("enable.sasl.oauthbearer.unsecure.jwt").is_some();
        if uses_sasl && mechanism == "GSSAPI" {
            let why =
                "Kerberos is not built in; set `sasl.mechanism` to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";
            Err(Invalid::new("properties", why))
        } else if needs_token && !makes_token && self.oauth_token_file.is_none() {
            Err(Invalid::new("properties", "OAUTHBEARER needs a token; set `oauth_token_file`"))
        } else if !needs_token && self.oauth_token_file.is_some() {
            Err(Invalid::new(
                "oauth_token_file",
                "needs `sasl.mechanism: OAUTHBEARER` and a `security.protocol` with SASL",
            ))
        } else {
            Ok(())
        }
    }
}

/// The OpenSSL that is built in does not know where this system keeps its authorities, unless the environment tells it.
fn trust_the_system(config: &mut ClientConfig, is_in_environment: impl Fn(&str) -> bool) {
    let is_chosen = config.get("ssl.ca.location").or(config.get("ssl.ca.pem")).is_some();
    if !is_chosen && !is_in_environment("SSL_CERT_FILE") && !is_in_environment("SSL_CERT_DIR") {
        config.set("ssl.ca.location", "probe");
    }
}

/// The library checks properties against each other only when it makes a client. One without brokers connects nowhere.
fn try_client<C: FromClientConfig>(mut config: ClientConfig) -> Result<(), Invalid> {
    // Checking a file must not load code.
    if config.get("ssl.engine.location").or(config.get("ssl.providers")).is_some() {
        return Ok(());
    }
    config.remove("bootstrap.servers").set("log_level", "0").set_log_level(RDKafkaLogLevel::Emerg);
    config.create::<C>().map(drop).map_err(|error| Invalid::new("properties", explain(&error)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_authorities_are_trusted_unless_others_are_named() {
        for (property, variable, location) in [
            ("client.id", "HOME", Some("probe")),
            ("ssl.ca.location", "HOME", Some("own")),
            ("ssl.ca.pem", "HOME", None),
            ("client.id", "SSL_CERT_FILE", None),
            ("client.id", "SSL_CERT_DIR", None),
        ] {
            let mut config = ClientConfig::new();
            trust_the_system(config.set(property, "own"), |name| name == variable);
            assert_eq!(config.get("ssl.ca.location"), location, "{property}, {variable}");
        }
    }
}
