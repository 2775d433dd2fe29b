//! One call into a plugin: the host's services, in safe code.

use headgate_plugin::abi;

use super::session::{Session, counter, log};
use super::values::{NewValue, read_as, write_value};
use super::worker::Recording;
use headgate_data::event::{Batch, Change, ERR, Event, Form, Output, Path, Raw, Scanner, Step};
use headgate_model::expr::{Scope, unknown};
use headgate_model::node::State;

const MAX_PATHS: usize = 65_536;

pub(crate) struct Call<'a> {
    pub session: &'a mut Session,
    /// The rows that the plugin sees, and where it writes.
    pub flow: Option<(&'a Batch, Output<'a>)>,
    /// In a worker, the plugin's output is recorded for the daemon, and `flow` only detects what the daemon would
    /// refuse.
    pub recording: Option<&'a mut Recording>,
    pub manifest: Option<Vec<u8>>,
    /// In `save`: whether the state must be whole, and what has been written.
    pub saving: Option<(bool, Option<State>)>,
    pub restoring: std::vec::IntoIter<(&'a [u8], &'a [u8])>,
    pub error: Option<String>,
    /// Memory that the plugin may point into until the call ends.
    columns: Vec<Vec<abi::Value>>,
    texts: Vec<Vec<u8>>,
    scope: Scope,
    /// Buffers for edits.
    values: Vec<u8>,
    handles: Vec<u32>,
    changes: Vec<Change<'static>>,
    scanner: Scanner,
}

/// Reuses an emptied vector's memory for items of another lifetime.
fn recycled<'new>(mut changes: Vec<Change>) -> Vec<Change<'new>> {
    changes.clear();
    changes.into_iter().map(|_| unreachable!("it is empty")).collect()
}

impl<'a> Call<'a> {
    pub fn new(session: &'a mut Session) -> Self {
        Call {
            session,
            flow: None,
            recording: None,
            manifest: None,
            saving: None,
            restoring: Default::default(),
            error: None,
            columns: Vec::new(),
            texts: Vec::new(),
            scope: Scope::new(0),
            values: Vec::new(),
            handles: Vec::new(),
            changes: Vec::new(),
            scanner: Scanner::default(),
        }
    }

    /// Runs a hook that may answer "more", and tells whether it did.
    pub fn run_flush(&mut self, name: &str, hook: impl FnOnce(abi::Call) -> abi::Status) -> Result<bool, String> {
        match hook((&raw mut *self).cast()) {
            abi::OK => Ok(false),
            abi::MORE => Ok(true),
            abi::ERROR => {
                Err(self.error.take().unwrap_or_else(|| format!("the plugin's `{name}` hook failed without a message")))
            }
            other => Err(format!("the plugin's `{name}` hook returned {other}, which is no status")),
        }
    }

    pub fn run(&mut self, name: &str, hook: impl FnOnce(abi::Call) -> abi::Status) -> Result<(), String> {
        if self.run_flush(name, hook)? {
            return Err(format!("the plugin's `{name}` hook returned HG_MORE, which only `timer` and `end` may"));
        }
        Ok(())
    }

    pub fn log(&mut self, level: i32, message: &str) {
        match &mut self.session.reports {
            Some(reports) => reports.log(level, message),
            None => log(&self.session.stats, level, message),
        }
    }

    pub fn count(&mut self, name: &str, amount: u64) -> Result<(), String> {
        let Session { counters, stats, .. } = &mut *self.session;
        if let Some((_, cell)) = counters.iter().find(|(known, _)| known == name) {
            cell.add(amount);
            return Ok(());
        }
        let cell = counter(stats, name)?;
        counters.push_mut((name.into(), cell)).1.add(amount);
        Ok(())
    }

    pub fn option(&mut self, path: &str, kind: abi::Kind) -> Result<abi::Value, String> {
        let options = &self.session.options[..];
        if path.is_empty() {
            return Ok(read_as(Some(options), kind, &self.scope));
        }
        let path = Path::parse(path)?;
        Ok(read_as(Step::member(options, &path.name).and_then(|value| path.descend(value)), kind, &self.scope))
    }

    pub fn path(&mut self, text: &str) -> Result<u32, String> {
        let Session { paths, handles, .. } = &mut *self.session;
        if let Some(&handle) = handles.get(text) {
            return Ok(handle);
        } else if paths.len() >= MAX_PATHS {
            return Err("an instance has at most 65,536 paths".into());
        }
        paths.push((Path::parse(text.strip_prefix('%').unwrap_or(text))?, text.starts_with('%')));
        Ok(*handles.entry(text.into()).or_insert(paths.len() as u32 - 1))
    }

    pub fn port(&self, name: &str) -> Result<u32, String> {
        let ports = || self.session.ports.iter().zip(0..).filter(|&(_, index)| index != ERR as u32);
        ports()
            .find(|(known, _)| *known == name)
            .map(|(_, index)| index)
            .ok_or_else(|| unknown("port", name, ports().map(|(known, _)| known.as_str())))
    }

    pub fn read(&mut self, path: u32, kind: abi::Kind) -> Result<*const abi::Value, String> {
        let (batch, _) = self.flow.as_ref().ok_or(NO_FLOW)?;
        let (path, is_metadata) = self.session.paths.get(path as usize).ok_or(NO_PATH)?;
        let read = |event: Event| {
            if !is_metadata {
                return match (event.raw(path), kind) {
                    (Some(raw), abi::STRING) if let Some(text) = raw.plain_string() => {
                        abi::Value::with_text(kind, text.as_bytes())
                    }
                    (Some(raw), abi::FLOAT) if let Some((digits, scale)) = raw.short_decimal() => {
                        abi::Value { number: digits as f64 / scale, ..abi::Value::of(kind) }
                    }
                    (raw, _) => read_as(raw.map(Raw::bytes), kind, &self.scope),
                };
            }
            let text = self.texts.push_mut(Vec::new());
            event.write_metadata(path, text);
            read_as(Some(&text[..]).filter(|text| !text.is_empty()), kind, &self.scope)
        };
        Ok(self.columns.push_mut(batch.iter().map(read).collect()).as_ptr())
    }

    /// Checks the port and the row, which may be `NO_ROW`, and runs `work` on them. On failure the row goes to `err`.
    #[inline]
    fn send(
        &mut self,
        port: u32,
        row: u32,
        work: impl FnOnce(&mut Self, usize, Option<Event<'a>>) -> Result<(), String>,
    ) -> Result<(), String> {
        let (batch, output) = self.flow.as_ref().ok_or(NO_FLOW)?;
        let event = batch.get(row as usize);
        let sent = match port as usize {
            _ if event.is_none() && row != abi::NO_ROW => {
                Err(format!("the plugin named row {row} of a batch of {}", batch.len()))
            }
            port if port == ERR || port >= output.ports() => {
                Err(format!("the plugin sent to port {port}, which it does not declare"))
            }
            port => work(self, port, event),
        };
        if let Err(why) = &sent {
            self.report(event.map_or(abi::NO_ROW, |_| row), event, why);
        }
        sent
    }

    fn report(&mut self, row: u32, event: Option<Event>, why: &str) {
        if let Some(recording) = &mut self.recording {
            recording.reject(row, why);
        } else if let Some((_, output)) = &mut self.flow {
            output.report(event, why);
        }
    }

    fn output(&mut self) -> Result<&mut Output<'a>, &'static str> {
        self.flow.as_mut().map(|(_, output)| output).ok_or(NO_FLOW)
    }

    pub fn forward(&mut self, port: u32, row: u32) -> Result<(), String> {
        self.send(port, row, |call, port, event| {
            let event = event.ok_or(NO_ROW)?;
            match &mut call.recording {
                Some(recording) => recording.forward(port, row),
                None => call.output()?.forward(port, event),
            }
            Ok(())
        })
    }

    pub fn edit<'v>(
        &mut self,
        port: u32,
        row: u32,
        new_values: impl Iterator<Item = NewValue<'v>>,
    ) -> Result<(), String> {
        self.send(port, row, |call, port, event| {
            let mut changes = recycled(std::mem::take(&mut call.changes));
            call.values.clear();
            call.handles.clear();
            for new in new_values {
                let (path, is_metadata) = call.session.paths.get(new.path as usize).ok_or(NO_PATH)?;
                if *is_metadata {
                    return Err(format!("the plugin tried to change %{path}, but metadata can only be read"));
                }
                let start = call.values.len();
                if call.recording.is_some() {
                    call.handles.push(new.path);
                }
                write_value(&new, &mut call.scanner, &mut call.values)
                    .map_err(|why| format!("the plugin's value for `{path}`: {why}"))?;
                changes
                    .push(Change { path, value: (new.raw.kind != abi::MISSING).then_some(start..call.values.len()) });
            }
            let (_, output) = call.flow.as_mut().ok_or(NO_FLOW)?;
            let event = event.ok_or(NO_ROW)?;
            let cannot_fail =
                || event.form() != Form::Opaque && changes.iter().all(|change| change.path.steps.is_empty());
            let edited = if call.recording.is_some() && cannot_fail() {
                Ok(())
            } else {
                output.edit(port, event, &changes, &call.values)
            };
            if let (Some(recording), Ok(())) = (&mut call.recording, &edited) {
                let values = changes.iter().map(|change| change.value.clone().map(|range| &call.values[range]));
                recording.edit(port, row, call.handles.iter().copied().zip(values));
            }
            call.changes = recycled(changes);
            edited
        })
    }

    pub fn emit(&mut self, port: u32, cause: u32, bytes: &[u8], opaque: bool) -> Result<(), String> {
        self.send(port, cause, |call, port, event| {
            if bytes.len() > 256 << 20 {
                return Err("the plugin emitted an event of more than 256 MiB".into());
            }
            if opaque {
                call.output()?.emit_opaque(port, event, bytes)?;
            } else {
                call.output()?.emit(port, event, bytes).map_err(|why| format!("the plugin emitted {why}"))?;
            }
            if let Some(recording) = &mut call.recording {
                recording.emit(port, cause, bytes, opaque);
            }
            Ok(())
        })
    }

    pub fn reject(&mut self, row: u32, message: &str) -> Result<(), String> {
        self.send(0, row, |call, _, event| {
            call.report(row, event, message);
            Ok(())
        })
    }

    pub fn state_begin(&mut self, version: u32, whole: bool) -> Result<(), String> {
        match &mut self.saving {
            Some((true, _)) if !whole => Err("the whole state was asked for".into()),
            Some((_, state @ None)) => {
                *state = Some(State::of_log(version, whole, Vec::new()));
                Ok(())
            }
            _ => Err("`state_begin` is called once, in `save`".into()),
        }
    }

    pub fn state_put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let state = self
            .saving
            .as_mut()
            .and_then(|(_, state)| state.as_mut())
            .ok_or("state is written in `save`, after `state_begin`")?;
        if key.len().max(value.map_or(0, <[u8]>::len)) > 1 << 30 {
            return Err("a state key or value is larger than 1 GiB".into());
        }
        state.put(key, value);
        Ok(())
    }
}

const NO_FLOW: &str = "events are read and sent only in `process`, `timer` and `end`";
const NO_PATH: &str = "the plugin used a path handle that it was not given";
const NO_ROW: &str = "only an event of the batch can be forwarded or edited";
