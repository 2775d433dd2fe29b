//! Time zones, from the machine's own zone database.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::{Fault, Scope, Value};
use headgate_data::event::json::excerpt;
use headgate_data::event::time::{self, Micros, SECOND};

#[derive(Clone)]
pub(super) struct Zone(TimeZone);

impl Zone {
    /// A name such as `Europe/Berlin`, or an offset such as `+02:00`.
    pub fn named(name: &str) -> Result<Zone, Fault> {
        let fixed = || Offset::from_seconds((time::offset(name).filter(|_| !name.is_empty())? / SECOND) as i32).ok();
        let zone = match name {
            "UTC" => Some(TimeZone::UTC),
            _ if name.starts_with(['+', '-']) => fixed().map(TimeZone::fixed),
            _ => TimeZone::get(name).ok(),
        };
        zone.map(Zone).ok_or_else(|| {
            let advice = if jiff::tz::db().is_definitively_empty() {
                "this machine has no zone database, so install the package `tzdata`"
            } else {
                "write a name such as 'Europe/Berlin', or an offset such as '+02:00'"
            };
            format!("the time zone {:?} is not known; {advice}", excerpt(name)).into()
        })
    }

    /// The zone that an optional argument names. The scope keeps the last one, since the database takes a lock.
    pub fn of(name: Option<&Value>, scope: &Scope) -> Result<Option<Zone>, Fault> {
        let Some(name) = name.map(|name| name.string()).transpose()? else { return Ok(None) };
        let mut last = scope.zone.borrow_mut();
        if last.as_ref().is_none_or(|(known, _)| known != name) {
            *last = Some((name.into(), Zone::named(name)?.0));
        }
        Ok(last.as_ref().map(|(_, zone)| Zone(zone.clone())))
    }

    /// How far the zone's clocks are ahead of UTC at this instant.
    pub fn offset_at(&self, instant: Micros) -> Result<Micros, Fault> {
        Ok(Micros::from(self.0.to_offset(timestamp(instant)?).seconds()) * SECOND)
    }

    /// The zone's short name at this instant, such as `CEST`.
    pub fn abbreviation_at(&self, instant: Micros) -> Result<String, Fault> {
        Ok(self.0.to_offset_info(timestamp(instant)?).abbreviation().into())
    }

    /// When the zone's clocks show this time. Of a time that comes twice it is the first, and one that is skipped is moved
    /// forward by the length of the gap.
    pub fn instant_of(&self, local: Micros) -> Result<Micros, Fault> {
        let instant = self.0.to_timestamp(Offset::UTC.to_datetime(timestamp(local)?));
        Ok(instant.map_err(|_| OUT_OF_RANGE)?.as_microsecond())
    }
}

const OUT_OF_RANGE: &str = "the time is out of range";

fn timestamp(time: Micros) -> Result<Timestamp, Fault> {
    Timestamp::from_microsecond(time).map_err(|_| OUT_OF_RANGE.into())
}
