//! The `journald` source's options, and its position.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::{Entry, Units};
use super::journalctl::{Journalctl, Output, Range};
use headgate_data::codec::{Chunk, Codec};
use headgate_data::event::{Batch, json};
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{
    ConnectorError, Context, FilePath, Invalid, NodeShape, Options, Positions, Rewind, Runnable, Source, SourceContext,
    Start,
};

/// Reads the systemd journal. It needs the program `journalctl`.
#[derive(Deserialize, JsonSchema)]
pub struct JournaldOptions {
    /// The units to read, as for `journalctl --unit`: `nginx`, `cron.service` or `postgresql@*`. Default: all entries.
    #[schemars(length(min = 1))]
    units: Option<Vec<String>>,
    /// A folder of journal files to read, in place of this machine's journal.
    directory: Option<FilePath>,
    /// Where to begin in the journal when the source runs for the first time. Later runs resume from the stored
    /// position.
    start: Option<Start>,
    /// Keeps reading as entries are added. Default: true.
    follow: Option<bool>,
}

impl Options for JournaldOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(options.get("follow").is_some_and(|follow| follow == false)))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let (start, follow) = (self.start.unwrap_or_default(), self.follow.unwrap_or(true));
        start.check(follow).map_err(|why| Invalid::new("start", why))?;
        let units = self.units.map(|names| Units::new(&names)).transpose().map_err(|why| Invalid::new("units", why))?;
        let directory = self.directory.map(|directory| context.path(&directory));
        Ok(Runnable::Source(Arc::new(Journald { units, directory, start, follow })))
    }
}

struct Journald {
    units: Option<Units>,
    directory: Option<PathBuf>,
    start: Start,
    follow: bool,
}

impl Source for Journald {
    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        to.as_start(self.follow)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let outcome = self.read(&**context);
        context.stats().set_side_error(None);
        outcome.map_err(ConnectorError::Local)
    }
}

impl Journald {
    /// A cursor means nothing in another journal, so each has a position of its own. Its value is the cursor of the last
    /// entry that was read, or empty if that is none.
    fn position_key(&self) -> String {
        format!("journal:{}", self.directory.as_deref().unwrap_or("".as_ref()).display())
    }

    fn last_cursor(&self, context: &dyn SourceContext) -> Result<Option<String>, String> {
        let mut journalctl = Journalctl::start(self.directory.as_deref(), Range::Last, false)?;
        let mut last = String::new();
        while !context.stopping() {
            match journalctl.read()? {
                Output::Lines(lines) => {
                    let cursors =
                        lines.iter().flat_map(|[entries, _]| entries.iter()).filter_map(|it| Entry(it).cursor());
                    last = cursors.last().map_or(last, Into::into);
                }
                Output::Pause => {}
                Output::End => return Ok(Some(last)),
            }
        }
        Ok(None)
    }

    fn read(&self, context: &dyn SourceContext) -> Result<(), String> {
        let key = self.position_key();
        // Whatever the journal holds now must have been read before the source has caught up.
        let Some(last) = self.last_cursor(context)? else { return Ok(()) };
        let mut cursor = context.positions().remove(&key);
        if cursor.is_none() {
            cursor = Some(if Rewind::start(&context.positions()).unwrap_or(self.start) == Start::End {
                last.clone()
            } else {
                String::new()
            });
            context.send(Chunk::default(), vec![(key.clone(), cursor.clone())]);
        }
        let resumed_at = cursor.filter(|cursor| !cursor.is_empty());
        let range = resumed_at.as_deref().map_or(Range::All, Range::From);
        let mut journalctl = Journalctl::start(self.directory.as_deref(), range, self.follow)?;
        let awaited = Some(last).filter(|last| !last.is_empty());
        let mut reader = Reader { context, units: self.units.as_ref(), key, resumed_at, awaited, count: 0 };
        if reader.awaited.is_none() {
            context.caught_up();
        }
        while context.wait_for_room() {
            let output = journalctl.read()?;
            // `journalctl` goes on with the files that it may read, and says only here that there are others.
            if let Some(complaint) = journalctl.take_complaint() {
                context.stats().set_side_error(Some(format!("journalctl says: {complaint}")));
            }
            match output {
                Output::Lines(lines) => reader.send(&lines),
                Output::Pause => {}
                Output::End if self.follow => return Err("journalctl has ended by itself".into()),
                Output::End => break,
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    context: &'a dyn SourceContext,
    units: Option<&'a Units>,
    key: String,
    /// The cursor of the entry that an earlier run has read last, until that entry or a later one has come.
    resumed_at: Option<String>,
    /// The cursor of the entry with which the source has caught up.
    awaited: Option<String>,
    count: u64,
}

impl Reader<'_> {
    fn send(&mut self, lines: &[[Batch; 2]]) {
        let mut chunk = Chunk::framed(Codec::Json);
        chunk.provenance.lines_before = self.count;
        let (mut cursor, mut origin, mut text, mut has_caught_up) = (None, 0, Vec::new(), false);
        for [entries, errors] in lines {
            for entry in entries.iter().map(Entry) {
                cursor = entry.cursor().or(cursor);
                has_caught_up |= self.awaited.take_if(|awaited| cursor.as_deref() == Some(awaited)).is_some();
                if !self.is_repeat(entry) && self.units.is_none_or(|units| units.include(entry)) {
                    text.clear();
                    let replaced = entry.write(&mut text);
                    if replaced > 0 {
                        self.context.stats().cell(stats::INVALID_UTF8, &[]).add(replaced);
                    }
                    chunk.push_record(origin, &text);
                    origin += 1;
                }
            }
            for error in errors.iter() {
                let [raw, why] = ["raw", "error"].map(|name| json::as_text(error.field(name).unwrap_or_default()));
                chunk.refuse(origin, raw.as_bytes(), format!("cannot read this entry from journalctl: {why}"));
                origin += 1;
            }
        }
        self.count += u64::from(origin);
        if origin > 0 || cursor.is_some() {
            self.context.send(chunk, Vec::from_iter(cursor.map(|cursor| (self.key.clone(), Some(cursor.into())))));
        }
        if has_caught_up {
            self.context.caught_up();
        }
    }

    fn is_repeat(&mut self, entry: Entry) -> bool {
        let Some(resumed_at) = self.resumed_at.take() else { return false };
        let cursor = entry.cursor().unwrap_or_default();
        if cursor == resumed_at {
            return true;
        }
        // Other files are searched by time, so their entries of the same microsecond come before the cursor's again.
        if time_of(&cursor).is_some_and(|time| Some(time) == time_of(&resumed_at)) {
            self.resumed_at = Some(resumed_at);
            return true;
        }
        let stats = self.context.stats();
        stats.cell(stats::FILE_GAPS, &[("kind", "possible")]).add(1);
        node_log!(
            warn,
            stats,
            "the journal no longer has the entry that was read last, so unread entries after it may \
            be lost"
        );
        false
    }
}

fn time_of(cursor: &str) -> Option<&str> {
    cursor.split(';').find_map(|part| part.strip_prefix("t="))
}
