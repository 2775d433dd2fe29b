//! Where a partition is read from, given the offset in the store and the one that its group has committed.

use serde::{Deserialize, Serialize};

use super::identity::TopicIdentity;
use headgate_model::node::{Positions, SourceContext};

/// The position under which a source keeps the random id of its store.
pub const STORE_ID: &str = "kafka-store-id";

/// A source's position in one partition. Its serde form is part of the store's format.
#[derive(Deserialize, Serialize)]
pub(super) struct PartitionOffset {
    pub next: i64,
    pub latest_timestamp: Option<i64>,
    /// The group's committed offset at the time of a reset. It is ignored until a commit has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored_commit: Option<i64>,
    #[serde(flatten)]
    pub identity: TopicIdentity,
}

impl PartitionOffset {
    pub fn key(topic: &str, partition: i32) -> String {
        format!("kafka:{topic}:{partition}")
    }

    pub fn stored(positions: &Positions, topic: &str, partition: i32) -> Option<PartitionOffset> {
        serde_json::from_str(positions.get(&PartitionOffset::key(topic, partition))?).ok()
    }

    /// Whether a position under this topic's name belongs to another topic.
    pub fn has_other_topic(positions: &Positions, topic: &str, identity: &TopicIdentity) -> bool {
        let prefix = format!("kafka:{topic}:");
        let of_topic = positions.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let mut stored = of_topic.filter_map(|(_, text)| serde_json::from_str::<PartitionOffset>(text).ok());
        stored.any(|stored| stored.identity.differs_from(identity))
    }
}

/// What a source writes in the metadata of its commits, so that it can tell them from those of other daemons.
#[derive(Clone)]
pub(super) struct Signature {
    /// Stays the same when the store moves to another machine.
    store_id: String,
    /// Stays the same when the store is lost.
    location: String,
}

impl Signature {
    /// `None` without a store.
    pub fn of(context: &dyn SourceContext) -> Option<Signature> {
        let location = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(context.location()?.as_bytes()));
        let store_id = context.positions().remove(STORE_ID).unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        Some(Signature { store_id, location })
    }

    pub fn position(&self) -> (String, Option<String>) {
        (STORE_ID.into(), Some(self.store_id.clone()))
    }

    pub fn metadata(&self) -> String {
        format!("headgate {} {}", self.store_id, self.location)
    }

    pub fn has_signed(&self, metadata: &str) -> bool {
        let words: Vec<_> = metadata.split(' ').collect();
        matches!(words[..], ["headgate", store_id, location, ..] if store_id == self.store_id || location == self.location)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Commit {
    pub offset: i64,
    pub is_own: bool,
}

impl Commit {
    /// `None` for a commit that was meant for an earlier topic of the same name.
    pub fn read(offset: i64, metadata: &str, topic: &TopicIdentity, signature: Option<&Signature>) -> Option<Commit> {
        let meant_for = TopicIdentity::read_from(metadata);
        let is_own = signature.is_some_and(|signature| signature.has_signed(metadata));
        if !meant_for.differs_from(topic) {
            Some(Commit { offset, is_own })
        } else if meant_for.is_in_another_cluster_than(topic) {
            // A mirroring tool has translated the offset, and has copied the metadata with it.
            Some(Commit { offset, is_own: false })
        } else {
            None
        }
    }
}

/// What is known of one partition when it is assigned.
pub(super) struct KnownOffsets {
    pub stored: Option<PartitionOffset>,
    pub commit: Option<Commit>,
    pub was_reset: bool,
    pub feeds_state: bool,
}

impl KnownOffsets {
    /// The group's offset, if the source goes by it.
    fn trusted_commit(&self) -> Option<i64> {
        let commit = self.commit.filter(|_| self.ignored_commit().is_none() && !self.is_store_behind())?;
        Some(commit.offset)
    }

    pub fn ignored_commit(&self) -> Option<i64> {
        let committed = self.commit.map(|commit| commit.offset);
        committed
            .filter(|_| self.was_reset || self.stored.as_ref().is_some_and(|stored| stored.ignored_commit == committed))
    }

    /// A source commits only what its store has. So if its own commit is ahead, the store has been restored or lost,
    /// and the state in it has not seen the records in between.
    pub fn is_store_behind(&self) -> bool {
        let is_ahead =
            |commit: Commit| commit.is_own && self.stored.as_ref().is_none_or(|stored| stored.next < commit.offset);
        self.feeds_state && self.ignored_commit().is_none() && self.commit.is_some_and(is_ahead)
    }

    /// The offset to go on from. `None` if the source's `start` option decides.
    pub fn next(&self) -> Option<i64> {
        self.stored.as_ref().map(|stored| stored.next).max(self.trusted_commit())
    }
}
