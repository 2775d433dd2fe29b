//! Finds the references in an option's text.

use crate::expr::is_variable_name;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Literal(&'a str),
    /// `$name` as the whole text.
    Whole(&'a str),
    /// `${name}`.
    Variable(&'a str),
    /// `${env:…}` or `${file:…}`, whole.
    Secret(&'a str),
}

pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    if let Some(name) = text.strip_prefix('$').filter(|name| is_variable_name(name)) {
        return vec![Piece::Whole(name)];
    }
    let mut pieces = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        // The search for the brace is bounded, or a text full of `${` would take quadratic time.
        let braced = rest
            .strip_prefix("${")
            .and_then(|after| Some(&after[..after.bytes().take(4096).position(|byte| byte == b'}')?]));
        let (piece, length) = match braced {
            Some(name) if is_variable_name(name) => (Piece::Variable(name), name.len() + 3),
            Some(inner) if inner.starts_with("env:") || inner.starts_with("file:") => {
                (Piece::Secret(&rest[..inner.len() + 3]), inner.len() + 3)
            }
            _ if rest.starts_with("$$") => (Piece::Literal("$"), 2),
            _ => {
                let length = rest.bytes().skip(1).position(|byte| byte == b'$').map_or(rest.len(), |at| at + 1);
                (Piece::Literal(&rest[..length]), length)
            }
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    pieces
}
