//! What paths say by their text alone, such as whether one file was rotated from another.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

const UNPACKED: [&str; 2] = [".gz", ".zst"];
/// Rotation may compress with these too, but the source cannot read them.
const UNREADABLE: [&str; 5] = [".xz", ".bz2", ".lz4", ".lzma", ".zip"];
/// A number with this many characters is taken for a date.
const DATE_LENGTH: usize = 8;

fn name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// The part of a name that every kind of rotation keeps: `app` for `app.log`.
pub(super) fn stem(path: &Path) -> String {
    name(path).split('.').find(|part| !part.is_empty()).unwrap_or_default().into()
}

/// The stems of the files that this one may have been made from: `app` and `app-2026` for `app-2026.log.gz`.
pub(super) fn related_stems(path: &Path) -> Vec<String> {
    let own = stem(path);
    let ends = own.char_indices().filter(|(_, letter)| !letter.is_alphanumeric()).map(|(at, _)| at);
    ends.chain([own.len()]).map(|end| own[..end].to_owned()).collect()
}

/// Whether rotation could have made one name from the other: `app.log`, `app.log.bak`, `app-1.log.gz`.
pub(super) fn are_related(original: &Path, other: &Path) -> bool {
    related_stems(other).contains(&stem(original))
}

fn without_compression(name: &str) -> &str {
    UNPACKED.iter().chain(&UNREADABLE).find_map(|extension| name.strip_suffix(extension)).unwrap_or(name)
}

/// The path of the file that a compressed one is made from, if its name says that it is compressed.
pub(super) fn uncompressed(path: &Path) -> Option<PathBuf> {
    let name = name(path);
    Some(without_compression(&name)).filter(|plain| *plain != name).map(|plain| path.with_file_name(plain))
}

pub(super) fn has_unreadable_compression(path: &Path) -> bool {
    UNREADABLE.iter().any(|extension| name(path).ends_with(extension))
}

/// Each way to split `text` into a start and an added number or date, as `app.log` and `1` for `app.log.1`.
fn numbered(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let first = text.trim_end_matches(|letter: char| letter.is_ascii_digit() || "T._-".contains(letter)).len();
    let starts_number = |&at: &usize| matches!(text.as_bytes()[at..], [b'.' | b'_' | b'-', b'0'..=b'9', ..]);
    (first.max(1)..text.len()).filter(starts_number).map(|at| (&text[..at], &text[at + 1..]))
}

/// How a file's name says that it was rotated.
pub(super) struct Rotation {
    pub original: PathBuf,
    /// The number or date that rotation has added.
    added: String,
}

/// Orders names from the oldest generation to the newest: higher numbers are older, and later dates are newer.
pub(super) type Rank = (std::cmp::Reverse<u64>, String);

impl Rotation {
    pub fn is_dated(&self) -> bool {
        self.added.len() >= DATE_LENGTH
    }

    pub fn rank(&self) -> Rank {
        let number = self.added.parse().ok().filter(|_| !self.is_dated());
        (std::cmp::Reverse(number.unwrap_or(0)), self.added.clone())
    }
}

/// The files of which this one can hardly be anything but a rotation: `app.log` for `app.log.1`, `app.log.old` and
/// `app-20260101.log.gz`.
pub(super) fn rotations(path: &Path) -> Vec<Rotation> {
    let name = name(path);
    let name = without_compression(&name);
    let rotation =
        |original: &str, added: &str| Rotation { original: path.with_file_name(original), added: added.into() };
    let mut found: Vec<_> = numbered(name).map(|(original, added)| rotation(original, added)).collect();
    found.extend(name.strip_suffix(".old").map(|original| rotation(original, "old")));
    if let Some((before, extension)) = name.rsplit_once('.') {
        // A short number before the extension is as likely to name another instance's log.
        let dated = numbered(before).filter(|(_, added)| added.len() >= DATE_LENGTH);
        found.extend(dated.map(|(original, added)| rotation(&format!("{original}.{extension}"), added)));
    }
    found
}

/// This goes by the names alone, so the two may be in different folders.
pub(super) fn is_rotation_of(original: &Path, other: &Path) -> bool {
    rotations(other).iter().any(|rotation| rotation.original.file_name() == original.file_name())
}

/// The path without `.` and `..`, judged by its text alone.
pub(super) fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            part => tidy.push(part),
        }
        tidy
    })
}

#[test]
fn rotated_names_are_told_from_those_of_other_logs() {
    let is_rotated = |name| is_rotation_of(Path::new("app.log"), Path::new(name));
    for name in ["app.log.1", "app.log.12.gz", "app.log-2026-01-01T10.xz", "app-20260101.log.zst", "app.log.old"] {
        assert!(is_rotated(name), "{name}");
    }
    for name in ["app.log", "app.log.gz", "app-2.log", "app.error.log", "app.log.1x", "apple.log.1", "é.1"] {
        assert!(!is_rotated(name), "{name}");
    }
}
