//! A plugin file, read once and sealed in memory. Whatever happens to the file afterwards cannot reach mapped code.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rustix::fs::{MemfdFlags, SealFlags};
use sha2::Digest;

const MAX_BYTES: u64 = 512 << 20;
const MACHINE: Option<u16> = if cfg!(target_arch = "x86_64") {
    Some(62)
} else if cfg!(target_arch = "aarch64") {
    Some(183)
} else {
    None
};

pub(crate) struct Image {
    pub bytes: Vec<u8>,
    pub digest: String,
}

impl Image {
    pub fn read(path: &Path) -> Result<Image, String> {
        let read = headgate_model::read_at_most(path, MAX_BYTES).map_err(|error| format!("cannot read it: {error}"))?;
        let bytes = read.ok_or("it is larger than 512 MiB")?;
        Ok(Image { digest: hex::encode(sha2::Sha256::digest(&bytes)), bytes })
    }

    pub fn is_go(&self) -> bool {
        memchr::memmem::find(&self.bytes, b"\xff Go buildinf:").is_some()
    }

    /// The loader maps only part of a library, so a cut or zero-filled one could load and fail later. Linkers write
    /// the section table last, so a complete table shows that the file is complete.
    pub fn check_whole(&self) -> Result<(), &'static str> {
        const CUT: &str = "it is incomplete, perhaps still being written";
        let number = |at: usize, size: usize| {
            let bytes = self.bytes.get(at..at.checked_add(size)?)?;
            Some(bytes.iter().rev().fold(0usize, |number, &byte| number << 8 | usize::from(byte)))
        };
        if !b"\x7fELF".starts_with(&self.bytes[..self.bytes.len().min(4)]) {
            return Err("it is not a shared library");
        }
        let header = |at, size| number(at, size).ok_or(CUT);
        let table = header(0x28, 8)?;
        let entry = header(0x3a, 2)?;
        let sections = header(0x3c, 2)?;
        if header(4, 2)? != 0x0102 || MACHINE.is_some_and(|machine| number(18, 2) != Some(machine.into())) {
            return Err("it was built for another kind of processor");
        }
        // Only the first section has no type.
        let has_type = |index: usize| {
            table.checked_add(index * entry + 4).and_then(|at| number(at, 4)).is_some_and(|kind| kind != 0)
        };
        if (1..sections).all(has_type) && table.saturating_add(sections * entry) <= self.bytes.len() {
            Ok(())
        } else {
            Err(CUT)
        }
    }
}

pub(crate) fn seal(bytes: &[u8]) -> std::io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Newer kernels may need to be told that the file will be executed, and older ones refuse that flag.
    let made = rustix::fs::memfd_create("headgate-plugin", flags | MemfdFlags::EXEC)
        .or_else(|_| rustix::fs::memfd_create("headgate-plugin", flags));
    let mut file = File::from(made?);
    file.write_all(bytes)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}
