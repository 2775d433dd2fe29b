//! The backup's format: a tar file with a manifest, the files as they lie in a `data_dir`, and last their checksums.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use headgate_connectors::durable::sync_folder;
use headgate_data::event::time::{self, SECOND};

const FORMAT: u32 = 1;
const MANIFEST: &str = "headgate-backup.json";
const CHECKSUMS: &str = "checksums.json";
const MAX_LIST_SIZE: u64 = 64 << 20;

#[derive(Deserialize, Serialize)]
pub struct BackupManifest {
    format: u32,
    pub time: String,
    pub pipelines: Vec<String>,
}

/// Hashes what is read through it.
struct Hashing<R>(R, crc32fast::Hasher);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| self.1.update(&buffer[..length]))
    }
}

pub(crate) struct BackupWriter<W: Write> {
    archive: tar::Builder<W>,
    checksums: BTreeMap<PathBuf, u32>,
}

impl<W: Write> BackupWriter<W> {
    pub fn new(out: W, pipelines: Vec<String>) -> io::Result<BackupWriter<W>> {
        let mut writer = BackupWriter { archive: tar::Builder::new(out), checksums: BTreeMap::new() };
        writer.add_json(MANIFEST, &BackupManifest { format: FORMAT, time: time::format(time::now()), pipelines })?;
        writer.checksums.clear();
        Ok(writer)
    }

    fn add_json(&mut self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_vec(value)?;
        self.add(name.as_ref(), &text[..], text.len() as u64)
    }

    pub fn add(&mut self, name: &Path, content: impl Read, length: u64) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(length);
        header.set_mode(0o600);
        header.set_mtime((time::now() / SECOND).cast_unsigned());
        let mut content = Hashing(content.take(length), Default::default());
        self.archive.append_data(&mut header, name, &mut content)?;
        if content.0.limit() > 0 {
            return Err(io::Error::other(format!(
                "{} became shorter while it was being copied; try \
                again",
                name.display()
            )));
        }
        self.checksums.insert(name.into(), content.1.finalize());
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        let checksums = std::mem::take(&mut self.checksums);
        self.add_json(CHECKSUMS, &checksums)?;
        self.archive.into_inner()?.flush()
    }
}

/// Unpacks a backup into an empty folder, and checks that it is whole.
pub(super) fn unpack(backup: &Path, folder: &Path) -> io::Result<BackupManifest> {
    let mut archive = tar::Archive::new(BufReader::new(File::open(backup)?));
    let mut entries = archive.entries()?;
    let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let first = first.ok_or_else(|| {
        io::Error::other(
            "the file is not a Headgate backup, or it has been compressed and \
        must be decompressed first",
        )
    })?;
    let manifest: serde_json::Value = serde_json::from_reader(first.take(MAX_LIST_SIZE))?;
    if manifest["format"] != FORMAT {
        let found = &manifest["format"];
        return Err(io::Error::other(format!(
            "it has format {found}, and this version reads up to {FORMAT}; upgrade Headgate"
        )));
    }
    let mut found = BTreeMap::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.path()?.into_owned();
        if name == Path::new(CHECKSUMS) {
            let expected: BTreeMap<PathBuf, u32> = serde_json::from_reader(entry.take(MAX_LIST_SIZE))?;
            return match expected.keys().chain(found.keys()).find(|name| expected.get(*name) != found.get(*name)) {
                Some(name) => Err(io::Error::other(format!("it is damaged in {}", name.display()))),
                None => Ok(serde_json::from_value(manifest)?),
            };
        } else if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other(format!("it names a file outside the data_dir: {}", name.display())));
        }
        let path = folder.join(&name);
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut content = Hashing(entry, Default::default());
        io::copy(&mut content, &mut file).and_then(|_| file.sync_all())?;
        parent.ancestors().take(name.components().count()).try_for_each(sync_folder)?;
        found.insert(name, content.1.finalize());
    }
    Err(io::Error::other("it is cut short"))
}
