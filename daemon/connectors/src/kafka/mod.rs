//! Kafka, through librdkafka.

mod changelog;
mod client;
mod cluster;
mod control;
mod detached;
mod exactly_once;
mod identity;
mod leased;
mod membership;
mod notices;
mod partition;
mod producer;
mod progress;
mod reader;
mod record_format;
mod records;
mod reports;
mod resume;
mod sender;
mod sink;
mod sink_setup;
mod source;
mod staged;
mod start;
mod topic_config;
mod topic_template;
mod transaction;
mod written;

pub use resume::STORE_ID;
pub use sink::SinkOptions;
pub use source::SourceOptions;
