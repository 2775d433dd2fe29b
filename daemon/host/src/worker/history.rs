//! What the daemon keeps of an instance in a worker: its last saved state, and the calls since.

use std::sync::Arc;

use super::protocol::Request;
use headgate_data::event::Batch;
use headgate_model::node::State;

#[derive(Clone)]
pub(super) struct Call {
    pub request: Request,
    pub batch: Option<Batch>,
}

/// Everything needed to rebuild the instance. A copy is cheap.
#[derive(Clone)]
pub(super) struct History {
    /// The options at the last save.
    pub options: Arc<[u8]>,
    /// A whole state, and then changes to it.
    pub saves: Vec<Arc<State>>,
    pub calls: Vec<Arc<Call>>,
    pub weight: usize,
    /// The options after `calls`.
    pub latest_options: Arc<[u8]>,
}

impl History {
    /// `inputs` is the number of the instance's input ports.
    pub fn new(options: &Arc<[u8]>, state: Option<&State>, inputs: usize) -> History {
        let later = state.and_then(|state| state.later_calls.as_ref()?.downcast_ref::<Vec<Arc<Call>>>());
        // The options of a predecessor may not suit this version.
        let fits = |call: &&Arc<Call>| match call.request {
            Request::Configure { .. } => false,
            Request::Process { port, .. } | Request::End { port, .. } => port < inputs,
            _ => true,
        };
        let calls = later.into_iter().flatten().filter(fits).cloned().collect();
        let saves = vec![Arc::new(State { whole: true, later_calls: None, ..state.cloned().unwrap_or_default() })];
        History { options: options.clone(), saves, calls, weight: 0, latest_options: options.clone() }
    }

    /// The last saved state with the calls since, for a successor.
    pub fn for_successor(&self) -> State {
        State { later_calls: Some(Arc::new(self.calls.clone())), ..self.state_from(0) }
    }

    pub fn is_saved(&self) -> bool {
        self.calls.is_empty()
    }

    /// The saves from index `first` on, joined into one state.
    pub fn state_from(&self, first: usize) -> State {
        let log = self.saves[first..].iter().map(|save| &save.log[..]).collect::<Vec<_>>().concat();
        State::of_log(self.saves.last().map_or(0, |last| last.version), first == 0, log)
    }
}
