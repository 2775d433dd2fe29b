//! Vector's `${NAME}`, `$NAME` and `$$`.
//!
//! Vector replaces them in the file's text before it parses that, so one may stand where TOML allows no text, as in
//! `port = ${PORT}`. Each is therefore replaced by a number for the parse, and by `${env:NAME}` afterwards.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use headgate_model::vars::{Piece, Problem, Shape, Tree, pieces};

/// With the index after it, a marker has 18 digits and so fits a 64-bit integer.
const INDEX_DIGITS: usize = 7;
const LARGEST_PREFIX: u64 = 91_827_364_554;

/// A fixed pattern.
pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap_or_else(|error| unreachable!("{error}"))
}

/// In the tree, every text is written as an option of ours is: with `${env:NAME}`, and with `$$` where `$` is ambiguous.
pub(super) fn parse_with(text: &str, parse: impl FnOnce(&str) -> Result<Tree, Problem>) -> Result<Tree, Problem> {
    // A name that starts with a digit is a regular expression's group, as in `$1`.
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\$(?:\$|(?<bare>[A-Za-z_][[:word:].]*)|\{(?<name>[[:word:].]+)(?::?-(?<default>[^}\n]*)|:?\?[^}\n]*)?\})",
        )
    });
    let mut prefixes = (0..16).map(|less| (LARGEST_PREFIX - less).to_string());
    let prefix = prefixes.find(|prefix| !text.contains(prefix)).unwrap_or_else(|| LARGEST_PREFIX.to_string());
    let mut references = Vec::new();
    let marked = REFERENCE.replace_all(text, |found: &Captures| {
        let Some(name) = found.name("bare").or(found.name("name")) else { return "$".into() };
        let default = found.name("default").map(|default| format!(":-{}", default.as_str())).unwrap_or_default();
        references.push(format!("${{env:{}{default}}}", name.as_str()));
        format!("{prefix}{:0INDEX_DIGITS$}", references.len() - 1)
    });
    let mut tree = parse(&marked)?;
    Markers { marker: pattern(&format!(r"{prefix}([0-9]{{{INDEX_DIGITS}}})")), references }.restore(&mut tree)?;
    Ok(tree)
}

struct Markers {
    marker: Regex,
    references: Vec<String>,
}

impl Markers {
    fn restore(&self, tree: &mut Tree) -> Result<(), Problem> {
        match &mut tree.shape {
            Shape::Text(text) => *text = self.restored(text),
            Shape::Number(digits) if self.marker.is_match(digits) => tree.shape = Shape::Text(self.restored(digits)),
            Shape::List(items) => {
                for item in items {
                    self.restore(item)?;
                }
            }
            Shape::Map(entries) => {
                for entry in entries {
                    if self.marker.is_match(&entry.key) {
                        let message =
                            format!("a key cannot come from the environment: `{}`", self.restored(&entry.key));
                        return Err(Problem { spot: entry.spot, message });
                    }
                    self.restore(&mut entry.value)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn restored(&self, text: &str) -> String {
        let reference = |found: &Captures| {
            let known = found[1].parse().ok().and_then(|index: usize| self.references.get(index));
            known.map_or_else(|| found[0].into(), String::clone)
        };
        self.marker.replace_all(&escaped(text), reference).into()
    }
}

/// The text of an option that stands for exactly this text.
pub(super) fn escaped(text: &str) -> String {
    let mut out = String::new();
    for (at, letter) in text.char_indices() {
        if letter == '$' && text[at + 1..].starts_with(|next: char| next.is_alphanumeric() || "_${".contains(next)) {
            out.push('$');
        }
        out.push(letter);
    }
    out
}

/// The text that an option stands for, with `reference` giving the replacement of each `${env:…}`.
pub(super) fn unescaped(text: &str, mut reference: impl FnMut(&str) -> String) -> String {
    let part = |piece| match piece {
        Piece::Secret(written) => reference(written),
        Piece::Literal(literal) => literal.into(),
        Piece::Whole(name) => format!("${name}"),
        Piece::Variable(name) => format!("${{{name}}}"),
    };
    pieces(text).into_iter().map(part).collect()
}
