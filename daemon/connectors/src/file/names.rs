//! What paths say by their text alone, such as whether one file was rotated from another.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Whether rotation could have made one name from the other: `app.log`, `app.log.1`, `app-20260101.log.gz`.
pub(super) fn are_related(original: &Path, other: &Path) -> bool {
    let original = name(original);
    let other = name(other);
    let stem = original.split('.').find(|part| !part.is_empty()).unwrap_or_default();
    other.trim_start_matches('.').strip_prefix(stem).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

/// Whether the name can hardly be anything but a rotation of the original: `app.log.1`, `app-20260101.log.gz`.
pub(super) fn is_rotation_of(original: &Path, other: &Path) -> bool {
    static NUMBERED: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^[._-]\d[\dT._-]*$").ok());
    let original = name(original);
    let other = name(other);
    let other = other.trim_end_matches(".gz").trim_end_matches(".zst");
    // A short number before the extension is as likely to name another instance's log.
    let dated =
        original.rfind('.').and_then(|dot| other.strip_prefix(&original[..dot])?.strip_suffix(&original[dot..]));
    let added = other.strip_prefix(&original).or(dated.filter(|date| date.len() > 8));
    added.zip(NUMBERED.as_ref()).is_some_and(|(added, numbered)| numbered.is_match(added))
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
