//! The joins that keep no state: UNNEST, and a lookup table as it is now.

use super::calc::passes;
use super::pairing::{Pairer, field_of};
use crate::sql::step::Correlate;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, Output, Path, Step, json};
use headgate_model::expr::{Row, Scope};
use headgate_model::node::Transform;

/// The most that one event may grow to. Each of its rows repeats the fields that it has beside the list.
const MAX_BYTES_PER_EVENT: usize = 64 << 20;

pub(super) struct Correlator {
    step: Correlate,
    pairer: Pairer,
}

impl Correlator {
    pub fn new(step: Correlate) -> Correlator {
        Correlator { pairer: Pairer::new(step.pairing.clone(), step.left.fields.iter().chain(&step.right)), step }
    }

    fn one(&self, event: Event, scope: &Scope, text: &mut Vec<u8>, output: &mut Output) -> Result<(), String> {
        let Correlate { left, source, table, right, ordinal, pairing } = &self.step;
        let row = Row::new(event, scope);
        if !passes("WHERE", &left.filter, &row)? {
            return Ok(());
        }
        text.clear();
        source.term.write_json(&row, text).map_err(|fault| format!("{}: {fault}", source.text))?;
        let (found, list) = match (&text[..], table) {
            (b"null", _) => (None, &[][..]),
            (found, Some(_)) => (Some(found), &[][..]),
            (list @ [b'[', ..], None) => (None, list),
            (other, None) => {
                return Err(format!("UNNEST({}): expected a list, found {}", source.text, json::type_name(other)));
            }
        };
        let width = left.fields.len();
        let fields = scope.arena().alloc_slice_fill_copy(width + right.len(), &[][..]);
        for (field, own) in fields.iter_mut().zip(&left.fields) {
            *field = field_of(event, own.source.as_ref());
        }
        let size = |(name, slot): &(Path, usize)| name.name.len() + fields[*slot].len() + 8;
        let size: usize = pairing.columns.iter().map(size).sum();
        if size * list.len() > MAX_BYTES_PER_EVENT && size * json::items(list).count() > MAX_BYTES_PER_EVENT {
            return Err(format!("UNNEST({}): the event's rows would be larger than 64 MiB together", source.text));
        }
        // Every condition is tested before any row is sent, so that an event which fails has sent none.
        let mut kept = bumpalo::collections::Vec::new_in(scope.arena());
        for (item, number) in found.into_iter().chain(json::items(list)).zip(1_u64..) {
            for (place, (field, own)) in fields[width..].iter_mut().zip(right).enumerate() {
                *field = match &own.source {
                    _ if *ordinal == Some(place) => scope.show(number).as_bytes(),
                    Some(path) => Step::member(item, &path.name).unwrap_or_default(),
                    None => item,
                };
            }
            if self.pairer.holds(|slot| fields[slot], scope)? {
                kept.push(&*scope.arena().alloc_slice_copy(&fields[width..]));
            }
        }
        if kept.is_empty() && pairing.kind.pads(1) {
            kept.push(&[]);
        }
        for own in kept {
            let field = |slot: usize| {
                slot.checked_sub(width).map_or(fields[slot], |at| own.get(at).copied().unwrap_or_default())
            };
            self.pairer.send(field, (event.kind(), Some(event)), output)?;
        }
        Ok(())
    }
}

impl Transform for Correlator {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (mut scope, mut text) = (Scope::new(now), Vec::new());
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.one(event, &scope, &mut text, output) {
                output.reject(event, &why);
            }
        }
    }
}
