//! A pipeline as other threads see it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Inbox, Message, Pipeline, taps, views};
use crate::Daemon;
use crate::store::Store;
use headgate_data::event::time;
use headgate_engine::{Graph, Refusal, VariableView, Write};
use headgate_model::node::Spool;

pub struct Handle {
    pub name: String,
    pub store: Arc<Store>,
    pub(super) inbox: Inbox,
    pub(super) graph: Mutex<Arc<Graph>>,
    pub(super) outcome: Mutex<Outcome>,
    pub(super) views: views::Views,
    pub(super) taps: taps::Taps,
}

#[derive(Clone, Default, PartialEq)]
pub struct Outcome {
    /// All its sources have ended, and all their events have been confirmed.
    pub finished: bool,
    /// The first cause.
    pub failure: Option<String>,
    pub closed: bool,
    /// Events that left by an `err` port with no link.
    pub unhandled: u64,
}

impl Handle {
    /// Starts a pipeline that has no nodes yet.
    pub(crate) fn spawn(name: &str, store: Store, daemon: &Arc<Daemon>) -> Arc<Handle> {
        let (inbox, graph, outcome, views, taps) = Default::default();
        let handle = Arc::new(Handle { name: name.into(), store: Arc::new(store), inbox, graph, outcome, views, taps });
        let (own, daemon) = (handle.clone(), daemon.clone());
        crate::spawn("engine", move || Pipeline::new(own, daemon).run());
        handle
    }

    pub fn graph(&self) -> Arc<Graph> {
        self.graph.lock().clone()
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.lock().clone()
    }

    pub fn is_durable(&self) -> bool {
        self.store.is_durable()
    }

    pub(crate) fn stop(&self, within: Duration) {
        self.inbox.send(Message::Stop(within));
    }

    /// Has `work` run between two batches. The answer never comes if the pipeline has closed.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Pipeline) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (reply, answer) = mpsc::channel();
        self.inbox.send(Message::Command(Box::new(move |pipeline| drop(reply.send(work(pipeline))))));
        answer
    }

    /// Answered once the engine has come to rest, which one that hangs in an operator never does.
    pub(crate) fn ping(&self) -> mpsc::Receiver<()> {
        self.ask(|_| ())
    }

    /// Returns once the write is refused, or is stored and seen by every later batch.
    pub fn write(&self, request: Write) -> Result<(), Refusal> {
        let write = move |pipeline: &mut Pipeline| {
            let store = pipeline.handle.store.clone();
            pipeline.engine.write(&request, time::now(), |variables| {
                if store.is_durable() { store.save(&[], variables) } else { Ok(()) }
            })
        };
        self.ask(write).recv().unwrap_or_else(|_| Err(has_closed()))
    }

    pub fn variables(&self, node: Option<String>) -> Result<Vec<VariableView>, Refusal> {
        self.ask(move |pipeline| pipeline.engine.variables(node.as_deref()))
            .recv()
            .unwrap_or_else(|_| Err(has_closed()))
    }
}

fn has_closed() -> Refusal {
    Refusal::NotStored("the pipeline has shut down".into())
}
