//! Kafka, through librdkafka.

mod client;
mod membership;
mod progress;
mod records;
mod sink;
mod source;

pub(crate) use records::expects_panic;
pub(crate) use sink::SinkOptions;
pub(crate) use source::SourceOptions;
