//! A format that converts many records in one call, as a plugin does.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::format::{Framing, RecordWriter};
use super::records::{Frame, Records, line_frames};
use crate::event::{Batch, Builder, Event, Form, Output};

/// Both directions send their results to `out`, each with its row as the cause, and reject the rows that fail.
pub trait BatchFormat: Send + Sync {
    fn framing(&self) -> Framing;

    /// Whether a call waits for another process, and so must stay off the engine's thread and the workers.
    fn is_isolated(&self) -> bool;

    /// Each row is the bytes of a record.
    fn decode(&self, records: &Batch, output: &mut Output);

    /// Each result is the bytes of a record.
    fn encode(&self, events: &Batch, output: &mut Output);
}

/// Takes the records' bytes, and adds those that fail to the refused ones.
pub(super) fn decode(format: &dyn BatchFormat, records: &mut Records) -> Builder {
    let bytes = std::mem::take(&mut records.bytes);
    let frames = records.frames.replace(Vec::new()).unwrap_or_else(|| line_frames(&bytes, format.framing()));
    let content = |number: u32| frames.get(number as usize).and_then(|frame| frame.content.clone().ok());
    let numbered = (0..frames.len() as u32).filter_map(|number| Some((number, content(number)?)));
    let input = Batch::of_records(bytes, numbered);
    let mut output = Output::new("", &input, &[true; 2]);
    if !input.is_empty() {
        format.decode(&input, &mut output);
    }
    let (mut events, failures) = output.into_results();
    let origin = |number: u32| frames.get(number as usize).map_or(number, |frame| frame.origin);
    for (number, why) in failures {
        records.refuse(origin(number), input.block_bytes(content(number).unwrap_or_default()), why);
    }
    for (Frame { content, .. }, number) in frames.iter().zip(0..) {
        if let Err(form) = content {
            events.push_blank(*form, number);
        }
    }
    events.sort_by_origin();
    events.with_origins(origin)
}

/// The record of each event of a batch.
struct Encoded {
    events: Batch,
    records: Batch,
    places: Vec<Result<Range<usize>, Arc<str>>>,
}

impl Encoded {
    fn new(format: &dyn BatchFormat, events: &Batch) -> Encoded {
        let input = events.numbered();
        let mut output = Output::new("", &input, &[true; 2]);
        format.encode(&input, &mut output);
        let (records, failures) = output.into_results();
        let records = records.finish(Arc::default());
        let mut places = vec![Err(Arc::from("the codec gave no record for this event")); events.len()];
        for record in records.iter() {
            if let Some(place) = places.get_mut(record.origin() as usize) {
                *place = match place {
                    Ok(_) => Err("the codec gave several records for this event".into()),
                    Err(_) if record.form() != Form::Opaque => Err("the codec gave an event, and not bytes".into()),
                    Err(_) => Ok(record.range()),
                };
            }
        }
        for (number, why) in failures {
            if let Some(place) = places.get_mut(number as usize) {
                *place = Err(why.into());
            }
        }
        Encoded { events: events.clone(), records, places }
    }

    fn record(&self, row: usize) -> Result<&[u8], String> {
        self.places[row].as_ref().map(|range| self.records.block_bytes(range.clone())).map_err(|why| why.to_string())
    }
}

/// Writes records with a [`BatchFormat`]. Its clones share the batches that have been prepared.
#[derive(Clone)]
pub struct BatchWriter {
    format: Arc<dyn BatchFormat>,
    prepared: Arc<Mutex<Vec<Encoded>>>,
}

impl BatchWriter {
    pub fn new(format: Arc<dyn BatchFormat>) -> BatchWriter {
        BatchWriter { format, prepared: Arc::default() }
    }

    pub(super) fn prepare(&self, batches: &[Batch]) {
        let encoded = batches.iter().map(|batch| Encoded::new(&*self.format, batch)).collect();
        *self.prepared.lock() = encoded;
    }

    fn with_record(&self, event: Event, write: impl FnOnce(&[u8]) -> Result<(), String>) -> Result<(), String> {
        let prepared = self.prepared.lock();
        match prepared.iter().find_map(|encoded| Some((encoded, encoded.events.position_of(event)?))) {
            Some((encoded, row)) => write(encoded.record(row)?),
            None => write(Encoded::new(&*self.format, &Batch::of_one(event)).record(0)?),
        }
    }

    fn write_framed(&self, framing: Framing, record: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if framing == Framing::LengthPrefixed {
            out.extend((record.len() as u32).to_be_bytes());
        } else if framing.has_lines() && memchr::memchr(b'\n', record).is_some() {
            return Err("the codec's record holds a line break, so it would be read back as several".into());
        }
        out.extend_from_slice(record);
        Ok(())
    }

    /// Appends all records with their framing.
    pub(super) fn write_all(&self, batch: &Batch, out: &mut Vec<u8>, mut refuse: impl FnMut(usize, String)) {
        let (encoded, framing) = (Encoded::new(&*self.format, batch), self.format.framing());
        for row in 0..batch.len() {
            match encoded.record(row).and_then(|record| self.write_framed(framing, record, out)) {
                Ok(()) => out.extend(framing.has_lines().then_some(b'\n')),
                Err(why) => refuse(row, why),
            }
        }
    }
}

impl RecordWriter for BatchWriter {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        self.with_record(event, |record| self.write_framed(self.format.framing(), record, out))
    }

    fn write_alone(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        self.with_record(event, |record| self.write_framed(Framing::Whole, record, out))
    }
}
