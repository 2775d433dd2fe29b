//! Sends a node's kept `err` events through it again, a page at a time. A page leaves the store only once a checkpoint
//! covers what has come of it, so a crash repeats at most that page.

use std::time::{Duration, Instant};

use headgate_data::codec::{Decoding, is_oversized_error};
use headgate_data::event::{Builder, ERR, Form, Provenance, RowKind, Step, json};
use headgate_engine::{Graph, GraphNode, Replayed};
use headgate_model::expr::unknown;
use headgate_model::node::NodeId;
use headgate_model::plan::Role;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::handle::{HAS_CLOSED, Handle};
use crate::history::{HistoryEntry, Requester};
use crate::store::{ErrorContext, KeptErrors};

const ROOM_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default, Deserialize, JsonSchema, Serialize)]
pub struct ReplayReport {
    /// The events that went through the node again.
    pub replayed: u64,
    /// The entries that hold no whole input of the node. They stay.
    pub skipped: u64,
    /// The entries that are kept now: those, the events that have failed again, and any new ones.
    pub kept: u64,
}

/// What can be made of one kept batch.
struct Sorted {
    replayed: Option<(NodeId, Replayed)>,
    count: u64,
    staying: KeptErrors,
}

impl Handle {
    pub fn replay(&self, name: &str, by: &Requester) -> Result<ReplayReport, String> {
        let mut report = ReplayReport::default();
        let outcome = self.replay_all(name, &mut report);
        let done = format!("sent {} of the events in `{name}.err` through the node again", report.replayed);
        let outcome = outcome.map_err(|why| match report.replayed {
            0 => format!("cannot replay `{name}.err`: {why}"),
            _ => format!("{done}, and the replay then stopped: {why}"),
        });
        let summary = outcome.as_ref().map(|()| done.as_str()).map_err(String::as_str);
        self.shared().services.history.record(HistoryEntry::new("replay", Some(&self.name), by, summary));
        outcome.map(|()| report)
    }

    fn replay_all(&self, name: &str, report: &mut ReplayReport) -> Result<(), String> {
        let (shared, graph) = (self.shared(), self.graph());
        let _turn = shared.replay_turn.try_lock().ok_or("another replay is under way")?;
        let owner = graph
            .first_id(name)
            .ok_or_else(|| unknown("node", name, graph.nodes.iter().map(GraphNode::config_name)))?;
        if !shared.is_durable() {
            return Err("the daemon has no `data_dir`, so it keeps no `err` events".into());
        } else if graph.named(name).all(|node| !node.links[ERR].is_empty() && node.keep.is_none()) {
            return Err("the port has a link, so its events are kept only if the node has `view: true`".into());
        }
        let ends = || shared.store_thread.wait_for(move |store| store.kept_errors(owner, 0, 0));
        let last = ends()?.last;
        loop {
            let (batches, end) = shared.store_thread.wait_for(move |store| store.oldest_errors(owner, last))?;
            if batches.is_empty() {
                return ends().map(|page| report.kept = page.last - page.dropped);
            }
            let (graph, mut staying) = (self.graph(), Vec::new());
            let decoding = self.source(owner).and_then(|source| source.decoding().cloned());
            for batch in batches {
                let sorted = sort(&graph, name, decoding.as_ref().filter(|it| it.can_decode_again()), &batch);
                if let Some((node, replayed)) = sorted.replayed {
                    self.send_again(node, replayed)?;
                }
                report.replayed += sorted.count;
                report.skipped += sorted.staying.each().count() as u64;
                staying.extend(Some(sorted.staying).filter(|errors| !errors.lines.is_empty()));
            }
            self.wait_for_change().map_err(|why| {
                format!(
                    "the outcome of the last replayed events could not be stored, so they stay \
                    among the kept `err` events: {why}"
                )
            })?;
            shared.store_thread.wait_for(move |store| store.replace_errors(owner, end, &staying))?;
        }
    }

    fn send_again(&self, node: NodeId, mut replayed: Replayed) -> Result<(), String> {
        let began = Instant::now();
        while began.elapsed() < ROOM_TIMEOUT {
            let sending = self.ask(move |pipeline, now, _| {
                if !pipeline.engine().can_replay(node)? {
                    return Ok(Some(replayed));
                }
                pipeline.engine_mut().replay(node, replayed, now.wall).map(|()| None)
            });
            let Some(unsent) = sending.recv().map_err(|_| HAS_CLOSED)?? else { return Ok(()) };
            replayed = unsent;
            std::thread::sleep(POLL_INTERVAL);
        }
        Err("the node has been too full to take events for 30 seconds; `headgate status` says why".into())
    }
}

fn sort(graph: &Graph, name: &str, decoding: Option<&Decoding>, kept: &KeptErrors) -> Sorted {
    let ErrorContext { input, provenance, origins, unusual } = kept.context.clone().unwrap_or_default();
    let source = graph.named(name).find(|node| node.role() == Role::Source).zip(decoding);
    let target = input.clone().and_then(|(id, port)| Some((receiver(graph, name, id, &port)?, port)));
    let (mut records, mut events, mut count) = (Vec::new(), Builder::default(), 0);
    let mut staying = ErrorContext { input, provenance: provenance.clone(), ..ErrorContext::default() };
    let (mut staying_lines, mut unusual) = (Vec::new(), unusual.into_iter().peekable());
    for (row, line) in kept.each().enumerate() {
        let origin = origins.get(row).copied().unwrap_or(Provenance::NOWHERE);
        let shape = unusual.next_if(|(own, ..)| *own == row).map(|(_, form, kind)| (form, kind));
        let is_taken = match (source, &target) {
            (Some(_), _) => whole_record(line).map(|record| records.push((origin, record))).is_some(),
            (None, Some(_)) => Step::member(line, "event").filter(|event| *event != b"null").is_some_and(|event| {
                events.push_restored(event, shape.unwrap_or((Form::Object, RowKind::Plain)), origin).is_ok()
            }),
            (None, None) => false,
        };
        if is_taken {
            count += 1;
        } else {
            staying.unusual.extend(shape.map(|(form, kind)| (staying.origins.len(), form, kind)));
            staying.origins.push(origin);
            staying_lines.extend_from_slice(line);
        }
    }
    let replayed = match source {
        _ if count == 0 => None,
        Some((node, decoding)) => {
            Some((node.id, Replayed::Output(decoding.decode_again(&records, provenance, &node.name))))
        }
        None => target.map(|(id, port)| (id, Replayed::Input(port, events.finish(provenance.into())))),
    };
    Sorted { replayed, count, staying: KeptErrors { lines: staying_lines, context: Some(staying) } }
}

/// The operator that has failed, if the node still has it and its port. An edit of a query may have replaced it.
fn receiver(graph: &Graph, name: &str, id: NodeId, port: &str) -> Option<NodeId> {
    graph
        .named(name)
        .find(|node| node.id == id && node.unbound.shape.inputs.iter().any(|own| own == port))
        .map(|node| node.id)
}

/// The record in a source's `err` event, unless only its start was kept, or the error is not about a record.
fn whole_record(line: &[u8]) -> Option<Vec<u8>> {
    let is_cut = is_oversized_error(&json::as_text(Step::member(line, "error")?));
    json::read_raw_member(line).filter(|record| !record.is_empty() && !is_cut)
}
