//! Reads the files that match, one after the other, each to its present end.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::config::{SourceConfig, unreadable};
use super::file_system::{FileKind, FileStat};
use super::local;
use super::position::FilePosition;
use super::positions::{FilePositions, Key};
use super::reader::{Reader, Step};
use crate::stream;
use headgate_data::codec::Input;
use headgate_data::event::Partition;
use headgate_model::node::SourceContext;

/// A run that may be missing files is refused, since its results would look complete.
pub(super) fn list_whole(config: &SourceConfig) -> Result<Vec<(PathBuf, FileStat)>, String> {
    let listing = config.selection.list(config.file_system());
    listing.fault.or(listing.mismatch).map_or(Ok(listing.files), Err)
}

pub(super) fn read(config: &SourceConfig, context: &dyn SourceContext) -> Result<(), String> {
    let mut positions = FilePositions::load(context)?;
    let files = list_whole(config)?;
    // Every file takes its own position before any other may inherit it.
    let mut take_own = |(path, stat): &(PathBuf, FileStat)| {
        let content = config.open(Some(path).filter(|_| stat.kind == FileKind::Regular)?).ok()?;
        let key = positions.find_own(&content, |position| !position.retired)?;
        Some((key, positions.claim(key)?))
    };
    let own_positions: Vec<_> = files.iter().map(&mut take_own).collect();
    for (index, ((path, stat), own)) in files.iter().zip(own_positions).enumerate() {
        // The next file stands for all that are left, since any of them may go back in time.
        context.announce(files[index..].iter().take(2).map(|(path, _)| Partition::file(path)).collect());
        let outcome = match stat.kind {
            FileKind::Regular => read_file(config, path, own, &mut positions, context),
            _ => read_pipe(config, path, context),
        };
        positions.flush();
        outcome.map_err(|error| unreadable(path, error))?;
        if context.stopping() {
            return Ok(());
        }
    }
    // A file that still exists, and that the options merely leave out, keeps its position.
    let stat = |position: &FilePosition| config.file_system().stat(position.path.as_ref());
    positions.retire_where(|_, position| !stat(position).is_ok_and(|stat| stat.id.inode == position.inode));
    positions.drop_oldest_retired(files.len());
    positions.flush();
    Ok(())
}

fn read_pipe(config: &SourceConfig, path: &Path, context: &dyn SourceContext) -> io::Result<()> {
    let pipe = local::open(&config.selection.resolve(config.file_system(), path)?)?;
    stream::pump(pipe.as_fd(), Some(path.to_string_lossy().into()), &config.decoding, config.quiet_after, context)
}

fn read_file(
    config: &SourceConfig,
    path: &Path,
    own: Option<(Key, FilePosition)>,
    positions: &mut FilePositions,
    context: &dyn SourceContext,
) -> io::Result<()> {
    let content = config.open(path)?;
    let known = own.filter(|(_, position)| content.continues(position)).or_else(|| {
        let key = positions.find_original(&content, |_| true)?;
        Some((key, positions.claim(key)?))
    });
    let (key, position) = known.unwrap_or_else(|| {
        let is_skipped = config.is_too_old(&content.stat);
        (positions.next_key(), if is_skipped { Reader::skipping(&content) } else { FilePosition::default() })
    });
    let has_moved = position.path != content.path.to_string_lossy() || position.inode != content.stat.id.inode;
    let mut reader = Reader::new(content, key, position);
    if has_moved && !reader.content.is_blank() {
        reader.save(positions);
    }
    while context.wait_for_room() {
        match reader.step(positions)? {
            Step::Read => continue,
            Step::AtEnd => reader.cut(Input::Ended, positions),
            Step::Broken(error) => reader.abandon(&error, positions),
            // The file was empty when it was opened, so what it has got since is for the next run.
            Step::Replaced if reader.content.is_blank() => {}
            Step::Replaced => return Err(io::Error::other("it was truncated or rewritten while it was being read")),
        }
        break;
    }
    Ok(())
}
