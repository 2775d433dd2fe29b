//! The trait that a plugin implements.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Event, Output, Result, State};

/// An operator. A value of this type holds what follows from the options, and is made anew whenever they change.
/// What must last belongs in [`Context::state`].
pub trait Operator: Sized + Send + 'static {
    /// Letters, digits, `_` and `-`. State passes only between plugins of the same name.
    const NAME: &'static str;
    /// Shown in metrics and logs.
    const VERSION: &'static str;
    /// A stateless operator runs on every worker at once. It must not use its state, and gets no timer or end.
    const STATELESS: bool = false;
    /// Set this if the operator sends nothing until its input ends. A pipeline with endless input is then refused.
    const FINITE_INPUT: bool = false;
    /// Set this if a hook may block on another system, or return a [`Retry`](crate::Retry). The operator then always
    /// runs in a worker process.
    const WAITS: bool = false;
    /// Set this to use [`Output::set_row_kind`].
    const SENDS_CHANGELOG: bool = false;
    /// Set this if the operator goes by event time. A node that lacks the option `watermark` is then refused.
    const NEEDS_WATERMARK: bool = false;
    /// The most events that the daemon gives in one call, before it takes their output.
    const MAX_BATCH: Option<u32> = None;
    /// Raise it when [`Operator::State`] changes so that serde cannot read the old form; see [`Operator::migrate`].
    const STATE_VERSION: u32 = 1;
    /// The names of the input ports.
    const INPUTS: &'static [&'static str] = &["in"];

    /// The node's `options`. Their schema tells the daemon how to convert variables.
    type Options: DeserializeOwned + JsonSchema;
    /// What is kept for each key, or `()`.
    type State: Serialize + DeserializeOwned + Send;

    /// Checks the options. An error refuses the configuration or the control message that brought them.
    fn new(options: Self::Options) -> Result<Self>;

    /// The output ports besides `out` and `err`. There are no `options` while a required one has no value.
    fn outputs(options: Option<&Self::Options>) -> Vec<Port> {
        let _ = options;
        Vec::new()
    }

    /// Handles one event, which is dropped unless it is sent on. An error or a panic sends it to `err`; what was
    /// sent or stored before that stays. After a [`Retry`](crate::Retry) the event comes again, so store nothing for it
    /// before you know that it will succeed.
    fn process(&mut self, event: Event, context: &mut Context<Self::State>) -> Result;

    /// Called when the time given to [`Output::set_timer`] has come, and once after every start or swap.
    fn timer(&mut self, context: &mut Context<Self::State>) -> Result<Progress> {
        let _ = context;
        Ok(Progress::Done)
    }

    /// Called when the time given to [`Output::set_key_timer`] has come.
    fn key_timer(&mut self, key: &str, context: &mut Context<Self::State>) -> Result {
        let _ = (key, context);
        Ok(())
    }

    /// Called when nothing more will come on [`Context::port`]. `last` says that no other input is still open.
    fn end(&mut self, last: bool, context: &mut Context<Self::State>) -> Result<Progress> {
        let _ = (last, context);
        Ok(Progress::Done)
    }

    /// Converts one key's state from an earlier [`Operator::STATE_VERSION`]. An error refuses the swap.
    fn migrate(version: u32, state: serde_json::Value) -> Result<Self::State> {
        let _ = state;
        Err(format!("this version cannot convert state of version {version} to {}", Self::STATE_VERSION).into())
    }
}

/// What a hook works with.
#[non_exhaustive]
pub struct Context<'a, S> {
    /// The keyed state, which survives changes of options, swaps and restarts.
    pub state: &'a mut State<S>,
    /// Where events, logs and counts go.
    pub output: Output<'a>,
    /// The name of the input port; empty in [`Operator::timer`].
    pub port: &'a str,
    /// The daemon's time, in microseconds since 1970 UTC.
    pub now: i64,
    /// The event time that all input has reached, by the node's `watermark` option. `i64::MAX` once all input has ended.
    pub watermark: Option<i64>,
}

/// Whether a timer or an end has sent all that it has.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// Everything has been sent.
    Done,
    /// The hook is called again once this output has moved on, so that a large flush needs little memory. A swap or a
    /// restart may come in between, so what is still to be sent belongs in the state.
    More,
}

/// An output port.
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) name: String,
    label: Option<String>,
    kind: &'static str,
    schema: Option<indexmap::IndexMap<String, String>>,
}

impl Port {
    /// A port for ordinary events.
    pub fn new(name: &str) -> Port {
        Port { name: name.into(), label: None, kind: "table", schema: None }
    }

    /// A port whose events are `{"html-content": "…"}`.
    pub fn visualization(name: &str) -> Port {
        Port { kind: "visualization", ..Port::new(name) }
    }

    pub(crate) fn for_manifest(&self) -> serde_json::Value {
        serde_json::json!({"label": self.label, "kind": self.kind, "schema": self.schema})
    }

    /// Gives the port a name for people.
    pub fn label(self, label: &str) -> Port {
        Port { label: Some(label.into()), ..self }
    }

    /// Requires a field to have a type, such as `int` or `string?`. The daemon sends an event that does not conform to
    /// `err`.
    pub fn field(mut self, name: &str, kind: &str) -> Port {
        self.schema.get_or_insert_default().insert(name.into(), kind.into());
        self
    }
}
