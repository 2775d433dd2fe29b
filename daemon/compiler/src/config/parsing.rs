//! What the parsers of all file formats share: size limits, reading a file, and finding lines and columns.

use std::path::Path;

use headgate_data::event::json::excerpt;
use headgate_model::read_at_most;
use headgate_model::vars::{Entry, Problem, Shape, Spot};

pub(super) const MAX_BYTES: u64 = 16 << 20;
pub(super) const MAX_VALUES: usize = 2_000_000;
pub(super) const MAX_DEPTH: usize = 128;

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let read = read_at_most(path, MAX_BYTES).map_err(|error| format!("cannot read the file: {error}"))?;
    let bytes = read.ok_or("the file is larger than 16 MiB")?;
    match encoding_rs::UTF_8.decode(&bytes) {
        // Lone carriage returns become line feeds, or else the first comment would extend to the end of the file.
        (text, _, false) if !text.contains('\n') => Ok(text.replace('\r', "\n")),
        (text, _, false) => Ok(text.into_owned()),
        (text, ..) => {
            let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
            Err(format!("line {line} is not valid UTF-8; save the file as UTF-8"))
        }
    }
}

pub(super) fn problem(spot: Spot, message: impl Into<String>) -> Problem {
    Problem { spot, message: message.into() }
}

/// A no-break space looks like a space, and a parser reports only what it leads to, often a line later.
pub(super) fn name_no_break_space(mut problem: Problem, text: &str) -> Problem {
    let near = problem.spot.line.saturating_sub(1)..=problem.spot.line + 1;
    if let Some((_, number)) =
        text.lines().zip(1..).find(|(line, number)| near.contains(number) && line.contains('\u{a0}'))
    {
        problem.message += &format!("; line {number} has a no-break space (U+00A0), which is not a space here");
    }
    problem
}

/// Makes a map of the entries. A repeated key is an error.
pub(super) fn map_of(entries: Vec<Entry>) -> Result<Shape, Problem> {
    let mut seen = std::collections::HashMap::new();
    for entry in &entries {
        if let Some(first) = seen.insert(&entry.key, entry.spot.line) {
            return Err(problem(entry.spot, format!("the key `{}` is already on line {first}", excerpt(&entry.key))));
        }
    }
    Ok(Shape::Map(entries))
}

/// Turns byte offsets into lines and columns. It resumes from the previous offset, so that a long line is not counted
/// again for each value.
pub(super) struct SpotFinder<'a> {
    pub text: &'a str,
    line_starts: Vec<usize>,
    last: (usize, Spot),
}

impl<'a> SpotFinder<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_starts =
            std::iter::once(0).chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1)).collect();
        SpotFinder { text, line_starts, last: (0, Spot { line: 1, column: 1 }) }
    }

    pub fn spot(&mut self, offset: usize) -> Spot {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let continues = self.last.1.line as usize == line && self.last.0 <= offset;
        let (from, column) =
            if continues { (self.last.0, self.last.1.column) } else { (self.line_starts[line - 1], 1) };
        self.last =
            (offset, Spot { line: line as u32, column: column + self.text[from..offset].chars().count() as u32 });
        self.last.1
    }
}
