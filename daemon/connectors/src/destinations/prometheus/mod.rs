//! Series on the daemon's `/metrics`, made from events.

mod metric;
mod page;
mod series;
mod sink;

pub use page::write_series;
pub use sink::SinkOptions;
