//! Small questions about terms, and rewrites of them, that several parts of the planner need.

use super::step::SqlExpr;
use headgate_data::event::{Path, Step};
use headgate_model::expr::Term;

pub(super) fn is_field(term: &Term, name: &str) -> bool {
    field_name(term) == Some(name)
}

/// The name of the top-level field that the term is.
pub(super) fn field_name(term: &Term) -> Option<&str> {
    match term.bare() {
        Term::Field(path) if path.steps.is_empty() => Some(&path.name),
        _ => None,
    }
}

/// The first `Some` that `find` returns for the term or a term inside it.
pub(super) fn search<T>(term: &Term, mut find: impl FnMut(&Term) -> Option<T>) -> Option<T> {
    term.clone().walk(&mut |term| find(term).map_or(Ok(()), Err)).err()
}

pub(super) fn contains(term: &Term, is_wanted: impl Fn(&Term) -> bool) -> bool {
    search(term, |term| is_wanted(term).then_some(())).is_some()
}

/// Replaces each term for which `replacement` gives another. What it gives is not looked into.
pub(super) fn replace(term: &mut Term, replacement: &mut impl FnMut(&Term) -> Option<Term>) {
    if let Some(new) = replacement(term) {
        *term = new;
        return;
    }
    for child in term.children() {
        replace(child, replacement);
    }
}

/// The value at these steps below the term's.
pub(super) fn descend(term: Term, steps: &[Step]) -> Term {
    if let Term::Field(path) = term {
        return Term::Field(Path { steps: [&path.steps[..], steps].concat(), ..path });
    }
    let index = |step: &Step| match step {
        Step::Key(name) => Term::text(name),
        Step::Index(index) => Term::integer(*index as i64 + 1),
    };
    steps.iter().fold(term, |term, step| Term::Index(Box::new([term, index(step)])))
}

/// Whether the term's value can differ from one evaluation to the next for the same row and variables.
fn is_volatile(term: &Term) -> bool {
    match term {
        Term::Call(function, arguments) => arguments.is_empty() && !["pi", "array"].contains(&function.name()),
        _ => matches!(term, Term::Lookup(_)),
    }
}

/// Whether the term has the same value for every row, until a variable changes.
pub(super) fn is_constant(term: &Term) -> bool {
    !contains(term, |term| {
        is_volatile(term) || matches!(term, Term::Field(_) | Term::Event | Term::Metadata(_) | Term::Slot(_))
    })
}

/// Whether the same row may give another value later.
pub(super) fn may_change(term: &Term) -> bool {
    contains(term, |term| is_volatile(term) || matches!(term, Term::Variable(_)))
}

/// Rejects a variable in a formula that state is keyed by, since a new value would silently split that state.
pub(super) fn check_fixed(formula: &SqlExpr, what: &str) -> Result<(), String> {
    let variable =
        search(&formula.term, |term| if let Term::Variable(name) = term { Some(name.clone()) } else { None });
    variable
        .map_or(Ok(()), |name| Err(format!("{what} is fixed when the pipeline is built, so it cannot take ${name}")))
}

/// The conditions that must all hold for this one to.
pub(super) fn conjuncts(condition: &Term) -> Vec<&Term> {
    match condition {
        Term::Logic { stops_at: false, terms } => terms.iter().flat_map(conjuncts).collect(),
        _ => vec![condition],
    }
}

/// The AND of the conditions, if there are any.
pub(super) fn all_of(mut conditions: Vec<SqlExpr>) -> Option<SqlExpr> {
    if conditions.len() < 2 {
        return conditions.pop();
    }
    let mut texts: Vec<_> = conditions.iter().map(|condition| &*condition.text).collect();
    texts.dedup();
    let text = texts.join(" AND ");
    Some(SqlExpr {
        term: Term::Logic { stops_at: false, terms: conditions.into_iter().map(|it| it.term).collect() },
        text,
    })
}
