//! LIKE and regular expressions, which match in linear time.

use regex::{Regex, RegexBuilder};

use super::{Fault, Scope, Value, check_length};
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
pub(in crate::expr) struct Patterns(Vec<(Syntax, String, Regex)>);

impl Patterns {
    fn get(&mut self, syntax: Syntax, pattern: &str) -> Result<&Regex, String> {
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
            .map_err(|error| format!("{:?} is {}", json::excerpt(pattern), crate::expr::bad_pattern(&error)))
    }

    pub fn run<'a>(self, args: &[Value<'a>], compiled: Option<&Regex>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        if args.iter().any(|argument| argument.is_null()) {
            return Ok(Value::Null);
        }
        let (text, mut patterns) = (args[0].string()?, scope.patterns.borrow_mut());
        let regex = match compiled {
            Some(regex) => regex,
            None => patterns.get(self, args[1].string()?)?,
        };
        let found = match (self, args.get(2)) {
            (Syntax::Like { .. } | Syntax::Search, _) => return Ok(Value::Bool(regex.is_match(text))),
            (Syntax::Replace, Some(replacement)) => return replace(regex, text, replacement.string()?, scope),
            (_, None) => regex.find(text),
            (_, Some(Value::Text(name))) => regex.captures(text).and_then(|groups| groups.name(name)),
            (_, Some(number)) => {
                let group = usize::try_from(number.integer()?).ok().filter(|&group| group < regex.captures_len());
                let group = group.ok_or_else(|| number.is_not("a group of the pattern"))?;
                regex.captures(text).and_then(|groups| groups.get(group))
            }
        };
        Ok(found.map_or(Value::Null, |found| Value::Text(found.as_str())))
    }
}

fn replace<'a>(regex: &Regex, text: &str, replacement: &str, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    let (mut result, mut kept_from) = (String::new(), 0);
    for groups in regex.captures_iter(text) {
        let found = groups.get_match();
        result.push_str(&text[kept_from..found.start()]);
        groups.expand(replacement, &mut result);
        kept_from = found.end();
        check_length(result.len())?;
    }
    Ok(Value::Text(scope.show(format_args!("{result}{}", &text[kept_from..]))))
}

fn like_as_regex(pattern: &str, any_case: bool, escape: Option<char>) -> Result<String, String> {
    let (mut source, mut letters) = (String::from("^"), pattern.chars());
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
