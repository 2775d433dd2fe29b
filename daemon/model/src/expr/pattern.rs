//! Compiles LIKE patterns and regular expressions, which match in linear time.

use regex::{Regex, RegexBuilder};

use super::hints::bad_pattern;
use headgate_data::event::json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Like { any_case: bool, escape: Option<char> },
    Search,
    Extract,
    Replace,
}

/// Patterns that came from events, most recent last.
#[derive(Default)]
pub(super) struct Patterns(Vec<(Syntax, String, Regex)>);

impl Patterns {
    pub fn get(&mut self, syntax: Syntax, pattern: &str) -> Result<&Regex, String> {
        let known = self.0.iter().position(|(known, text, _)| *known == syntax && text == pattern);
        if known.is_none() {
            self.0.drain(..self.0.len().saturating_sub(31));
            self.0.push((syntax, pattern.into(), syntax.compile(pattern)?));
        }
        Ok(&self.0[known.unwrap_or(self.0.len() - 1)].2)
    }
}

impl Syntax {
    /// The pattern as a regular expression.
    pub fn source(self, pattern: &str) -> Result<String, String> {
        match self {
            Syntax::Like { any_case, escape } => like_as_regex(pattern, any_case, escape),
            _ => Ok(pattern.to_owned()),
        }
    }

    pub fn compile(self, pattern: &str) -> Result<Regex, String> {
        RegexBuilder::new(&self.source(pattern)?)
            .size_limit(4 << 20)
            .build()
            .map_err(|error| format!("{:?} is {}", json::excerpt(pattern), bad_pattern(&error)))
    }
}

fn like_as_regex(pattern: &str, any_case: bool, escape: Option<char>) -> Result<String, String> {
    let mut source = String::from("^");
    let mut letters = pattern.chars();
    let literal = |letter: char| regex::escape(letter.encode_utf8(&mut [0; 4]));
    while let Some(letter) = letters.next() {
        match letter {
            _ if Some(letter) == escape => {
                source += &literal(letters.next().ok_or("a LIKE pattern ends in its escape character")?)
            }
            '%' => source += "(?:.*)",
            '_' => source += ".",
            _ => source += &literal(letter),
        }
    }
    // Unanchored ends let the engine search for the literal text.
    let source = source.strip_prefix("^(?:.*)").unwrap_or(&source);
    let source = source.strip_suffix("(?:.*)").map_or(format!("{source}$"), Into::into);
    Ok(format!("(?s{}){source}", if any_case { "i" } else { "" }))
}
