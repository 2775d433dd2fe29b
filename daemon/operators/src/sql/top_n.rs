//! Plans a rank, once the filter on it says how many ranks are wanted.

use super::cursor::Parsed;
use super::lowering::RANK;
use super::relation::{Ranked, Relation, Steps};
use super::step::{Calc, Rank, RankFunction, SqlExpr, Step};
use super::terms::{conjuncts, contains, is_constant, is_field, replace};
use headgate_data::event::Path;
use headgate_model::expr::{Arithmetic, Comparison, Constant, Term, Value};

/// The field that carries the rank to the SELECT list. No query can name it.
const RANK_FIELD: &str = "#rank";

/// The highest rank that a condition lets pass.
pub(super) struct RankLimit {
    highest: Term,
    /// The condition asks more of the rank than that.
    reads_rank: bool,
}

impl RankLimit {
    pub fn first_only() -> RankLimit {
        RankLimit { highest: Term::integer(1), reads_rank: false }
    }

    pub fn is_one(&self) -> bool {
        matches!(self.highest, Term::Constant(Constant::Plain(Value::Int(1))))
    }

    fn of_comparison(condition: &Term, is_rank: &dyn Fn(&Term) -> bool) -> Option<RankLimit> {
        use Comparison::{AtLeast, AtMost, Equal, Greater, Less};
        let (comparison, bound) = match condition {
            Term::Compare(comparison @ (Equal | AtMost | Less), pair) if is_rank(&pair[0]) => (*comparison, &pair[1]),
            Term::Compare(comparison @ (Equal | AtLeast | Greater), pair) if is_rank(&pair[1]) => {
                (*comparison, &pair[0])
            }
            Term::Call(function, terms) if function.name() == "between" && is_rank(&terms[0]) => {
                return is_constant(&terms[2]).then(|| RankLimit { highest: terms[2].clone(), reads_rank: true });
            }
            _ => return None,
        };
        let highest = match (comparison, bound) {
            (Less | Greater, Term::Constant(Constant::Plain(Value::Int(bound)))) => {
                Term::integer(bound.saturating_sub(1))
            }
            (Less | Greater, _) => Term::Arithmetic(Arithmetic::Subtract, Box::new([bound.clone(), Term::integer(1)])),
            _ => bound.clone(),
        };
        let limit = RankLimit { highest, reads_rank: false };
        is_constant(bound).then(|| RankLimit { reads_rank: comparison == Equal && !limit.is_one(), ..limit })
    }

    pub fn of(condition: &Term, is_rank: &dyn Fn(&Term) -> bool) -> Option<RankLimit> {
        let mentions: Vec<_> = conjuncts(condition).into_iter().filter(|term| contains(term, is_rank)).collect();
        let limits = mentions.iter().filter_map(|term| RankLimit::of_comparison(term, is_rank));
        let limit = limits.min_by_key(|limit| !limit.is_one())?;
        Some(RankLimit { reads_rank: limit.reads_rank || mentions.len() > 1, ..limit })
    }
}

pub(super) fn is_rank_slot(term: &Term) -> bool {
    matches!(term, Term::Slot(RANK))
}

impl Ranked {
    /// Whether a term of the SELECT's own QUALIFY is the rank.
    pub fn is_rank(&self, term: &Term) -> bool {
        is_rank_slot(term) || self.column.as_ref().is_some_and(|name| is_field(term, &name.text))
    }

    /// Whether only one row of each key is wanted, which takes less state than a ranking.
    pub fn keeps_one(&self, limit: &RankLimit) -> bool {
        self.function == RankFunction::RowNumber && limit.is_one()
    }

    /// Adds the steps. Unless the rank's column `is_read`, it is 1 for every row, so that rows need not be sent again
    /// whenever their ranks shift.
    pub fn plan(&self, limit: &RankLimit, is_read: bool, steps: &mut Steps) -> Parsed<Relation> {
        let Calc { mut condition, mut select } = self.calc.clone();
        let is_computed = |(_, it): &(Path, SqlExpr)| !is_rank_slot(&it.term) && contains(&it.term, is_rank_slot);
        let is_numbered =
            !self.keeps_one(limit) && (is_read || limit.reads_rank || select.columns.iter().any(is_computed));
        let rank = if is_numbered { SqlExpr::field(RANK_FIELD).term } else { Term::integer(1) };
        for (_, formula) in &mut select.columns {
            if is_rank_slot(&formula.term) {
                formula.text = if is_numbered { self.function.name().to_lowercase() } else { "1".into() };
            }
            replace(&mut formula.term, &mut |term| is_rank_slot(term).then(|| rank.clone()));
        }
        if let Some(condition) = &mut condition {
            replace(&mut condition.term, &mut |term| self.is_rank(term).then(|| rank.clone()));
        }
        // A QUALIFY that only limits the rank is now always true.
        condition.take_if(|condition| !limit.reads_rank && !matches!(condition.term, Term::Logic { .. }));
        let column = is_numbered.then(|| Path::field(RANK_FIELD));
        if let (Some(except), true) = (&mut select.except, select.spread.is_empty()) {
            except.extend(column.clone());
        }
        let step = if self.keeps_one(limit) {
            Step::Deduplicate(self.ranking.clone())
        } else {
            Step::Rank(Rank {
                ranking: self.ranking.clone(),
                function: self.function,
                limit: Some(SqlExpr { text: limit.highest.signature(), term: limit.highest.clone() }),
                offset: None,
                column,
                window: self.input.schema.window_among(self.ranking.keys.iter()),
                is_sort: false,
            })
        };
        let ranked = steps.then(self.input.clone(), step, self.at)?;
        steps.then(ranked, Step::Calc(Calc { condition, select }), self.at)
    }
}
