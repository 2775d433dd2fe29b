//! One call into a plugin: the host's services, in safe code.

use std::collections::HashMap;
use std::sync::Arc;

use headgate_plugin::abi;

use super::worker::{Recording, Reports};
use crate::event::time::Micros;
use crate::event::{Batch, Change, ERR, Event, Form, Output, Path, Raw, Scanner, Step, json, words};
use crate::expr::{Scope, Value, unknown};
use crate::node::stats::{self, Cell, node_log};
use crate::node::{State, Stats};

const MOST_PATHS: usize = 65_536;
const MOST_COUNTERS: usize = 64;

/// What the host keeps for an instance between calls.
pub(super) struct Session {
    pub options: Vec<u8>,
    pub timer: Option<Micros>,
    stats: Arc<Stats>,
    /// In a worker, logs and counts are collected for the daemon.
    pub reports: Option<Reports>,
    ports: Vec<String>,
    /// By handle: the path, and whether it is into metadata.
    paths: Vec<(Path, bool)>,
    handles: HashMap<String, u32>,
    counters: Vec<(String, Cell)>,
}

/// Writes a plugin's line to the log.
pub(super) fn log(stats: &Stats, level: i32, message: &str) {
    match level {
        ..=1 => node_log!(error, stats, "{message}"),
        2 => node_log!(warn, stats, "{message}"),
        3 => node_log!(info, stats, "{message}"),
        _ => node_log!(debug, stats, "{message}"),
    }
}

pub(super) fn counter(stats: &Stats, name: &str) -> Result<Cell, String> {
    crate::plan::check_name("counter", name)?;
    stats
        .bounded_cell(stats::PLUGIN_COUNTER, &[("counter", name)], MOST_COUNTERS)
        .ok_or_else(|| "a node has at most 64 counters".into())
}

impl Session {
    /// The text of each path, by its handle.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = String> {
        self.paths.iter().map(|(path, _)| path.to_string())
    }

    /// What has been counted since the last call.
    pub fn take_counts(&self) -> Vec<(String, u64)> {
        let take = |(name, cell): &(String, Cell)| (name.clone(), (cell.get(), cell.set(0)).0);
        self.counters.iter().map(take).collect()
    }

    pub fn new(options: &[u8], stats: Arc<Stats>, ports: Vec<String>) -> Session {
        Session {
            options: options.into(),
            timer: None,
            stats,
            reports: None,
            ports,
            paths: Vec::new(),
            handles: HashMap::new(),
            counters: Vec::new(),
        }
    }
}

pub(super) struct Call<'a> {
    pub session: &'a mut Session,
    /// The rows that the plugin sees, and where it writes.
    pub flow: Option<(&'a Batch, Output<'a>)>,
    /// In a worker, what is sent is written down for the daemon, and `flow` only shows what it would refuse.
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

/// A value in a change, with its text already borrowed.
pub(super) struct NewValue<'a> {
    pub path: u32,
    pub raw: &'a abi::Value,
    pub text: &'a [u8],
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
        match self.run_flush(name, hook)? {
            true => Err(format!("the plugin's `{name}` hook returned HG_MORE, which only `timer` and `end` may")),
            false => Ok(()),
        }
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
        } else if paths.len() >= MOST_PATHS {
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

    /// Does something with a row, or with none. If that fails, the row goes to `err`.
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
        sent.inspect_err(|why| self.report(event.map_or(abi::NO_ROW, |_| row), event, why))
    }

    fn report(&mut self, row: u32, event: Option<Event>, why: &str) {
        match &mut self.recording {
            Some(recording) => recording.reject(row, why),
            None => self.flow.iter_mut().for_each(|(_, output)| output.report(event, why)),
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
            match opaque {
                _ if bytes.len() > 256 << 20 => return Err("the plugin emitted an event of more than 256 MiB".into()),
                true => call.output()?.emit_opaque(port, event, bytes)?,
                false => call.output()?.emit(port, event, bytes).map_err(|why| format!("the plugin emitted {why}"))?,
            }
            call.recording.iter_mut().for_each(|recording| recording.emit(port, cause, bytes, opaque));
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
                *state = Some(State { version, whole, log: Vec::new() });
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

/// The result points into `json` or `scope`.
fn read_as(json: Option<&[u8]>, kind: abi::Kind, scope: &Scope) -> abi::Value {
    let json = match json {
        None => return abi::Value::of(abi::MISSING),
        Some(b"null") => return abi::Value::of(abi::NULL),
        Some(json) if kind == abi::JSON => return abi::Value::with_text(kind, json),
        Some(json) => json,
    };
    let unfit = |kind| abi::Value::with_text(kind, json);
    let value = Value::of_json(json, scope);
    match (kind, value) {
        (abi::BOOL, Value::Bool(flag)) => abi::Value { integer: flag.into(), ..abi::Value::of(kind) },
        (abi::STRING, Value::Text(text)) => abi::Value::with_text(kind, text.as_bytes()),
        (abi::INT | abi::FLOAT, _) => match value.float() {
            Ok(number) if !number.is_finite() => unfit(abi::OUT_OF_RANGE),
            Ok(number) if kind == abi::FLOAT => abi::Value { number, ..abi::Value::of(kind) },
            Ok(number) if number.fract() == 0.0 => value
                .integer()
                .map_or(unfit(abi::OUT_OF_RANGE), |integer| abi::Value { integer, ..abi::Value::of(kind) }),
            _ => unfit(abi::WRONG_TYPE),
        },
        _ => unfit(abi::WRONG_TYPE),
    }
}

#[inline(always)]
fn write_value(NewValue { raw, text, .. }: &NewValue, scanner: &mut Scanner, out: &mut Vec<u8>) -> Result<(), String> {
    match raw.kind {
        _ if text.len() > 256 << 20 => return Err("it is larger than 256 MiB".into()),
        abi::MISSING => {}
        abi::NULL => out.extend_from_slice(b"null"),
        abi::BOOL => json::write_bool(out, raw.integer != 0),
        abi::INT => json::write_integer(out, raw.integer),
        abi::FLOAT => json::write_float(out, raw.number)?,
        abi::STRING if words::plain_text(text).is_some() => {
            out.push(b'"');
            out.extend_from_slice(text);
            out.push(b'"');
        }
        abi::STRING => json::write_string(out, std::str::from_utf8(text).map_err(|_| "it is not valid UTF-8")?),
        abi::JSON => {
            scanner.validate(text).map_err(|flaw| flaw.to_string())?;
            json::write_compact(out, text);
        }
        other => return Err(format!("{other} is not a kind that can be written")),
    }
    Ok(())
}
