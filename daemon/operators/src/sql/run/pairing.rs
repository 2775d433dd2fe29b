//! Tests and writes a pair of rows, for every kind of join. A field is its JSON text, which is empty for NULL.

use super::calc::passes;
use crate::sql::step::{JoinField, Pairing};
use crate::sql::terms::contains;
use headgate_data::event::{Event, Form, OUT, Output, Path, RowKind};
use headgate_model::expr::{Kind, Row, Scope, Term};

pub(super) struct Pairer {
    pub pairing: Pairing,
    /// The slots that the condition reads.
    reads: Vec<(usize, Option<Kind>)>,
    width: usize,
}

impl Pairer {
    pub fn new<'a>(pairing: Pairing, fields: impl Iterator<Item = &'a JoinField>) -> Pairer {
        let kinds: Vec<_> = fields.map(|field| field.kind).collect();
        let is_read = |(slot, _): &(usize, _)| {
            let is_slot = |term: &Term| matches!(term, Term::Slot(own) if own == slot);
            pairing.condition.as_ref().is_some_and(|condition| contains(&condition.term, is_slot))
        };
        Pairer { reads: kinds.iter().copied().enumerate().filter(is_read).collect(), width: kinds.len(), pairing }
    }

    #[inline]
    pub fn holds<'a>(&'a self, field: impl Fn(usize) -> &'a [u8], scope: &'a Scope) -> Result<bool, String> {
        if self.pairing.condition.is_none() {
            return Ok(true);
        }
        let slots = scope.values(self.width);
        for &(slot, kind) in &self.reads {
            slots[slot] = Kind::read(kind, field(slot), scope);
        }
        passes("the join's condition", &self.pairing.condition, &Row::of_slots(slots, scope))
    }

    #[inline]
    pub fn send<'a>(
        &self,
        field: impl Fn(usize) -> &'a [u8],
        (kind, cause): (RowKind, Option<Event>),
        output: &mut Output,
    ) -> Result<(), String> {
        output.emit_members(OUT, kind, cause, |row| {
            for (name, slot) in &self.pairing.columns {
                row.add(&name.name, Some(field(*slot)).filter(|text| !text.is_empty()).unwrap_or(b"null"));
            }
        })
    }
}

/// The JSON text of a join's field in a row of its side.
#[inline]
pub(super) fn field_of<'a>(event: Event<'a>, source: Option<&Path>) -> &'a [u8] {
    match source {
        Some(path) => event.get(path).filter(|text| *text != b"null").unwrap_or_default(),
        None if event.form() == Form::Opaque => b"{}",
        None => event.bytes(),
    }
}
