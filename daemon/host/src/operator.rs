//! A native plugin's instance as an operator. A codec runs as one too, with an input port for each direction.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use headgate_plugin::abi;
use parking_lot::Mutex;

use super::call::{Call, Returned};
use super::event_time::EventTimers;
use super::handle::Handle;
use super::keyed::{Keyed, is_kept_by_host};
use super::library::Library;
use super::manifest::{DECODE, Role};
use super::session::{Permissions, Session};
use super::worker::Recording;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Output};
use headgate_model::node::{
    Changelog, NodeShape, Operator, OperatorFactory, Progress, Signal, State, Stats, Transform,
};

const MAX_KEYED_SIZE: usize = 1 << 30;
/// The output of this many keyed timers moves on before more are fired.
const TIMERS_AT_ONCE: usize = 1_024;

/// A version with options that it has accepted.
#[derive(Clone)]
pub(crate) struct Configured {
    pub library: Arc<Library>,
    pub options: Arc<[u8]>,
    pub shape: Arc<NodeShape>,
    pub stats: Arc<Stats>,
    pub max_batch: usize,
}

pub(crate) struct Instance {
    configured: Configured,
    pub handle: Handle,
    /// In a worker: what the last call has sent.
    pub recording: Option<Recording>,
    /// The `timer` hook has asked to be called again.
    is_timer_unfinished: bool,
    /// In the daemon: the last whole state that was saved or restored, and the changes since.
    last_saved: State,
}

#[derive(Clone, Copy)]
enum Hook<'a> {
    Process { port: usize },
    Timer,
    KeyedTimer(&'a abi::Timer),
    End { port: usize, last: bool },
}

impl Configured {
    pub fn session(&self) -> Session {
        let mut session = Session::new(self.library.identity.clone(), &self.options, self.stats.clone());
        session.ports = self.shape.outputs.iter().map(|port| port.name.clone()).collect();
        session.permissions = Permissions {
            retries: false,
            sees_metadata: self.library.role == Role::Operator,
            sets_row_kinds: self.shape.changelog != Changelog::Inserts,
            has_keyed_timers: self.library.operator.keyed_timer.is_some(),
        };
        session
    }
}

impl Instance {
    pub fn create(configured: &Configured) -> Result<Instance, String> {
        Instance::create_in(configured, configured.session())
    }

    pub fn create_in(configured: &Configured, session: Session) -> Result<Instance, String> {
        let recording = session.reports.as_ref().map(|_| Recording::default());
        let mut handle = Handle::create(&configured.library, session)?;
        handle.session.timer = configured.library.operator.timer.map(|_| Micros::MIN);
        handle.session.keyed = configured.shape.stateful.then(|| Keyed::new(MAX_KEYED_SIZE));
        let last_saved = State { whole: true, ..State::default() };
        Ok(Instance { configured: configured.clone(), handle, recording, is_timer_unfinished: false, last_saved })
    }

    /// The output of a call that fails is thrown away.
    fn invoke(
        &mut self,
        hook: Hook,
        batch: &Batch,
        (now, watermark): (Micros, Micros),
        output: &mut Output,
    ) -> Result<Returned, String> {
        let (Handle { library, raw, session }, inputs) = (&mut self.handle, &self.configured.shape.inputs);
        let (operator, codec, is_codec) = (&library.operator, &library.codec, library.role == Role::Codec);
        let (name, plain, port, allowed): (_, _, _, &[_]) = match hook {
            Hook::Process { port: DECODE } if is_codec => ("decode", codec.decode, "", &[]),
            Hook::Process { .. } if is_codec => ("encode", codec.encode, "", &[]),
            Hook::Process { port } => ("process", operator.process, inputs[port].as_str(), &[abi::RETRY]),
            Hook::Timer => ("timer", operator.timer, "", &[abi::RETRY, abi::MORE]),
            Hook::KeyedTimer(_) => ("keyed_timer", None, "", &[abi::RETRY]),
            Hook::End { port, .. } => ("end", operator.end, inputs[port].as_str(), &[abi::RETRY, abi::MORE]),
        };
        let events: Vec<_> = batch.iter().map(|event| abi::Bytes::of(event.bytes())).collect();
        let input = abi::Input {
            size: size_of::<abi::Input>(),
            now,
            port: abi::Bytes::of(port.as_bytes()),
            rows: events.len() as u32,
            last: matches!(hook, Hook::End { last: true, .. }).into(),
            events: events.as_ptr(),
            watermark,
        };
        let recorded = self.recording.as_ref().map_or(0, |recording| recording.0.len());
        let mut call = Call::new(session);
        call.flow = Some((batch, output.draft()));
        call.recording = self.recording.as_mut();
        call.is_past_end = watermark == abi::NEVER;
        // SAFETY: the instance is this library's, and the call, the input and the timer are live until the hook returns.
        let returned = call.run_allowing(name, allowed, |call| unsafe {
            match hook {
                Hook::KeyedTimer(timer) => operator.keyed_timer.map_or(abi::OK, |hook| hook(call, *raw, &input, timer)),
                _ => plain.map_or(abi::OK, |hook| hook(call, *raw, &input)),
            }
        });
        match (&returned, call.flow, call.recording) {
            (Err(_), _, Some(recording)) => recording.0.truncate(recorded),
            (Ok(_), Some((_, draft)), None) => output.absorb(draft),
            _ => {}
        }
        returned
    }

    fn watermark(&self) -> Micros {
        self.handle.session.keyed.as_ref().map_or(abi::NO_WATERMARK, |keyed| keyed.watermark)
    }

    pub fn try_process(
        &mut self,
        port: usize,
        batch: &Batch,
        now: Micros,
        output: &mut Output,
    ) -> Result<Returned, String> {
        self.invoke(Hook::Process { port }, batch, (now, self.watermark()), output)
    }

    /// Calls a hook that gets no events. A failure goes to `err`.
    fn notify(&mut self, hook: Hook, times: (Micros, Micros), output: &mut Output) -> Returned {
        self.invoke(hook, &Batch::default(), times, output).unwrap_or_else(|why| {
            match &mut self.recording {
                Some(recording) => recording.reject(abi::NO_ROW, &why),
                None => output.report(None, &why),
            }
            Returned::Done
        })
    }

    pub fn answer_signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Returned {
        let watermark = if let Signal::End { last: true, .. } = signal { abi::NEVER } else { self.watermark() };
        let times = (now, watermark);
        if let Signal::End { port, last } = signal {
            return match self.fire_keyed_timers(&[abi::EVENT_TIME], times, output) {
                Returned::Done => self.notify(Hook::End { port, last }, times, output),
                unfinished => unfinished,
            };
        }
        if self.handle.session.timer.take_if(|due| *due <= now).is_some() || self.is_timer_unfinished {
            let returned = self.notify(Hook::Timer, times, output);
            self.is_timer_unfinished = !matches!(returned, Returned::Done);
            if self.is_timer_unfinished {
                return returned;
            }
        }
        match self.fire_keyed_timers(&[abi::WALL_CLOCK, abi::EVENT_TIME], times, output) {
            // The remaining timers are still due, so they raise a signal of their own, and events get their turn.
            Returned::More => Returned::Done,
            returned => returned,
        }
    }

    fn fire_keyed_timers(&mut self, clocks: &[i32], times: (Micros, Micros), output: &mut Output) -> Returned {
        for _ in 0..TIMERS_AT_ONCE {
            let Some(keyed) = &mut self.handle.session.keyed else { return Returned::Done };
            let due = |&clock: &i32| {
                let (time, key) = keyed.first_timer(clock)?;
                (*time <= if clock == abi::WALL_CLOCK { times.0 } else { times.1 }).then(|| (clock, *time, key.clone()))
            };
            let Some((clock, time, key)) = clocks.iter().find_map(due) else { return Returned::Done };
            let _ = keyed.set_timer(&key, clock, abi::NEVER);
            let timer =
                abi::Timer { size: size_of::<abi::Timer>(), key: abi::Bytes::of(&key), time, clock, reserved: 0 };
            if let retry @ Returned::Retry(_) = self.notify(Hook::KeyedTimer(&timer), times, output) {
                let _ = self.handle.session.keyed.as_mut().map(|keyed| keyed.set_timer(&key, clock, time));
                return retry;
            }
        }
        Returned::More
    }

    fn first_keyed_timer(&self, clock: i32) -> Option<Micros> {
        self.handle.session.keyed.as_ref()?.first_timer(clock).map(|(time, _)| *time)
    }

    pub fn restore(&mut self, state: &State) -> Result<(), String> {
        let entries = state.entries().ok_or("its stored state is damaged")?;
        let (kept_by_host, own): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(key, _)| is_kept_by_host(key));
        let Handle { library, raw, session } = &mut self.handle;
        if let Some(keyed) = &mut session.keyed {
            keyed.restore(kept_by_host.into_iter())?;
        }
        if !own.is_empty() {
            let restore = library.operator.restore.ok_or("this version has no `restore` hook for the state")?;
            let mut call = Call::new(session);
            call.restoring = own.into_iter();
            // SAFETY: the instance is this library's, and the call is live until the hook returns.
            call.run("restore", |call| unsafe { restore(call, *raw, state.version) })
                .map_err(|why| format!("the plugin refuses its state: {why}"))?;
        }
        self.remember(&State::of_log(state.version, true, Vec::new()), &state.log);
        Ok(())
    }

    fn remember(&mut self, about: &State, log: &[u8]) {
        if self.recording.is_none() {
            if about.whole {
                self.last_saved.log = Vec::new();
            }
            self.last_saved.version = about.version;
            self.last_saved.log.extend_from_slice(log);
        }
    }

    fn save_own(&mut self, whole: bool) -> Result<State, String> {
        let Handle { library, raw, session } = &mut self.handle;
        let Some(save) = library.operator.save else { return Ok(State { whole, ..State::default() }) };
        let mut call = Call::new(session);
        call.saving = Some((whole, None));
        // SAFETY: the instance is this library's, and the call is live until the hook returns.
        call.run("save", |call| unsafe { save(call, *raw, whole.into()) })?;
        // The plugin may have ignored a failed service call, and an incomplete state is worse than none.
        if let Some(why) = call.error {
            return Err(why);
        }
        call.saving
            .and_then(|(_, state)| state)
            .ok_or_else(|| "the plugin's `save` hook did not call `state_begin`".into())
    }

    /// Runs `work` on pieces of the batch that are no larger than the plugin takes.
    fn in_pieces(&mut self, batch: &Batch, mut work: impl FnMut(&mut Instance, &Batch)) {
        let size = self.configured.max_batch;
        if batch.len() <= size {
            return work(self, batch);
        }
        for first in (0..batch.len()).step_by(size) {
            work(self, &batch.slice(first..batch.len().min(first + size)));
        }
    }
}

impl EventTimers for Instance {
    fn set_watermark(&mut self, time: Micros) {
        if let Some(keyed) = &mut self.handle.session.keyed {
            keyed.watermark = keyed.watermark.max(time);
        }
    }

    fn event_timer(&self) -> Option<Micros> {
        self.first_keyed_timer(abi::EVENT_TIME)
    }
}

impl Operator for Instance {
    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.in_pieces(batch, |instance, piece| {
            // The failed call may have changed the state, so the events cannot be tried again one by one.
            if let Err(why) = instance.try_process(port, piece, now, output) {
                for event in piece.iter() {
                    output.reject(event, &why);
                }
            }
        });
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        if let Returned::Done = self.answer_signal(signal, now, output) { Progress::Done } else { Progress::More }
    }

    fn timer(&self) -> Option<Micros> {
        let is_reached = self.event_timer().filter(|&time| time <= self.watermark()).map(|_| Micros::MIN);
        [self.handle.session.timer, self.first_keyed_timer(abi::WALL_CLOCK), is_reached].into_iter().flatten().min()
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        let Some(configured) = (factory as &dyn Any).downcast_ref::<Configured>() else { return };
        let Handle { library, raw, session } = &mut self.handle;
        session.options = configured.options.to_vec();
        self.configured.max_batch = configured.max_batch;
        if let Some(configure) = library.operator.configure {
            let _ = Call::new(session).run("configure", |call| {
                // SAFETY: the instance is this library's, and the call is live until the hook returns.
                unsafe { configure(call, *raw) };
                abi::OK
            });
        }
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        let mut state = self.save_own(whole)?;
        if let Some(keyed) = &mut self.handle.session.keyed {
            keyed.save(&mut state);
        }
        self.remember(&state, &state.log);
        Ok(state)
    }

    fn last_saved(&self) -> Option<State> {
        Some(self.last_saved.clone())
    }
}

impl Configured {
    pub fn instance(&self, state: Option<&State>) -> Result<Instance, String> {
        let mut instance = Instance::create(self)?;
        if let Some(state) = state {
            instance.restore(state)?;
        }
        Ok(instance)
    }
}

impl OperatorFactory for Configured {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        Ok(Box::new(self.instance(state)?))
    }
}

/// A stateless plugin, with an instance for each worker thread that has needed one.
pub(crate) struct InstancePool {
    configured: Configured,
    idle: Mutex<Vec<Instance>>,
}

impl InstancePool {
    pub fn new(configured: Configured) -> Result<InstancePool, String> {
        Ok(InstancePool { idle: Mutex::new(vec![Instance::create(&configured)?]), configured })
    }
}

impl Transform for InstancePool {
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
        instance.in_pieces(batch, |instance, piece| {
            if instance.try_process(port, piece, now, output).is_err() {
                for row in 0..piece.len() {
                    instance.process(port, &piece.slice(row..row + 1), now, output);
                }
            }
        });
        self.idle.lock().push(instance);
    }
}
