//! The services that read and send events.

use std::borrow::Cow;

use headgate_plugin::abi;

use super::context::Call;
use crate::metadata;
use crate::values::{NewValue, read_as, write_value};
use headgate_data::event::{Change, ERR, Event, Form, Output, Raw, RowKind, RowWriter, json};

const NO_FLOW: &str = "events can be read and sent only in the hooks that handle events";
const NO_PATH: &str = "the plugin used a path handle that it was not given";
const NO_ROW: &str = "only an event of the batch can be forwarded or edited";
const NOTHING_SENT: &str = "metadata and a row's kind are set right after an event has been sent";

/// Reuses an emptied vector's memory for items of another lifetime.
fn recycled<'new>(mut changes: Vec<Change>) -> Vec<Change<'new>> {
    changes.clear();
    changes.into_iter().map(|_| unreachable!("it is empty")).collect()
}

impl<'a> Call<'a> {
    pub fn read(&mut self, path: u32, kind: abi::Kind) -> Result<*const abi::Value, String> {
        let (path, is_metadata) = self.session.paths.get(path as usize).ok_or(NO_PATH)?;
        let items = self.request.as_ref().map(|(items, _)| *items);
        let batch = || self.flow.as_ref().map(|(batch, _)| *batch).or_else(|| Some(items?.batch())).ok_or(NO_FLOW);
        if *is_metadata {
            let lines = match (&mut self.session.fetch_metadata, items) {
                _ if !self.session.permissions.sees_metadata => return Err("a codec cannot read metadata".into()),
                (_, Some(items)) => items.metadata_column(path),
                (Some(fetch), _) => batch().map(|_| fetch(&path.to_string()))?,
                (None, _) => metadata::column(batch()?, &path.to_string()),
            };
            let rows = items.map_or_else(|| batch().map(|batch| batch.len()), |items| Ok(items.len()))?;
            let lines = self.texts.push_mut(lines).split(|&byte| byte == b'\n').chain(std::iter::repeat(&[][..]));
            let read = |line: &[u8]| read_as(Some(line).filter(|line| !line.is_empty()), kind, &self.scope);
            return Ok(self.columns.push_mut(lines.take(rows).map(read).collect()).as_ptr());
        }
        let read = |event: Event| match (event.raw(path), kind) {
            (Some(raw), abi::STRING) if let Some(text) = raw.plain_string() => {
                abi::Value::with_text(kind, text.as_bytes())
            }
            (Some(raw), abi::FLOAT) if let Some((digits, scale)) = raw.short_decimal() => {
                abi::Value { number: digits as f64 / scale, ..abi::Value::of(kind) }
            }
            (raw, _) => read_as(raw.map(Raw::bytes), kind, &self.scope),
        };
        let column = batch()?.iter().map(read).collect();
        Ok(self.columns.push_mut(column).as_ptr())
    }

    pub fn read_members(&mut self, row: u32) -> Result<&[abi::Member], String> {
        let in_flow = self.flow.as_ref().map(|(batch, _)| *batch);
        let batch = in_flow.or_else(|| Some(self.request.as_ref()?.0.batch())).ok_or(NO_FLOW)?;
        let event = batch
            .get(row as usize)
            .ok_or_else(|| format!("the plugin named row {row} of a batch of {}", batch.len()))?;
        let member = |(name, value): (Cow<str>, &[u8])| {
            let name = match name {
                Cow::Borrowed(name) => abi::Bytes::of(name.as_bytes()),
                Cow::Owned(name) => abi::Bytes::of(self.texts.push_mut(name.into())),
            };
            let kind = if value.starts_with(b"\"") { abi::STRING } else { abi::JSON };
            abi::Member { name, value: read_as(Some(value), kind, &self.scope) }
        };
        let members = event.members().map(member).collect();
        Ok(self.members.push_mut(members))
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
        self.last_sent = sent.is_ok().then_some((port as usize, row));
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
        new_values: impl Iterator<Item = (u32, NewValue<'v>)>,
    ) -> Result<(), String> {
        self.send(port, row, |call, port, event| {
            let mut changes = recycled(std::mem::take(&mut call.changes));
            call.values.clear();
            call.handles.clear();
            for (handle, new) in new_values {
                let (path, is_metadata) = call.session.paths.get(handle as usize).ok_or(NO_PATH)?;
                if *is_metadata {
                    return Err(format!("the plugin tried to change %{path}, which takes `set_metadata`"));
                }
                let start = call.values.len();
                if call.recording.is_some() {
                    call.handles.push(handle);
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
        if self.request.is_some() {
            return self.answer_for_row(row, message, false);
        }
        let rejected = self.send(0, row, |call, _, event| {
            call.report(row, event, message);
            Ok(())
        });
        self.last_sent = None;
        rejected
    }

    pub fn emit_members<'v>(
        &mut self,
        port: u32,
        cause: u32,
        members: impl Iterator<Item = (&'v [u8], NewValue<'v>)>,
    ) -> Result<(), String> {
        self.send(port, cause, |call, port, event| {
            let Call { flow, recording, scanner, values, .. } = call;
            let members = members.filter(|(_, value)| value.raw.kind != abi::MISSING);
            let name_of = |name| str::from_utf8(name).map_err(|_| "the name of a plugin's field is not valid UTF-8");
            let unfit = |name: &str, why: String| format!("the plugin's value for `{name}`: {why}");
            let Some(recording) = recording else {
                return flow.as_mut().ok_or(NO_FLOW)?.1.try_emit_members(port, event, |row: &mut RowWriter| {
                    for (name, value) in members {
                        let name = name_of(name)?;
                        row.add_with(name, |out| write_value(&value, scanner, out)).map_err(|why| unfit(name, why))?;
                    }
                    Ok(())
                });
            };
            values.clear();
            values.push(b'{');
            for (name, value) in members {
                let name = name_of(name)?;
                values.extend((values.len() > 1).then_some(b','));
                json::write_string(values, name);
                values.push(b':');
                write_value(&value, scanner, values).map_err(|why| unfit(name, why))?;
            }
            values.push(b'}');
            recording.emit(port, cause, values, false);
            Ok(())
        })
    }

    pub fn set_metadata(&mut self, changes: &[u8]) -> Result<(), String> {
        if let Some(records) = &mut self.records {
            return records.annotate(&metadata::changed(None, changes)?);
        }
        let (port, row) = self.last_sent.filter(|_| self.session.permissions.sees_metadata).ok_or(NOTHING_SENT)?;
        let (batch, output) = self.flow.as_mut().ok_or(NO_FLOW)?;
        let changed = metadata::changed(batch.get(row as usize), changes)?;
        match &mut self.recording {
            Some(recording) => recording.set_metadata(port, row, changes),
            None => output.annotate_last(port, &changed),
        }
        Ok(())
    }

    pub fn set_row_kind(&mut self, label: &str) -> Result<(), String> {
        if !self.session.permissions.sets_row_kinds {
            return Err("only an operator that has `sends_changelog` in its manifest can set a row's kind".into());
        }
        let ((port, row), kind) = (self.last_sent.ok_or(NOTHING_SENT)?, RowKind::named(label)?);
        match &mut self.recording {
            Some(recording) => recording.set_row_kind(port, row, label),
            None => self.output()?.set_kind_of_last(port, kind),
        }
        Ok(())
    }
}
