//! Puts a backup's files in a `data_dir` that no daemon is using.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use super::backup::{BackupManifest, unpack};
use super::connection::{Store, Sync};
use super::folder::{file_of, pipelines_in};
use super::format::beside;
use super::history::{self, HistoryFile};
use headgate_connectors::kafka::STORE_ID;
use headgate_model::node::POSITIONS_WERE_RESET;

/// The folder in which a backup is unpacked and checked, before anything is replaced.
const STAGING: &str = ".restore";

fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The caller must hold the folder's lock. A history that is there stays, since it knows more than the backup's.
pub(crate) fn restore(backup: &Path, data_dir: &Path) -> Result<BackupManifest, String> {
    let staging = data_dir.join(STAGING);
    let restore = || {
        remove(&staging).and_then(|()| fs::create_dir(&staging)).map_err(|error| error.to_string())?;
        let manifest = unpack(backup, &staging).map_err(|error| error.to_string())?;
        let pipelines = pipelines_in(&staging)?;
        HistoryFile::open(Some(&staging))?;
        for name in &pipelines {
            // A store of a later release is not replaced by an earlier one's.
            if let Err(why) = Store::inspect(&file_of(data_dir, name))
                && why.ends_with("upgrade Headgate")
            {
                return Err(why);
            }
            prefer_own_offsets(&Store::open(Some(&file_of(&staging, name)))?)?;
        }
        move_in(&staging, data_dir, &pipelines).map_err(|error| format!("{error}; run the command again"))?;
        Ok(manifest)
    };
    let outcome = restore();
    let _ = remove(&staging);
    outcome.map_err(|why| format!("cannot restore {}: {why}", backup.display()))
}

/// Has each source in a Kafka group ignore what the group has committed since.
fn prefer_own_offsets(store: &Store) -> Result<(), String> {
    let mark = "REPLACE INTO positions SELECT node, ?1, '', checksum(node, ?1, '') FROM positions WHERE key = ?2";
    store.write(Sync::Now, 0, |transaction| Ok(transaction.execute(mark, (POSITIONS_WERE_RESET, STORE_ID))?))?;
    store.close()
}

fn move_in(staging: &Path, data_dir: &Path, pipelines: &[String]) -> io::Result<()> {
    for name in pipelines {
        let (new, old) = (file_of(staging, name), file_of(data_dir, name));
        // An empty store is refused, so a start after a crash here cannot take a mixture for a whole.
        remove(&old).and_then(|()| File::create_new(&old))?.sync_all()?;
        for suffix in ["-wal", "-shm"] {
            remove(&beside(&old, suffix))?;
        }
        for extension in ["state", "sinks"] {
            remove(&old.with_extension(extension))?;
            if new.with_extension(extension).exists() {
                fs::rename(new.with_extension(extension), old.with_extension(extension))?;
            }
        }
        File::open(data_dir)?.sync_all()?;
        fs::rename(new, old)?;
    }
    if staging.join(history::FILE).exists() && !data_dir.join(history::FILE).exists() {
        fs::rename(staging.join(history::FILE), data_dir.join(history::FILE))?;
    }
    File::open(data_dir)?.sync_all()
}

/// Gives what root has made in a folder to the folder's owner, who is the daemon's user.
pub(crate) fn hand_to_owner(folder: &Path) -> io::Result<()> {
    let owner = folder.metadata()?;
    for entry in folder.read_dir()?.filter(|_| rustix::process::geteuid().is_root()) {
        let (path, about) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        // A file with a second name may be a link to one that the owner must not get.
        if about.uid() == 0 && (about.is_dir() || about.nlink() == 1) {
            lchown(&path, Some(owner.uid()), Some(owner.gid()))?;
            if about.is_dir() {
                hand_to_owner(&path)?;
            }
        }
    }
    Ok(())
}
