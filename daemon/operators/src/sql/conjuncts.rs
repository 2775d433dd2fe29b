//! Sorts the conditions of one join by what they can serve as: keys, filters of one side, and bounds in time.

use super::names::Names;
use super::step::{JoinKind, SqlExpr};
use super::terms::{contains, is_constant, may_change};
use headgate_model::expr::{Arithmetic, Comparison, Constant, Term, Value};

/// The join of the table at `right` to the tables before it.
pub(super) struct Sides<'a> {
    pub names: &'a Names,
    pub right: usize,
}

#[derive(Default)]
pub(super) struct Sorted {
    pub keys: [Vec<SqlExpr>; 2],
    pub filters: [Vec<SqlExpr>; 2],
    pub rest: Vec<SqlExpr>,
}

/// A time of each side, and the least and the most by which the right one may be later.
pub(super) struct TimeBounds {
    pub times: [SqlExpr; 2],
    pub bounds: [SqlExpr; 2],
}

/// A comparison in the form `right - left >= offset`, or `<=`.
struct Bound {
    times: [Term; 2],
    is_upper: bool,
    offset: Term,
    has_interval: bool,
}

/// The positions of the tables that a term reads.
pub(super) fn tables_read(term: &Term, names: &Names) -> Vec<usize> {
    let mut tables = Vec::new();
    let _ = term.clone().walk(&mut |term| {
        if let Term::Field(path) = term {
            tables.extend(names.split(&path.name).map(|(table, _)| table));
        }
        Ok::<_, ()>(())
    });
    tables
}

/// A term that is the field of a joined row is described by that field's name, and any other by the text around it.
fn described(term: &Term, around: &str) -> SqlExpr {
    let text = if let Term::Field(path) = term { path.to_string().replace('"', "") } else { around.into() };
    SqlExpr { term: term.clone(), text }
}

fn interval(length: i64) -> Term {
    Term::Constant(Constant::interval(length))
}

fn is_fixed_interval(term: &Term) -> bool {
    let has = |is_it: fn(Value) -> bool| contains(term, |it| matches!(it, Term::Constant(own) if is_it(own.value())));
    is_constant(term)
        && has(|value| matches!(value, Value::Interval(_)))
        && !has(|value| matches!(value, Value::Months(_) | Value::Time(_) | Value::Date(_)))
}

/// Lists the terms of a sum, each with whether it is added.
fn addends<'a>(term: &'a Term, is_added: bool, all: &mut Vec<(bool, &'a Term)>) {
    match term {
        Term::Arithmetic(sign @ (Arithmetic::Add | Arithmetic::Subtract), pair) => {
            addends(&pair[0], is_added, all);
            addends(&pair[1], is_added == (*sign == Arithmetic::Add), all);
        }
        _ => all.push((is_added, term)),
    }
}

impl Sides<'_> {
    /// 0 if the term reads only the left side, and 1 if only the right.
    pub fn of(&self, term: &Term) -> Option<usize> {
        let mut sides = tables_read(term, self.names).into_iter().map(|table| usize::from(table == self.right));
        let first = sides.next()?;
        sides.all(|side| side == first).then_some(first)
    }

    /// A condition whose outcome may change is never a key or a filter, since stored rows would keep its old outcome.
    pub fn sort(&self, conditions: Vec<SqlExpr>, kind: JoinKind) -> Sorted {
        let mut sorted = Sorted::default();
        for condition in conditions {
            match (&condition.term, self.of(&condition.term)) {
                (term, _) if may_change(term) => sorted.rest.push(condition),
                // A row of a side that is kept without a partner must not be dropped.
                (_, Some(side)) if !kind.pads(1 - side) => sorted.filters[side].push(condition),
                (Term::Compare(Comparison::Equal, pair), None)
                    if let (Some(first), Some(_)) = (self.of(&pair[0]), self.of(&pair[1])) =>
                {
                    sorted.keys[first].push(described(&pair[0], &condition.text));
                    sorted.keys[1 - first].push(described(&pair[1], &condition.text));
                }
                _ => sorted.rest.push(condition),
            }
        }
        sorted
    }

    fn bound(&self, comparison: Comparison, [left, right]: [&Term; 2]) -> Option<Bound> {
        let mut all = Vec::new();
        addends(left, true, &mut all);
        addends(right, false, &mut all);
        let (offsets, times): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, term)| is_fixed_interval(term));
        let of_side = |side| times.iter().find(|(_, term)| self.of(term) == Some(side) && !may_change(term));
        let (&(left_is_added, left), &(right_is_added, right)) = (of_side(0)?, of_side(1)?);
        let (is_upper, is_strict) = match comparison {
            _ if times.len() != 2 || left_is_added == right_is_added => return None,
            Comparison::Less | Comparison::AtMost => (right_is_added, comparison == Comparison::Less),
            Comparison::Greater | Comparison::AtLeast => (!right_is_added, comparison == Comparison::Greater),
            Comparison::Equal | Comparison::NotEqual => return None,
        };
        // Times are whole microseconds, so a strict bound is the next one inward.
        let start = interval(i64::from(is_strict) * if is_upper { -1 } else { 1 });
        let offset = offsets.iter().fold(start, |sum, &(is_added, term)| {
            let sign = if is_added == right_is_added { Arithmetic::Subtract } else { Arithmetic::Add };
            Term::Arithmetic(sign, Box::new([sum, term.clone()]))
        });
        Some(Bound { times: [left.clone(), right.clone()], is_upper, offset, has_interval: !offsets.is_empty() })
    }

    fn bounds_in(&self, condition: &Term) -> Vec<Bound> {
        let found = match condition {
            Term::Compare(comparison, pair) => vec![self.bound(*comparison, pair.each_ref())],
            Term::Call(function, terms) if function.name() == "between" => {
                let lower = self.bound(Comparison::AtLeast, [&terms[0], &terms[1]]);
                vec![lower, self.bound(Comparison::AtMost, [&terms[0], &terms[2]])]
            }
            _ => Vec::new(),
        };
        found.into_iter().collect::<Option<_>>().unwrap_or_default()
    }

    /// Finds a lower and an upper bound on the distance between the same two times, and takes their conditions away.
    pub fn take_time_bounds(&self, conditions: &mut Vec<SqlExpr>) -> Option<TimeBounds> {
        let found: Vec<_> = conditions.iter().map(|condition| self.bounds_in(&condition.term)).collect();
        let all = || found.iter().enumerate().flat_map(|(place, own)| own.iter().map(move |bound| (place, bound)));
        let signatures = |bound: &Bound| bound.times.each_ref().map(Term::signature);
        let ((lower_place, lower), (upper_place, upper)) = all().filter(|(_, it)| !it.is_upper).find_map(|lower| {
            let fits = |(_, upper): &(usize, &Bound)| {
                upper.is_upper
                    && signatures(upper) == signatures(lower.1)
                    && (upper.has_interval || lower.1.has_interval)
            };
            all().find(fits).map(|upper| (lower, upper))
        })?;
        let text = conditions[lower_place].text.clone();
        let mut is_covered =
            (0..).map(|place| usize::from(place == lower_place) + usize::from(place == upper_place)).zip(&found);
        conditions.retain(|_| is_covered.next().is_none_or(|(used, own)| used == 0 || used < own.len()));
        Some(TimeBounds {
            times: lower.times.each_ref().map(|time| described(time, &text)),
            bounds: [lower, upper].map(|bound| SqlExpr { term: bound.offset.clone(), text: text.clone() }),
        })
    }
}
