//! Tells a topic from another of the same name, whose offsets mean other records.

use serde::{Deserialize, Serialize};

/// Either id may be unknown, since old brokers have none. Its serde form is part of the store's format.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct TopicIdentity {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
}

impl TopicIdentity {
    /// Whether the two are known to be different topics.
    pub fn differs_from(&self, other: &TopicIdentity) -> bool {
        match (&self.topic_id, &other.topic_id) {
            (Some(own), Some(other)) => own != other,
            _ => self.is_in_another_cluster_than(other),
        }
    }

    pub fn is_in_another_cluster_than(&self, other: &TopicIdentity) -> bool {
        matches!((&self.cluster_id, &other.cluster_id), (Some(own), Some(other)) if own != other)
    }

    /// Takes the ids that are unknown here from an earlier record of the same topic.
    pub fn or(self, earlier: TopicIdentity) -> TopicIdentity {
        TopicIdentity {
            cluster_id: self.cluster_id.or(earlier.cluster_id),
            topic_id: self.topic_id.or(earlier.topic_id),
        }
    }

    /// Adds the ids to the metadata of a commit.
    pub fn write_to(&self, metadata: &mut String) {
        for (prefix, id) in [(" cluster=", &self.cluster_id), (" topic=", &self.topic_id)] {
            if let Some(id) = id {
                metadata.push_str(prefix);
                metadata.push_str(id);
            }
        }
    }

    /// The ids in the metadata of a commit. Those of other programs have none.
    pub fn read_from(metadata: &str) -> TopicIdentity {
        let words = metadata.strip_prefix("headgate ").unwrap_or_default().split(' ');
        let find = |prefix| words.clone().find_map(|word| word.strip_prefix(prefix)).map(String::from);
        TopicIdentity { cluster_id: find("cluster="), topic_id: find("topic=") }
    }
}
