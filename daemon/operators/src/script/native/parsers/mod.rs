//! Native equals of VRL's parsing functions, for calls whose options are all literals.

mod access_log;
mod json;
mod key_value;
mod pattern;
mod syslog;
mod timestamp;

use chrono::DateTime;
use vrl::parser::ast::{Expr, Literal};

use super::value::{Stop, Value};
use crate::script::guard::guarded;
use access_log::{AccessLog, Layout};
use headgate_model::expr::Scope;
use key_value::KeyValue;
use pattern::Pattern;
use timestamp::{LastTime, TimeFormat};

/// A longer text goes to the interpreter, which checks what parsing it would cost.
const MAX_TEXT: usize = 64 << 10;

pub(super) enum Parser {
    AccessLog(AccessLog),
    Json,
    KeyValue(KeyValue),
    Pattern(Pattern),
    Syslog,
    Timestamp(TimeFormat),
}

/// What one call keeps from event to event.
#[derive(Default)]
pub(super) struct Scratch {
    groups: Option<regex::CaptureLocations>,
    last_time: LastTime,
    calendar: syslog::Calendar,
}

/// The text of a string literal that holds no template.
pub(super) fn text_of(expr: &Expr) -> Option<&str> {
    let Expr::Literal(literal) = expr else { return None };
    match &**literal {
        Literal::String(text) if text.0.is_empty() => Some(""),
        Literal::String(text) => text.as_literal_string(),
        Literal::RawString(text) => Some(text),
        _ => None,
    }
}

impl Parser {
    /// `options` are the arguments after the text, in the order of the function's parameters.
    pub fn of_call(function: &str, options: &[Option<&Expr>]) -> Option<Parser> {
        let given = |place: usize| options.get(place).copied().flatten();
        let text = |place, default| given(place).map_or(Some(default), text_of);
        let literal = |place| match given(place)? {
            Expr::Literal(literal) => Some(&**literal),
            _ => None,
        };
        let flag = |place, default| match (given(place), literal(place)) {
            (None, _) => Some(default),
            (_, Some(Literal::Boolean(flag))) => Some(*flag),
            _ => None,
        };
        let access_log = |layout, place| {
            let time_format = TimeFormat::of_log(text(place, access_log::TIME_FORMAT)?)?;
            Some(Parser::AccessLog(AccessLog { layout, time_format }))
        };
        match function {
            "parse_nginx_log" => access_log(Layout::of_nginx(text(0, "")?)?, 1),
            "parse_apache_log" => access_log(Layout::of_apache(text(0, "")?)?, 1),
            "parse_common_log" => access_log(Layout::Common, 0),
            "parse_json" if options.is_empty() => Some(Parser::Json),
            "parse_syslog" => Some(Parser::Syslog),
            "parse_key_value" | "parse_logfmt" => {
                KeyValue::new([text(0, "=")?, text(1, " ")?], text(2, "lenient")? == "lenient", flag(3, true)?)
                    .map(Parser::KeyValue)
            }
            "parse_regex" if let Some(Literal::Regex(pattern)) = literal(0) => {
                Pattern::new(pattern).filter(|_| flag(1, false) == Some(false)).map(Parser::Pattern)
            }
            "parse_timestamp" => TimeFormat::new(text_of(given(0)?)?, text(1, "UTC")?).map(Parser::Timestamp),
            _ => None,
        }
    }

    /// What `ok` gets in `ok, err = …` when the call fails.
    pub fn default_value(&self) -> Value<'static> {
        match self {
            Parser::Json => Value::Null,
            Parser::Timestamp(_) => Value::Time(DateTime::UNIX_EPOCH),
            _ => Value::Object(&[]),
        }
    }

    pub fn parse<'e>(&'e self, input: Value<'e>, scratch: &mut Scratch, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        let text = match input {
            Value::Text(text) if text.len() <= MAX_TEXT => text,
            Value::Text(_) | Value::Time(_) | Value::ErrorText => return Err(Stop::GiveUp),
            _ => return Err(Stop::Error),
        };
        // If a library panics, the interpreter meets the same panic and reports it for the event.
        guarded(|| self.parse_text(text, scratch, scope)).unwrap_or(Err(Stop::GiveUp))
    }

    fn parse_text<'e>(&'e self, text: &'e str, scratch: &mut Scratch, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        match self {
            Parser::AccessLog(log) => log.parse(text, &mut scratch.last_time, scope).ok_or(Stop::GiveUp),
            Parser::Json => json::parse(text, scope),
            Parser::KeyValue(pairs) => pairs.parse(text, scope),
            Parser::Pattern(pattern) => pattern.parse(text, &mut scratch.groups, scope).ok_or(Stop::Error),
            Parser::Syslog => syslog::parse(text, &mut scratch.calendar, scope),
            Parser::Timestamp(format) => format.parse(text, &mut scratch.last_time).map(Value::Time),
        }
    }
}
