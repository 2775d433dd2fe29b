//! Writes variables for the API: here, or to a control topic that other daemons read too.

use std::collections::BTreeMap;

use headgate_data::event::time;
use headgate_engine::{GraphNode, PendingWrite, Refusal, VariableChange, Write, WriteStep};
use headgate_model::expr::unknown;
use headgate_model::node::ControlRecord;
use serde_json::{Value, json};

use super::handle::{HAS_CLOSED, Handle};
use crate::history::{HistoryEntry, Requester};
use crate::store::Store;

impl Handle {
    /// Returns once the write is refused, or is stored and seen by every later batch. With `via`, it returns once that
    /// source's topic has the write. The waiting is done on the caller's thread.
    pub fn write(
        &self,
        request: Write,
        via: Option<&str>,
        by: &Requester,
        claimed_by: Option<String>,
    ) -> Result<(), Refusal> {
        let node = request.node.as_ref().map(|node| format!(" in `{node}`"));
        let remark = node.or(via.map(|source| format!(" via `{source}`"))).unwrap_or_default();
        let names: Vec<_> = request.changes.iter().map(|(path, _)| path.name.to_string()).collect();
        let refusal = via.and_then(|source| self.check_via(source, &request).err());
        let mut write = if via.is_some() { PendingWrite::dry_run(request) } else { PendingWrite::new(request) };
        let turn = self.shared().write_turn.lock();
        let mut outcome = refusal.map_or(Ok(()), Err);
        if outcome.is_ok() {
            (outcome, write) = self.finish_write(write)?;
        }
        drop(turn);
        let outcome = outcome.and_then(|()| via.map_or(Ok(()), |source| self.publish(source, &names, &write, by)));
        let why =
            |(Refusal::NoSuchNode(why) | Refusal::Invalid(why) | Refusal::Unavailable(why)): &Refusal| why.clone();
        let change = VariableChange { refusal: outcome.as_ref().err().map(why), claimed_by, ..write.change() };
        let kind = if change.is_unset { "unset" } else { "set" };
        self.shared().services.history.record(HistoryEntry::of_variables(kind, &self.name, by, &change, &remark));
        outcome
    }

    /// The outer error means that the pipeline has closed.
    fn finish_write(&self, mut write: PendingWrite) -> Result<(Result<(), Refusal>, PendingWrite), Refusal> {
        loop {
            let stepping = self.ask(move |pipeline, now, _| (pipeline.engine_mut().write(&mut write, now.wall), write));
            let step;
            (step, write) = stepping.recv().map_err(|_| Refusal::Unavailable(HAS_CLOSED.into()))?;
            match step {
                Ok(WriteStep::Done) => return Ok((Ok(()), write)),
                Ok(WriteStep::Bind) => write.bind(),
                Ok(WriteStep::Store(variables)) => {
                    let save = move |store: &Store| store.save_variables(&variables).map(|()| variables);
                    match self.shared().store_thread.wait_for(save) {
                        Ok(stored) => write.mark_stored(stored),
                        Err(why) => return Ok((Err(Refusal::Unavailable(why)), write)),
                    }
                }
                Err(refusal) => {
                    self.take_back(&write);
                    return Ok((Err(refusal), write));
                }
            }
        }
    }

    /// A write that was stored and then refused must not come into force at the next start.
    fn take_back(&self, write: &PendingWrite) {
        let stored = write.stored().to_vec();
        if stored.is_empty() {
            return;
        }
        let own = stored.clone();
        if let Err(why) = self.shared().store_thread.wait_for(move |store| store.delete_variables(&own)) {
            tracing::warn!(pipeline = %self.name, "a refused write to variables could not be deleted from the store, \
                so it may take effect after a restart: {why}");
        }
        self.ask(move |pipeline, _, _| pipeline.engine_mut().store_again(stored));
    }

    /// Refuses a write that would do nothing when it comes back from the topic.
    fn check_via(&self, name: &str, request: &Write) -> Result<(), Refusal> {
        let graph = self.graph();
        let missing = || Refusal::NoSuchNode(unknown("node", name, graph.nodes.iter().map(GraphNode::config_name)));
        let source = graph.named(name).next().ok_or_else(missing)?;
        let is_heard = |variable: &str| {
            source.controlled.iter().any(|&index| graph.nodes[index].unbound.uses.contains_key(variable))
        };
        match request.changes.iter().map(|(path, _)| &path.name).find(|variable| !is_heard(variable)) {
            _ if request.node.is_some() => Err(Refusal::Invalid(
                "a write via a topic reaches every node that the topic controls, so it cannot be \
                    limited to one node"
                    .into(),
            )),
            Some(variable) => {
                Err(Refusal::Invalid(format!("`{name}` is not a control source of any node that uses ${variable}")))
            }
            None => Ok(()),
        }
    }

    /// Each name gets a record of its own, so that compaction keeps the last lasting write and each one that ends.
    fn publish(&self, name: &str, names: &[String], write: &PendingWrite, by: &Requester) -> Result<(), Refusal> {
        let writes: BTreeMap<_, _> = write.checked().iter().rev().map(|(name, written)| (name, written)).collect();
        let key = |name: &str, until: Option<time::Micros>| {
            until.map_or(name.into(), |until| format!("{name}@{}", time::format(until)))
        };
        let (present, mut records) = (self.variables(None)?, Vec::new());
        for (variable, written) in writes.into_iter().filter(|(variable, _)| names.contains(variable)) {
            let message = written.value.as_ref().map(|value| {
                let mut message = json!({variable: value, "@by": by.who});
                if let Some(until) = written.until {
                    message["@until"] = Value::from(time::format(until));
                }
                message.to_string()
            });
            if message.is_none() {
                let ends = present.iter().filter(|view| view.name == *variable).flat_map(|view| view.ends.clone());
                let ends: std::collections::BTreeSet<_> = ends.collect();
                records
                    .extend(ends.into_iter().map(|end| ControlRecord { key: key(variable, Some(end)), message: None }));
            }
            records.push(ControlRecord { key: key(variable, written.until), message });
        }
        let source = self.graph().first_id(name).and_then(|id| self.source(id));
        let published = source.ok_or_else(|| "it is not running".into()).and_then(|source| source.publish(&records));
        published.map_err(|why| Refusal::Unavailable(format!("cannot write via `{name}`: {why}")))
    }
}
