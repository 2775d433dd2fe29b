//! Kafka, through librdkafka.

mod changelog;
mod client;
mod cluster;
mod control;
mod identity;
mod membership;
mod notices;
mod partition;
mod producer;
mod progress;
mod reader;
mod records;
mod reports;
mod resume;
mod sender;
mod sink;
mod source;
mod topic_config;
mod topic_template;
mod written;

pub use records::expects_panic;
pub use resume::STORE_ID;
pub use sink::SinkOptions;
pub use source::SourceOptions;
