//! A Kafka to test against: the broker in `KAFKA_BROKERS`, or else librdkafka's mock cluster.

use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Message, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{Value, between_spawns, pause, succeed, until};

const WAIT: Duration = Duration::from_secs(60);
const PROBE: Duration = Duration::from_secs(2);

/// A test that restarts the real broker has it to itself.
static BROKER: RwLock<()> = RwLock::new(());

pub struct Kafka {
    pub brokers: String,
    pub producer: BaseProducer,
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
    _turn: (Option<RwLockReadGuard<'static, ()>>, Option<RwLockWriteGuard<'static, ()>>),
}

impl Kafka {
    pub fn shared() -> Kafka {
        Kafka::connect(std::env::var("KAFKA_BROKERS").ok(), false)
    }

    pub fn exclusive() -> Kafka {
        Kafka::connect(std::env::var("KAFKA_BROKERS").ok(), true)
    }

    /// A mock cluster of its own, even if there is a real broker.
    pub fn mock() -> Kafka {
        Kafka::connect(None, false)
    }

    fn connect(real: Option<String>, is_exclusive: bool) -> Kafka {
        let write =
            (real.is_some() && is_exclusive).then(|| BROKER.write().unwrap_or_else(|poisoned| poisoned.into_inner()));
        let read =
            (real.is_some() && !is_exclusive).then(|| BROKER.read().unwrap_or_else(|poisoned| poisoned.into_inner()));
        let mock = real.is_none().then(|| MockCluster::new(1).unwrap());
        let brokers = real.unwrap_or_else(|| mock.as_ref().unwrap().bootstrap_servers());
        let producer = config(&brokers).set("enable.idempotence", "true").create().unwrap();
        Kafka { brokers, producer, mock, _turn: (read, write) }
    }

    pub fn config(&self) -> ClientConfig {
        config(&self.brokers)
    }

    pub fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[])
    }

    /// Only the real broker takes settings.
    pub fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let name = format!("t{:016x}", fastrand::u64(..));
        self.create(&name, partitions, settings);
        name
    }

    pub fn create(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        if let Some(mock) = &self.mock {
            return mock.create_topic(name, partitions, 1).unwrap();
        }
        let topic =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) };
        block_on(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        // A client that asks before the broker knows the topic remembers the refusal, and waits out its whole
        // timeout. So each try has a new client and little time, and the shared producer never asks too early.
        until(|| {
            let probe: BaseProducer = self.config().set("allow.auto.create.topics", "false").create().unwrap();
            (0..partitions).all(|number| probe.client().fetch_watermarks(name, number, PROBE).is_ok())
        });
    }

    /// Deletes a topic and makes it anew. The producer is replaced too, since it would remember the old topic.
    pub fn recreate(&mut self, name: &str, partitions: i32) {
        self.producer = self.config().set("enable.idempotence", "true").create().unwrap();
        block_on(self.admin().delete_topics(&[name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.create(name, partitions, &[]);
    }

    /// Replaces the settings of a topic.
    pub fn alter(&self, topic: &str, name: &str, value: &str) {
        let admin = self.admin();
        let resource = ResourceSpecifier::Topic(topic);
        let change = AlterConfig::new(resource).set(name, value);
        block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        until(|| {
            let described = block_on(admin.describe_configs([&resource], &AdminOptions::new())).unwrap().remove(0);
            described.unwrap().get(name).unwrap().value.as_deref() == Some(value)
        });
    }

    /// Deletes the records of partition 0 before this offset.
    pub fn expire(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// One record for each line.
    pub fn send(&self, topic: &str, partition: i32, lines: &str) {
        for line in lines.lines() {
            self.producer.send(BaseRecord::<(), _>::to(topic).partition(partition).payload(line)).unwrap();
        }
        self.flush();
    }

    pub fn flush(&self) {
        until(|| {
            self.producer.poll(Duration::from_millis(5));
            self.producer.in_flight_count() == 0
        });
    }

    /// All records of partition 0, once there are this many.
    #[track_caller]
    pub fn records(&self, topic: &str, count: usize) -> Vec<OwnedMessage> {
        let mut end = 0;
        until(|| {
            end = self.producer.client().fetch_watermarks(topic, 0, PROBE).map_or(0, |(_, end)| end as usize);
            end >= count
        });
        let (consumer, mut start) = (self.consumer("reader"), TopicPartitionList::new());
        start.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();
        std::iter::from_fn(|| consumer.poll(WAIT)).flatten().map(|message| message.detach()).take(end).collect()
    }

    #[track_caller]
    pub fn events(&self, topic: &str, count: usize) -> Vec<Value> {
        self.records(topic, count)
            .iter()
            .map(|record| serde_json::from_slice(record.payload().unwrap()).unwrap())
            .collect()
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        self.config()
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "50")
            .create()
            .unwrap()
    }

    /// Gives the committed offsets of the group that has the topic's name, with 0 for none.
    pub fn commits(&self, topic: &str, partitions: i32) -> impl Fn() -> Vec<i64> + use<> {
        let (consumer, mut list) = (self.consumer(topic), TopicPartitionList::new());
        list.add_partition_range(topic, 0, partitions - 1);
        move || {
            let found = std::iter::repeat_with(|| consumer.committed_offsets(list.clone(), WAIT))
                .take(5)
                .flatten()
                .next()
                .unwrap();
            found.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0)).collect()
        }
    }

    /// Takes the broker away, by SIGKILL if it is the real one, while `meanwhile` runs.
    pub fn outage(&self, meanwhile: impl FnOnce()) {
        let script =
            |verb| succeed(std::process::Command::new(std::env::var("KAFKA_SCRIPT").expect("KAFKA_SCRIPT")).arg(verb));
        self.mock.as_ref().map_or_else(|| drop(script("stop")), |mock| between_spawns(|| mock.broker_down(1).unwrap()));
        meanwhile();
        pause(100);
        self.mock.as_ref().map_or_else(|| drop(script("restart")), |mock| mock.broker_up(1).unwrap());
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "200");
    config
}
