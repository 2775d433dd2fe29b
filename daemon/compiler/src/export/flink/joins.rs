//! Joins and UNNEST as Flink's views.

use super::terms::{Scope, Typed, to_common_type, typed};
use super::types::Type;
use super::views::{Relation, aliased};
use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_data::event::{Path, Step};
use headgate_model::expr::Term;
use headgate_operators::sql::step::{Correlate, Join, JoinField, JoinKind, Pairing, Projection, SqlExpr};

const NO_STAR: &str = "Flink takes no `*` over a join of tables that may have any field; list the columns";

fn projection(pairing: &Pairing) -> Projection {
    let column =
        |(name, slot): &(_, usize)| (Clone::clone(name), SqlExpr { term: Term::Slot(*slot), text: String::new() });
    Projection::of(pairing.columns.iter().map(column).collect())
}

fn field(scope: &Scope, field: &JoinField) -> Result<Typed, String> {
    scope.field(field.source.as_ref().ok_or(NO_STAR)?)
}

/// `bounds` are those of the join's times, if it has any.
pub(super) fn join(
    join: &Join,
    inputs: [&Relation; 2],
    bounds: [Micros; 2],
    is_batch: bool,
) -> Result<Relation, String> {
    let Join { sides, pairing, times } = join;
    if times.is_some() && !is_batch {
        return Err("an interval join or a window join is exported only for input that ends".into());
    }
    let scopes = inputs.map(Relation::scope);
    let (mut lists, mut conditions, mut slots) = ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
    for (place, (left, right)) in sides[0].keys.iter().zip(&sides[1].keys).enumerate() {
        let keys = to_common_type(vec![scopes[0].term(&left.term)?, scopes[1].term(&right.term)?])?;
        for (list, key) in lists.iter_mut().zip(keys) {
            list.push((key.sql, format!("k{place}")));
        }
        conditions.push(format!("l.k{place} = r.k{place}"));
    }
    for (side, alias) in ["l", "r"].into_iter().enumerate() {
        for own in &sides[side].fields {
            let (value, column) = (field(&scopes[side], own)?, format!("f{}", slots.len()));
            slots.push(typed(value.kind, column.clone()));
            lists[side].push((value.sql, column));
        }
        if let Some(times) = times {
            lists[side]
                .push((scopes[side].term(&times.sides[side].time.term)?.to(&Type::Time)?.sql, format!("{alias}_time")));
        }
    }
    if times.is_some() {
        let [low, high] = [bounds[0] + MILLISECOND - 1, bounds[1]].map(|bound| bound.div_euclid(MILLISECOND));
        conditions.push(format!("r_time - l_time BETWEEN {low} AND {high}"));
    }
    let scope = Scope { slots, ..Scope::default() };
    conditions.extend(pairing.condition.as_ref().map(|condition| scope.condition(&condition.term)).transpose()?);
    let table = |side: usize| {
        let filter = sides[side].filter.as_ref().map(|filter| scopes[side].condition(&filter.term)).transpose()?;
        let filter = filter.map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
        Ok::<_, String>(format!("(SELECT {} FROM {} AS t{filter})", aliased(lists[side].clone()), inputs[side].sql))
    };
    let kind = ["INNER", "LEFT", "RIGHT", "FULL"][pairing.kind as usize];
    let fields: Vec<_> = scope.slots.iter().map(|slot| &*slot.sql).chain(["TRUE AS joined"]).collect();
    let sql = format!(
        "(SELECT {} FROM {} AS l\n{kind} JOIN {} AS r\nON {})",
        fields.join(", "),
        table(0)?,
        table(1)?,
        conditions.join(" AND ")
    );
    let updates = inputs.iter().any(|input| input.updates) || (!is_batch && pairing.kind != JoinKind::Inner);
    select(Relation { sql, updates, ..Relation::default() }, scope, pairing, None)
}

/// A join that only counts its rows has no columns, and Flink needs one.
fn select(rows: Relation, mut scope: Scope, pairing: &Pairing, condition: Option<String>) -> Result<Relation, String> {
    let mut list = projection(pairing);
    if list.columns.is_empty() {
        let constant = SqlExpr { term: Term::Slot(scope.slots.len()), text: String::new() };
        scope.slots.push(typed(Type::Bool, "TRUE".into()));
        list.columns.push((Path::field("joined"), constant));
    }
    rows.select(&scope, &list, condition)
}

pub(super) fn unnest(step: &Correlate, input: &Relation) -> Result<Relation, String> {
    let (Correlate { left, source, right, pairing, .. }, own) = (step, input.scope());
    if step.ordinal.is_some() || pairing.kind != JoinKind::Inner {
        return Err("UNNEST is exported only in an inner join, and without WITH ORDINALITY".into());
    }
    let list = own.term(&source.term)?;
    // Flink would make a column of each field of an object, and leave out an object that is NULL.
    let item = match &list.kind {
        Type::List(item) if !matches!(**item, Type::Row(_)) => typed(Type::clone(item), "`$item`".into()),
        _ => return Err(format!("UNNEST({}) is exported only for a list that holds no objects", source.text)),
    };
    let of_item = |field: &JoinField| match &field.source {
        Some(path) => item.clone().step(&Step::Key(path.name.to_string().into())),
        None => Ok(item.clone()),
    };
    let slots = left.fields.iter().map(|it| field(&own, it)).chain(right.iter().map(of_item));
    let scope = Scope { slots: slots.collect::<Result<_, _>>()?, ..input.scope() };
    let conditions = left.filter.iter().chain(&pairing.condition).map(|condition| scope.condition(&condition.term));
    let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
    let rows = format!("(SELECT t.*, {} AS `$list` FROM {} AS t)", list.sql, input.sql);
    let sql = format!("(SELECT s.*, u.`$item` FROM {rows} AS s CROSS JOIN UNNEST(s.`$list`) AS u (`$item`))");
    select(
        Relation { sql, ..input.clone() },
        scope,
        pairing,
        (!conditions.is_empty()).then(|| conditions.join(" AND ")),
    )
}
