//! The access logs of nginx and Apache.
//!
//! VRL matches them with regular expressions that allow odd spacing, and that can match one line in several ways. This
//! parser takes only the lines that have one reading, as the servers write them, and leaves all others to VRL.

use bumpalo::collections::Vec as ArenaVec;

use super::timestamp::{LastTime, TimeFormat};
use crate::script::native::value::{Value, compare};
use headgate_model::expr::Scope;

pub(super) const TIME_FORMAT: &str = "%d/%b/%Y:%T %z";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Common,
    ApacheCombined,
    NginxCombined,
    NginxMain,
    NginxIngress,
}

impl Layout {
    pub fn of_nginx(name: &str) -> Option<Layout> {
        match name {
            "combined" => Some(Layout::NginxCombined),
            "main" => Some(Layout::NginxMain),
            "ingress_upstreaminfo" => Some(Layout::NginxIngress),
            _ => None,
        }
    }

    pub fn of_apache(name: &str) -> Option<Layout> {
        match name {
            "common" => Some(Layout::Common),
            "combined" => Some(Layout::ApacheCombined),
            _ => None,
        }
    }
}

pub(in crate::script::native) struct AccessLog {
    pub(super) layout: Layout,
    pub(super) time_format: TimeFormat,
}

/// A field by its name. One without a value is left out of the result.
type Field<'e> = (&'static str, Option<Value<'e>>);

impl AccessLog {
    /// `None` means that VRL must decide.
    pub(super) fn parse<'e>(&self, text: &'e str, last_time: &mut LastTime, scope: &'e Scope) -> Option<Value<'e>> {
        let mut line = Line(text);
        let [client, identity, user] = [line.word()?, line.word()?, line.word()?];
        let time = line.enclosed(b'[', b']').filter(|time| is_simple_time(time))?;
        let time = Some(Value::Time(self.time_format.parse(time, last_time).ok()?));
        let request = line.quoted()?;
        let [status, size] = [line.word()?, line.word()?];
        let is_nginx = !matches!(self.layout, Layout::Common | Layout::ApacheCombined);
        if is_nginx && (identity != "-" || status == "-" || size == "-") {
            return None;
        }
        let (status, size) = (number(status, integer)?, number(size, integer)?);
        let object = |fields: &[Field<'e>]| {
            debug_assert!(fields.is_sorted_by(|left, right| compare(left.0, right.0).is_lt()));
            let mut members = ArenaVec::with_capacity_in(fields.len(), scope.arena());
            for (name, value) in fields {
                if let Some(value) = value {
                    members.push((*name, *value));
                }
            }
            Value::Object(members.into_bump_slice())
        };
        let parsed = match self.layout {
            Layout::Common | Layout::ApacheCombined => {
                let [method, path, protocol] = request_parts(request)?;
                let mut header = || line.quoted().filter(|header| is_simple_header(header));
                let (referrer, agent) = match self.layout {
                    Layout::ApacheCombined => (Some(Value::Text(header()?)), unless_dash(header()?)),
                    _ => (None, None),
                };
                object(&[
                    ("agent", agent),
                    ("host", unless_dash(client)),
                    ("identity", unless_dash(identity)),
                    ("message", Some(Value::Text(request))),
                    ("method", Some(Value::Text(method))),
                    ("path", Some(Value::Text(path))),
                    ("protocol", Some(Value::Text(protocol))),
                    ("referrer", referrer),
                    ("size", size),
                    ("status", status),
                    ("timestamp", time),
                    ("user", unless_dash(user)),
                ])
            }
            Layout::NginxCombined => {
                let [referer, agent] = [line.quoted()?, line.quoted()?];
                let compression = if line.is_at_end() { "-" } else { line.filled_quoted()? };
                object(&[
                    ("agent", Some(Value::Text(agent))),
                    ("client", unless_dash(client)),
                    ("compression", unless_dash(compression)),
                    ("referer", Some(Value::Text(referer))),
                    ("request", Some(Value::Text(request))),
                    ("size", size),
                    ("status", status),
                    ("timestamp", time),
                    ("user", unless_dash(user)),
                ])
            }
            Layout::NginxMain => object(&[
                ("body_bytes_size", size),
                ("http_referer", unless_dash(line.quoted()?)),
                ("http_user_agent", unless_dash(line.filled_quoted()?)),
                ("http_x_forwarded_for", unless_dash(line.filled_quoted()?)),
                ("remote_addr", unless_dash(client)),
                ("remote_user", unless_dash(user)),
                ("request", Some(Value::Text(request))),
                ("status", status),
                ("timestamp", time),
            ]),
            Layout::NginxIngress => {
                let [referer, agent] = [line.quoted()?, line.filled_quoted()?];
                let [request_length, request_time] = [integer(line.word()?)?, decimal(line.word()?)?];
                let upstream = line.enclosed(b'[', b']').filter(|name| !name.is_empty())?;
                let alternative = line.enclosed(b'[', b']')?;
                let address = line.word()?;
                let [length, response_time, upstream_status] = [line.word()?, line.word()?, line.word()?];
                object(&[
                    ("body_bytes_size", size),
                    ("http_referer", unless_dash(referer)),
                    ("http_user_agent", unless_dash(agent)),
                    ("proxy_alternative_upstream_name", (!alternative.is_empty()).then_some(Value::Text(alternative))),
                    ("proxy_upstream_name", Some(Value::Text(upstream))),
                    ("remote_addr", unless_dash(client)),
                    ("remote_user", unless_dash(user)),
                    ("req_id", Some(Value::Text(line.word()?))),
                    ("request", Some(Value::Text(request))),
                    ("request_length", Some(request_length)),
                    ("request_time", Some(request_time)),
                    ("status", status),
                    ("timestamp", time),
                    ("upstream_addr", Some(Value::Text(address))),
                    ("upstream_response_length", number(length, integer)?),
                    ("upstream_response_time", number(response_time, decimal)?),
                    ("upstream_status", number(upstream_status, integer)?),
                ])
            }
        };
        line.is_at_end().then_some(parsed)
    }
}

/// The rest of a line. Each method takes one field, and the single space after it.
struct Line<'e>(&'e str);

impl<'e> Line<'e> {
    fn is_at_end(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn take(&mut self, length: usize) -> Option<&'e str> {
        let (field, rest) = self.0.split_at_checked(length)?;
        self.0 = if rest.is_empty() { rest } else { rest.strip_prefix(' ')? };
        Some(field)
    }

    /// Printable ASCII, since VRL takes any Unicode space for a separator.
    #[inline]
    fn word(&mut self) -> Option<&'e str> {
        let length = self.0.bytes().position(|byte| !byte.is_ascii_graphic()).unwrap_or(self.0.len());
        self.take(length).filter(|word| !word.is_empty())
    }

    #[inline]
    fn enclosed(&mut self, open: u8, close: u8) -> Option<&'e str> {
        let length = memchr::memchr(close, self.0.as_bytes().strip_prefix(&[open])?)?;
        self.take(length + 2)?.get(1..=length)
    }

    fn quoted(&mut self) -> Option<&'e str> {
        self.enclosed(b'"', b'"')
    }

    fn filled_quoted(&mut self) -> Option<&'e str> {
        self.quoted().filter(|text| !text.is_empty())
    }
}

fn unless_dash(text: &str) -> Option<Value<'_>> {
    (text != "-").then_some(Value::Text(text))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn integer(text: &str) -> Option<Value<'static>> {
    let add = |number: i64, byte: u8| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'));
    // 18 digits cannot overflow.
    (1..=18).contains(&text.len()).then(|| text.bytes().try_fold(0, add).map(Value::Int))?
}

fn decimal(text: &str) -> Option<Value<'static>> {
    text.split_once('.').filter(|(whole, fraction)| is_digits(whole) && is_digits(fraction))?;
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float)
}

/// A number that may be a dash, which gives the inner `None`.
fn number(text: &str, read: fn(&str) -> Option<Value<'static>>) -> Option<Option<Value<'static>>> {
    if text == "-" { Some(None) } else { read(text).map(Some) }
}

/// Whether the time holds nothing by which VRL could find its ends elsewhere.
fn is_simple_time(time: &str) -> bool {
    time.len() > 1 && memchr::memchr3(b'"', b'[', b'\n', time.as_bytes()).is_none()
}

/// VRL drops white space from the start of Apache's headers, and may stop at a dash there.
fn is_simple_header(header: &str) -> bool {
    header == "-" || !header.starts_with(|first: char| first == '-' || first.is_whitespace())
}

fn request_parts(request: &str) -> Option<[&str; 3]> {
    let mut line = Line(request);
    let parts = [line.word()?, line.word()?, line.word()?];
    let is_method = parts[0].bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_method && line.is_at_end() && !request.ends_with(' ')).then_some(parts)
}
