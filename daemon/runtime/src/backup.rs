//! Copies the stores of a running daemon, and puts them back under a stopped one.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::daemon::Daemon;
use crate::history::{History, HistoryEntry, Requester};
use crate::store::{self, BackupManifest, BackupWriter, DataDir, HISTORY_FILE, StoreSnapshot};

/// SQLite copies a store only to a file. One that a crash has left is replaced by the next backup.
const TEMPORARY: &str = "backup.tmp";

impl Daemon {
    /// Each pipeline is copied as of its last checkpoint. Events flow on meanwhile.
    pub fn back_up(&self, out: impl Write, by: &Requester) -> Result<(), String> {
        let outcome = self.write_backup(out).map_err(|why| format!("cannot make a backup: {why}"));
        let summary = outcome.as_ref().map(|()| "copied the stores").map_err(String::as_str);
        self.history().record(HistoryEntry::new("backup", None, by, summary));
        outcome
    }

    fn write_backup(&self, out: impl Write) -> Result<(), String> {
        let data_dir = self.settings.read().data_dir.clone().ok_or("the daemon has no `data_dir`")?;
        let _turn =
            self.backup_turn.try_lock().ok_or("another backup is being made; try again when it has finished")?;
        let (pipelines, temporary) = (self.pipelines(), data_dir.join(TEMPORARY));
        let names = pipelines.iter().map(|pipeline| pipeline.name.clone()).collect();
        let name_of = |path: &Path| path.strip_prefix(&data_dir).unwrap_or(path).to_owned();
        // The copy has no name by the time that the reader can hold it up.
        let copied = |copy: &dyn Fn(&Path) -> Result<bool, String>| {
            let _ = fs::remove_file(&temporary);
            let opened = copy(&temporary).map(|exists| exists.then(|| File::open(&temporary)));
            let _ = fs::remove_file(&temporary);
            let sized = |file: std::io::Result<File>| file.and_then(|file| Ok((file.metadata()?.len(), file)));
            opened?.map(sized).transpose().map_err(|error| error.to_string())
        };
        let mut files = Vec::new();
        for pipeline in &pipelines {
            let mut snapshot: StoreSnapshot = pipeline.snapshot()?;
            let store = copied(&|path| snapshot.copy_to(path).map(|()| true))?;
            files.extend(store.map(|(length, file)| (name_of(snapshot.path()), file, length)));
            files.extend(snapshot.files.drain(..).map(|(path, file, length)| (name_of(&path), file, length)));
        }
        files.extend(
            copied(&|path| self.history().copy_to(path))?.map(|(length, file)| (HISTORY_FILE.into(), file, length)),
        );
        let write = || {
            let mut writer = BackupWriter::new(out, names)?;
            files.into_iter().try_for_each(|(name, file, length)| writer.add(&name, file, length))?;
            writer.finish()
        };
        write().map_err(|error| error.to_string())
    }
}

/// Replaces the stores of the backup's pipelines. It is refused while a daemon uses the folder.
pub fn restore(backup: &Path, data_dir: &Path, reason: Option<String>) -> Result<BackupManifest, String> {
    let _lock = DataDir::lock(data_dir)
        .map_err(|why| why.replace("another daemon is using", "stop the daemon that is using"))?;
    let outcome = store::restore(backup, data_dir);
    if let (Ok(manifest), Ok(history)) = (&outcome, History::open(Some(data_dir))) {
        let summary = format!("restored `{}` from the backup of {}", manifest.pipelines.join("`, `"), manifest.time);
        history.record(HistoryEntry::new(
            "restore",
            None,
            &Requester { reason, ..Requester::own_user() },
            Ok(&summary),
        ));
    }
    store::hand_to_owner(data_dir).map_err(|error| format!("cannot give the files to the folder's owner: {error}"))?;
    outcome
}
