//! The node of a table that is read from a file: its options, and the thread that watches the file.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::load::{self, Loaded, RowLoader};
use headgate_data::codec::{Codec, Decoding};
use headgate_data::event::InputWarning;
use headgate_data::event::time::{self, MILLISECOND, Micros, SECOND};
use headgate_model::lookup::{Table, TableKind, TableMeters, Version};
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, FilePath, Invalid, NodeShape, Options, Room, Runnable, Size, Source,
    SourceContext,
};

/// Polling also notices what notifications miss: a network file system, and a link that is pointed elsewhere.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Longer than a tick of the file system's clock, so that any write after a load changes the file's time.
const CLOCK_TICK: Micros = 20 * MILLISECOND;

/// A table that is read from a CSV, JSON or MaxMind file, and replaced whole when the file changes.
#[derive(Deserialize, JsonSchema)]
pub struct FileTableOptions {
    /// The file. Unless `codec` is given, a name that ends in `.json`, `.jsonl` or `.ndjson` is JSON, and any other is CSV.
    path: FilePath,
    /// The fields that identify a row. Without a key, the file is a MaxMind database, whose name ends in `.mmdb`.
    #[schemars(length(min = 1), extend("x-fixed" = true))]
    key: Option<Vec<String>>,
    /// The most memory that the table may take. A file that needs more fails to load. Default: 1GiB.
    max_size: Option<Size>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

/// The file's extension, after any that stands for compression.
fn extension(path: &str) -> String {
    let path = path.to_lowercase();
    let unpacked = path.strip_suffix(".gz").or(path.strip_suffix(".zst")).unwrap_or(&path);
    unpacked.rsplit_once('.').map_or("", |(_, extension)| extension).into()
}

impl Options for FileTableOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        // The engine ends the node with the last of the other sources, so it keeps no run from finishing.
        Ok(NodeShape::source(true))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let extension = extension(&self.path.0);
        match (&self.key, extension == "mmdb") {
            (None, false) => return Err(Invalid::new("", "a table needs `key`, unless its file ends in `.mmdb`")),
            (Some(_), true) => return Err(Invalid::new("key", "a MaxMind database is always keyed by IP address")),
            (None, true) if let Some(option) = self.decoding.first_given() => {
                return Err(Invalid::new(option, "does not apply to a MaxMind database"));
            }
            _ => {}
        }
        let is_json = ["json", "jsonl", "ndjson"].contains(&&*extension);
        let decoding =
            self.decoding.with_default_codec(if is_json { Codec::Json } else { Codec::Csv }).build(context)?;
        if !decoding.codec.framing().yields_json() {
            return Err(Invalid::new("codec", "a table is read from `csv` or `json`"));
        }
        let (table, path, max_size) = (context.table()?, context.path(&self.path), Size::or(self.max_size, 1 << 30));
        Ok(Runnable::Source(Arc::new(FileTable { table, path, decoding, max_size })))
    }
}

struct FileTable {
    table: Arc<Table>,
    path: PathBuf,
    decoding: Decoding,
    max_size: usize,
}

/// What changes when a file is written or replaced.
#[derive(Clone, Copy, PartialEq)]
struct Fingerprint {
    inode: u64,
    size: u64,
    changed: Micros,
}

impl Fingerprint {
    /// `None` if the file is missing.
    fn of(path: &Path) -> Option<Fingerprint> {
        let changed = |about: &Metadata| about.ctime() * SECOND + about.ctime_nsec() / 1_000;
        path.metadata().ok().map(|about| Fingerprint {
            inode: about.ino(),
            size: about.len(),
            changed: changed(&about),
        })
    }

    fn is_fresh(self) -> bool {
        (0..CLOCK_TICK).contains(&(time::now() - self.changed))
    }
}

impl FileTable {
    fn load(&self, is_cancelled: &dyn Fn() -> bool) -> Result<Loaded, String> {
        let FileTable { table, path, decoding, max_size } = self;
        let load = || {
            // Opening a pipe could block for ever.
            if !path.metadata().map_err(|error| error.to_string())?.is_file() {
                return Err("it is not a regular file".into());
            }
            let file = File::open(path).map_err(|error| error.to_string())?;
            if table.kind == TableKind::MaxMind {
                return load::maxmind(file, *max_size);
            }
            let loaded = RowLoader { path, decoding, key: &table.key, max_size: *max_size, is_cancelled }.load(file)?;
            // A program that saves a file in place empties it first.
            if loaded.is_blank && matches!(&*table.pin(), Version::Rows(rows) if !rows.map.is_empty()) {
                return Err("the file is empty; for a table with no rows, write just the CSV header, or `[]`".into());
            }
            Ok(loaded)
        };
        load().map_err(|why| format!("cannot load {}: {why}", path.display()))
    }

    fn publish(&self, Loaded { version, refused, dropped, repeated, .. }: Loaded, context: &dyn SourceContext) {
        let (stats, path) = (context.stats(), self.path.display());
        let (rows, bytes) = match &version {
            Version::Rows(rows) => (rows.map.len(), rows.map.size()),
            Version::MaxMind(database) => (0, database.size()),
        };
        if bytes == 0 {
            node_log!(warn, stats, "{path} has no rows, so no lookup finds anything");
        } else if repeated > 0 {
            node_log!(warn, stats, "{path} repeats keys, so later rows replace {repeated} of its rows");
        }
        stats.dropped("no_key").add(dropped as u64);
        match refused {
            Some(chunk) if context.room(Duration::ZERO) == Room::Free => _ = context.send(chunk, Vec::new()),
            // The table must not wait for whatever reads its `err` port, which may be waiting for the table.
            Some(chunk) => stats.dropped("no_key").add(chunk.decode("").errors.len() as u64),
            None => {}
        }
        self.table.publish(version);
        TableMeters::new(stats).set(rows, bytes);
        stats.clear_error();
        context.caught_up();
    }
}

impl Source for FileTable {
    fn read_table(&self) -> Option<Result<Version, String>> {
        let is_missing = self.path.try_exists().is_ok_and(|exists| !exists);
        (!is_missing).then(|| self.load(&|| false).map(|loaded| loaded.version))
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let stats = context.stats();
        let [loads, failures] =
            ["loaded", "failed"].map(|result| stats.cell(stats::TABLE_LOADS, &[("result", result)]));
        stats.dropped("no_key");
        if self.table.is_loaded() {
            context.caught_up();
        }
        let (mut seen, mut tried) = (Fingerprint::of(&self.path), None);
        let mut wait =
            Duration::from_micros(if seen.is_some_and(Fingerprint::is_fresh) { CLOCK_TICK as u64 } else { 0 });
        while context.sleep(std::mem::replace(&mut wait, POLL_INTERVAL)) {
            // A file that looks different from the last time may still be being written.
            let before = std::mem::replace(&mut seen, Fingerprint::of(&self.path));
            if seen != before && !self.table.is_loaded() {
                stats.show_error(format!("{} is still being written", self.path.display()));
            }
            if seen != before || tried == Some(seen) {
                continue;
            }
            let load = || stats.cell(stats::BUSY, &[]).timed(|| self.load(&|| context.stopping()));
            let (loaded, warnings) = InputWarning::during(load);
            if context.stopping() || Fingerprint::of(&self.path) != seen {
                continue;
            }
            tried = Some(seen);
            for warning in warnings {
                stats.warn_once(warning);
            }
            match loaded {
                Ok(loaded) => {
                    self.publish(loaded, &**context);
                    loads.add(1);
                }
                Err(why) => {
                    failures.add(1);
                    if !self.table.is_loaded() {
                        // This fails a finite run. In any other, the source is run again while its readers wait.
                        return Err(ConnectorError::Temporary(why));
                    }
                    stats.report_error(format!("{why}; the table keeps the rows that it loaded before"));
                }
            }
        }
        Ok(())
    }
}
