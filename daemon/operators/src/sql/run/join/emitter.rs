//! Tests and sends the pairs of one call, and says when that call has done enough.

use std::ops::Range;

use super::layout::Layout;
use super::setup::Setup;
use crate::sql::run::rows::MAX_ROWS_PER_CALL;
use headgate_data::event::time::Micros;
use headgate_data::event::{Output, RowKind};
use headgate_model::expr::Scope;

/// A row counts once more against a call's budget for each time that it has this many bytes.
const BYTES_PER_STEP: usize = 512;

pub(super) struct Emitter<'a, 'o> {
    pub setup: &'a Setup,
    pub output: &'a mut Output<'o>,
    layouts: &'a [Layout; 2],
    scope: Scope,
    ranges: [Vec<Range<usize>>; 2],
    budget: usize,
}

/// The rows of the left and the right side, given those of `side` and of the other.
fn in_order<'a>(side: usize, own: &'a [u8], other: &'a [u8]) -> [&'a [u8]; 2] {
    if side == 0 { [own, other] } else { [other, own] }
}

#[inline]
fn field<'a>(layouts: &[Layout; 2], rows: [&'a [u8]; 2], ranges: &[Vec<Range<usize>>; 2], slot: usize) -> &'a [u8] {
    let (side, index) = slot.checked_sub(layouts[0].width()).map_or((0, slot), |index| (1, index));
    layouts[side].field(rows[side], &ranges[side], index)
}

impl<'a, 'o> Emitter<'a, 'o> {
    /// `events` is the size of the call's batch.
    pub fn new(
        setup: &'a Setup,
        layouts: &'a [Layout; 2],
        (events, now): (usize, Micros),
        output: &'a mut Output<'o>,
    ) -> Self {
        let budget = 4 * (MAX_ROWS_PER_CALL + events);
        Emitter { setup, output, layouts, scope: Scope::new(now), ranges: Default::default(), budget }
    }

    pub fn now(&self) -> Micros {
        self.scope.now()
    }

    /// Whether the call should return, so that its output moves on.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.budget == 0
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.budget = self.budget.saturating_sub(1 + bytes / BYTES_PER_STEP);
    }

    #[inline]
    fn unpack(&mut self, rows: [&[u8]; 2]) {
        for (row, ranges) in rows.into_iter().zip(&mut self.ranges) {
            Layout::unpack(row, ranges);
        }
    }

    /// Whether two rows with the same key pass the rest of the condition. If that fails, the pair goes to `err`.
    #[inline]
    pub fn matches(&mut self, side: usize, own: &[u8], other: &[u8]) -> bool {
        if self.setup.pairer.pairing.condition.is_none() {
            return true;
        }
        let rows = in_order(side, own, other);
        self.spend(0);
        self.unpack(rows);
        self.scope.reset();
        self.setup.pairer.holds(|slot| field(self.layouts, rows, &self.ranges, slot), &self.scope).unwrap_or_else(
            |why| {
                self.output.report(None, &why);
                false
            },
        )
    }

    /// Sends a joined row. With an empty `other`, that side's fields are NULL.
    #[inline]
    pub fn send(&mut self, kind: RowKind, side: usize, own: &[u8], other: &[u8]) {
        let kind = match kind {
            _ if !self.setup.sends_changelog() => RowKind::Plain,
            RowKind::Plain => RowKind::Insert,
            _ => kind,
        };
        let rows = in_order(side, own, other);
        self.spend(own.len() + other.len());
        self.unpack(rows);
        if let Err(why) =
            self.setup.pairer.send(|slot| field(self.layouts, rows, &self.ranges, slot), (kind, None), self.output)
        {
            self.output.report(None, &why);
        }
    }
}
