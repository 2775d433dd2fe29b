//! A pipeline as other threads see it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use headgate_data::event::ERR;
use headgate_engine::{Graph, GraphNode, Now, Pipeline, Refusal, VariableView};
use headgate_model::node::{NodeId, Source};

use super::activity::Activity;
use super::engine_thread::{Command, EngineThread};
use super::inbox::Message;
use super::shared::{Outcome, Services, Shared};
use super::taps::{Listener, Sample};
use super::threads::Threads;
use crate::store::{Page, Store, StoreSnapshot};
use crate::threads::spawn;

pub(super) const HAS_CLOSED: &str = "the pipeline has shut down";

pub struct Handle {
    pub name: String,
    shared: Arc<Shared>,
    commands: mpsc::Sender<Command>,
}

/// Reads a port's kept events, given the number to start after and how many are wanted.
pub type Pages = Box<dyn Fn(u64, usize) -> Result<Page, String> + Send>;

impl Handle {
    /// Starts a pipeline that has no nodes yet.
    pub(crate) fn spawn(name: &str, store: Store, services: &Arc<Services>) -> Arc<Handle> {
        let (shared, (commands, receiver)) = (Arc::new(Shared::new(name, store, services.clone())), mpsc::channel());
        let own = shared.clone();
        spawn("engine", move || EngineThread::new(own, receiver).run());
        Arc::new(Handle { name: name.into(), shared, commands })
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn graph(&self) -> Arc<Graph> {
        self.shared.graph()
    }

    pub fn outcome(&self) -> Outcome {
        self.shared.outcome.lock().clone()
    }

    pub(crate) fn stop(&self, within: Duration) {
        self.shared.inbox.send(Message::Stop(within));
    }

    /// Has `work` run on the engine's thread, between two batches. The answer never comes if the pipeline has closed.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Pipeline, Now, &mut Threads) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (reply, answer) = mpsc::channel();
        let _ =
            self.commands.send(Box::new(move |pipeline, now, threads| drop(reply.send(work(pipeline, now, threads)))));
        self.shared.inbox.send(Message::Wake);
        answer
    }

    /// Answered once the engine has come to rest, which one that hangs in an operator never does.
    pub(crate) fn ping(&self) -> mpsc::Receiver<()> {
        self.ask(|_, _, _| ())
    }

    /// Fails if the engine is stuck in an operator, since a change would then wait for ever.
    pub(crate) fn check_responsive(&self) -> Result<(), String> {
        let answer = self.ping();
        while answer.recv_timeout(Duration::from_millis(200)) == Err(mpsc::RecvTimeoutError::Timeout) {
            if let Some((node, why)) = self.graph().nodes.iter().find_map(|node| Some((node, node.stats().hang()?))) {
                return Err(format!(
                    "pipeline `{}` cannot change while node `{}` is stuck: {why}",
                    self.name,
                    node.config_name()
                ));
            }
        }
        Ok(())
    }

    pub fn activity(&self) -> &Activity {
        &self.shared.activity
    }

    /// What a source runs with at present.
    pub(crate) fn source(&self, id: NodeId) -> Option<Arc<dyn Source>> {
        self.ask(move |pipeline, _, _| pipeline.engine().source(id)).recv().ok()?
    }

    pub(crate) fn snapshot(&self) -> Result<StoreSnapshot, String> {
        self.shared.store_thread.wait_for(Store::snapshot)
    }

    pub fn variables(&self, node: Option<String>) -> Result<Vec<VariableView>, Refusal> {
        let listing = self.ask(move |pipeline, _, _| pipeline.engine().variables(node.as_deref()));
        listing.recv().unwrap_or_else(|_| Err(Refusal::Unavailable(HAS_CLOSED.into())))
    }

    fn keeps_as_errors(&self, node: &GraphNode, port: usize) -> bool {
        port == ERR && node.links[ERR].is_empty() && self.shared.is_durable()
    }

    pub fn keeps(&self, node: &GraphNode, port: usize) -> bool {
        node.shows(port) && (node.keep.is_some() || self.keeps_as_errors(node, port))
    }

    /// `None` if the port keeps no events. A view's pages are of this moment, however slowly they are read.
    pub fn results(&self, graph: &Graph, node: &GraphNode, port: usize) -> Option<Pages> {
        if self.keeps_as_errors(node, port) {
            let (shared, id) = (self.shared.clone(), graph.first_id(node.config_name())?);
            // On the store's thread, a page comes after the events that have been counted but not written yet.
            return Some(Box::new(move |after, limit| {
                shared.store_thread.wait_for(move |store| store.kept_errors(id, after, limit))
            }));
        }
        let results = self.shared.views.get(node.config_name(), &node.outputs[port].name)?;
        Some(Box::new(move |after, limit| Ok(results.page(after, limit))))
    }

    /// The number of the newest event of a view.
    pub fn last_result(&self, node: &str, port: &str) -> Option<u64> {
        self.shared.views.last(node, port)
    }
}

/// A live sample of one port, which listens until it is dropped.
pub struct Tap {
    shared: Arc<Shared>,
    listener: Arc<Listener>,
}

impl Tap {
    /// `rate` is in events a second.
    pub fn open(pipeline: Arc<Handle>, node: &str, port: &str, rate: usize) -> Result<Tap, String> {
        let (shared, listener) = (pipeline.shared.clone(), pipeline.shared.taps.add(node, port, rate)?);
        shared.mark_tapped_nodes();
        Ok(Tap { shared, listener })
    }

    /// What has come since the last call. `None` once the pipeline has closed and nothing is left.
    pub fn take(&self) -> Option<Sample> {
        let is_closed = self.shared.outcome.lock().closed;
        Some(self.listener.take()).filter(|sample| !is_closed || !sample.rows.is_empty())
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.shared.taps.remove(&self.listener);
        self.shared.mark_tapped_nodes();
    }
}
