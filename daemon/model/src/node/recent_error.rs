//! One of the last events that have left by a node's `err` port. They are kept in memory whatever that port is linked to.

use headgate_data::event::time::Micros;
use headgate_data::event::{Event, json};

const MAX_LENGTH: usize = 1_000;

#[derive(Clone)]
pub struct RecentError {
    pub time: Micros,
    pub error: String,
    /// The file and line, or the like, that the event came from.
    pub place: Option<String>,
    /// The start of the event or the record that has failed.
    pub input: String,
}

impl RecentError {
    /// How many a node keeps.
    pub const KEPT: usize = 10;

    pub fn of(event: Event, time: Micros) -> RecentError {
        let start = |value: Option<&[u8]>| {
            let text = json::as_text(value.unwrap_or_default());
            text[..text.floor_char_boundary(MAX_LENGTH)].to_owned()
        };
        let input = ["event", "raw", "raw_base64"].into_iter().find_map(|name| event.field(name));
        RecentError { time, error: start(event.field("error")), place: event.place(), input: start(input) }
    }
}
