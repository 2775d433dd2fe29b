//! The messages for a pipeline's thread. The queue needs no bound of its own, since each sender waits for room, a reply
//! or a turn before it sends more.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use headgate_engine::{ArrivedChunk, BindResult, FinishedJob, RunId, StoreReply};
use headgate_model::node::{Ack, ChunkNumber, ConnectorError, NodeId, SinkPosition};
use parking_lot::{Condvar, Mutex};

pub(super) enum Message {
    Chunk(RunId, Box<ArrivedChunk>),
    CaughtUp(RunId),
    InputEnded(RunId),
    /// A source's client is waiting for this chunk to be acknowledged.
    Awaited(NodeId, ChunkNumber),
    Ack(RunId, Ack, Option<SinkPosition>),
    /// A sink refuses events that it has confirmed earlier.
    Rejected(NodeId, headgate_data::event::Batch, Vec<(usize, String)>),
    Exited(RunId, Result<(), ConnectorError>),
    JobFinished(FinishedJob),
    Bound(Box<BindResult>),
    Store(StoreReply),
    Failed(String),
    /// Drain and close, within this time.
    Stop(Duration),
    /// Something else that the thread looks at has changed.
    Wake,
}

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    /// The workers have all the jobs that they can take, so the next one to finish will wake the thread anyway.
    is_saturated: bool,
    is_closed: bool,
}

impl Inbox {
    /// A closed pipeline drops the message.
    pub fn send(&self, message: Message) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        let can_wait = state.is_saturated && matches!(message, Message::Chunk(..) | Message::Ack(..));
        state.messages.push_back(message);
        drop(state);
        if !can_wait {
            self.arrived.notify_one();
        }
    }

    pub fn take(&self) -> VecDeque<Message> {
        std::mem::take(&mut self.state.lock().messages)
    }

    pub fn wait(&self, timeout: Duration, is_saturated: bool) {
        let mut state = self.state.lock();
        state.is_saturated = is_saturated;
        if state.messages.is_empty() {
            self.arrived.wait_for(&mut state, timeout);
        }
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.take();
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.send(Message::Wake);
    }
}
