//! Reads a whole file into a version of a table.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use headgate_data::codec::{Chunk, Decoding, Framer, Input, unpack};
use headgate_data::event::{Event, json};
use headgate_model::lookup::{Field, MaxMind, RowBuffer, Rows, Version, key};

/// How many rows without a key go to `err` for one load, and how much of each. The others are only counted.
const MAX_REFUSED: usize = 1_000;
const SHOWN_BYTES: usize = 1_024;
const SAMPLE_ROWS: usize = 10_000;

pub(super) struct Loaded {
    pub version: Version,
    /// The file has nothing in it, not even a header or an empty list.
    pub is_blank: bool,
    /// The first of the rows that have no key, for the `err` port.
    pub refused: Option<Chunk>,
    /// How many more rows have no key.
    pub dropped: usize,
    /// How many rows have replaced an earlier one with the same key.
    pub repeated: usize,
}

impl Loaded {
    fn whole(version: Version) -> Loaded {
        Loaded { version, is_blank: false, refused: None, dropped: 0, repeated: 0 }
    }
}

fn too_large(max_size: usize) -> String {
    format!("the table would take more than max_size ({max_size} bytes)")
}

pub(super) fn maxmind(mut file: File, max_size: usize) -> Result<Loaded, String> {
    let mut bytes = Vec::new();
    if file.metadata().is_ok_and(|about| about.len() > max_size as u64) {
        return Err(too_large(max_size));
    }
    file.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(Loaded::whole(Version::MaxMind(Box::new(MaxMind::new(bytes)?))))
}

pub(super) struct RowLoader<'a> {
    pub path: &'a Path,
    pub decoding: &'a Decoding,
    pub key: &'a [Field],
    pub max_size: usize,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

#[derive(Default)]
struct Progress {
    rows: Rows,
    buffer: RowBuffer,
    refused: Chunk,
    without_key: usize,
    /// Why the first row without a key has none.
    first_refusal: Option<String>,
    repeated: usize,
}

impl RowLoader<'_> {
    /// A record that cannot be decoded fails the load, since it may well mean that the file is half written.
    pub fn load(&self, file: File) -> Result<Loaded, String> {
        let mut unreserved = file.metadata().ok().map(|about| about.len());
        let mut reader = unpack(file, self.decoding).map_err(|error| error.to_string())?;
        let mut framer = Framer::new(self.decoding.clone(), Default::default());
        let (mut progress, mut input, mut is_blank) = (Progress::default(), Input::Open, true);
        while input == Input::Open {
            if (self.is_cancelled)() {
                return Err("the load was cancelled".into());
            } else if framer.fill(&mut reader).map_err(|error| error.to_string())? == 0 {
                input = Input::Ended;
            }
            is_blank = is_blank && framer.unframed().trim_ascii().is_empty();
            while let Some(chunk) = framer.cut(input) {
                self.add_chunk(chunk, &mut progress)?;
            }
            // The first rows show about how much room the whole file needs.
            let (read, map) = (framer.frame_position().offset, &mut progress.rows.map);
            if let Some(length) = unreserved.take_if(|length| map.len() >= SAMPLE_ROWS && *length > read) {
                map.reserve((length as f64 / read as f64).min(self.max_size as f64 / map.size() as f64));
            }
        }
        let Progress { rows, mut refused, without_key, first_refusal, repeated, .. } = progress;
        if let Some(why) = first_refusal.filter(|_| rows.map.is_empty()) {
            return Err(why);
        }
        refused.provenance.file = Some(self.path.to_string_lossy().into());
        let (refused, dropped) = ((without_key > 0).then_some(refused), without_key.saturating_sub(MAX_REFUSED));
        Ok(Loaded { version: Version::Rows(rows), is_blank, refused, dropped, repeated })
    }

    fn add_chunk(&self, chunk: Chunk, progress: &mut Progress) -> Result<(), String> {
        let decoded = chunk.decode("");
        if let Some(error) = decoded.errors.get(0) {
            let why = json::as_text(error.field("error").unwrap_or_default());
            return Err(format!("line {}: {why}", error.ordinal()));
        }
        for event in decoded.events.iter() {
            let Progress { rows, buffer, repeated, .. } = progress;
            match key::of_event(event, self.key, &mut buffer.key) {
                Ok(()) => {
                    rows.encode(event, buffer);
                    *repeated += usize::from(rows.map.insert(&buffer.key, &buffer.value));
                }
                Err(why) => progress.refuse(event, why),
            }
        }
        if progress.rows.map.size() > self.max_size { Err(too_large(self.max_size)) } else { Ok(()) }
    }
}

impl Progress {
    fn refuse(&mut self, event: Event, why: String) {
        self.first_refusal.get_or_insert_with(|| {
            let names: Vec<_> = event.members().take(20).map(|(name, _)| name).collect();
            format!("line {}: {why}; its fields are `{}`", event.ordinal(), json::excerpt(&names.join("`, `")))
        });
        self.without_key += 1;
        if self.without_key <= MAX_REFUSED {
            let text = String::from_utf8_lossy(event.bytes());
            let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
            self.refused.refuse(event.ordinal().saturating_sub(1) as u32, shown.as_bytes(), why);
        }
    }
}
