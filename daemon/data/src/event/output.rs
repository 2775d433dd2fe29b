//! Where an operator puts its results: forwarded, edited, new and rejected rows, by port.

use std::any::Any;
use std::sync::Arc;

use super::batch::Row;
use super::provenance::{FailedInput, NOTED, Note};
use super::splice::Splicer;
use super::{Batch, Builder, Change, Event, Form, Provenance, RowKind, RowWriter, json};

/// Every node's first two output ports.
pub const OUT: usize = 0;
pub const ERR: usize = 1;

/// The most that one call may write to one port, since rows are addressed with 32 bits. An operator that has more
/// output returns `Progress::More`.
const MAX_BYTES: usize = 1 << 30;

/// The output of one port. There is no batch if the port is unlinked or got no events.
#[derive(Default)]
pub struct Produced {
    pub count: usize,
    pub batch: Option<Batch>,
}

enum PortBuffer {
    Unlinked(usize),
    /// Only forwarded rows so far, which go on sharing the input's bytes.
    Picked(Vec<Row>),
    Built(Builder),
}

pub struct Output<'a> {
    node: &'a str,
    input: &'a Batch,
    buffers: Vec<PortBuffer>,
    splicer: Splicer,
    /// Metadata that the operator wrote. `finish` appends it to the notes of the input's provenance.
    notes: Vec<Note>,
    summary: Option<Arc<dyn Any + Send + Sync>>,
    input_port: Option<(u32, usize)>,
    lease: Option<u64>,
    /// See [`FailedInput::unusual`].
    unusual: Vec<(usize, Form, RowKind)>,
}

impl<'a> Output<'a> {
    /// `wanted` tells for each port whether its events are needed, or only their number.
    pub fn new(node: &'a str, input: &'a Batch, wanted: &[bool]) -> Self {
        let buffers =
            wanted.iter().map(|&wanted| if wanted { PortBuffer::Picked(Vec::new()) } else { PortBuffer::Unlinked(0) });
        Output {
            node,
            input,
            buffers: buffers.collect(),
            splicer: Splicer::default(),
            notes: Vec::new(),
            summary: None,
            input_port: None,
            lease: None,
            unusual: Vec::new(),
        }
    }

    /// An empty output for the same node and input, for work that may have to be thrown away.
    pub fn draft(&self) -> Output<'a> {
        let wanted: Vec<_> = self.buffers.iter().map(|buffer| !matches!(buffer, PortBuffer::Unlinked(_))).collect();
        Output::new(self.node, self.input, &wanted)
    }

    /// Takes over the rows of a draft.
    pub fn absorb(&mut self, mut draft: Output) {
        if !draft.notes.is_empty() {
            let own_notes = NOTED + self.input.block.provenance.notes.len() as u32..Provenance::NOWHERE;
            for buffer in &mut draft.buffers {
                let PortBuffer::Built(builder) = buffer else { continue };
                for row in builder.rows.iter_mut().filter(|row| own_notes.contains(&row.origin)) {
                    row.origin += self.notes.len() as u32;
                }
            }
            self.notes.append(&mut draft.notes);
        }
        let errors = if let PortBuffer::Built(builder) = &self.buffers[ERR] { builder.rows.len() } else { 0 };
        self.unusual.extend(draft.unusual.iter().map(|&(number, form, kind)| (errors + number, form, kind)));
        for (port, buffer) in draft.buffers.into_iter().enumerate() {
            match (&mut self.buffers[port], buffer) {
                (PortBuffer::Unlinked(count), PortBuffer::Unlinked(more)) => *count += more,
                (PortBuffer::Picked(rows), buffer) if rows.is_empty() => self.buffers[port] = buffer,
                (PortBuffer::Picked(rows), PortBuffer::Picked(more)) => rows.extend(more),
                (_, buffer) => {
                    let batch = buffer.finish(self.input, &self.input.block.provenance).batch;
                    let builder = self.buffers[port].builder(self.input);
                    if let Some(batch) = batch {
                        for event in batch.iter() {
                            builder.copy(event);
                        }
                    }
                }
            }
        }
    }

    /// Says by which node's port the input has come, so that what fails can be replayed there.
    pub fn set_input_port(&mut self, node: u32, port: usize) {
        self.input_port = Some((node, port));
    }

    /// Says which partition's state the rows stem from, where there is no input to say it. See [`Provenance::lease`].
    pub fn set_lease(&mut self, lease: u64) {
        self.lease = Some(lease);
    }

    pub fn ports(&self) -> usize {
        self.buffers.len()
    }

    /// Passes on an event of the input as it is.
    #[inline]
    pub fn forward(&mut self, port: usize, event: Event) {
        match &mut self.buffers[port] {
            PortBuffer::Unlinked(count) => *count += 1,
            PortBuffer::Picked(rows) => rows.push(*event.row),
            PortBuffer::Built(builder) => builder.copy(event),
        }
    }

    /// Passes on an event with changes, whose values are ranges of the valid, one-line JSON in `values`.
    #[inline]
    pub fn edit(&mut self, port: usize, event: Event, changes: &[Change], values: &[u8]) -> Result<(), String> {
        let splicer = &mut self.splicer;
        self.buffers[port].write(self.input, |builder| splicer.splice(event, changes, values, builder))
    }

    /// Adds a new object, with the metadata and row kind of `cause`.
    pub fn emit(&mut self, port: usize, cause: Option<Event>, text: &[u8]) -> Result<(), String> {
        self.emit_as(port, cause.map_or(RowKind::Plain, Event::kind), cause, text)
    }

    pub fn emit_as(&mut self, port: usize, kind: RowKind, cause: Option<Event>, text: &[u8]) -> Result<(), String> {
        self.buffers[port].write(self.input, |builder| {
            builder.push_json(text, origin(cause)).map_err(|error| error.to_string())?;
            builder.set_kind_of_last(kind);
            Ok(())
        })
    }

    /// Adds the object whose members `write` gives, with the metadata of `cause`.
    #[inline]
    pub fn emit_members(
        &mut self,
        port: usize,
        kind: RowKind,
        cause: Option<Event>,
        write: impl FnOnce(&mut RowWriter),
    ) -> Result<(), String> {
        self.buffers[port].write(self.input, |builder| {
            builder.push_members(origin(cause), write);
            builder.set_kind_of_last(kind);
            Ok(())
        })
    }

    pub fn set_kind_of_last(&mut self, port: usize, kind: RowKind) {
        match &mut self.buffers[port] {
            PortBuffer::Unlinked(_) => {}
            PortBuffer::Picked(rows) => {
                if let Some(row) = rows.last_mut() {
                    row.kind = kind;
                }
            }
            PortBuffer::Built(builder) => builder.set_kind_of_last(kind),
        }
    }

    /// Adds the object whose members `write` gives, with the metadata and row kind of `cause`. The row stays only if
    /// `write` returns `Some(true)`, and that result is passed on. `None` also means that the port is full.
    #[inline]
    pub fn emit_row(
        &mut self,
        port: usize,
        cause: Event,
        write: impl FnOnce(&mut RowWriter) -> Option<bool>,
    ) -> Option<bool> {
        let mut is_wanted = None;
        let _ = self.buffers[port].write(self.input, |builder| {
            let mut writer = RowWriter::new(builder);
            is_wanted = write(&mut writer);
            if is_wanted != Some(true) {
                writer.cancel();
                return Err(String::new());
            }
            let row = writer.finish();
            builder.rows.push(Row { origin: cause.row.origin, kind: cause.kind(), ..row });
            Ok(())
        });
        is_wanted
    }

    /// Sends a summary along with the rows of `out`.
    pub fn summarise(&mut self, summary: impl Any + Send + Sync) {
        self.summary = Some(Arc::new(summary));
    }

    pub fn emit_opaque(&mut self, port: usize, cause: Option<Event>, bytes: &[u8]) -> Result<(), String> {
        self.buffers[port].write(self.input, |builder| {
            builder.push_opaque(bytes, origin(cause));
            Ok(())
        })
    }

    /// Gives the last event of a port this JSON object as its metadata.
    pub fn annotate_last(&mut self, port: usize, metadata: &[u8]) {
        if matches!(self.buffers[port], PortBuffer::Unlinked(_)) {
            return;
        }
        let Some(row) = self.buffers[port].builder(self.input).rows.last_mut() else { return };
        let known = &self.input.block.provenance;
        let same =
            self.notes.last().filter(|last| last.metadata.as_bytes() == metadata).map(|last| last.metadata.clone());
        let metadata = same.unwrap_or_else(|| String::from_utf8_lossy(metadata).into());
        self.notes.push(Note { origin: known.input_origin(row.origin), metadata });
        row.origin = NOTED + (known.notes.len() + self.notes.len() - 1) as u32;
    }

    /// Sends an event to `err`.
    #[cold]
    pub fn reject(&mut self, event: Event, error: &str) {
        self.report(Some(event), error);
    }

    /// Sends an error to `err`, with the event that caused it if one did.
    pub fn report(&mut self, cause: Option<Event>, error: &str) {
        let node = self.node;
        if let Some(event) = cause.filter(|event| (event.form(), event.kind()) != (Form::Object, RowKind::Plain)) {
            let number = self.buffers[ERR].builder(self.input).rows.len();
            self.unusual.push((number, event.form(), event.kind()));
        }
        self.buffers[ERR].builder(self.input).push_written(origin(cause), |out| {
            write_error_start(out, node, error);
            out.extend_from_slice(b"\"event\":");
            match cause {
                Some(event) => event.write_json(out),
                None => out.extend_from_slice(b"null"),
            }
            out.push(b'}');
        });
    }

    /// Sends an error to `err`, with the text of an event that came in an earlier batch.
    #[cold]
    pub fn report_with_event(&mut self, event: &[u8], error: &str) {
        let node = self.node;
        self.buffers[ERR].builder(self.input).push_written(Provenance::NOWHERE, |out| {
            write_error_start(out, node, error);
            out.extend([b"\"event\":", event, b"}"].concat());
        });
    }

    /// Adds the object whose members `write` gives, with the metadata and row kind of `cause`, or nothing on an error.
    #[inline]
    pub fn try_emit_members(
        &mut self,
        port: usize,
        cause: Option<Event>,
        write: impl FnOnce(&mut RowWriter) -> Result<(), String>,
    ) -> Result<(), String> {
        self.buffers[port].write(self.input, |builder| {
            builder.try_push_members(origin(cause), write)?;
            builder.set_kind_of_last(cause.map_or(RowKind::Plain, Event::kind));
            Ok(())
        })
    }

    /// The rows of `out`, and the origin and the reason of each error.
    pub(crate) fn into_results(mut self) -> (Builder, Vec<(u32, String)>) {
        let errors = std::mem::replace(&mut self.buffers[ERR], PortBuffer::Unlinked(0));
        let errors = errors.finish(self.input, &self.input.block.provenance).batch.unwrap_or_default();
        let reason = |event: Event| (event.row.origin, json::as_text(event.field("error").unwrap_or_default()).into());
        (std::mem::take(self.buffers[OUT].builder(self.input)), errors.iter().map(reason).collect())
    }

    pub fn finish(self) -> Vec<Produced> {
        let mut provenance = self.input.block.provenance.clone();
        if let Some(lease) = self.lease {
            Arc::make_mut(&mut provenance).lease = lease;
        }
        if !self.notes.is_empty() {
            Arc::make_mut(&mut provenance).notes.extend(self.notes);
        }
        let finish = |(port, buffer): (usize, PortBuffer)| match buffer {
            PortBuffer::Built(_) if port == ERR && (self.input_port.is_some() || provenance.failed_input.is_some()) => {
                let failed = |(node, port)| Arc::new(FailedInput { node, port, unusual: self.unusual.clone() });
                let marked = Provenance { failed_input: self.input_port.map(failed), ..Provenance::clone(&provenance) };
                buffer.finish(self.input, &Arc::new(marked))
            }
            _ => buffer.finish(self.input, &provenance),
        };
        let mut produced: Vec<_> = self.buffers.into_iter().enumerate().map(finish).collect();
        if let Some(batch) = &mut produced[OUT].batch {
            batch.summary = self.summary;
        }
        produced
    }
}

fn origin(cause: Option<Event>) -> u32 {
    cause.map_or(Provenance::NOWHERE, |event| event.row.origin)
}

impl PortBuffer {
    #[inline]
    fn write(&mut self, input: &Batch, push: impl FnOnce(&mut Builder) -> Result<(), String>) -> Result<(), String> {
        // A row for an unlinked port is still made, so that linking a port never changes what goes to `err`.
        if let PortBuffer::Unlinked(count) = self {
            push(&mut Builder::default())?;
            *count += 1;
            return Ok(());
        }
        let builder = self.builder(input);
        if builder.bytes.len() > MAX_BYTES {
            return Err("one call produced more than 1 GiB for one port".into());
        }
        push(builder)
    }

    #[inline]
    fn builder(&mut self, input: &Batch) -> &mut Builder {
        if !matches!(self, PortBuffer::Built(_)) {
            let mut builder = Builder::for_edits_of(input);
            if let PortBuffer::Picked(rows) = self {
                for row in rows.iter() {
                    builder.copy(Event { block: &input.block, row });
                }
            }
            *self = PortBuffer::Built(builder);
        }
        match self {
            PortBuffer::Built(builder) => builder,
            _ => unreachable!("made just above"),
        }
    }

    fn finish(self, input: &Batch, provenance: &Arc<Provenance>) -> Produced {
        let batch = match self {
            PortBuffer::Unlinked(count) => return Produced { count, batch: None },
            PortBuffer::Picked(rows) if rows.is_empty() => return Produced::default(),
            PortBuffer::Picked(rows) => Batch { block: input.block.clone(), rows: Arc::new(rows), summary: None },
            PortBuffer::Built(builder) => builder.finish(provenance.clone()),
        };
        Produced::from(batch)
    }
}

impl From<Batch> for Produced {
    fn from(batch: Batch) -> Produced {
        Produced { count: batch.len(), batch: (!batch.is_empty()).then_some(batch) }
    }
}

fn write_error_start(out: &mut Vec<u8>, node: &str, error: &str) {
    out.extend_from_slice(b"{\"error\":");
    json::write_string(out, error);
    out.extend_from_slice(b",\"node\":");
    json::write_string(out, node);
    out.push(b',');
}

/// Adds the `err` event for input that could not be decoded.
pub fn write_undecoded(errors: &mut Builder, node: &str, from: &Provenance, origin: u32, raw: &[u8], why: &str) {
    errors.push_written(origin, |out| {
        write_error_start(out, node, why);
        json::write_raw_member(out, raw);
        out.extend_from_slice(b",\"position\":");
        json::write_value(out, &from.position(origin));
        out.push(b'}');
    });
}
