//! `parse_timestamp`, and the times in access logs, with the format compiled once.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, Timelike, Utc};
use vrl::compiler::TimeZone;

use crate::script::native::value::Stop;

pub(in crate::script::native) struct TimeFormat {
    items: Vec<Item<'static>>,
    zone: Zone,
}

enum Zone {
    /// The text gives its offset.
    Given,
    Named(TimeZone),
    /// UTC, unless the text gives an offset.
    GivenOrUtc,
}

/// The last text that was parsed. The lines of a busy log share their second.
#[derive(Default)]
pub(super) struct LastTime(String, Option<DateTime<Utc>>);

impl TimeFormat {
    pub(super) fn new(format: &str, zone: &str) -> Option<TimeFormat> {
        let named = TimeZone::parse(zone)?;
        // These are the specifiers that VRL looks for.
        let has_offset = ["%Z", "%z", "%:z", "%#z", "%+"].iter().any(|specifier| format.contains(specifier));
        TimeFormat::with_zone(format, if has_offset { Zone::Given } else { Zone::Named(named) })
    }

    pub(super) fn of_log(format: &str) -> Option<TimeFormat> {
        TimeFormat::with_zone(format, Zone::GivenOrUtc)
    }

    fn with_zone(format: &str, zone: Zone) -> Option<TimeFormat> {
        Some(TimeFormat { items: StrftimeItems::new(format).parse_to_owned().ok()?, zone })
    }

    pub(super) fn parse(&self, text: &str, last: &mut LastTime) -> Result<DateTime<Utc>, Stop> {
        if let Some(time) = last.1.filter(|_| last.0 == text) {
            return Ok(time);
        }
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).map_err(|_| Stop::Error)?;
        let time = match self.zone {
            Zone::GivenOrUtc if parsed.offset().is_none() => parsed.to_datetime_with_timezone(&Utc),
            Zone::Given | Zone::GivenOrUtc => parsed.to_datetime().map(|time| time.to_utc()),
            Zone::Named(TimeZone::Named(zone)) => parsed.to_datetime_with_timezone(&zone).map(|time| time.to_utc()),
            Zone::Named(TimeZone::Local) => return Err(Stop::GiveUp),
        };
        let time = time.map_err(|_| Stop::Error)?;
        // VRL's functions differ among themselves over a leap second.
        if time.nanosecond() >= 1_000_000_000 {
            return Err(Stop::GiveUp);
        }
        text.clone_into(&mut last.0);
        Ok(*last.1.insert(time))
    }
}
