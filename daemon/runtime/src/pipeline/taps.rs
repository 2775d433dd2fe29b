//! Live samples of a port. A tap skips and counts what passes its rate or finds its queue full, so nothing waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Handle;
use headgate_data::event::Batch;
use headgate_engine::{Graph, GraphNode};

const MAX_TAPS: usize = 32;
const QUEUED_BYTES: usize = 1 << 20;

/// They go by names, and so outlast a reload.
#[derive(Default)]
pub(super) struct Taps(Mutex<Vec<Arc<Listener>>>);

struct Listener {
    node: String,
    port: String,
    /// Events a second.
    rate: usize,
    queue: Mutex<Queue>,
}

struct Queue {
    sample: Sample,
    bytes: usize,
    /// When the present second began, and the events taken in it.
    taken: (Instant, usize),
}

/// Events as JSON text, and how many were skipped.
#[derive(Default)]
pub struct Sample {
    pub rows: Vec<String>,
    pub skipped: u64,
}

/// It listens until it is dropped.
pub struct Tap {
    pipeline: Arc<Handle>,
    listener: Arc<Listener>,
}

impl Taps {
    /// Tells the engine which nodes are tapped.
    pub fn mark(&self, graph: &Graph) {
        let listeners = self.0.lock();
        graph
            .nodes
            .iter()
            .for_each(|node| node.stats().set_tapped(listeners.iter().any(|tap| tap.node == node.config_name())));
    }

    pub fn offer(&self, node: &GraphNode, port: usize, batch: &Batch) {
        for tap in
            self.0.lock().iter().filter(|tap| tap.node == node.config_name() && tap.port == node.outputs[port].name)
        {
            let Queue { sample, bytes, taken: (since, taken) } = &mut *tap.queue.lock();
            if since.elapsed() >= Duration::from_secs(1) {
                (*since, *taken) = (Instant::now(), 0);
            }
            sample.skipped += batch.len() as u64;
            for event in batch.iter().take(tap.rate - *taken) {
                if *bytes >= QUEUED_BYTES {
                    break;
                }
                let mut text = Vec::new();
                event.write_json(&mut text);
                (*bytes, *taken, sample.skipped) =
                    (*bytes + text.len() + size_of::<String>(), *taken + 1, sample.skipped - 1);
                sample.rows.push(String::from_utf8_lossy(&text).into());
            }
        }
    }
}

impl Tap {
    pub fn open(pipeline: Arc<Handle>, node: &str, port: &str, rate: usize) -> Result<Tap, String> {
        let queue = Mutex::new(Queue { sample: Sample::default(), bytes: 0, taken: (Instant::now(), 0) });
        let listener = Arc::new(Listener { node: node.into(), port: port.into(), rate, queue });
        match &mut *pipeline.taps.0.lock() {
            listeners if listeners.len() >= MAX_TAPS => return Err("a pipeline has at most 32 taps at a time".into()),
            listeners => listeners.push(listener.clone()),
        }
        pipeline.mark_taps();
        Ok(Tap { pipeline, listener })
    }

    /// What has come since the last call. `None` once the pipeline has closed and nothing is left.
    pub fn take(&self) -> Option<Sample> {
        let (is_closed, mut queue) = (self.pipeline.outcome().closed, self.listener.queue.lock());
        queue.bytes = 0;
        Some(std::mem::take(&mut queue.sample)).filter(|sample| !is_closed || !sample.rows.is_empty())
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.pipeline.taps.0.lock().retain(|listener| !Arc::ptr_eq(listener, &self.listener));
        self.pipeline.mark_taps();
    }
}

impl Handle {
    /// The lock keeps a reload from slipping in between.
    pub(super) fn mark_taps(&self) {
        self.taps.mark(&self.graph.lock());
    }
}
