//! Lets a shadow run see what the live run saw of chance and of lookup tables.
//!
//! While a live operator handles a batch under [`Tape::record`], each such value is noted. While the candidate handles the
//! same batch under [`Tape::play`], it is given the noted values in their order. At any other time nothing is kept.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

/// A call that draws more than this many values gets fresh ones in the candidate.
const MAX_VALUES: usize = 100_000;

type Values = Vec<Arc<dyn Any + Send + Sync>>;

/// The values of one call, by a key that names where they come from.
#[derive(Clone, Default)]
pub struct Tape(Option<Arc<HashMap<u64, Values>>>);

enum Mode {
    Recording(HashMap<u64, Values>),
    /// With how many values of each key have been handed out.
    Playing(Tape, HashMap<u64, usize>),
}

thread_local!(static MODE: RefCell<Option<Mode>> = const { RefCell::new(None) });

impl Tape {
    pub fn record<T>(work: impl FnOnce() -> T) -> (T, Tape) {
        MODE.set(Some(Mode::Recording(HashMap::new())));
        let result = work();
        match MODE.take() {
            Some(Mode::Recording(values)) if !values.is_empty() => (result, Tape(Some(Arc::new(values)))),
            _ => (result, Tape::default()),
        }
    }

    pub fn play<T>(&self, work: impl FnOnce() -> T) -> T {
        MODE.set(Some(Mode::Playing(self.clone(), HashMap::new())));
        let result = work();
        MODE.set(None);
        result
    }

    /// The next value of a key: the one that the live run has drawn, if there is one, or else what `draw` gives.
    pub fn next<T: Any + Clone + Send + Sync>(key: u64, draw: impl FnOnce() -> T) -> T {
        Tape::value(key, 1, draw)
    }

    /// Like [`Tape::next`], for a value that stays the same throughout a call.
    pub fn constant<T: Any + Clone + Send + Sync>(key: u64, draw: impl FnOnce() -> T) -> T {
        Tape::value(key, 0, draw)
    }

    fn value<T: Any + Clone + Send + Sync>(key: u64, step: usize, draw: impl FnOnce() -> T) -> T {
        let drawn = draw();
        MODE.with_borrow_mut(|mode| match mode {
            None => drawn,
            Some(Mode::Recording(values)) => {
                let values = values.entry(key).or_default();
                if values.len() < (step * MAX_VALUES).max(1) {
                    values.push(Arc::new(drawn.clone()));
                }
                drawn
            }
            Some(Mode::Playing(Tape(values), used)) => {
                let used = used.entry(key).or_default();
                let noted = values.as_ref().and_then(|values| values.get(&key)?.get(*used)?.downcast_ref::<T>());
                *used += step;
                noted.cloned().unwrap_or(drawn)
            }
        })
    }
}
