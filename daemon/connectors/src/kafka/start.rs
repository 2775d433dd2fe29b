//! The source's `start`, which may be a time.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use headgate_data::event::time::{self, MILLISECOND, Micros};
use headgate_model::node::{Invalid, Start};

#[derive(Clone, Copy)]
pub(super) enum KafkaStart {
    Edge(Start),
    Time(Micros),
}

impl KafkaStart {
    pub fn parse(text: Option<&str>) -> Result<KafkaStart, Invalid> {
        match text {
            None | Some("beginning") => Ok(KafkaStart::Edge(Start::Beginning)),
            Some("end") => Ok(KafkaStart::Edge(Start::End)),
            Some(text) => time::parse(text).map(KafkaStart::Time).ok_or_else(|| {
                Invalid::new("start", "expected `beginning`, `end`, or a time such as 2026-01-01T00:00:00Z")
            }),
        }
    }

    /// Where a partition begins that has no offset in [`KafkaStart::offsets`].
    pub fn edge(self) -> Start {
        if let KafkaStart::Edge(edge) = self { edge } else { Start::End }
    }

    pub fn is_beginning(self) -> bool {
        self.edge() == Start::Beginning
    }

    /// For a time: the offset of each partition's first record at or after it, where there is one.
    pub fn offsets(
        self,
        client: &BaseConsumer<impl ConsumerContext>,
        partitions: &TopicPartitionList,
        timeout: Duration,
    ) -> KafkaResult<TopicPartitionList> {
        let KafkaStart::Time(time) = self else { return Ok(TopicPartitionList::new()) };
        let mut wanted = partitions.clone();
        wanted.set_all_offsets(Offset::Offset((time / MILLISECOND).max(0)))?;
        let found = client.offsets_for_times(wanted, timeout)?;
        found.elements().iter().try_for_each(|element| element.error())?;
        Ok(found)
    }
}
