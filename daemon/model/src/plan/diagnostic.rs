//! Errors and warnings that point into the user's file.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::vars::{Problem, Spot};

const MAX_SHOWN: usize = 100;
/// Characters of a long line that are shown on each side of the place.
const CONTEXT: usize = 70;

pub struct SourceText {
    pub path: PathBuf,
    pub text: String,
}

impl SourceText {
    /// The place in the file of a byte of `value`, a string that is written at `start`. The file's text differs from
    /// the value by quotes, escapes and indentation, so the two are matched up by their visible characters.
    pub fn locate(&self, start: Spot, value: &str, offset: usize) -> Spot {
        let offset = value.floor_char_boundary(offset.min(value.trim_end().len().saturating_sub(1)));
        let lines = self.text.lines().zip(1..).skip(start.line.saturating_sub(1) as usize);
        let letters = lines.flat_map(|(text, line)| {
            text.chars().zip(1..).map(move |(letter, column)| (letter, Spot { line, column }))
        });
        let mut letters = letters.skip_while(|&(_, spot)| spot < start).peekable();
        let mut found = start;
        for (at, wanted) in value.char_indices().filter(|(_, letter)| !letter.is_whitespace()) {
            found = loop {
                match letters.next() {
                    Some((letter, spot)) if letter == wanted => break spot,
                    Some(('\\', _)) => {
                        letters.next_if(|(letter, _)| "ntr".contains(*letter));
                    }
                    Some(_) => {}
                    None => return start,
                }
            };
            if at >= offset {
                break;
            }
        }
        found
    }
}

#[derive(Clone)]
struct Diagnostic {
    file: Arc<SourceText>,
    spot: Spot,
    is_error: bool,
    message: String,
}

#[derive(Clone, Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn error(&mut self, file: &Arc<SourceText>, spot: Spot, message: impl Into<String>) {
        self.0.push(Diagnostic { file: file.clone(), spot, is_error: true, message: message.into() });
    }

    pub fn warn(&mut self, file: &Arc<SourceText>, spot: Spot, message: impl Into<String>) {
        self.0.push(Diagnostic { file: file.clone(), spot, is_error: false, message: message.into() });
    }

    pub fn problems(&mut self, file: &Arc<SourceText>, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            self.error(file, problem.spot, problem.message);
        }
    }

    pub fn take_errors(&mut self, other: Diagnostics) {
        self.0.extend(other.0.into_iter().filter(|diagnostic| diagnostic.is_error));
    }

    pub fn errors(&self) -> usize {
        self.0.iter().filter(|diagnostic| diagnostic.is_error).count()
    }

    pub fn to_json(&self) -> serde_json::Value {
        let one = |Diagnostic { file, spot, is_error, message }: &Diagnostic| {
            let [line, column] = [spot.line, spot.column].map(|number| (spot.line > 0).then_some(number));
            let (level, message) = (if *is_error { "error" } else { "warning" }, crate::vars::scrub(message));
            serde_json::json!({"level": level, "file": file.path.to_string_lossy(), "line": line, "column": column, "message": message})
        };
        self.shown().into_iter().map(one).collect()
    }

    /// In file order. Warnings are left out while there are errors, which may well have caused them.
    fn shown(&self) -> Vec<&Diagnostic> {
        let has_errors = self.errors() > 0;
        let mut sorted: Vec<_> = self.0.iter().filter(|diagnostic| diagnostic.is_error == has_errors).collect();
        sorted.sort_by_key(|diagnostic| (&diagnostic.file.path, diagnostic.spot));
        sorted.dedup_by_key(|diagnostic| (&diagnostic.file.path, diagnostic.spot, &diagnostic.message));
        sorted
    }

    /// Each warning on one line, for a log.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warnings = self.0.iter().filter(|diagnostic| !diagnostic.is_error).take(MAX_SHOWN);
        warnings.map(|warning| format!("{}: {}", warning.place(), warning.message))
    }
}

impl Diagnostic {
    fn place(&self) -> String {
        match self.spot {
            Spot { line: 0, .. } => self.file.path.display().to_string(),
            Spot { line, column } => format!("{}:{line}:{column}", self.file.path.display()),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}: {}: {}", self.place(), if self.is_error { "error" } else { "warning" }, self.message)?;
        let line = self.spot.line.checked_sub(1).and_then(|index| self.file.text.lines().nth(index as usize));
        let Some(line) = line else { return Ok(()) };
        let column = self.spot.column.saturating_sub(1) as usize;
        let shown = line.chars().skip(column.saturating_sub(CONTEXT)).take(2 * CONTEXT);
        let shown: String = shown.map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
        writeln!(out, "{:>5} | {shown}\n      | {}^", self.spot.line, " ".repeat(column.min(CONTEXT)))
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sorted = self.shown();
        sorted.iter().take(MAX_SHOWN).try_for_each(|diagnostic| diagnostic.fmt(out))?;
        match sorted.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => writeln!(out, "and {more} more"),
        }
    }
}
