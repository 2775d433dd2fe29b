//! Live samples of a port. A tap skips and counts what passes its rate or finds its queue full, so nothing waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use headgate_data::event::Batch;
use headgate_engine::{Graph, GraphNode};

const MAX_TAPS: usize = 32;
const QUEUED_BYTES: usize = 1 << 20;

/// A tap knows its node and port by name, so it outlasts a reload.
#[derive(Default)]
pub(super) struct Taps(Mutex<Vec<Arc<Listener>>>);

pub(super) struct Listener {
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

impl Listener {
    /// What has come since the last call.
    pub fn take(&self) -> Sample {
        let mut queue = self.queue.lock();
        queue.bytes = 0;
        std::mem::take(&mut queue.sample)
    }
}

impl Taps {
    pub fn add(&self, node: &str, port: &str, rate: usize) -> Result<Arc<Listener>, String> {
        let mut listeners = self.0.lock();
        if listeners.len() >= MAX_TAPS {
            return Err("a pipeline has at most 32 taps at a time".into());
        }
        let queue = Mutex::new(Queue { sample: Sample::default(), bytes: 0, taken: (Instant::now(), 0) });
        Ok(listeners.push_mut(Arc::new(Listener { node: node.into(), port: port.into(), rate, queue })).clone())
    }

    pub fn remove(&self, listener: &Arc<Listener>) {
        self.0.lock().retain(|other| !Arc::ptr_eq(other, listener));
    }

    /// Tells the engine which nodes are tapped.
    pub fn mark(&self, graph: &Graph) {
        let listeners = self.0.lock();
        for node in &graph.nodes {
            node.stats().set_tapped(listeners.iter().any(|tap| tap.node == node.config_name()));
        }
    }

    pub fn offer(&self, node: &GraphNode, port: usize, batch: &Batch) {
        for tap in
            self.0.lock().iter().filter(|tap| tap.node == node.config_name() && tap.port == node.outputs[port].name)
        {
            let Queue { sample, bytes, taken: (since, taken) } = &mut *tap.queue.lock();
            if since.elapsed() >= Duration::from_secs(1) {
                *since = Instant::now();
                *taken = 0;
            }
            sample.skipped += batch.len() as u64;
            for event in batch.iter().take(tap.rate - *taken) {
                if *bytes >= QUEUED_BYTES {
                    break;
                }
                let mut text = Vec::new();
                event.write_json(&mut text);
                *bytes += text.len() + size_of::<String>();
                *taken += 1;
                sample.skipped -= 1;
                sample.rows.push(String::from_utf8_lossy(&text).into());
            }
        }
    }
}
