//! A shadow run, from the fork to the report.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::compile::{CandidateFiles, CompiledCandidate};
use super::host::{BATCH_TIMEOUT, Host};
use super::report::{ShadowReport, ShadowVerdict, Sides};
use crate::daemon::Daemon;
use crate::node_changes::NodeChange;
use crate::pipeline::{FeedEnd, Handle, ShadowFeed};
use headgate_data::event::{Path, time};
use headgate_engine::{Candidate, Fork, Graph, GraphNode, PortReport, ShadowPlan};
use headgate_model::node::stats;

/// How much a candidate's state may grow beyond its copy of the live state.
const MAX_GROWTH: usize = 512 << 20;
/// How long a candidate has after the end to work off what is waiting. One that hangs fails first.
const CATCH_UP_TIMEOUT: Duration = BATCH_TIMEOUT.saturating_add(Duration::from_secs(2));
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct ShadowOptions {
    pub span: Duration,
    pub events: Option<usize>,
    pub ignored: Vec<Path>,
}

#[derive(Default)]
struct Finding {
    /// `None` if the run has come to its end.
    failure: Option<(ShadowVerdict, String)>,
    events: usize,
    has_seen_events: bool,
    ports: Vec<PortReport>,
}

impl Finding {
    fn failure(verdict: ShadowVerdict, why: impl Into<String>) -> Finding {
        Finding { failure: Some((verdict, why.into())), ..Finding::default() }
    }
}

fn busy_time<'a>(nodes: impl Iterator<Item = &'a GraphNode>) -> f64 {
    nodes.map(|node| node.stats().total(stats::BUSY)).sum::<u64>() as f64 / 1e9
}

impl Daemon {
    /// Waits for the end of the run, or until `is_cancelled`.
    pub fn shadow(
        &self,
        pipeline: &Handle,
        files: &CandidateFiles,
        options: ShadowOptions,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<ShadowReport, String> {
        let turn = pipeline.candidate_turn()?;
        let running = self.running(&pipeline.name)?;
        let CompiledCandidate { graph, changes, changed, .. } = running.compile_candidate(files)?;
        let cannot_run =
            |graph: &Graph, change: &NodeChange| graph.named(&change.node).any(|node| !ShadowPlan::can_run(node));
        let not_compared =
            changes.iter().filter(|change| cannot_run(&graph, change) || cannot_run(&running.graph, change));
        let not_compared = not_compared.map(|change| change.node.clone()).collect();
        check_tables(&running.graph, &graph)?;
        let plan = Arc::new(ShadowPlan::new(running.graph, graph, &changed, changes.is_empty()));
        plan.obstacle().map_or(Ok(()), Err)?;

        let feed = Arc::new(ShadowFeed::default());
        let fork = pipeline.fork(&plan, &feed)?;
        let (began, busy_before, span, own_feed) =
            (Instant::now(), busy_time(plan.counterparts()), options.span, feed.clone());
        let outcome = Host::run(plan.clone(), move |host| {
            let _turn = turn;
            follow(fork, &own_feed, options, host)
        });
        let finding = wait_for(&outcome, &feed, span, is_cancelled);
        feed.abandon();
        let Finding { failure, events, has_seen_events, ports } = finding?;

        let differs = ports.iter().any(|port| port.only_live + port.only_candidate > 0);
        let (verdict, error) = match failure {
            Some((verdict, why)) => (verdict, Some(headgate_model::vars::scrub(&why).into())),
            None if differs => (ShadowVerdict::Different, None),
            None if has_seen_events => (ShadowVerdict::Same, None),
            None => (ShadowVerdict::NoEvents, None),
        };
        let report = ShadowReport {
            verdict,
            error,
            pipeline: pipeline.name.clone(),
            time: time::format(time::now()),
            seconds: began.elapsed().as_secs_f64(),
            events: events as u64,
            ports: ports.into_iter().map(Into::into).collect(),
            not_compared,
            cpu_seconds: Sides {
                live: busy_time(plan.counterparts()) - busy_before,
                candidate: busy_time(plan.members()),
            },
        };
        *pipeline.last_shadow().lock() = serde_json::to_value(&report).ok();
        Ok(report)
    }
}

fn check_tables(live: &Graph, candidate: &Graph) -> Result<(), String> {
    let table_of = |node: &GraphNode| node.unbound.table.as_ref().map(Arc::as_ptr);
    let is_new = |node: &&GraphNode| node.is_table() && live.nodes.iter().all(|old| table_of(old) != table_of(node));
    let Some(table) = candidate.nodes.iter().find(is_new) else { return Ok(()) };
    Err(format!(
        "a shadow run reads the live tables, and the table `{}` is new or has another key; first reload with only that \
         table changed",
        table.config_name()
    ))
}

fn wait_for(
    outcome: &Receiver<Finding>,
    feed: &ShadowFeed,
    span: Duration,
    is_cancelled: impl Fn() -> bool,
) -> Result<Finding, String> {
    let began = Instant::now();
    while began.elapsed() < span.saturating_add(CATCH_UP_TIMEOUT) {
        if began.elapsed() >= span {
            feed.close(FeedEnd::Closed);
        }
        match outcome.recv_timeout(POLL_INTERVAL) {
            Ok(finding) => return Ok(finding),
            Err(RecvTimeoutError::Disconnected) => {
                return Ok(Finding::failure(ShadowVerdict::Failed, "the candidate has panicked"));
            }
            Err(RecvTimeoutError::Timeout) if is_cancelled() => return Err("the run was cancelled".into()),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    Ok(Finding::failure(
        ShadowVerdict::FellBehind,
        "the candidate was still working 12 seconds after the end of the \
        shadow run",
    ))
}

fn follow(
    fork: Fork,
    feed: &ShadowFeed,
    ShadowOptions { events: limit, ignored, .. }: ShadowOptions,
    host: &Host,
) -> Finding {
    host.begin_batch();
    let mut candidate = match Candidate::new(fork, ignored, host) {
        Ok(candidate) => candidate,
        Err(failures) => {
            let lines: Vec<_> = failures.iter().map(|(node, why)| format!("node `{node}`: {why}")).collect();
            return Finding::failure(ShadowVerdict::Failed, lines.join("\n"));
        }
    };
    let max_memory = candidate.memory_size() + MAX_GROWTH;
    let failed = |why: String| (ShadowVerdict::Failed, why);
    let mut run = || {
        while limit.is_none_or(|limit| candidate.events() < limit) {
            let records = match feed.take() {
                Ok(records) => records,
                Err(FeedEnd::Closed) => break,
                Err(FeedEnd::Overflowed) => {
                    return Err((ShadowVerdict::FellBehind, "256 MiB of events were waiting for the candidate".into()));
                }
                Err(FeedEnd::Interrupted) => return Err(failed("a reload or the shutdown has ended the run".into())),
            };
            for record in records {
                host.begin_batch();
                let followed = candidate.follow(record);
                host.check_workers().and(followed).map_err(failed)?;
                if candidate.memory_size() > max_memory {
                    return Err(failed("the candidate's state has grown by more than 512 MiB".into()));
                }
            }
        }
        Ok(())
    };
    let failure = run().err();
    feed.abandon();
    let (events, has_seen_events) = (candidate.events(), candidate.has_seen_events());
    // After a failure the live side is ahead, which would look like a difference.
    let ports = if failure.is_none() { candidate.finish() } else { Vec::new() };
    Finding { failure, events, has_seen_events, ports }
}
