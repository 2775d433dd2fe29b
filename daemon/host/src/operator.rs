//! A plugin instance as an operator.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use headgate_plugin::abi;
use parking_lot::Mutex;

use super::call::Call;
use super::library::Library;
use super::session::Session;
use super::worker::{Recording, Reports};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Output};
use headgate_model::node::{NodeShape, Operator, OperatorFactory, Progress, Signal, State, Stats, Transform};

/// A version with options that it has accepted.
#[derive(Clone)]
pub(crate) struct Configured {
    pub library: Arc<Library>,
    pub options: Arc<[u8]>,
    pub shape: Arc<NodeShape>,
    pub stats: Arc<Stats>,
}

pub(crate) struct Instance {
    configured: Configured,
    raw: abi::Instance,
    pub session: Session,
    /// In a worker: what the last call has sent.
    pub recording: Option<Recording>,
}

// SAFETY: the header lets an instance move between threads, and `&mut self` keeps calls apart.
unsafe impl Send for Instance {}

impl Instance {
    pub fn create(configured: &Configured) -> Result<Instance, String> {
        Instance::create_with(configured, None)
    }

    /// `reports` is given when the instance runs in a worker process.
    pub fn create_with(configured: &Configured, reports: Option<Reports>) -> Result<Instance, String> {
        let create = configured.library.hooks.create.ok_or("it lacks the `create` hook")?;
        let ports = configured.shape.outputs.iter().map(|port| port.name.clone()).collect();
        let mut session = Session::new(&configured.options, configured.stats.clone(), ports);
        let mut raw = std::ptr::null_mut();
        let recording = reports.as_ref().map(|_| Recording::default());
        session.reports = reports;
        // SAFETY: the call and `raw` are live until the hook returns.
        Call::new(&mut session).run("create", |call| unsafe { create(call, &mut raw) })?;
        session.timer = configured.library.hooks.timer.map(|_| Micros::MIN);
        Ok(Instance { configured: configured.clone(), raw, session, recording })
    }

    /// Calls `process`, `timer` or `end`. The output of a call that fails is thrown away.
    pub fn invoke(
        &mut self,
        signal: Option<Signal>,
        port: usize,
        batch: &Batch,
        now: Micros,
        output: &mut Output,
    ) -> Result<Progress, String> {
        self.session.timer.take_if(|due| signal == Some(Signal::Timer) && *due <= now);
        let hooks = &self.configured.library.hooks;
        let inputs = &self.configured.shape.inputs;
        let (name, hook, port, last) = match signal {
            None => ("process", hooks.process, inputs[port].as_str(), false),
            Some(Signal::Timer) => ("timer", hooks.timer, "", false),
            // A plugin asks for no watermarks.
            Some(Signal::Watermark { .. }) => return Ok(Progress::Done),
            Some(Signal::End { port, last }) => ("end", hooks.end, inputs[port].as_str(), last),
        };
        let Some(hook) = hook else { return Ok(Progress::Done) };
        let events: Vec<_> = batch.iter().map(|event| abi::Bytes::of(event.bytes())).collect();
        let size = size_of::<abi::Input>();
        let port = abi::Bytes::of(port.as_bytes());
        let rows = events.len() as u32;
        let input = abi::Input { size, now, port, rows, last: last.into(), events: events.as_ptr() };
        let mut call = Call::new(&mut self.session);
        call.flow = Some((batch, output.draft()));
        call.recording = self.recording.as_mut();
        // SAFETY: the instance is this library's, and the call and input are live until the hook returns.
        let hook = |call| unsafe { hook(call, self.raw, &input) };
        let more = if signal.is_some() { call.run_flush(name, hook)? } else { call.run(name, hook).map(|()| false)? };
        if let Some((_, draft)) = call.flow {
            output.absorb(draft);
        }
        Ok(if more { Progress::More } else { Progress::Done })
    }

    pub fn restore(&mut self, state: &State) -> Result<(), String> {
        let entries = state.entries().ok_or("its stored state is damaged")?;
        if entries.is_empty() {
            return Ok(());
        }
        let restore =
            self.configured.library.hooks.restore.ok_or("this version has no `restore` hook for the state")?;
        let mut call = Call::new(&mut self.session);
        call.restoring = entries.into_iter().collect::<Vec<_>>().into_iter();
        // SAFETY: the instance is this library's, and the call is live until the hook returns.
        call.run("restore", |call| unsafe { restore(call, self.raw, state.version) })
            .map_err(|why| format!("the plugin refuses its state: {why}"))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(destroy) = self.configured.library.hooks.destroy {
            // SAFETY: the instance is this library's, and is not used again.
            unsafe { destroy(self.raw) };
        }
    }
}

impl Operator for Instance {
    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        // The failed call may have changed the state, so the events cannot be tried again one by one.
        if let Err(why) = self.invoke(None, port, batch, now, output) {
            for event in batch.iter() {
                output.reject(event, &why);
            }
        }
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        self.invoke(Some(signal), 0, &Batch::default(), now, output).unwrap_or_else(|why| {
            output.report(None, &why);
            Progress::Done
        })
    }

    fn timer(&self) -> Option<Micros> {
        self.session.timer
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        let Some(configured) = (factory as &dyn Any).downcast_ref::<Configured>() else { return };
        self.session.options = configured.options.to_vec();
        if let Some(configure) = self.configured.library.hooks.configure {
            let mut call = Call::new(&mut self.session);
            // SAFETY: the instance is this library's, and the call is live until the hook returns.
            unsafe { configure((&raw mut call).cast(), self.raw) };
        }
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        let Some(save) = self.configured.library.hooks.save else {
            return Ok(State { whole: true, ..State::default() });
        };
        let mut call = Call::new(&mut self.session);
        call.saving = Some((whole, None));
        // SAFETY: the instance is this library's, and the call is live until the hook returns.
        call.run("save", |call| unsafe { save(call, self.raw, whole.into()) })?;
        // The plugin may have ignored a failed service call, and an incomplete state is worse than none.
        if let Some(why) = call.error {
            return Err(why);
        }
        call.saving
            .and_then(|(_, state)| state)
            .ok_or_else(|| "the plugin's `save` hook did not call `state_begin`".into())
    }
}

impl OperatorFactory for Configured {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let mut instance = Instance::create(self)?;
        if let Some(state) = state {
            instance.restore(state)?;
        }
        Ok(Box::new(instance))
    }
}

/// A stateless plugin, with an instance for each worker thread that has needed one.
pub(crate) struct Pool {
    pub configured: Configured,
    pub idle: Mutex<Vec<Instance>>,
}

impl Transform for Pool {
    fn apply(&self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let idle = self.idle.lock().pop();
        let mut instance = match idle.map_or_else(|| Instance::create(&self.configured), Ok) {
            Ok(instance) => instance,
            Err(why) => {
                for event in batch.iter() {
                    output.reject(event, &why);
                }
                return;
            }
        };
        // There is no state to corrupt, so a failed batch is retried event by event. Only events that fail go to `err`.
        if instance.invoke(None, port, batch, now, output).is_err() {
            for row in 0..batch.len() {
                instance.process(port, &batch.slice(row..row + 1), now, output);
            }
        }
        self.idle.lock().push(instance);
    }
}
