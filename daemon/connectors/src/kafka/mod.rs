//! Kafka, through librdkafka.

mod client;
mod membership;
mod progress;
mod records;
mod resume;
mod sink;
mod source;

pub use records::expects_panic;
pub use sink::SinkOptions;
pub use source::SourceOptions;
