//! Refuses a script that VRL's compiler would need minutes or gigabytes for.
//!
//! The compiler copies the types of all locals and assigned fields at each expression, and gives each item of a list,
//! up to an assigned index, a type of its own.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use vrl::parser::ast::{Assignment, AssignmentTarget, Expr, Literal};
use vrl::path::{OwnedSegment, OwnedValuePath};

use super::tree::MAX_DEPTH;

const INDICES: RangeInclusive<isize> = -100..=10_000;
/// About 3,000 assignments to different fields reach this.
const MAX_COPIES: usize = 10_000_000;

#[derive(Default)]
pub(super) struct Complexity {
    targets: BTreeSet<String>,
    types: usize,
    /// The number of types that the expressions so far have copied.
    copies: usize,
}

impl Complexity {
    /// Adds one expression, without those inside it.
    pub fn add(&mut self, expr: &Expr) -> Result<(), &'static str> {
        match expr {
            Expr::Assignment(assignment) => match &**assignment {
                Assignment::Single { target, .. } => self.add_target(target)?,
                Assignment::Infallible { ok, err, .. } => self.add_target(ok).and(self.add_target(err))?,
            },
            // A template compiles to one `+` inside another.
            Expr::Literal(literal) if matches!(&**literal, Literal::String(parts) if parts.0.len() > MAX_DEPTH) => {
                return Err("a string has more than 500 parts");
            }
            _ => {}
        }
        self.copies += self.types;
        if self.copies > MAX_COPIES {
            return Err("the script assigns too many different fields and locals; split it into two nodes");
        }
        Ok(())
    }

    fn add_target(&mut self, target: &AssignmentTarget) -> Result<(), &'static str> {
        let path: Option<&OwnedValuePath> = match target {
            AssignmentTarget::Noop => return Ok(()),
            AssignmentTarget::Query(query) => Some(&query.path),
            AssignmentTarget::Internal(_, path) => path.as_ref(),
            AssignmentTarget::External(path) => path.as_ref().map(|path| &path.path),
        };
        let segments = path.map_or(&[][..], |path| &path.segments);
        if segments.len() > headgate_data::event::MAX_DEPTH {
            return Err("an assigned path has more than 128 steps");
        }
        let mut types = 1_usize;
        for segment in segments {
            if let OwnedSegment::Index(index) = segment {
                // A negative index can be any item, so each of them gets the type of the rest of the path.
                types = if *index < 0 { types.saturating_mul(index.unsigned_abs() + 1) } else { types };
                types = types.saturating_add(index.unsigned_abs());
                if !INDICES.contains(index) || types > 2 * INDICES.end().unsigned_abs() {
                    return Err("an assigned index must be from -100 to 10,000; use `set` for others");
                }
            }
        }
        if self.targets.insert(target.to_string()) {
            self.types += types;
        }
        Ok(())
    }
}
