//! LIKE and the `regexp_*` functions.

use regex::Regex;

use super::definition::check_length;
use crate::expr::pattern::Syntax;
use crate::expr::{Fault, Scope, Value};

impl Syntax {
    pub fn run<'a>(self, args: &[Value<'a>], compiled: Option<&Regex>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        if args.iter().any(|argument| argument.is_null()) {
            return Ok(Value::Null);
        }
        let text = args[0].string()?;
        let mut patterns = scope.patterns.borrow_mut();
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
    let mut result = String::new();
    let mut kept_from = 0;
    for groups in regex.captures_iter(text) {
        let found = groups.get_match();
        result.push_str(&text[kept_from..found.start()]);
        groups.expand(replacement, &mut result);
        kept_from = found.end();
        check_length(result.len())?;
    }
    Ok(Value::Text(scope.show(format_args!("{result}{}", &text[kept_from..]))))
}
