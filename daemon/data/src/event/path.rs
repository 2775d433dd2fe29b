//! The place of a value inside an event: `user.country`, `tags[1]`, `"odd name"`.

use std::fmt;

use super::json::{self, MAX_DEPTH};
use super::key::Key;

#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    /// The top-level field.
    pub name: Key,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(Box<str>),
    /// From 0, although users count from 1.
    Index(usize),
}

impl Step {
    #[inline]
    pub fn follow<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Step::Key(name) => Step::member(value, name),
            Step::Index(index) if value.first() == Some(&b'[') => json::items(value).nth(*index),
            Step::Index(_) => None,
        }
    }

    #[inline]
    pub fn member<'a>(value: &'a [u8], name: &str) -> Option<&'a [u8]> {
        if value.first() != Some(&b'{') {
            return None;
        }
        json::members(value).filter(|(key, _)| json::key_is(key, name)).last().map(|(_, value)| value)
    }
}

impl Path {
    pub fn field(name: &str) -> Path {
        Path { name: name.into(), steps: Vec::new() }
    }

    pub fn parse(text: &str) -> Result<Path, String> {
        let invalid = |why: &str| format!("`{}` is not a field path: {why}", json::excerpt(text));
        let (name, mut rest) = take_name(text).map_err(invalid)?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix('.') {
                let key;
                (key, rest) = take_name(after).map_err(invalid)?;
                steps.push(Step::Key(key));
            } else {
                let (number, after) = (rest.strip_prefix('[').and_then(|after| after.split_once(']')))
                    .ok_or_else(|| invalid("expected `.name` or `[number]`"))?;
                let index = number.trim().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
                steps.push(Step::Index(index.ok_or_else(|| invalid("list items are numbered from 1"))?));
                rest = after;
            }
            if steps.len() >= MAX_DEPTH {
                return Err(invalid("it is nested deeper than 128 levels"));
            }
        }
        Ok(Path { name: name.into(), steps })
    }

    /// Follows the steps from the value of the top-level field.
    #[inline]
    pub fn descend<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        self.steps.iter().try_fold(value, |value, step| step.follow(value))
    }
}

fn take_name(text: &str) -> Result<(Box<str>, &str), &'static str> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        return if name.is_empty() { Err("a name is missing") } else { Ok((name.into(), rest)) };
    };
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once('"').ok_or("a quote is not closed")?;
        name.push_str(part);
        let Some(more) = after.strip_prefix('"') else { return Ok((name.into(), after)) };
        name.push('"');
        rest = more;
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let quoted = |name: &str| {
            if name.is_empty() || name.contains(['.', '[', '"', ' ']) {
                format!("\"{}\"", name.replace('"', "\"\""))
            } else {
                name.to_owned()
            }
        };
        out.write_str(&quoted(&self.name))?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Key(name) => write!(out, ".{}", quoted(name)),
            Step::Index(index) => write!(out, "[{}]", index + 1),
        })
    }
}
