//! One change of an edit to an event.

use std::ops::Range;

use super::path::Path;

/// Sets a path to a range of the edit's value text, or removes it.
#[derive(Clone)]
pub struct Change<'a> {
    pub path: &'a Path,
    pub value: Option<Range<usize>>,
}
