//! Translates Java's time formats, such as `yyyy-MM-dd HH:mm`, into those of `strftime`.

use crate::expr::Fault;
use headgate_data::event::json::excerpt;

pub(super) fn translate(pattern: &str) -> Result<String, Fault> {
    let (mut format, mut rest, mut is_quoted) = (String::new(), pattern, false);
    while let Some(letter) = rest.chars().next() {
        let mut length = letter.len_utf8();
        match letter {
            '\'' if rest.starts_with("''") => {
                format.push('\'');
                length = 2;
            }
            '\'' => is_quoted = !is_quoted,
            '%' => format.push_str("%%"),
            _ if is_quoted || !letter.is_ascii_alphabetic() => format.push(letter),
            _ => {
                length = rest.len() - rest.trim_start_matches(letter).len();
                let unknown = || format!("`{}` is not supported in a time format", excerpt(&rest[..length]));
                format.push_str(directive(letter, length).ok_or_else(unknown)?);
            }
        }
        rest = &rest[length..];
    }
    Ok(format)
}

fn directive(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'u', 2) => "%y",
        ('y' | 'u', 1 | 4) => "%Y",
        ('M', 1..=4) => ["%-m", "%m", "%b", "%B"][count - 1],
        ('d', 1..=2) => ["%-d", "%d"][count - 1],
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('H', 1..=2) => ["%-H", "%H"][count - 1],
        ('h', 1..=2) => ["%-I", "%I"][count - 1],
        ('a', 1) => "%p",
        ('m', 1..=2) => ["%-M", "%M"][count - 1],
        ('s', 1..=2) => ["%-S", "%S"][count - 1],
        ('S', 3) => "%g",
        ('S', 6) => "%f",
        ('S', 9) => "%n",
        ('Z', 1..=3) | ('X' | 'x', 2) => "%z",
        ('X' | 'x', 3) => "%:z",
        ('z', 1..=3) => "%Z",
        _ => return None,
    })
}
