//! The steps that keep no state: WHERE with the SELECT list, and a window's columns.

use super::event_time::read_time;
use crate::sql::step::{Calc, Projection, Spread, SqlExpr, WINDOW_COLUMNS, Window};
use headgate_data::event::time::{LastMinute, MILLISECOND, Micros};
use headgate_data::event::{Batch, Change, OUT, Output, Path, RowWriter, json};
use headgate_model::expr::{Fault, Row, Scope, Term, Value};
use headgate_model::node::Transform;

/// Whether a row passes a clause that may be absent.
#[inline]
pub(super) fn passes<'a>(clause: &str, condition: &'a Option<SqlExpr>, row: &Row<'a>) -> Result<bool, String> {
    condition
        .as_ref()
        .map_or(Ok(true), |condition| condition.term.holds(row).map_err(|fault| format!("{clause}: {fault}")))
}

fn in_column(name: &Path, fault: Fault) -> String {
    format!("column {name}: {fault}")
}

#[inline(always)]
fn write_column<'a>(formula: &'a SqlExpr, row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
    let start = out.len();
    formula.term.write_json(row, out)?;
    // A field of an event is within the limit already.
    if !matches!(formula.term, Term::Field(_)) && json::is_deeper_than(&out[start..], json::MAX_DEPTH - 1) {
        return Err("the row would be nested deeper than 128 levels".into());
    }
    Ok(())
}

impl Projection {
    /// Adds the listed columns.
    #[inline]
    pub(super) fn write<'a>(&'a self, row: &Row<'a>, out: &mut RowWriter) -> Result<(), String> {
        for (name, formula) in &self.columns {
            out.add_named(&name.name, |out| write_column(formula, row, out)).map_err(|fault| in_column(name, fault))?;
        }
        Ok(())
    }

    /// Adds the members of a join's `*`. A listed column takes the place of a field with its name.
    fn write_spread<'a>(&'a self, row: &Row<'a>, out: &mut RowWriter) -> Result<(), String> {
        // Each member's name, as JSON spells it, and its text or the formula for that.
        let mut members = bumpalo::collections::Vec::<(&[u8], Result<&[u8], &SqlExpr>)>::new_in(row.scope.arena());
        let spelt = |name: &'a Path| &name.name.with_colon()[1..name.name.with_colon().len() - 2];
        for part in &self.spread {
            let (earlier, (listed, object)) = (
                members.len(),
                match part {
                    Spread::Column(name, formula) => (Some((spelt(name), Err(formula))), &[][..]),
                    Spread::Members(path) => {
                        (None, row.event.get(path).filter(|text| text.starts_with(b"{")).unwrap_or_default())
                    }
                },
            );
            for (name, value) in json::members(object).map(|(name, text)| (name, Ok(text))).chain(listed) {
                let is_left_out = self.except.iter().flatten().any(|path| json::key_is(name, &path.name));
                if !is_left_out && members[..earlier].iter().all(|(known, _)| *known != name) {
                    members.push((name, value));
                }
            }
        }
        for (name, formula) in &self.columns {
            match members.iter_mut().rfind(|(known, _)| json::key_is(known, &name.name)) {
                Some((_, value)) => *value = Err(formula),
                None => members.push((spelt(name), Err(formula))),
            }
        }
        for (name, value) in members {
            match value {
                Ok(text) => out.add_spelt(name, |out| out.extend_from_slice(text)),
                Err(formula) => out
                    .add_spelt(name, |out| write_column(formula, row, out))
                    .map_err(|fault| in_column(&Path::field(&json::unescape(name)), fault))?,
            }
        }
        Ok(())
    }
}

impl Calc {
    #[inline]
    fn one<'a>(
        &'a self,
        row: &Row<'a>,
        changes: &mut [Change],
        text: &mut Vec<u8>,
        output: &mut Output,
    ) -> Result<(), String> {
        match &self.select.except {
            _ if !passes("WHERE", &self.condition, row)? => {}
            None => output.try_emit_members(OUT, Some(row.event), |out| self.select.write(row, out))?,
            Some(_) if !self.select.spread.is_empty() => {
                output.try_emit_members(OUT, Some(row.event), |out| self.select.write_spread(row, out))?
            }
            Some(_) if changes.is_empty() => output.forward(OUT, row.event),
            Some(except) => {
                text.clear();
                for ((name, formula), change) in self.select.columns.iter().zip(&mut changes[except.len()..]) {
                    let start = text.len();
                    formula.term.write_json(row, text).map_err(|fault| in_column(name, fault))?;
                    change.value = Some(start..text.len());
                }
                output.edit(OUT, row.event, changes, text)?;
            }
        }
        Ok(())
    }
}

impl Transform for Calc {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let paths = self.select.except.iter().flatten().chain(self.select.columns.iter().map(|(name, _)| name));
        let mut changes: Vec<_> = paths.map(|path| Change { path, value: None }).collect();
        let mut scope = Scope::new(now);
        let mut text = Vec::new();
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.one(&Row::new(event, &scope), &mut changes, &mut text, output) {
                output.reject(event, &why);
            }
        }
    }
}

impl Window {
    #[inline(always)]
    pub(super) fn time_of<'a>(&'a self, row: &Row<'a>, minute: &mut LastMinute) -> Result<Micros, String> {
        read_time(&self.time, "the window's time", row, minute)
    }

    /// The start of the last window that holds this time.
    #[inline]
    pub(super) fn last_start(&self, time: Micros) -> Micros {
        time - (time - self.offset).rem_euclid(self.slide)
    }

    /// The starts of the earlier windows that overlap the one at `last_start`, and then `last_start` itself.
    #[inline]
    pub(super) fn starts(&self, last_start: Micros) -> impl DoubleEndedIterator<Item = Micros> + use<> {
        let slide = self.slide;
        (0..self.size / slide).rev().map(move |back| last_start - back * slide)
    }
}

pub(super) fn window_columns(start: Micros, end: Micros) -> [Value<'static>; 3] {
    [start, end, end - MILLISECOND].map(Value::Time)
}

impl Transform for Window {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let paths = WINDOW_COLUMNS.map(Path::field);
        let mut scope = Scope::new(now);
        let mut text = Vec::new();
        let mut changes = paths.each_ref().map(|path| Change { path, value: None });
        let mut written_for = None;
        let mut minute = LastMinute::default();
        for event in batch.iter() {
            scope.reset();
            let send = |start: Micros| {
                if written_for.replace(start) != Some(start) {
                    text.clear();
                    for (change, value) in changes.iter_mut().zip(window_columns(start, start + self.size)) {
                        let before = text.len();
                        value.write_json(&mut text).map_err(|fault| fault.to_string())?;
                        change.value = Some(before..text.len());
                    }
                }
                output.edit(OUT, event, &changes, &text)
            };
            let sent = self
                .time_of(&Row::new(event, &scope), &mut minute)
                .and_then(|time| self.starts(self.last_start(time)).try_for_each(send));
            if let Err(why) = sent {
                output.reject(event, &why);
            }
        }
    }
}
