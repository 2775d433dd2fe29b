//! A program that writes numbered lines to a log, and rotates it in one of the usual ways.

use std::collections::VecDeque;
use std::io::Write;
use std::path::PathBuf;

use super::disk::Call;

#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    pub copies_and_truncates: bool,
    pub is_dated: bool,
    /// Rotated files are compressed, apart from this many of the newest.
    pub compresses_after: Option<usize>,
    pub keeps_times: bool,
    /// Older generations are deleted.
    pub keeps: usize,
    /// Every generation starts with the same line of this length.
    pub banner: usize,
}

impl Scheme {
    pub fn random() -> Scheme {
        Scheme {
            copies_and_truncates: fastrand::bool(),
            is_dated: fastrand::bool(),
            compresses_after: [None, None, Some(0), Some(1)][fastrand::usize(..4)],
            keeps_times: fastrand::bool(),
            keeps: [2, 100, 100][fastrand::usize(..3)],
            banner: [0, 0, 20][fastrand::usize(..3)],
        }
    }
}

struct Rotated {
    path: PathBuf,
    bytes: Vec<u8>,
    is_compressed: bool,
}

pub struct Writer {
    pub name: &'static str,
    path: PathBuf,
    scheme: Scheme,
    /// The first number in each generation.
    pub starts: Vec<u64>,
    pub lines: u64,
    bytes: Vec<u8>,
    /// Newest first.
    rotated: VecDeque<Rotated>,
}

impl Writer {
    pub fn new(folder: &str, name: &'static str, scheme: Scheme, calls: &mut VecDeque<Call>) -> Writer {
        let path = PathBuf::from(format!("{folder}/{name}.log"));
        calls.push_back(Call::Create(path.clone()));
        Writer { name, path, scheme, starts: vec![0], lines: 0, bytes: Vec::new(), rotated: VecDeque::new() }
    }

    pub fn write(&mut self, calls: &mut VecDeque<Call>) {
        let mut text = String::new();
        if self.bytes.is_empty() && self.scheme.banner > 0 {
            text = "#".repeat(self.scheme.banner) + "\n";
        }
        for _ in 0..fastrand::usize(1..8) {
            text += &format!("{} {} {}\n", self.name, self.lines, "x".repeat(fastrand::usize(..200)));
            self.lines += 1;
        }
        self.bytes.extend(text.bytes());
        append_in_pieces(&self.path, text.as_bytes(), calls);
    }

    fn rotated_path(&self, age: usize, is_compressed: bool) -> PathBuf {
        let added = if self.scheme.is_dated { 20_260_100 + self.starts.len() - age } else { age };
        format!("{}.{added}{}", self.path.display(), if is_compressed { ".gz" } else { "" }).into()
    }

    pub fn rotate(&mut self, calls: &mut VecDeque<Call>) {
        if self.bytes.is_empty() {
            return;
        }
        self.starts.push(self.lines);
        if self.rotated.len() >= self.scheme.keeps {
            calls.extend(self.rotated.pop_back().map(|oldest| Call::Remove(oldest.path)));
        }
        for age in (0..self.rotated.len()).rev().filter(|_| !self.scheme.is_dated) {
            let path = self.rotated_path(age + 2, self.rotated[age].is_compressed);
            calls.push_back(Call::Rename(std::mem::replace(&mut self.rotated[age].path, path.clone()), path));
        }
        if self.scheme.compresses_after == Some(1) {
            self.compress_newest(calls);
        }
        let newest = self.rotated_path(1, false);
        let bytes = std::mem::take(&mut self.bytes);
        if self.scheme.copies_and_truncates {
            self.copy(&self.path, &newest, &bytes, calls);
            calls.push_back(Call::Truncate(self.path.clone()));
        } else {
            calls.extend([Call::Rename(self.path.clone(), newest.clone()), Call::Create(self.path.clone())]);
        }
        self.rotated.push_front(Rotated { path: newest, bytes, is_compressed: false });
        if self.scheme.compresses_after == Some(0) {
            self.compress_newest(calls);
        }
    }

    fn compress_newest(&mut self, calls: &mut VecDeque<Call>) {
        let Some(Rotated { path, bytes, .. }) = self.rotated.pop_front() else { return };
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(&bytes).unwrap();
        let archive = PathBuf::from(format!("{}.gz", path.display()));
        self.copy(&path, &archive, &encoder.finish().unwrap(), calls);
        calls.push_back(Call::Remove(path));
        self.rotated.push_front(Rotated { path: archive, bytes, is_compressed: true });
    }

    fn copy(&self, from: &std::path::Path, to: &std::path::Path, bytes: &[u8], calls: &mut VecDeque<Call>) {
        calls.push_back(Call::Create(to.into()));
        append_in_pieces(to, bytes, calls);
        if self.scheme.keeps_times {
            calls.push_back(Call::CopyTime(to.into(), from.into()));
        }
    }

    /// The number of the first line that is still on disk.
    pub fn first_kept(&self) -> u64 {
        self.starts[self.starts.len() - 1 - self.rotated.len()]
    }
}

/// No piece is so short that it could cut the signature of gzip.
fn append_in_pieces(path: &std::path::Path, bytes: &[u8], calls: &mut VecDeque<Call>) {
    let (first, second) = bytes.split_at(fastrand::usize(4..2 * bytes.len()).min(bytes.len()));
    let pieces = [first, second].into_iter().filter(|piece| !piece.is_empty());
    calls.extend(pieces.map(|piece| Call::Append(path.into(), piece.into())));
}
