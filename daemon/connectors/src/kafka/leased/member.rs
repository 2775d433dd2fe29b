//! The member of the group, which starts and ends the tasks.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rdkafka::client::OAuthToken;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::setup::{LeasedSetup, Shared};
use super::state_topic;
use super::task::{self, Deadline};
use crate::POLL_INTERVAL;
use crate::kafka::client::{explain, is_informative};
use crate::kafka::membership::{DRAIN_TIMEOUT, REQUEST_TIMEOUT};
use headgate_model::node::{SourceContext, stats};

/// A restore that is quicker than this does not show in `status`.
const RESTORE_NOTICE_AFTER: Duration = Duration::from_secs(2);
/// The same for the wait for the first assignment.
const JOIN_NOTICE_AFTER: Duration = Duration::from_secs(5);
/// A broker can wait for a dead member until the rebalance times out, which by default takes 5 minutes. This member is
/// away from its poll only while its tasks drain.
const REBALANCE_TIMEOUT_MS: u64 = 60_000;

struct RunningTask<'scope> {
    thread: ScopedJoinHandle<'scope, ()>,
    deadline: Arc<Deadline>,
    began: Instant,
}

struct Member<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    shared: &'env Shared<'env>,
    /// `None` until the first assignment.
    tasks: Mutex<Option<BTreeMap<i32, RunningTask<'scope>>>>,
    fault: Mutex<Option<String>>,
}

pub(in crate::kafka) fn run(setup: LeasedSetup, context: &dyn SourceContext) -> Result<(), String> {
    state_topic::create_or_check(&setup)?;
    context.stats().clear_error();
    let (mut config, _) = setup.connection.for_helper();
    let own_id = setup.connection.config.get("group.instance.id").map(String::from);
    let location = context
        .location()
        .filter(|_| setup.names_member)
        .map(|location| xxhash_rust::xxh3::xxh3_64(location.as_bytes()));
    if let Some(id) = own_id.or(location.map(|location| format!("headgate-{location:016x}"))) {
        config.set("group.instance.id", id);
    }
    if config.get("max.poll.interval.ms").is_none() {
        let session = config.get("session.timeout.ms").and_then(|text| text.trim().parse().ok());
        config.set("max.poll.interval.ms", REBALANCE_TIMEOUT_MS.max(session.unwrap_or(0)).to_string());
    }
    let leases = context.stats().attach();
    let shared = Shared { setup, context, leases, may_send: RwLock::new(true), statuses: Mutex::default() };
    let outcome = std::thread::scope(|scope| {
        let member = Member { scope, shared: &shared, tasks: Mutex::default(), fault: Mutex::default() };
        let client: BaseConsumer<Member> = config.create_with_context(member).map_err(|error| explain(&error))?;
        let outcome = follow_group(&client);
        *shared.may_send.write() = false;
        if outcome.is_ok() {
            context.end();
        }
        client.context().end_tasks(|_| true, if outcome.is_ok() { DRAIN_TIMEOUT } else { Duration::ZERO });
        // A static member that only closes would keep its partitions until its session has timed out.
        client.unsubscribe();
        for _ in 0..3 {
            let _ = client.poll(POLL_INTERVAL / 2);
        }
        outcome
    });
    context.stats().set_side_error(None);
    context.stats().set_warning(None);
    outcome
}

fn follow_group(client: &BaseConsumer<Member>) -> Result<(), String> {
    let (member, mut shown, mut has_caught_up) = (client.context(), None, false);
    let Shared { setup, context, statuses, .. } = member.shared;
    client.subscribe(&[setup.topic]).map_err(|error| format!("cannot start reading: {}", explain(&error)))?;
    let began = Instant::now();
    while !context.stopping() {
        let _ = client.poll(POLL_INTERVAL);
        if let Some(why) = member.fault.lock().take().or(client.client().fatal_error().map(|(_, why)| why)) {
            return Err(why);
        }
        let (statuses, tasks, stats) = (statuses.lock().clone(), member.tasks.lock(), context.stats());
        stats.cell(stats::KAFKA_LAG, &[]).set(statuses.values().map(|status| status.lag).sum());
        stats.clear_error_after(REQUEST_TIMEOUT);
        let failure = statuses
            .iter()
            .find_map(|(number, status)| Some(format!("partition {number}: {}", status.failure.as_ref()?)));
        if std::mem::replace(&mut shown, failure.clone()) != failure {
            stats.set_side_error(failure);
        }
        let Some(tasks) = &*tasks else {
            let is_slow = began.elapsed() > JOIN_NOTICE_AFTER;
            stats.set_warning(is_slow.then(|| format!("is waiting for the group `{}` to rebalance", setup.group)));
            continue;
        };
        let status = |number| statuses.get(number).cloned().unwrap_or_default();
        let slow = tasks
            .iter()
            .find(|(number, task)| !status(*number).is_reading && task.began.elapsed() > RESTORE_NOTICE_AFTER);
        stats.set_warning(slow.map(|(number, _)| format!("is restoring the state of partition {number}")));
        if !has_caught_up && tasks.keys().all(|number| status(number).has_caught_up) {
            has_caught_up = true;
            context.caught_up();
        }
    }
    Ok(())
}

impl Member<'_, '_> {
    fn start_tasks(&self, partitions: &TopicPartitionList) -> Result<(), String> {
        let (shared, mut tasks) = (self.shared, self.tasks.lock());
        let tasks = tasks.get_or_insert_default();
        for number in partitions.elements().iter().map(|element| element.partition()) {
            if *shared.may_send.read() && !tasks.contains_key(&number) {
                let (deadline, builder) =
                    (Arc::new(Deadline::default()), std::thread::Builder::new().name("partition".into()));
                let own = deadline.clone();
                let thread = builder.spawn_scoped(self.scope, move || task::run(shared, number, &own));
                let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
                tasks.insert(number, RunningTask { thread, deadline, began: Instant::now() });
            }
        }
        Ok(())
    }

    /// Gives the chosen tasks this long to commit what they have read, and waits for them.
    fn end_tasks(&self, is_chosen: impl Fn(i32) -> bool, within: Duration) {
        let chosen: Vec<_> = self
            .tasks
            .lock()
            .iter_mut()
            .flat_map(|tasks| tasks.extract_if(.., |&number, _| is_chosen(number)))
            .collect();
        for (_, task) in &chosen {
            let _ = task.deadline.set(Instant::now() + within);
        }
        for (number, task) in chosen {
            let _ = task.thread.join();
            self.shared.statuses.lock().remove(&number);
        }
    }
}

impl ClientContext for Member<'_, '_> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// The client would warn of each property that is meant for the producers.
    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, _: &str, _: &str) {}

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.shared.setup.connection.token_file.read()?)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if is_informative(&error) {
            self.shared.context.stats().report_error(reason);
        }
    }
}

impl ConsumerContext for Member<'_, '_> {
    /// The member itself fetches nothing, so it answers each rebalance with no partitions.
    fn rebalance(&self, client: &BaseConsumer<Self>, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let (is_incremental, none) =
            (matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative), TopicPartitionList::new());
        let mut started = Ok(());
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            started = self.start_tasks(partitions);
            if is_incremental { client.incremental_assign(&none) } else { client.assign(&none) }
        } else {
            let is_revoked =
                |number| !is_incremental || partitions.find_partition(self.shared.setup.topic, number).is_some();
            self.end_tasks(is_revoked, if client.assignment_lost() { Duration::ZERO } else { DRAIN_TIMEOUT });
            if is_incremental { client.incremental_unassign(&none) } else { client.unassign() }
        };
        if let Err(why) = started.and(answered.map_err(|error| explain(&error))) {
            *self.fault.lock() = Some(format!("cannot follow the group's rebalance: {why}"));
        }
    }
}
