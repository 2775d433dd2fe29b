//! The formats of `strftime` and `strptime`. `chrono` handles most letters. Those to which it gives another meaning than
//! Python and DuckDB are handled here.

use std::fmt::Write;

use bumpalo::collections::String as Text;
use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, Timelike, Utc, Weekday};

use super::definition::check_length;
use crate::expr::zone::Zone;
use crate::expr::{Fault, Value};
use headgate_data::event::json::excerpt;
use headgate_data::event::time::{Micros, SECOND};

const UTC_NAMES: [&str; 4] = ["UTC", "GMT", "UT", "Z"];

/// Splits a format into directives, such as `%-d`, and the text between them.
fn pieces(mut format: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match format.strip_prefix('%') {
            Some(directive) => {
                let letter = directive.trim_start_matches(['-', '_', '0', '.', ':', '#', '3', '6', '9']);
                format.len() - letter.len() + letter.chars().next().map_or(0, char::len_utf8)
            }
            None => format.bytes().position(|byte| byte == b'%').unwrap_or(format.len()),
        };
        let (piece, rest) = format.split_at(length);
        format = rest;
        (!piece.is_empty()).then_some(piece)
    })
}

/// Refuses a format with a directive that has no meaning.
pub(super) fn check(format: &str) -> Result<(), Fault> {
    // `chrono` would take a padded `%f` or `%g` in its own sense.
    let is_unknown = |piece: &&str| {
        matches!(piece.as_bytes(), [b'%', b'-' | b'_' | b'0', b'f' | b'g'])
            || StrftimeItems::new(piece).any(|item| item == Item::Error)
    };
    match pieces(format).find(is_unknown) {
        Some(piece) => Err(format!("expected a time format, but `{}` is not part of one", excerpt(piece)).into()),
        None => Ok(()),
    }
}

/// Writes the pieces that name indices and partitions, for which `chrono` takes many times as long. Returns false for others.
fn write_common(time: &NaiveDateTime, piece: &str, out: &mut Text) -> bool {
    let mut two_digits =
        |number: u32| out.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit as u8)));
    match piece {
        "%Y" if (0..10_000).contains(&time.year()) => {
            two_digits(time.year() as u32 / 100);
            two_digits(time.year() as u32 % 100);
        }
        "%m" => two_digits(time.month()),
        "%d" => two_digits(time.day()),
        "%H" => two_digits(time.hour()),
        "%M" => two_digits(time.minute()),
        _ if piece.starts_with('%') => return false,
        text => out.push_str(text),
    }
    true
}

pub(super) fn write(time: DateTime<Utc>, zone: Option<&Zone>, format: &str, out: &mut Text) -> Result<(), Fault> {
    let offset = zone.map_or(Ok(0), |zone| zone.offset_at(time.timestamp_micros()))?;
    let time =
        time.with_timezone(&FixedOffset::east_opt((offset / SECOND) as i32).ok_or("the offset is out of range")?);
    let plain = time.naive_local();
    for piece in pieces(format) {
        let name;
        let directive = match piece {
            "%Z" => {
                name = zone.map_or_else(|| Ok("UTC".into()), |zone| zone.abbreviation_at(time.timestamp_micros()))?;
                &name
            }
            "%g" => "%3f",
            "%f" => "%6f",
            "%n" => "%9f",
            other => other,
        };
        if !write_common(&plain, piece, out) && write!(out, "{}", time.format(directive)).is_err() {
            return check(piece).and(Err(format!("`{piece}` is only for `strptime`").into()));
        }
        check_length(out.len())?;
    }
    Ok(())
}

/// A time without an offset is on the clocks of `zone`.
pub(super) fn read(text: &str, format: &str, zone: Option<&Zone>) -> Result<Micros, Fault> {
    let mismatch = || {
        check(format)
            .err()
            .unwrap_or_else(|| Value::Text(text).is_not(&format!("a time in the format {:?}", excerpt(format))))
    };
    let mut fields = Fields::default();
    let rest = pieces(format).try_fold(text.trim_start(), |rest, piece| fields.read(rest, piece));
    if !rest.is_some_and(|rest| rest.trim().is_empty()) {
        return Err(mismatch());
    }
    // A name such as CST or IST stands for several offsets, so only an offset beside it settles the time.
    let is_local = fields.parsed.offset().is_none() && fields.parsed.timestamp().is_none();
    let name = fields.zone.filter(|_| fields.parsed.offset().is_none());
    let time = fields.time().ok_or_else(mismatch)?;
    let instant = zone.filter(|_| is_local).map_or(Ok(time), |zone| zone.instant_of(time))?;
    match (name, zone) {
        (None, _) => Ok(instant),
        (Some(name), _) if UTC_NAMES.iter().any(|utc| name.eq_ignore_ascii_case(utc)) => Ok(time),
        (Some(name), _) => {
            // In an hour that comes twice, the name says which is meant.
            let is_named = |instant: &Micros| {
                zone.is_some_and(|zone| {
                    zone.abbreviation_at(*instant).is_ok_and(|own| own == name)
                        && zone.offset_at(*instant).is_ok_and(|offset| instant + offset == time)
                })
            };
            [instant, instant + 3_600 * SECOND].into_iter().find(is_named).ok_or_else(|| {
                format!("the time zone {:?} is not known; `%Z` takes UTC, GMT or an offset", excerpt(name)).into()
            })
        }
    }
}

/// What has been read of a time so far.
#[derive(Default)]
struct Fields<'a> {
    parsed: Parsed,
    zone: Option<&'a str>,
}

impl<'a> Fields<'a> {
    /// Reads what one piece of the format stands for, and returns the rest of the text.
    fn read(&mut self, text: &'a str, piece: &str) -> Option<&'a str> {
        match piece {
            "%g" => self.read_fraction(text, 3),
            "%f" | "%n" => self.read_fraction(text, 9),
            "%z" | "%:z" | "%::z" | "%:::z" | "%#z" => self.read_offset(text.trim_start()),
            "%Z" if text.starts_with(['+', '-']) => self.read_offset(text),
            "%Z" => {
                let rest = text.trim_start_matches(|letter: char| letter.is_alphabetic() || "_/".contains(letter));
                self.zone = Some(&text[..text.len() - rest.len()]);
                (rest.len() < text.len()).then_some(rest)
            }
            _ => parse_and_remainder(&mut self.parsed, text, StrftimeItems::new(piece)).ok(),
        }
    }

    fn read_fraction(&mut self, text: &'a str, most_digits: usize) -> Option<&'a str> {
        let (digits, rest) = text.split_at(text.bytes().take(most_digits).take_while(u8::is_ascii_digit).count());
        self.parsed.set_nanosecond(digits.parse::<i64>().ok()? * 10_i64.pow(9 - digits.len() as u32)).ok()?;
        Some(rest)
    }

    /// Reads `Z`, or a sign and hours, with or without minutes and seconds.
    fn read_offset(&mut self, text: &'a str) -> Option<&'a str> {
        fn two_digits(text: &str) -> Option<(i64, &str)> {
            let (digits, rest) = text.split_at_checked(2)?;
            Some((digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))?, rest))
        }
        if let Some(rest) = text.strip_prefix(['Z', 'z']) {
            return self.parsed.set_offset(0).ok().map(|()| rest);
        }
        let (hours, mut rest) =
            two_digits(text.strip_prefix(['+', '-', '\u{2212}'])?).filter(|&(hours, _)| hours < 24)?;
        let separator = if rest.starts_with(':') { ":" } else { "" };
        let mut seconds = hours * 3_600;
        for unit in [60, 1] {
            let Some((count, after)) = rest.strip_prefix(separator).and_then(two_digits) else { break };
            seconds += Some(count).filter(|&count| count < 60)? * unit;
            rest = after;
        }
        self.parsed.set_offset(if text.starts_with('+') { seconds } else { -seconds }).ok()?;
        Some(rest)
    }

    fn time(mut self) -> Option<Micros> {
        if self.parsed.timestamp().is_none() {
            self.complete_date();
            for field in [&mut self.parsed.hour_div_12, &mut self.parsed.hour_mod_12, &mut self.parsed.minute] {
                field.get_or_insert(0);
            }
            self.parsed.second.get_or_insert(0);
        }
        let offset = self.parsed.offset().unwrap_or(0);
        let local = self.parsed.to_naive_datetime_with_offset(offset).ok()?;
        Some(local.and_utc().timestamp_micros() - Micros::from(offset) * SECOND)
    }

    /// Takes what the text does not give from 1 January 1900.
    fn complete_date(&mut self) {
        let date = &mut self.parsed;
        match (date.year, date.year_mod_100) {
            (None, Some(year)) => _ = date.year_div_100.get_or_insert(if year < 69 { 20 } else { 19 }),
            (None, None) if date.isoyear.is_none() => date.year = Some(1900),
            _ => {}
        }
        let has_week = date.week_from_sun.or(date.week_from_mon).or(date.isoweek).is_some();
        if has_week && date.day.or(date.ordinal).is_none() {
            date.weekday.get_or_insert(if date.week_from_sun.is_some() { Weekday::Sun } else { Weekday::Mon });
            return;
        }
        // The day of the week counts only within a numbered week.
        date.weekday = None;
        if date.ordinal.is_none() {
            date.month.get_or_insert(1);
            date.day.get_or_insert(1);
        }
    }
}
