//! Appends each event to the file that a template names.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::appender::{Appender, Buffers, FileSettings, check_access, explain};
use super::open_files::{IDLE_TIMEOUT, OpenFiles, is_collision};
use super::repair;
use super::syncer::Syncer;
use crate::compression::WORTH_A_THREAD;
use headgate_data::event::{Batch, Event, time};
use headgate_model::expr::Scope;
use headgate_model::node::stats::node_log;
use headgate_model::node::{Ack, ConnectorError, Next, PathTemplate, Sink, SinkContext, SinkInput};

/// Batches that are waiting are written together up to this size, so that each file gets fewer and larger appends.
const MAX_ROUND_SIZE: usize = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

/// For each path as the template gives it, its events with their positions.
type Groups<'a> = IndexMap<String, Vec<(usize, Event<'a>)>, foldhash::fast::RandomState>;

pub(super) struct TemplatedSink {
    template: Arc<PathTemplate>,
    /// What a relative path starts from.
    base: PathBuf,
    /// A path that the template could give.
    example: PathBuf,
    settings: FileSettings,
    /// How many parts of one file's events are compressed at the same time.
    threads: usize,
    syncer: Syncer,
    has_repaired: AtomicBool,
    /// Whether each of the first unconfirmed events is in its file already. A run that fails at one file leaves this
    /// to the next run, which would otherwise repeat the events of the other files at every try.
    written: Mutex<VecDeque<bool>>,
}

impl TemplatedSink {
    pub fn new(template: Arc<PathTemplate>, base: PathBuf, example: PathBuf, settings: FileSettings) -> TemplatedSink {
        let (syncer, has_repaired, written) = Default::default();
        TemplatedSink {
            template,
            base,
            example,
            threads: settings.compression.threads(),
            settings,
            syncer,
            has_repaired,
            written,
        }
    }

    /// The innermost folder that no value has a part in.
    fn fixed_folder(&self) -> PathBuf {
        let prefix = self.template.template().prefix();
        self.settings.normalize(self.base.join(&prefix[..prefix.rfind('/').map_or(0, |at| at + 1)]))
    }

    /// If it is not, the set-up is at fault and no event could be written.
    fn is_fixed_folder_usable(&self) -> bool {
        let folder = self.fixed_folder();
        self.settings.check_root(&folder).is_ok() && std::fs::create_dir_all(folder).is_ok()
    }

    /// Repairs the files that were open at a crash. Their events may now go to other files, if the clock is in the path.
    fn repair_all(&self, context: &dyn SinkContext) {
        let fixed: Vec<_> = self.template.template().fixed_parts().map(glob::Pattern::escape).collect();
        let mut pattern = fixed.join("*");
        while pattern.contains("**") {
            pattern = pattern.replace("**", "*");
        }
        let pattern = Path::new(&glob::Pattern::escape(&self.base.to_string_lossy())).join(pattern);
        for path in glob::glob(&self.settings.normalize(pattern).to_string_lossy()).into_iter().flatten().flatten() {
            if !context.sleep(Duration::ZERO) {
                return;
            } else if path.is_file()
                && File::open(&path).is_ok_and(|file| repair::is_marked(&file))
                && let Err(error) = Appender::open(&path, &self.settings, context.stats())
            {
                node_log!(warn, context.stats(), "cannot repair {}: {error}", path.display());
            }
        }
        self.has_repaired.store(true, Relaxed);
    }

    fn group<'a>(&self, batches: &'a [Batch], written: &VecDeque<bool>, ack: &mut Ack) -> Groups<'a> {
        let (mut groups, mut name, mut scope) = (Groups::default(), String::new(), Scope::new(time::now()));
        let events = batches.iter().flat_map(Batch::iter).enumerate();
        for (position, event) in events.filter(|&(position, _)| !written[position]) {
            scope.reset();
            if let Err(why) = self.template.render(event, &scope, &mut name) {
                ack.refused.push((position, why));
            } else if let Some(group) = groups.get_mut(&name) {
                group.push((position, event));
            } else {
                groups.insert(name.clone(), vec![(position, event)]);
            }
        }
        groups
    }

    fn write(&self, batches: &[Batch], files: &mut OpenFiles, buffers: &mut Buffers) -> Result<Ack, String> {
        let mut ack = Ack { events: batches.iter().map(Batch::len).sum(), refused: Vec::new() };
        let mut written = self.written.lock();
        if written.len() < ack.events {
            written.resize(ack.events, false);
        }
        self.settings.encoding.prepare(batches);
        for (name, events) in self.group(batches, &written, &mut ack) {
            let path = self.settings.normalize(self.base.join(name));
            let appender = match files.get(&path) {
                Ok(appender) => appender,
                Err(error) if is_collision(&error) && self.is_fixed_folder_usable() => {
                    let why = format!("path_template: {}", explain(&path, &error));
                    ack.refused.extend(events.iter().map(|&(position, _)| (position, why.clone())));
                    continue;
                }
                Err(error) => return Err(explain(&path, &error)),
            };
            let refused_before = ack.refused.len();
            let size: usize = events.iter().map(|(_, event)| event.bytes().len()).sum();
            let parts: Vec<_> =
                events.chunks(events.len().div_ceil((size / WORTH_A_THREAD).clamp(1, self.threads))).collect();
            let appended = appender.append(buffers, &self.syncer, parts.len(), |part, encoder, lines| {
                lines.clear();
                for &(position, event) in parts[part] {
                    if let Err(why) = encoder.line(event, lines) {
                        ack.refused.push((position, why));
                    }
                }
                lines
            });
            appended.map_err(|error| explain(&path, &error))?;
            for &(position, _) in &events {
                written[position] = true;
            }
            for &(position, _) in &ack.refused[refused_before..] {
                written[position] = false;
            }
        }
        written.drain(..ack.events);
        Ok(ack)
    }
}

/// The batches that are waiting, or else those that come first within this time. `None` means stop.
fn take_batches(context: &dyn SinkContext, mut wait: Duration) -> Option<Vec<Batch>> {
    let (mut batches, mut size) = (Vec::new(), 0);
    while size < MAX_ROUND_SIZE {
        match context.next(std::mem::take(&mut wait)) {
            Next::Input(SinkInput::Batch(batch)) => {
                size += batch.size();
                batches.push(batch);
            }
            Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) => {}
            Next::Idle => break,
            Next::Stop => return None,
        }
    }
    Some(batches)
}

impl Sink for TemplatedSink {
    fn reserve(&self) -> Result<(), String> {
        let folder = self.fixed_folder();
        // A folder that exists need not be writable, since the files may all be in its subfolders.
        if folder.is_dir() {
            Ok(())
        } else {
            check_access(&folder.join("file")).map_err(|error| explain(&folder, &error))
        }
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.example)
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        if !self.has_repaired.load(Relaxed) {
            self.repair_all(context);
        }
        let mut files = OpenFiles::new(&self.settings, &self.syncer, context.stats());
        let (mut buffers, mut swept_at) = (Buffers::default(), Instant::now());
        let sweep_interval = IDLE_TIMEOUT / 10;
        while let Some(batches) = take_batches(context, if files.is_empty() { LONGEST_WAIT } else { sweep_interval }) {
            if !batches.is_empty() {
                context.confirm(self.write(&batches, &mut files, &mut buffers).map_err(ConnectorError::Local)?);
            }
            if swept_at.elapsed() >= sweep_interval {
                files.close_idle();
                swept_at = Instant::now();
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<(), String> {
        self.syncer.sync()
    }
}
