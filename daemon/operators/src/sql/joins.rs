//! Plans the joins of one FROM, from left to right. Each passes on only the fields that something after it reads.

use std::sync::Arc;

use indexmap::IndexSet;

use super::conjuncts::{Sides, Sorted, TimeBounds, tables_read};
use super::cursor::{Parsed, refuse};
use super::names::{Names, WHOLE_ROW};
use super::relation::{Relation, Steps, Task};
use super::schema::{Column, Schema, WindowColumn};
use super::step::{
    Correlate, EventTime, Join, JoinField, JoinKind, JoinSide, JoinTimes, Pairing, SqlExpr, Step, TimeAttribute,
};
use super::terms::{all_of, conjuncts, contains, descend, field_name, replace};
use headgate_data::event::Path;
use headgate_model::expr::{self, Comparison, Kind, Lookup, Term};
use headgate_model::lookup::Table;

/// What is joined to the tables before it.
pub(super) enum RightSide {
    Rows(Relation),
    Lookup(Arc<Table>),
    Unnest(SqlExpr),
}

pub(super) struct Joining {
    pub at: usize,
    pub kind: JoinKind,
    pub right: RightSide,
    /// Each must hold. They read the fields of the joined row.
    pub conditions: Vec<SqlExpr>,
}

pub(super) fn split(condition: &SqlExpr) -> Vec<SqlExpr> {
    let own = |term: &Term| SqlExpr { term: term.clone(), text: condition.text.clone() };
    conjuncts(&condition.term).into_iter().map(own).collect()
}

/// Moves each part of WHERE into the first join that has all it reads, if no outer join makes that change the result.
/// Returns the other parts.
pub(super) fn push_down(condition: Option<SqlExpr>, joins: &mut [Joining], names: &Names) -> Option<SqlExpr> {
    let mut kept = Vec::new();
    for part in condition.iter().flat_map(split) {
        let place = tables_read(&part.term, names).into_iter().max().unwrap_or(0).saturating_sub(1);
        let is_safe = joins[place].kind == JoinKind::Inner && joins[place..].iter().all(|join| !join.kind.pads(0));
        if is_safe { joins[place].conditions.push(part) } else { kept.push(part) }
    }
    all_of(kept)
}

pub(super) fn note_fields(term: &Term, fields: &mut IndexSet<String>) {
    let _ = term.clone().walk(&mut |term| {
        if let Term::Field(path) = term {
            fields.insert(path.name.to_string());
        }
        Ok::<_, ()>(())
    });
}

/// `wanted` are the fields of the joined row that the SELECT reads.
pub(super) fn plan(
    first: Relation,
    joins: Vec<Joining>,
    names: &Names,
    wanted: IndexSet<String>,
    steps: &mut Steps,
) -> Parsed<Relation> {
    let mut wanted_after = vec![wanted];
    for join in joins.iter().skip(1).rev() {
        let mut wanted = wanted_after[0].clone();
        let list = if let RightSide::Unnest(list) = &join.right { Some(list) } else { None };
        for formula in join.conditions.iter().chain(list) {
            note_fields(&formula.term, &mut wanted);
        }
        wanted_after.insert(0, wanted);
    }
    let mut left = first;
    for ((join, mut wanted), right) in joins.into_iter().zip(wanted_after).zip(1..) {
        wanted.retain(|name| names.split(name).is_some_and(|(table, _)| table <= right));
        let mut schema = Schema { is_derived: left.schema.is_derived, ..Schema::default() };
        if right > 1 {
            schema.columns.clone_from(&left.schema.columns);
        }
        for table in &names.tables[if right > 1 { right } else { 0 }..=right] {
            schema.columns.extend(table.schema.columns.iter().map(|(name, column)| (table.joined_name(name), *column)));
        }
        left = OneJoin { sides: Sides { names, right }, schema, wanted }.plan(left, join, steps)?;
    }
    Ok(left)
}

struct OneJoin<'a> {
    sides: Sides<'a>,
    /// The joined row, before the join has changed what is known of it.
    schema: Schema,
    wanted: IndexSet<String>,
}

impl OneJoin<'_> {
    fn plan(
        self,
        left: Relation,
        Joining { at, kind, right, conditions }: Joining,
        steps: &mut Steps,
    ) -> Parsed<Relation> {
        let text = all_of(conditions.clone()).map(|all| all.text).unwrap_or_default();
        let mut upstreams = vec![left.upstream];
        let planned = match right {
            RightSide::Rows(right) => {
                upstreams.push(right.upstream);
                self.stateful(kind, conditions, text)
            }
            _ if kind.pads(0) => Err("UNNEST and a lookup table can be joined only by JOIN or LEFT JOIN".into()),
            RightSide::Lookup(table) => self.lookup(kind, table, conditions, text),
            RightSide::Unnest(list) => Ok(self.correlate(kind, (list, None), conditions, text)),
        };
        let (step, schema) = planned.or_else(|why| refuse(at, why))?;
        Ok(Relation::new(steps.add(Task::Step(Box::new(step)), upstreams, at)?, schema))
    }

    /// The field of a side's own rows that a field of the joined row comes from. `None` is the whole row.
    fn source(&self, joined_name: &str) -> Option<Path> {
        match self.sides.names.split(joined_name) {
            Some((table, field)) if self.sides.right == 1 || table == self.sides.right => {
                (field != WHOLE_ROW).then(|| Path::field(field))
            }
            _ => Some(Path::field(joined_name)),
        }
    }

    /// Makes a term over one side of the joined row read that side's own rows.
    fn on_own_rows(&self, mut formula: SqlExpr) -> SqlExpr {
        self.schema.declare(&mut formula.term);
        replace(&mut formula.term, &mut |term| {
            let Term::Field(path) = term else { return None };
            Some(descend(self.source(&path.name).map_or(Term::Event, Term::Field), &path.steps))
        });
        formula
    }

    /// Returns the joined names of each side's fields, and the pairing that reads those as slots.
    fn pairing(&self, kind: JoinKind, conditions: Vec<SqlExpr>, text: String) -> ([Vec<String>; 2], Pairing) {
        let (mut condition, mut needed) = (all_of(conditions), self.wanted.clone());
        if let Some(condition) = &mut condition {
            self.schema.declare(&mut condition.term);
            note_fields(&condition.term, &mut needed);
        }
        let is_left = |name: &String| self.sides.names.split(name).is_none_or(|(table, _)| table < self.sides.right);
        let fields: [Vec<_>; 2] = needed.into_iter().partition(is_left).into();
        let slot = |name: &str| fields.iter().flatten().position(|own| own == name).unwrap_or_default();
        if let Some(condition) = &mut condition {
            replace(&mut condition.term, &mut |term| {
                if let Term::Field(path) = term {
                    Some(descend(Term::Slot(slot(&path.name)), &path.steps))
                } else {
                    None
                }
            });
        }
        let columns = self.wanted.iter().map(|name| (Path::field(name), slot(name))).collect();
        (fields, Pairing { kind, condition, columns, text })
    }

    fn fields(&self, joined_names: &[String]) -> Vec<JoinField> {
        let field = |name: &String| JoinField {
            source: self.source(name),
            kind: self.schema.columns.get(name).and_then(|column| column.kind),
        };
        joined_names.iter().map(field).collect()
    }

    /// Where one side's key is a time or a decimal, the other's is read as one too, so that both are spelt alike.
    fn align_keys(&self, [left, right]: &mut [Vec<SqlExpr>; 2]) {
        for pair in left.iter_mut().zip(right).map(<[_; 2]>::from) {
            let columns = pair.each_ref().map(|key| self.schema.declare(&mut key.term.clone()));
            let kind = match columns.map(|column| column.kind) {
                _ if columns.iter().all(|column| column.window.is_some()) => continue,
                [Some(Kind::Timestamp), _] | [_, Some(Kind::Timestamp)] => Kind::Timestamp,
                [Some(Kind::Decimal(_)), _] | [_, Some(Kind::Decimal(_))] => Kind::Decimal(None),
                _ => continue,
            };
            for key in pair {
                key.term = Term::Declared(kind, Box::new(key.term.clone()));
            }
        }
    }

    /// The windows of both sides, if the keys say that they are the same.
    fn windows(&self, keys: &[Vec<SqlExpr>; 2]) -> Option<JoinTimes> {
        let bound =
            |key: &SqlExpr| self.schema.column(&key.term).window.as_ref().map(std::mem::discriminant::<WindowColumn>);
        let pairs = keys[0].iter().zip(&keys[1]).filter(|(left, right)| bound(left) == bound(right));
        let left = self.schema.window_among(pairs.clone().map(|(left, _)| left))?;
        let none = SqlExpr { term: Term::Constant(expr::Constant::interval(0)), text: String::new() };
        Some(JoinTimes {
            sides: [left, self.schema.window_among(pairs.map(|(_, right)| right))?],
            bounds: [none.clone(), none],
        })
    }

    fn stateful(self, kind: JoinKind, conditions: Vec<SqlExpr>, text: String) -> Result<(Step, Schema), String> {
        if conditions.iter().any(|condition| contains(&condition.term, |term| matches!(term, Term::Metadata(_)))) {
            return Err(NO_METADATA.into());
        }
        let Sorted { mut keys, filters, mut rest } = self.sides.sort(conditions, kind);
        if keys[0].is_empty() {
            return Err(
                "a join needs an equality between its two sides, such as `a.id = b.id`, with no variable in it".into(),
            );
        }
        let windows = self.windows(&keys);
        let mut schema = Schema { is_derived: true, ..self.schema.clone().without_attributes() };
        for column in schema.columns.values_mut().filter(|_| windows.is_some()) {
            column.attribute = column.window.and_then(|own| own.attribute(false));
        }
        let times = windows.or_else(|| {
            let TimeBounds { times, bounds } = self.sides.take_time_bounds(&mut rest)?;
            for name in times.iter().filter_map(|time| field_name(&time.term)) {
                let column: &mut Column = schema.columns.entry(name.into()).or_default();
                column.attribute = Some(TimeAttribute { lag: 0, is_ordered: false });
            }
            let side = |time: SqlExpr| EventTime {
                attribute: self.schema.column(&time.term).attribute,
                time,
                window_start: None,
            };
            Some(JoinTimes { sides: times.map(side), bounds })
        });
        let own_time = |EventTime { time, window_start, attribute }| EventTime {
            time: self.on_own_rows(time),
            window_start: window_start.map(|start| self.on_own_rows(start)),
            attribute,
        };
        let times = times.map(|times| Box::new(JoinTimes { sides: times.sides.map(own_time), ..times }));
        self.align_keys(&mut keys);
        let (fields, pairing) = self.pairing(kind, rest, text);
        let sides = [0, 1].map(|side| JoinSide {
            filter: all_of(filters[side].clone()).map(|filter| self.on_own_rows(filter)),
            keys: keys[side].iter().map(|key| self.on_own_rows(key.clone())).collect(),
            fields: self.fields(&fields[side]),
        });
        Ok((Step::Join(Join { sides, pairing, times }), schema))
    }

    fn lookup(
        self,
        kind: JoinKind,
        table: Arc<Table>,
        mut conditions: Vec<SqlExpr>,
        text: String,
    ) -> Result<(Step, Schema), String> {
        let own = &self.sides.names.tables[self.sides.right];
        let mut parts = Vec::new();
        for field in &table.key {
            let spellings = [Some(Path::field(&field.name)), field.path.clone()];
            let spellings =
                spellings.iter().flatten().map(|path| descend(own.joined_field(&path.name), &path.steps).signature());
            let spellings: Vec<_> = spellings.collect();
            let other_side = |condition: &SqlExpr| {
                let Term::Compare(Comparison::Equal, pair) = &condition.term else { return None };
                let other = &pair[1 - pair.iter().position(|term| spellings.contains(&term.signature()))?];
                (!tables_read(other, self.sides.names).contains(&self.sides.right)).then(|| other.clone())
            };
            let found = conditions.iter().enumerate().find_map(|(place, it)| Some((place, other_side(it)?)));
            let (place, part) = found.ok_or_else(|| {
                format!("a lookup goes by its table's key, so the join needs `{} = …`", own.joined_name(&field.name))
            })?;
            conditions.remove(place);
            parts.push(part);
        }
        let key = if parts.len() == 1 { parts.remove(0) } else { expr::call("array", parts)? };
        let name = table.name.clone();
        let term = Term::Lookup(Box::new(Lookup { table, arguments: vec![key], field: None }));
        Ok(self.correlate(kind, (SqlExpr { term, text: name.clone() }, Some(name)), conditions, text))
    }

    fn correlate(
        self,
        kind: JoinKind,
        (source, table): (SqlExpr, Option<String>),
        conditions: Vec<SqlExpr>,
        text: String,
    ) -> (Step, Schema) {
        let is_filter = |condition: &SqlExpr| {
            kind == JoinKind::Inner && !tables_read(&condition.term, self.sides.names).contains(&self.sides.right)
        };
        let (filters, rest) = conditions.into_iter().partition(is_filter);
        let ([left, right], pairing) = self.pairing(kind, rest, text);
        let filter = all_of(filters).map(|filter| self.on_own_rows(filter));
        let mut correlate = Correlate {
            left: JoinSide { filter, keys: Vec::new(), fields: self.fields(&left) },
            source: self.on_own_rows(source),
            table,
            right: self.fields(&right),
            ordinal: None,
            pairing,
        };
        // The columns of UNNEST name its item and that item's number.
        let own = &self.sides.names.tables[self.sides.right];
        for (place, field) in correlate.right.iter_mut().enumerate().filter(|_| own.is_unnest) {
            match field.source.as_ref().and_then(|path| own.schema.columns.get_index_of(&*path.name)) {
                Some(0) => field.source = None,
                Some(_) => correlate.ordinal = Some(place),
                None => {}
            }
        }
        (Step::Correlate(correlate), self.schema)
    }
}

pub(super) const NO_METADATA: &str = "a joined row has no metadata; select META(…) as a column of one side first";
