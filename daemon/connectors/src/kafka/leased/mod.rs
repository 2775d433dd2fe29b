//! A source with a `state_topic`.
//!
//! One consumer is the member of the group, and only learns which partitions are this daemon's. Each of those gets a
//! *task*: a thread with a consumer and a transactional producer of its own. The producer's id names the partition, so
//! Kafka fences the last owner as soon as a task begins, whatever that owner still believes. Only then does the task read
//! the partition's state and offset, which can therefore no longer change behind it.
//!
//! | Part | Job |
//! |---|---|
//! | `member` | Starts and ends tasks as the group rebalances |
//! | `task` | Restores one partition, reads it, and commits what each checkpoint covers |
//! | `state_topic` | Makes and checks the topic, and reads a partition of it |
//! | `sink` | Hands an exactly-once sink's records to the tasks |

mod member;
mod setup;
mod sink;
mod state_topic;
mod task;

pub(super) use member::run;
pub(super) use setup::LeasedSetup;
pub(super) use sink::LeasedSink;
