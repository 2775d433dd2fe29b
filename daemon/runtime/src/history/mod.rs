//! Who has changed what, and the configurations that have run.

mod entry;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use entry::{EntryOutcome, HistoryEntry, Requester};
use parking_lot::Mutex;

use crate::store::{EntryClass, HistoryFile, SavedConfiguration};
use headgate_compiler::config::Texts;
use headgate_engine::VariableChange;

/// The changes of control inputs are written this often. In that time, those of one input past a few become one entry.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_WAITING_PER_INPUT: usize = 5;
const MAX_MERGED_NAMES: usize = 100;

pub struct History {
    file: Mutex<HistoryFile>,
    waiting: Mutex<Vec<Waiting>>,
}

/// A change that an engine has reported, and that may stand for several.
struct Waiting {
    pipeline: String,
    time: String,
    change: VariableChange,
    count: u64,
}

/// A rollback that holds until the files change.
#[derive(Clone)]
pub(crate) struct Hold {
    pub texts: Texts,
    /// The digest of the files that were passed over.
    pub files: String,
}

/// It is the same in every release, and does not depend on secrets.
pub(crate) fn digest_of(texts: &Texts) -> String {
    let all = texts.files.iter().map(|(path, text)| (path, text)).chain(&texts.scripts);
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for part in all.flat_map(|(path, text)| [path.as_os_str().as_encoded_bytes(), text.as_bytes()]) {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    format!("{:032x}", hasher.digest128())
}

fn parse<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| format!("the history is damaged ({error}); move `history.db` away"))
}

impl History {
    pub(crate) fn open(data_dir: Option<&Path>) -> Result<History, String> {
        Ok(History { file: Mutex::new(HistoryFile::open(data_dir)?), waiting: Mutex::default() })
    }

    /// Newest first.
    pub fn entries(&self, before: Option<u64>, limit: usize) -> Result<Vec<HistoryEntry>, String> {
        self.flush();
        let numbered = |(number, json): (u64, String)| Ok(HistoryEntry { number, ..parse(&json)? });
        self.file.lock().entries(before, limit)?.into_iter().map(numbered).collect()
    }

    /// Waits for the disk. The change has happened, so a failure to store its entry is only logged.
    pub(crate) fn record(&self, entry: HistoryEntry) {
        self.write(Some((EntryClass::Command, entry)));
    }

    pub(crate) fn flush(&self) {
        self.write(None);
    }

    fn write(&self, last: Option<(EntryClass, HistoryEntry)>) {
        let mut file = self.file.lock();
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let mut entries: Vec<_> =
            waiting.into_iter().map(|it| (EntryClass::Automatic, it.into_entry())).chain(last).collect();
        if entries.is_empty() {
            return;
        }
        let rows: Vec<_> =
            entries.iter().map(|(class, entry)| (*class, serde_json::to_string(entry).unwrap_or_default())).collect();
        let last = file.add(&rows).inspect_err(|why| {
            tracing::warn!(
                "cannot save the next changes in the history, so \
            they appear only in this log: {why}"
            )
        });
        for ((_, entry), later) in entries.iter_mut().zip((0..rows.len() as u64).rev()) {
            entry.number = last.as_ref().map_or(0, |last| last - later);
            entry.log();
        }
    }

    /// Takes what a control input or the clock has changed. This never waits for the disk.
    pub(crate) fn report(self: &Arc<History>, pipeline: &str, change: VariableChange) {
        let mut waiting = self.waiting.lock();
        if waiting.is_empty() {
            let history = self.clone();
            crate::threads::spawn("history", move || {
                std::thread::sleep(WRITE_INTERVAL);
                history.flush();
            });
        }
        let is_alike = |known: &&mut Waiting| {
            known.pipeline == pipeline
                && known.change.sender == change.sender
                && known.change.refusal.is_some() == change.refusal.is_some()
        };
        match waiting.iter_mut().filter(is_alike).nth(MAX_WAITING_PER_INPUT - 1) {
            Some(last) => last.merge(change),
            None => {
                let time = headgate_data::event::time::format(headgate_data::event::time::now());
                waiting.push(Waiting { pipeline: pipeline.into(), time, change, count: 1 });
            }
        }
    }

    /// Records a change of the configuration, and saves the one that runs now.
    pub(crate) fn record_configuration(&self, entry: Option<HistoryEntry>, texts: &Texts, held_while: Option<&str>) {
        if let Some(entry) = entry {
            self.write(Some((if entry.kind == "rollback" { EntryClass::Command } else { EntryClass::Reload }, entry)));
        }
        let save = || {
            let json = serde_json::to_string(texts).map_err(|error| error.to_string())?;
            let saved = SavedConfiguration { digest: digest_of(texts), json, held_while: held_while.map(Into::into) };
            let mut file = self.file.lock();
            match file.running()? {
                Some(known) if (&known.digest, &known.held_while) == (&saved.digest, &saved.held_while) => Ok(()),
                _ => file.set_running(&saved),
            }
        };
        if let Err(why) = save() {
            tracing::warn!("the configuration is not saved, so a rollback or a restart cannot go back to it: {why}");
        }
    }

    /// The digest of the configuration that ran last, and the rollback that was holding then.
    pub(crate) fn last_run(&self) -> Result<(Option<String>, Option<Hold>), String> {
        let Some(SavedConfiguration { digest, json, held_while }) = self.file.lock().running()? else {
            return Ok((None, None));
        };
        let hold = held_while.map(|files| parse(&json).map(|texts| Hold { texts, files })).transpose()?;
        Ok((Some(digest), hold))
    }

    /// The configuration from before an entry, or else from before the last reload, with that entry's number.
    pub(crate) fn configuration_before(&self, number: Option<u64>) -> Result<(u64, Texts), String> {
        self.flush();
        match (self.file.lock().configuration_before(number)?, number) {
            (Some((number, Some(json))), _) => Ok((number, parse(&json)?)),
            (Some((number, None)), _) => {
                Err(format!("the configuration from before change {number} is no longer kept"))
            }
            (None, Some(number)) => Err(format!("the history has no change {number}")),
            (None, None) => Err("the history has no reload to roll back".into()),
        }
    }

    /// Returns false if there is nothing to copy.
    pub(crate) fn copy_to(&self, path: &Path) -> Result<bool, String> {
        self.flush();
        self.file.lock().copy_to(path)
    }
}

impl Waiting {
    fn merge(&mut self, later: VariableChange) {
        let VariableChange { before, after, .. } = &mut self.change;
        for (name, value) in later.after {
            if after.len() < MAX_MERGED_NAMES || after.contains_key(&name) {
                before.extend(
                    later
                        .before
                        .get(&name)
                        .filter(|_| !before.contains_key(&name))
                        .map(|old| (name.clone(), old.clone())),
                );
                after.insert(name, value);
            }
        }
        (self.change.until, self.change.claimed_by, self.change.is_unset) =
            (later.until, later.claimed_by, later.is_unset);
        self.count += 1;
    }

    fn into_entry(self) -> HistoryEntry {
        let Waiting { pipeline, time, change, count } = self;
        let (kind, who) = match change.sender.as_deref() {
            Some(sender) => {
                (if change.is_unset { "unset" } else { "set" }, sender.strip_suffix(".out").unwrap_or(sender))
            }
            None => ("expire", "clock"),
        };
        let remark = if count > 1 { format!(", in {count} messages") } else { String::new() };
        HistoryEntry { time, ..HistoryEntry::of_variables(kind, &pipeline, &Requester::named(who), &change, &remark) }
    }
}
