//! Reads the event time of a row.

use crate::sql::step::{EventTime, SqlExpr};
use headgate_data::event::time::{self, LastMinute, Micros};
use headgate_model::expr::{Row, Term, Value};

/// `what` names the time in an error.
#[inline(always)]
pub(super) fn read_time<'a>(
    time: &'a SqlExpr,
    what: &str,
    row: &Row<'a>,
    minute: &mut LastMinute,
) -> Result<Micros, String> {
    if let Term::Field(path) = &time.term
        && let Some([b'"', text @ .., _]) = row.event.get(path)
        && let Some(time) = minute.parse_utc(text)
    {
        return Ok(time);
    }
    read_any_time(&time.term, row).map_err(|why| format!("{what} `{}`: {why}", time.text))
}

fn read_any_time<'a>(term: &'a Term, row: &Row<'a>) -> Result<Micros, String> {
    let time = match term.value(row) {
        Ok(Value::Null) => return Err("it is missing or null".into()),
        value => value.and_then(Value::time).map_err(|fault| {
            format!("{fault}; it must be RFC 3339 or epoch milliseconds, and `strptime` reads other spellings")
        })?,
    };
    // The limit ensures that the bounds of any window around the time can be printed.
    if time.abs() < 1 << 58 {
        Ok(time)
    } else {
        Err("it is out of range; a number counts as epoch milliseconds".into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct RowTime {
    /// The row is late if the watermark is past this. For a row of a window, it is that window's last moment.
    pub own: Micros,
    /// How far the row shows its input to have got.
    pub reached: Micros,
}

impl EventTime {
    /// A time after `latest` is refused, since it would make all the rows after it late.
    #[inline]
    pub(super) fn read<'a>(
        &'a self,
        row: &Row<'a>,
        latest: Micros,
        minutes: &mut [LastMinute; 2],
    ) -> Result<RowTime, String> {
        let own = read_time(&self.time, "the time", row, &mut minutes[0])?;
        let time = match &self.window_start {
            Some(start) => RowTime { own: own - 1, reached: read_time(start, "the time", row, &mut minutes[1])? },
            None => RowTime { own, reached: own },
        };
        if time.reached > latest {
            return Err(format!(
                "the time, {}, is further ahead of the clock than `max_future`",
                time::format(time.reached)
            ));
        }
        Ok(time)
    }
}
