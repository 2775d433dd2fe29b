//! The stored groups of an aggregate, of which one at a time is read, changed and written back.
//!
//! A group's value is its number of rows, a byte that says whether the end of its window follows, that end, its packed
//! last row after its length, and its accumulators.

use serde::Deserialize;

use super::accumulator::{Accumulator, StoredValues};
use super::datum::Datum;
use super::inputs::numbered;
use super::partials::{Partial, Partials};
use super::rows::{Group, Rows};
use super::shown::Columns;
use super::signature::Signature;
use super::values::ValueTable;
use crate::keyed::{Entry, KeyLimits, Keyed, Log, MAP, Opened, Victim};
use crate::sql::step::{Aggregate, Call};
use headgate_data::event::time::Micros;
use headgate_data::event::{RowBuffer, json};
use headgate_model::expr::{Scope, Value};
use headgate_state::{Direction, Key, Tables, varint};

/// Stands in for the last row of an aggregate without keys once that row is final, so that a later run with no input
/// sends nothing. It is no packed row, since its varint does not end.
pub(super) const FINAL_ROW_SENT: &[u8] = &[0x80];

pub(super) struct Groups {
    pub keyed: Keyed,
    pub signature: Signature,
    /// The group that was last read, and its entry.
    pub group: Group,
    entry: Entry,
    values: ValueTable,
    /// The calls whose values that group has in the map table, and no longer needs.
    obsolete: Vec<u32>,
    merged: Vec<u8>,
}

/// A group as states of version 1 have it.
#[derive(Deserialize)]
struct OldGroup {
    rows: i64,
    values: Vec<Accumulator>,
    shown: Option<String>,
    end: Option<Micros>,
}

impl Group {
    #[inline]
    fn write(&self, ids: impl Iterator<Item = u32>, out: &mut Vec<u8>) {
        varint::put_signed(out, self.rows);
        out.push(self.end.is_some().into());
        if let Some(end) = self.end {
            varint::put_signed(out, end);
        }
        varint::put_bytes(out, &self.shown);
        for (value, id) in self.values.iter().zip(ids) {
            value.write(id, out);
        }
    }

    /// Calls that the value lacks start afresh, and so does everything if the value is empty.
    #[inline]
    fn read(&mut self, mut value: &[u8], rows: &Rows, ids: &[u32], obsolete: &mut Vec<u32>) -> Option<()> {
        obsolete.clear();
        self.rows = 0;
        self.end = None;
        self.shown.clear();
        self.values.clear();
        if !value.is_empty() {
            self.rows = varint::take_signed(&mut value)?;
            self.end = if *value.split_off_first()? == 0 { None } else { Some(varint::take_signed(&mut value)?) };
            self.shown.extend_from_slice(varint::take_bytes(&mut value)?);
        }
        let fresh = |position: usize| Accumulator::stored(rows.aggregation.calls[position].function, rows.retracts);
        while !value.is_empty() {
            let (id, accumulator) = Accumulator::read(&mut value)?;
            let needs_only_one =
                |position: usize| !rows.retracts && rows.aggregation.calls[position].function.is_extreme();
            if matches!(accumulator, Accumulator::Stored(_))
                && ids.iter().position(|&known| known == id).is_none_or(needs_only_one)
            {
                obsolete.push(id);
            }
            if ids.get(self.values.len()) == Some(&id) {
                self.values.push(accumulator);
            } else if let Some(position) = ids.iter().position(|&known| known == id) {
                self.values.extend((self.values.len()..=position).map(fresh));
                self.values[position] = accumulator;
            }
        }
        self.values.extend((self.values.len()..ids.len()).map(fresh));
        Some(())
    }
}

/// Replaces `out` with a group's value after adding counts and sums to it, without decoding it. `None` if it has more.
#[inline(always)]
fn merge_numbers(mut value: &[u8], later: Partial, ids: &[u32], out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    varint::put_signed(out, varint::take_signed(&mut value)? + later.rows);
    let no_end_and_no_row = [0, 0];
    value = value.strip_prefix(&no_end_and_no_row)?;
    out.extend_from_slice(&no_end_and_no_row);
    for (more, &id) in later.values.iter().zip(ids) {
        more.add_to_stored(id, &mut value, out)?;
    }
    value.is_empty().then_some(())
}

/// An item of a list with no order goes to the end, unless it may be taken back and so must be found by its value.
#[inline]
fn add_stored(
    tables: &mut Tables,
    (table, stored): (&mut ValueTable, &mut StoredValues),
    (rows, call): (&Rows, &Call),
    value: Value,
    times: i64,
) {
    if call.goes_by_arrival() && !rows.retracts {
        let scope = Scope::new(0);
        table.add(tables, stored, numbered(stored.len as u64, value, &scope), times);
    } else {
        table.add(tables, stored, value, times);
    }
}

impl Groups {
    /// `on_group` gets the key and the end of each group that has a window.
    pub fn import(
        mut log: Log,
        tables: &mut Tables,
        mut on_group: impl FnMut(&mut Tables, &[u8], Micros),
    ) -> Option<()> {
        Signature::import(&mut log, tables)?;
        let (mut columns, mut table) = (Columns::default(), ValueTable::default());
        Keyed::import(log, tables, |tables, key, entry, old, new| {
            let OldGroup { rows, values, shown, end } = serde_json::from_slice(old).ok()?;
            let mut group = Group { rows, values, shown: Vec::new(), end };
            match shown.as_deref() {
                Some("") => group.shown = FINAL_ROW_SENT.into(),
                Some(row) => columns.pack(|| json::members(row.as_bytes()), &mut group.shown),
                None => {}
            }
            for (accumulator, id) in group.values.iter().zip(0..) {
                let mut stored =
                    StoredValues { is_sorted: matches!(accumulator, Accumulator::Sorted(_)), ..Default::default() };
                for (value, times) in accumulator.counted_values() {
                    table.select(entry, id).add(tables, &mut stored, value, times);
                }
            }
            if let Some(end) = end {
                on_group(tables, key, end);
            }
            group.write(0.., new);
            Some(())
        })?;
        columns.flush(tables);
        Some(())
    }

    pub fn new(rows: &Rows, signature: &Signature, limits: &KeyLimits, tables: &mut Tables) -> Result<Groups, String> {
        let signature = signature.open(tables)?;
        if rows.retracts && !signature.added_calls.is_empty() {
            let why = "its input is a changelog, which would retract rows that the new aggregate has not counted";
            return Err(format!("its state lacks an aggregate that the query now has, and {why}"));
        }
        let (group, entry, values, obsolete, merged) = Default::default();
        Ok(Groups { keyed: Keyed::new(limits.clone(), tables), signature, group, entry, values, obsolete, merged })
    }

    /// Names the aggregates that the stored groups lack.
    pub fn notice(&self, rows: &Rows) -> Option<String> {
        let name = |&position: &usize| format!("`{}`", rows.aggregation.calls[position].argument.text);
        let added: Vec<_> = self.signature.added_calls.iter().map(name).collect();
        let verb = if added.len() == 1 { "is new, and counts" } else { "are new, and count" };
        (!added.is_empty()).then(|| {
            format!("{} {verb} only the events from now on; the other aggregates keep their state", added.join(", "))
        })
    }

    pub fn flush(&self, tables: &mut Tables) {
        self.keyed.flush(tables);
        self.signature.flush(tables);
    }

    #[inline]
    fn decode(&mut self, tables: &mut Tables, rows: &Rows, entry: Entry) {
        self.entry = entry;
        if self.group.read(self.keyed.value(), rows, &self.signature.call_ids, &mut self.obsolete).is_none() {
            tables.fail("a group is damaged");
            self.group.read(&[], rows, &self.signature.call_ids, &mut self.obsolete);
        }
        if !self.obsolete.is_empty() && !rows.retracts {
            self.keep_only_extremes(tables, rows);
        }
    }

    /// Where the input has ceased to be a changelog, a minimum or maximum needs only one of its values.
    #[cold]
    fn keep_only_extremes(&mut self, tables: &mut Tables, rows: &Rows) {
        self.look_up_results(tables, rows);
        for (own, call) in self.group.values.iter_mut().zip(&rows.aggregation.calls) {
            if let (Accumulator::Stored(StoredValues { result, .. }), true) = (&mut *own, call.function.is_extreme()) {
                *own = Accumulator::One(std::mem::take(result));
            }
        }
    }

    /// Gives the accumulators whose values are in the map table what they need for their results.
    #[inline]
    pub fn look_up_results(&mut self, tables: &mut Tables, rows: &Rows) {
        for (position, own) in self.group.values.iter_mut().enumerate() {
            if let Accumulator::Stored(StoredValues { is_sorted: true, result, .. }) = own {
                let call = &rows.aggregation.calls[position];
                let table = self.values.select(&mut self.entry, self.signature.call_ids[position]);
                *result = match call.function {
                    Aggregate::Min | Aggregate::ArgMin => table.extreme(tables, Direction::Forward),
                    Aggregate::Max | Aggregate::ArgMax => table.extreme(tables, Direction::Backward),
                    _ => table.list(tables, call.is_distinct),
                };
            }
        }
    }

    /// What the keys in the map table start with that the group has under this id. They are removed with the group.
    pub fn map_prefix(&mut self, id: u32) -> &[u8] {
        self.values.select(&mut self.entry, id).prefix()
    }

    /// Reads a group without marking it as used, and returns whether it exists.
    #[inline]
    pub fn load(&mut self, tables: &mut Tables, rows: &Rows, key: Key) -> bool {
        self.keyed.load(tables, key).map(|entry| self.decode(tables, rows, entry)).is_some()
    }

    /// Reads a group or begins a new one, unless it returns a group that must be forgotten first.
    #[inline]
    pub fn open(&mut self, tables: &mut Tables, rows: &Rows, key: Key, now: Micros) -> Result<Option<Victim>, String> {
        match self.keyed.open(tables, key, now)? {
            Opened::Ready(entry) => self.decode(tables, rows, entry),
            Opened::Blocked(victim) => return Ok(Some(victim)),
        }
        Ok(None)
    }

    /// Reads a group or begins a new one, and forgets what is in the way.
    #[inline]
    pub fn touch(&mut self, tables: &mut Tables, rows: &Rows, key: Key, now: Micros) -> Result<(), String> {
        self.keyed.touch(tables, key, now).map(|entry| self.decode(tables, rows, entry))
    }

    #[inline]
    pub fn store(&mut self, tables: &mut Tables, key: Key) {
        while let Some(id) = self.obsolete.pop() {
            self.keyed.abandon(tables, self.values.select(&mut self.entry, id).prefix());
        }
        self.keyed
            .store(tables, key, &mut self.entry, |out| self.group.write(self.signature.call_ids.iter().copied(), out));
    }

    pub fn remove(&mut self, tables: &mut Tables, key: Key) {
        self.keyed.remove(tables, key, self.entry);
    }

    /// Removes the group, and returns its number of rows and its accumulators, with their values in memory.
    pub fn take(&mut self, tables: &mut Tables, key: Key) -> (i64, Vec<Accumulator>) {
        let mut values = std::mem::take(&mut self.group.values);
        for (value, &id) in values.iter_mut().zip(&self.signature.call_ids) {
            if let Accumulator::Stored(StoredValues { is_sorted, .. }) = *value {
                let mut items = Vec::new();
                self.values.select(&mut self.entry, id).each(tables, is_sorted, |item, times| {
                    items.push((Datum::of(item), times));
                    true
                });
                *value = Accumulator::Items(items);
            }
        }
        self.remove(tables, key);
        (self.group.rows, values)
    }

    #[inline]
    pub fn add(&mut self, tables: &mut Tables, rows: &Rows, inputs: &[Value], sign: i64) {
        self.group.rows += sign;
        for (position, (own, &input)) in self.group.values.iter_mut().zip(inputs).enumerate() {
            match own {
                _ if input.is_null() => {}
                Accumulator::Stored(stored) => {
                    let table = self.values.select(&mut self.entry, self.signature.call_ids[position]);
                    add_stored(tables, (table, stored), (rows, &rows.aggregation.calls[position]), input, sign);
                }
                _ => own.add(rows.aggregation.calls[position].function, input, sign),
            }
        }
    }

    /// Adds rows that arrived later than the group's.
    #[inline]
    pub fn merge(&mut self, tables: &mut Tables, rows: &Rows, later: Partial) {
        self.group.rows += later.rows;
        for (position, (own, more)) in self.group.values.iter_mut().zip(later.values).enumerate() {
            if let Accumulator::Stored(stored) = own {
                let table = self.values.select(&mut self.entry, self.signature.call_ids[position]);
                for (value, times) in more.counted_values() {
                    add_stored(tables, (table, stored), (rows, &rows.aggregation.calls[position]), value, times);
                }
            } else {
                own.merge(rows.aggregation.calls[position].function, more);
            }
        }
    }

    /// Adds rows to a group whose row need not be sent, and stores it.
    #[inline]
    pub fn merge_and_store(&mut self, tables: &mut Tables, rows: &Rows, key: Key, later: Partial, now: Micros) {
        let Ok(mut entry) = self.keyed.touch(tables, key, now) else { return };
        if merge_numbers(self.keyed.value(), later, &self.signature.call_ids, &mut self.merged).is_some() {
            return self.keyed.store(tables, key, &mut entry, |out| out.extend_from_slice(&self.merged));
        }
        self.decode(tables, rows, entry);
        self.merge(tables, rows, later);
        self.store(tables, key);
    }

    /// Rejects a row that would give the group more than `max_keys` distinct values.
    #[inline]
    pub fn check_room(&mut self, tables: &mut Tables, rows: &Rows, inputs: &[Value]) -> Result<(), String> {
        let limit = self.keyed.limits.max_keys;
        for (position, (own, &input)) in self.group.values.iter().zip(inputs).enumerate() {
            if let Accumulator::Stored(StoredValues { len, is_sorted, .. }) = own
                && *len >= limit
                && !input.is_null()
                && !self
                    .values
                    .select(&mut self.entry, self.signature.call_ids[position])
                    .contains(tables, *is_sorted, input)
            {
                let call = &rows.aggregation.calls[position].argument.text;
                return Err(format!("{call}: the group already has {limit} values; raise `max_keys`"));
            }
        }
        Ok(())
    }

    /// Whether some group could get more than `max_keys` distinct values from these partial aggregates, at a glance.
    pub fn may_overflow(&self, tables: &Tables, partials: &Partials) -> bool {
        let more = partials.distinct_values();
        more > 0 && tables.len(MAP) + more > self.keyed.limits.max_keys
    }

    /// Whether the group with this key, if there is one, can take `more` distinct values in each of its accumulators.
    pub fn has_room_for(&mut self, tables: &mut Tables, rows: &Rows, key: Key, more: usize) -> bool {
        let sizes = if self.load(tables, rows, key) { &self.group.values[..] } else { &[] };
        sizes.iter().map(Accumulator::size).max().unwrap_or(0) + more <= self.keyed.limits.max_keys
    }

    /// Returns whether the group passes HAVING, and if so replaces `out` with its row.
    #[inline]
    pub fn finish(
        &mut self,
        tables: &mut Tables,
        rows: &Rows,
        key: &[u8],
        scope: &Scope,
        out: &mut RowBuffer,
    ) -> Result<bool, String> {
        self.look_up_results(tables, rows);
        rows.finish(key, &self.group, scope, out)
    }
}
