//! The messages for a pipeline's thread. There is no bound here: each sender waits for room, a reply or a turn
//! before it sends more.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Message;

#[derive(Clone, Default)]
pub(super) struct Inbox(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    /// The workers have all that they can take, so the next of them to finish will wake the thread anyway.
    is_saturated: bool,
    is_closed: bool,
}

impl Inbox {
    /// False if the pipeline has closed.
    pub fn send(&self, message: Message) -> bool {
        let (state, arrived) = &*self.0;
        let mut state = state.lock();
        if state.is_closed {
            return false;
        }
        let can_wait = state.is_saturated && matches!(message, Message::Chunk(..) | Message::Confirmed(..));
        state.messages.push_back(message);
        drop(state);
        if !can_wait {
            arrived.notify_one();
        }
        true
    }

    pub fn take(&self) -> VecDeque<Message> {
        std::mem::take(&mut self.0.0.lock().messages)
    }

    pub fn wait(&self, timeout: Duration, is_saturated: bool) {
        let (state, arrived) = &*self.0;
        let mut state = state.lock();
        state.is_saturated = is_saturated;
        if state.messages.is_empty() {
            arrived.wait_for(&mut state, timeout);
        }
    }

    /// Dropping the commands that are left is what tells their senders.
    pub fn close(&self) {
        self.0.0.lock().is_closed = true;
        self.take();
    }
}
