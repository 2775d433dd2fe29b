//! A join's prepared options.

use crate::keyed::KeyLimits;
use crate::sql::run::pairing::Pairer;
use crate::sql::run::signature::Signature;
use crate::sql::step::{Join, JoinKind, JoinTimes, SqlExpr};
use headgate_data::event::time::Micros;
use headgate_model::expr::{Row, Scope, Value};
use headgate_model::node::stats::Cell;
use headgate_model::node::watermark::WatermarkSetup;

pub(in crate::sql::run) struct Setup {
    pub join: Join,
    pub pairer: Pairer,
    /// The least and the most by which the right row's time may be later than the left's.
    pub bounds: [Micros; 2],
    pub watermark: Option<WatermarkSetup>,
    /// For each side, whether it is a changelog.
    pub retracts: [bool; 2],
    pub finite: bool,
    pub limits: KeyLimits,
    pub max_rows: usize,
    /// Counts the rows that are taken back and are not there.
    pub unmatched: Cell,
    pub signature: Signature,
}

impl Setup {
    /// Whether a row of this side is sent even if it has no partner.
    pub fn keeps_alone(&self, side: usize) -> bool {
        self.join.pairing.kind.pads(1 - side)
    }

    pub fn sends_changelog(&self) -> bool {
        self.retracts.contains(&true)
            || (self.join.pairing.kind != JoinKind::Inner && !self.finite && self.join.times.is_none())
    }
}

/// The least and the most by which the right time may be later than the left. Variables must have been bound.
pub fn time_bounds(times: &JoinTimes) -> Result<[Micros; 2], String> {
    let scope = Scope::new(0);
    let length = |bound: &SqlExpr| match bound.term.value(&Row::of_slots(&[], &scope)) {
        Ok(Value::Interval(length)) if length.abs() < 1 << 58 => Ok(length),
        Ok(other) => Err(format!("`{}`: the bound of a join must be an interval, not {other}", bound.text)),
        Err(fault) => Err(format!("`{}`: {fault}", bound.text)),
    };
    Ok([length(&times.bounds[0])?, length(&times.bounds[1])?])
}
