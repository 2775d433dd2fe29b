//! Two facts that the client gives only in its log. The blackbox tests fail if a new version words them differently.
//!
//! The client queues a log line ahead of all records that wait to be polled, so a notice comes before the records that
//! it concerns.

/// The value of the `debug` property under which the client logs topic ids.
pub(super) const DEBUG_CONTEXT: &str = "metadata";
/// What a broker without topic ids reports.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub(super) enum Notice<'a> {
    /// The client has learned a topic's id, or a new one. It would go on at its old offsets in a new topic.
    TopicId { topic: &'a str, id: &'a str },
    /// The broker does not have the offset that the client asked for, so the client has gone to the first offset.
    OutOfRange { topic: &'a str, partition: i32 },
}

impl Notice<'_> {
    pub fn parse<'a>(facility: &str, line: &'a str) -> Option<Notice<'a>> {
        match facility {
            // [thrd:main]: Topic NAME changed id from OLD to NEW
            "METADATA" => {
                let (before, ids) = line.split_once(" changed id from ")?;
                let id = ids.rsplit(' ').next().filter(|&id| id != NO_TOPIC_ID)?;
                Some(Notice::TopicId { topic: before.rsplit(' ').next()?, id })
            }
            // [thrd:main]: NAME [NUMBER]: offset reset (at …) to …: Broker: Offset out of range
            "OFFSET" if line.ends_with("Offset out of range") || line.contains("log truncation") => {
                let (before, _) = line.split_once("]: offset reset (")?;
                let (before, partition) = before.rsplit_once(" [")?;
                Some(Notice::OutOfRange { topic: before.rsplit(' ').next()?, partition: partition.parse().ok()? })
            }
            _ => None,
        }
    }
}
