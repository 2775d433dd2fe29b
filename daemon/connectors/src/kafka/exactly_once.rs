//! Kafka as an outbox's destination. The marker is the metadata of an offset, which each transaction commits to a group
//! that has no members. An offset needs a topic, so a file in the outbox says which of the sink's topics has it.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::{Offset, TopicPartitionList};

use super::client::explain;
use super::cluster::offset_in;
use super::sink_setup::SinkSetup;
use super::staged::staged_records;
use super::transaction::{TransactionalProducer, outside_consumer};
use crate::durable::replace_durably;
use crate::outbox::{Destination, Failure, Part, Session, Stager, Transaction, Transactions};
use headgate_data::event::{Batch, Builder, Provenance};
use headgate_model::node::SinkContext;

const MARKER_TOPIC: &str = "marker-topic";
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct KafkaDestination(pub SinkSetup);

fn local(error: std::io::Error) -> Failure {
    Failure::Local(format!("cannot use the outbox: {error}"))
}

impl Destination for KafkaDestination {
    const LAYOUT: u8 = 1;

    fn reserve(&self) -> Result<(), String> {
        self.0.format.schemas.open().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn takes_row_kinds(&self) -> bool {
        self.0.format.takes_row_kinds()
    }

    fn stager<'a>(&'a self, context: &'a dyn SinkContext) -> Result<Box<dyn Stager + 'a>, String> {
        Ok(Box::new(self.0.stager(context)?))
    }

    /// The events are gone by now, so each record's value stands for its event.
    fn events(part: &Part) -> Result<Batch, Failure> {
        let mut events = Builder::default();
        for record in staged_records(&part.payload).take(part.items.end).skip(part.items.start) {
            let value = record.payload.unwrap_or_default();
            if events.push_json(value, Provenance::NOWHERE).is_err() {
                events.push_opaque(value, Provenance::NOWHERE);
            }
        }
        Ok(events.finish(Arc::default()))
    }

    fn connect<'a>(&'a self, session: &'a Session) -> Result<(Box<dyn Transactions + 'a>, Option<String>), Failure> {
        let (setup, name) = (&self.0, format!("headgate-outbox-{}", session.id));
        let consumer = outside_consumer(&setup.connection, &name).map_err(Failure::Unknown)?;
        let group = consumer.group_metadata().ok_or_else(|| Failure::Unknown("the client has no group".into()))?;
        let topic = setup.topic_config();
        let producer =
            TransactionalProducer::connect(&setup.connection, |config| topic.fit(config), name, session.is_running)?;
        let path = session.folder.join(MARKER_TOPIC);
        let marker_topic =
            path.try_exists().and_then(|exists| exists.then(|| std::fs::read_to_string(&path)).transpose());
        let (mut marker_topic, mut marker) = (marker_topic.map_err(local)?, None);
        if let Some(topic) = &marker_topic {
            let unreadable = |error| Failure::Unknown(format!("cannot read the sink's marker: {}", explain(&error)));
            let mut wanted = TopicPartitionList::new();
            wanted.add_partition(topic, 0);
            let found = consumer.committed_offsets(wanted, QUERY_TIMEOUT).map_err(unreadable)?;
            let exists = consumer.fetch_metadata(Some(topic), QUERY_TIMEOUT).map_err(unreadable)?;
            if exists
                .topics()
                .iter()
                .all(|topic| topic.partitions().is_empty() && topic.error().is_some_and(super::cluster::is_missing))
            {
                marker_topic = None;
            } else if let Some(element) = found.find_partition(topic, 0) {
                element.error().map_err(unreadable)?;
                marker = offset_in(&found, topic, 0).map(|_| element.metadata().to_owned());
            }
        }
        Ok((Box::new(Topics { producer, group, marker_topic, session }), marker))
    }
}

struct Topics<'a> {
    producer: TransactionalProducer<'a>,
    group: ConsumerGroupMetadata,
    marker_topic: Option<String>,
    session: &'a Session<'a>,
}

impl Transactions for Topics<'_> {
    fn write(&mut self, Transaction { parts, marker, .. }: Transaction) -> Result<(), Failure> {
        let mut first_topic = None;
        for record in
            parts.iter().flat_map(|part| staged_records(&part.payload).take(part.items.end).skip(part.items.start))
        {
            first_topic.get_or_insert(record.topic);
            self.producer.send(record)?;
        }
        if self.marker_topic.is_none()
            && let Some(topic) = first_topic
        {
            replace_durably(&self.session.folder.join(MARKER_TOPIC), topic.as_bytes()).map_err(local)?;
            self.marker_topic = Some(topic.into());
        }
        let mut offsets = TopicPartitionList::new();
        let mut element = offsets.add_partition(self.marker_topic.as_deref().unwrap_or_default(), 0);
        element.set_metadata(marker);
        element.set_offset(Offset::Offset(0)).map_err(|error| Failure::Unknown(explain(&error)))?;
        self.producer.commit(&offsets, &self.group)
    }
}
