//! The node types that the simulation has in place of connectors and plugins.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::task::Waker;

use headgate_compiler::compile::{RegistryEntry, builtins};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Change, OUT, Output, Path};
use headgate_model::node::*;
use headgate_model::plan::Role;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub static TYPES: LazyLock<Vec<RegistryEntry>> = LazyLock::new(|| {
    let own = [
        (Role::Source, "played", Builtin::<Played>::node_type("Played")),
        (Role::Sink, "staging", Builtin::<Staging>::node_type("Staging")),
        (Role::Operator, "count", Arc::new(Counter { is_isolated: false }) as _),
        (Role::Operator, "isolated_count", Arc::new(Counter { is_isolated: true }) as _),
    ];
    builtins().into_iter().chain(own).collect()
});

/// A source whose runs the simulation plays.
#[derive(Deserialize, JsonSchema)]
struct Played {
    #[expect(dead_code, reason = "the shape reads it")]
    finite: Option<bool>,
    #[expect(dead_code, reason = "an edit of it replaces the source's run")]
    edition: Option<u32>,
}

impl Options for Played {
    fn shape(options: &Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { acknowledges: true, ..NodeShape::source(options["finite"] == true) })
    }

    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Source(Arc::new(self)))
    }
}

impl Source for Played {
    fn run(&self, _: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        unreachable!("the simulation has no threads")
    }
}

/// A transactional sink whose runs the simulation plays.
#[derive(Deserialize, JsonSchema)]
struct Staging {
    #[expect(dead_code, reason = "an edit of it replaces the sink's run")]
    edition: Option<u32>,
}

impl Options for Staging {
    fn shape(_: &Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { is_transactional: true, ..NodeShape::default() })
    }

    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Sink(Arc::new(self)))
    }
}

impl Sink for Staging {
    fn run(&self, _: &dyn SinkContext) -> Result<(), ConnectorError> {
        unreachable!("the simulation has no threads")
    }
}

/// Counts the events of each value of `key`. An isolated one takes its time, as a plugin in a worker does.
struct Counter {
    is_isolated: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct CounterOptions {
    key: String,
    /// The field that gets an event's count. Without it the events are kept back, and each key is sent at the end.
    into: Option<String>,
    /// Written into each event, as the field `label`.
    label: Option<i64>,
    /// An edit of it makes a reload hand the state over, as a swap does.
    version: Option<u32>,
    #[serde(skip)]
    is_isolated: bool,
}

impl NodeType for Counter {
    fn title(&self) -> String {
        "Counter".into()
    }

    fn revisions(&self) -> Vec<Revision> {
        let (file, name, version, digest) = Default::default();
        vec![Revision { file, name, version, digest, is_isolated: self.is_isolated }]
    }

    fn schema(&self) -> Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<CounterOptions>);
        SCHEMA.clone()
    }

    fn shape(&self, _: &Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { stateful: true, ..NodeShape::default() })
    }

    fn prepare(&self, options: Value, _: &Context) -> Result<Runnable, Invalid> {
        let options = CounterOptions { is_isolated: self.is_isolated, ..serde_json::from_value(options).unwrap() };
        Ok(Runnable::Stateful(Arc::new(options)))
    }
}

impl OperatorFactory for CounterOptions {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let entries = state.map(|state| state.entries().unwrap()).unwrap_or_default();
        let count =
            |(key, value): (&[u8], &[u8])| (key.to_vec(), (u64::from_le_bytes(value.try_into().unwrap()), false));
        let counts = entries.into_iter().map(count).collect();
        Ok(Box::new(Counts { options: self.clone(), counts, flushed: 0, call: None, save: None, is_saved: true }))
    }
}

struct Counts {
    options: CounterOptions,
    /// Each with whether it has changed since the last save.
    counts: BTreeMap<Vec<u8>, (u64, bool)>,
    /// How many keys the end has sent. As in a script, this is no part of the state.
    flushed: usize,
    /// How many more polls the worker's call and its save take.
    call: Option<u8>,
    save: Option<u8>,
    is_saved: bool,
}

/// Counts a job down, and returns whether it is over.
fn poll(job: &mut Option<u8>, waker: &Waker) -> bool {
    *job = job.unwrap_or_else(|| fastrand::u8(1..12)).checked_sub(1);
    waker.wake_by_ref();
    job.is_none()
}

impl Operator for Counts {
    fn poll_ready(&mut self, _: Work, _: Micros, waker: &Waker) -> Option<Delay> {
        if self.save.is_some() {
            self.is_saved = poll(&mut self.save, waker);
            return Some(Delay::Busy);
        }
        (self.options.is_isolated && !poll(&mut self.call, waker)).then_some(Delay::Busy)
    }

    fn cancel_work(&mut self) {
        self.call = None;
    }

    fn process(&mut self, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        self.is_saved = !self.options.is_isolated;
        for event in batch.iter() {
            let count = self.counts.entry(event.field(&self.options.key).unwrap().to_vec()).or_default();
            *count = (count.0 + 1, true);
            let Some(into) = &self.options.into else { continue };
            let (number, label) = (count.0.to_string(), self.options.label.map(|label| label.to_string()));
            let (paths, text) =
                ([into, "label"].map(Path::field), number.clone() + label.as_deref().unwrap_or_default());
            let changes = [
                Change { path: &paths[0], value: Some(0..number.len()) },
                Change { path: &paths[1], value: Some(number.len()..text.len()) },
            ];
            output.edit(OUT, event, &changes[..1 + usize::from(label.is_some())], text.as_bytes()).unwrap();
        }
    }

    fn signal(&mut self, _: Signal, _: Micros, output: &mut Output) -> Progress {
        let Some((key, (count, _))) = self.counts.iter().nth(self.flushed).filter(|_| self.options.into.is_none())
        else {
            self.flushed = 0;
            return Progress::Done;
        };
        self.flushed += 1;
        let row = format!("{{\"from\":\"flush\",\"id\":{},\"n\":{count}}}", String::from_utf8_lossy(key));
        output.emit(OUT, None, row.as_bytes()).unwrap();
        Progress::More
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        self.options.clone_from((factory as &dyn std::any::Any).downcast_ref().unwrap());
    }

    fn poll_save(&mut self, interrupt: bool, waker: &Waker) -> SaveStatus {
        if self.is_saved {
            return SaveStatus::Ready;
        } else if self.call.is_some() && !interrupt {
            return SaveStatus::Working;
        }
        self.call = None;
        self.is_saved = poll(&mut self.save, waker);
        SaveStatus::Saving
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        assert!(self.is_saved, "the engine would have waited for the worker");
        let mut state = State::of_log(self.options.version.unwrap_or(0), whole, Vec::new());
        for (key, (count, has_changed)) in &mut self.counts {
            if std::mem::take(has_changed) || whole {
                state.put(key, Some(&count.to_le_bytes()));
            }
        }
        Ok(state)
    }
}
