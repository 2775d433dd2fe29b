//! One run of a sink, as the sink sees it.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use headgate_data::event::{Batch, InputWarning};
use headgate_engine::{Notice, RunId};
use headgate_model::node::{Ack, Next, SinkContext, SinkInput, SinkPosition, SinkProgress, Stats};
use parking_lot::{Condvar, Mutex};

use super::control_topics::ControlTopics;
use super::inbox::{Inbox, Message};
use super::shared::Shared;
use super::sink_folders::SinkFolders;

pub(super) struct SinkRun {
    id: RunId,
    inbox: Arc<Inbox>,
    folders: Arc<SinkFolders>,
    stats: Arc<Stats>,
    control_topics: Arc<ControlTopics>,
    state: Mutex<State>,
    changed: Condvar,
    on_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct State {
    /// Bounded, since the engine sends only a window of batches, and few barriers for each of them.
    input: VecDeque<SinkInput>,
    is_draining: bool,
    notice: Option<Notice>,
    /// `None` until the engine's first report.
    progress: Option<SinkProgress>,
    /// The sink has yet to see the last commit or request to flush.
    has_new_progress: bool,
}

impl SinkRun {
    pub fn new(id: RunId, shared: &Shared, stats: Arc<Stats>) -> SinkRun {
        let (inbox, folders) = (shared.inbox.clone(), shared.sink_folders.clone());
        let control_topics = shared.services.control_topics.clone();
        let (state, changed, on_change) = Default::default();
        SinkRun { id, inbox, folders, stats, control_topics, state, changed, on_change }
    }

    pub fn supply(&self, input: Vec<SinkInput>, is_draining: bool) {
        let mut state = self.state.lock();
        let has_news = !input.is_empty() || (is_draining && !state.is_draining);
        state.input.extend(input);
        state.is_draining = is_draining;
        if has_news {
            self.wake();
        }
    }

    pub fn report_progress(&self, progress: SinkProgress) {
        let mut state = self.state.lock();
        let news = |progress: SinkProgress| (progress.committed, progress.must_flush);
        if state.progress.replace(progress).map(news) != Some(news(progress)) {
            state.has_new_progress = true;
            self.wake();
        }
    }

    pub fn notify(&self, notice: Notice) {
        let mut state = self.state.lock();
        *state = State { notice: state.notice.max(Some(notice)), progress: state.progress, ..State::default() };
        self.wake();
    }

    fn send_ack(&self, ack: Ack, position: Option<SinkPosition>) {
        // A sink confirms on the thread that has encoded the events.
        for warning in InputWarning::take_raised() {
            self.stats.warn_once(warning);
        }
        self.inbox.send(Message::Ack(self.id, ack, position));
    }

    fn wake(&self) {
        self.changed.notify_all();
        if let Some(call) = self.on_change.get() {
            call();
        }
    }
}

impl SinkContext for SinkRun {
    fn next(&self, timeout: Duration) -> Next {
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| state.input.is_empty() && state.notice.is_none() && !state.has_new_progress;
        self.changed.wait_while_for(&mut state, is_idle, timeout);
        state.has_new_progress = false;
        if state.notice.is_some() { Next::Stop } else { state.input.pop_front().map_or(Next::Idle, Next::Input) }
    }

    fn is_draining(&self) -> bool {
        let state = self.state.lock();
        state.is_draining && state.input.is_empty()
    }

    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>) {
        let _ = self.on_change.set(call);
    }

    fn confirm(&self, ack: Ack) {
        self.stats.clear_error();
        self.send_ack(ack, None);
    }

    fn confirm_at(&self, ack: Ack, position: SinkPosition) {
        self.send_ack(ack, Some(position));
    }

    fn reject(&self, batch: Batch, refused: Vec<(usize, String)>) {
        self.inbox.send(Message::Rejected(self.id.node, batch, refused));
    }

    fn progress(&self) -> SinkProgress {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.progress.is_none());
        state.progress.unwrap_or_default()
    }

    fn folder(&self) -> Result<PathBuf, String> {
        self.folders.make(self.id.node)
    }

    fn sleep(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.notice.is_none(), timeout);
        state.notice.is_none()
    }

    fn may_finish(&self) -> bool {
        self.state.lock().notice < Some(Notice::Abort)
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }

    fn control_topics(&self) -> Arc<BTreeSet<String>> {
        self.control_topics.get()
    }
}
