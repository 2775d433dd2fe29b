//! Finds the `{{ expression }}` parts of a template.

/// The text's parts in order. They alternate between fixed text and expressions, and start and end with fixed text.
pub(super) fn split(text: &str) -> Result<Vec<&str>, &'static str> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some((fixed, after)) = rest.split_once("{{") {
        let length = expression_length(after).ok_or("a `{{` has no `}}` after it; write `{{ '{{' }}` for the text")?;
        if after[..length].trim().is_empty() {
            return Err("there is no expression between `{{` and `}}`");
        }
        parts.extend([fixed, after[..length].trim()]);
        rest = &after[length + 2..];
    }
    parts.push(rest);
    Ok(parts)
}

/// The position of the first `}}` that is outside SQL's quotes.
fn expression_length(text: &str) -> Option<usize> {
    let mut quote = None;
    for (at, pair) in text.as_bytes().windows(2).enumerate() {
        match (quote, pair[0]) {
            (None, b'}') if pair[1] == b'}' => return Some(at),
            (None, opening @ (b'\'' | b'"' | b'`')) => quote = Some(opening),
            (Some(opening), byte) if byte == opening => quote = None,
            _ => {}
        }
    }
    None
}
