//! Plans one SELECT, once its tables are planned. Everything is lowered first, since a join must know what is read of it.

use std::rc::Rc;

use indexmap::IndexSet;

use super::cursor::{Name, Parsed, SourceExpr, refuse};
use super::grouping::{self, Grouped, is_window_column};
use super::joins::{self, Joining, NO_METADATA, RightSide, note_fields};
use super::lowering::Lowering;
use super::relation::{NEEDS_LIMIT, Ranked, Relation, Steps};
use super::schema::Extent;
use super::select_list::SelectList;
use super::step::{
    Aggregation, Calc, Correlate, Join, Projection, Ranking, Sort, Spread, SqlExpr, Step, Window, WindowKind,
};
use super::syntax::{OrderKey, Select};
use super::terms::{contains, field_name, is_field, replace};
use super::top_n::{RankLimit, is_rank_slot};
use headgate_data::event::Path;
use headgate_model::expr::Term;

/// The planned FROM of a SELECT.
pub(super) struct Source {
    pub first: Relation,
    /// The window around the only table, with its PARTITION BY keys. Its step depends on whether rows are grouped.
    pub window: Option<(Window, Vec<SqlExpr>)>,
    pub joins: Vec<Joining>,
}

pub(super) struct Selected {
    pub relation: Relation,
    /// ORDER BY, over the relation's columns.
    pub order: Vec<Sort>,
    /// The columns that only ORDER BY needs.
    pub hidden: Vec<Path>,
}

/// The clauses after FROM, as terms.
struct Clauses {
    condition: Option<SqlExpr>,
    list: SelectList,
    keys: Option<Vec<(usize, SqlExpr)>>,
    having: Option<(usize, SqlExpr)>,
    qualify: Option<(usize, SqlExpr)>,
}

pub(super) fn plan(
    select: &Select,
    source: Source,
    order: &[OrderKey],
    mut lowering: Lowering,
    steps: &mut Steps,
) -> Parsed<Selected> {
    let Source { first: mut relation, mut window, joins } = source;
    let at = select.at;
    let condition = select.condition.as_ref().map(|condition| lowering.plain(condition, "WHERE")).transpose()?;
    let mut list = SelectList::new(&select.items, &mut lowering)?;
    let mut late = |clause: &Option<SourceExpr>, aliases: &[&str]| {
        clause.as_ref().map(|expression| Ok((expression.at, lowering.any(expression, aliases)?))).transpose()
    };
    let (having, qualify) = (late(&select.having, &list.aliases())?, late(&select.qualify, &list.aliases())?);
    let warnings =
        grouping::unseen_aliases(&list.columns, condition.as_ref(), qualify.as_ref().map(|(_, it)| it), &lowering);
    lowering.findings.warnings.extend(warnings);
    let keys =
        select.group_by.as_ref().map(|group_by| grouping::keys(group_by, &list.columns, &mut lowering)).transpose()?;
    let (order, hidden) = list.sort_by(order, &mut lowering)?;
    if select.is_distinct && !hidden.is_empty() {
        return refuse(at, "with SELECT DISTINCT, ORDER BY can take only what is selected");
    }
    let mut clauses = Clauses { condition, list, keys, having, qualify };

    if let Some(ranked) = relation.rank.take() {
        relation = clauses.limit_rank(&ranked, relation, &mut lowering, steps)?;
    }
    let is_joined = !joins.is_empty();
    if is_joined {
        relation = clauses.join(at, (relation, joins), &mut lowering, steps)?;
    }
    if let Some((window, _)) = window.take_if(|_| !clauses.keys.iter().flatten().any(|(_, key)| is_window_column(key)))
    {
        if window.kind == WindowKind::Session {
            return refuse(at, "SESSION needs GROUP BY window_start, window_end");
        }
        relation = steps.then(relation, Step::Windows(window), at)?;
    }
    let is_grouped = clauses.keys.is_some() || clauses.having.is_some() || !lowering.calls.is_empty();
    let has_over = lowering.ranking.is_some() || !lowering.overs.steps.is_empty();
    if window.is_none() && (is_grouped || has_over) {
        let filter = Calc { condition: clauses.condition.take(), select: Projection::all() };
        relation = steps.then(relation, Step::Calc(filter), at)?;
    }
    relation = match (is_grouped, has_over, &clauses.qualify) {
        (true, true, _) => {
            let at = lowering.ranking.map_or(at, |(.., at)| at);
            return refuse(at, "OVER cannot stand beside GROUP BY or an aggregate; put it in a query around this one");
        }
        (_, false, Some((at, _))) => return refuse(*at, "QUALIFY needs a call with OVER, such as ROW_NUMBER()"),
        (true, ..) => clauses.group(at, (relation, window), lowering, steps)?,
        (_, true, _) => clauses.over(at, relation, lowering, steps)?,
        _ => {
            let calc = Calc { condition: clauses.condition, select: clauses.list.into_projection() };
            if is_joined {
                select_from_join(calc, at, relation, steps)?
            } else {
                steps.then(relation, Step::Calc(calc), at)?
            }
        }
    };
    if select.is_distinct {
        relation = distinct(relation.unranked()?, at, steps)?;
    }
    Ok(Selected { relation, order, hidden })
}

/// Adds the step that passes each row on only once.
pub(super) fn distinct(relation: Relation, at: usize, steps: &mut Steps) -> Parsed<Relation> {
    let whole_row = || vec![SqlExpr { term: Term::Event, text: "*".into() }];
    let keys = relation.schema.names().map_or_else(whole_row, |names| names.into_iter().map(SqlExpr::field).collect());
    steps.then(relation, Step::Deduplicate(Ranking { keys, order: Vec::new(), keeps_last: false }), at)
}

/// A SELECT list that only picks and renames fields needs no step of its own, since the join can write those.
fn select_from_join(calc: Calc, at: usize, joined: Relation, steps: &mut Steps) -> Parsed<Relation> {
    if let Some(Step::Join(Join { pairing, .. }) | Step::Correlate(Correlate { pairing, .. })) =
        steps.step_mut(&joined.upstream)
        && calc.condition.is_none()
        && calc.select.except.is_none()
    {
        let picked = |(name, formula): &(Path, SqlExpr)| {
            let (_, slot) = pairing.columns.iter().find(|(own, _)| is_field(&formula.term, &own.name))?;
            Some((name.clone(), *slot))
        };
        if let Some(columns) = calc.select.columns.iter().map(picked).collect() {
            pairing.columns = columns;
            return Ok(Relation::new(joined.upstream, joined.schema.apply(&mut Step::Calc(calc))));
        }
    }
    steps.then(joined, Step::Calc(calc), at)
}

impl Clauses {
    /// Every term that is evaluated after WHERE.
    fn later_terms(&self, lowering: &Lowering) -> Vec<Term> {
        let calls = lowering.calls.values().cloned().collect();
        let select = Projection { spread: self.list.spread.clone(), ..Projection::default() };
        let mut steps = vec![Step::Global(Aggregation { calls, select, ..Aggregation::default() })];
        steps.extend(lowering.ranking.iter().map(|(_, ranking, _)| Step::Deduplicate(ranking.clone())));
        steps.extend(lowering.overs.steps.values().cloned().map(Step::Over));
        let placed = self.keys.iter().flatten().chain(&self.having).chain(&self.qualify).map(|(_, formula)| formula);
        let own =
            self.list.columns.iter().map(|(_, formula)| formula).chain(placed).map(|formula| formula.term.clone());
        own.chain(steps.iter_mut().flat_map(Step::terms).map(|term| term.clone())).collect()
    }

    /// Plans the table's rank anew if WHERE wants more than the first row of each key.
    fn limit_rank(
        &self,
        ranked: &Ranked,
        first_rows: Relation,
        lowering: &mut Lowering,
        steps: &mut Steps,
    ) -> Parsed<Relation> {
        let column = ranked.column.clone().unwrap_or(Name { text: String::new(), at: ranked.at });
        let is_rank = |term: &Term| is_field(term, &column.text);
        let Some(limit) = self.condition.as_ref().and_then(|condition| RankLimit::of(&condition.term, &is_rank)) else {
            return refuse(column.at, NEEDS_LIMIT);
        };
        if ranked.keeps_one(&limit) {
            return Ok(first_rows);
        }
        let is_starred =
            self.list.except.as_ref().is_some_and(|except| except.iter().all(|it| *it.name != column.text));
        ranked.plan(&limit, is_starred || self.later_terms(lowering).iter().any(|term| contains(term, is_rank)), steps)
    }

    fn join(
        &mut self,
        at: usize,
        (first, mut joins): (Relation, Vec<Joining>),
        lowering: &mut Lowering,
        steps: &mut Steps,
    ) -> Parsed<Relation> {
        self.condition = joins::push_down(self.condition.take(), &mut joins, &lowering.names);
        let terms = self.later_terms(lowering);
        let terms = || terms.iter().chain(self.condition.iter().map(|condition| &condition.term));
        if joins.iter().any(|join| matches!(join.right, RightSide::Rows(_)))
            && terms().any(|term| contains(term, |term| matches!(term, Term::Metadata(_))))
        {
            return refuse(at, NO_METADATA);
        }
        let mut wanted = IndexSet::new();
        for term in terms() {
            note_fields(term, &mut wanted);
        }
        for part in &self.list.spread {
            if let Spread::Members(row) = part {
                wanted.insert(row.name.to_string());
            }
        }
        joins::plan(first, joins, &lowering.names, wanted, steps)
    }

    fn group(
        self,
        at: usize,
        (input, window): (Relation, Option<(Window, Vec<SqlExpr>)>),
        lowering: Lowering,
        steps: &mut Steps,
    ) -> Parsed<Relation> {
        let Clauses { condition, list, keys, having, .. } = self;
        if list.except.is_some() {
            return refuse(at, "* cannot stand beside GROUP BY or an aggregate; list the columns");
        }
        let is_session = window.as_ref().is_some_and(|(window, _)| window.kind == WindowKind::Session);
        let grouped = Grouped { at, window, condition, keys: keys.unwrap_or_default(), columns: list.columns, having };
        let aggregation = grouped.plan(lowering.calls.into_values().collect())?;
        let mut upstream = input.upstream.clone();
        if !is_session {
            let local = Aggregation { having: None, select: Projection::default(), ..aggregation.clone() };
            upstream = steps.then(input.clone(), Step::Local(local), at)?.upstream;
        }
        steps.then(Relation::new(upstream, input.schema), Step::Global(aggregation), at)
    }

    fn over(self, at: usize, mut input: Relation, lowering: Lowering, steps: &mut Steps) -> Parsed<Relation> {
        let Clauses { mut list, mut qualify, .. } = self;
        for over in lowering.overs.steps.into_values() {
            input = steps.then(input, Step::Over(over), at)?;
        }
        if let (Some(except), true) = (&mut list.except, list.spread.is_empty()) {
            except.extend(lowering.overs.columns.iter().cloned());
        }
        let column = list.columns.iter().find(|(_, formula)| is_rank_slot(&formula.term)).map(|(name, _)| name.clone());
        if let Some((_, qualify)) = &mut qualify {
            // Where the table is known to lack a name, or the column comes from OVER, the name is the column's.
            let is_over = |term: &Term| field_name(term).is_some_and(|name| name.starts_with("#over"));
            let lacks = |name: &str| {
                (lowering.names.is_join || input.schema.extent == Extent::Closed)
                    && !input.schema.columns.contains_key(name)
            };
            replace(&mut qualify.term, &mut |term| {
                let (name, own) = list.columns.iter().find(|(name, _)| is_field(term, &name.text))?;
                (lacks(&name.text) || contains(&own.term, is_over)).then(|| own.term.clone())
            });
        }
        let calc = Calc { condition: qualify.map(|(_, qualify)| qualify), select: list.into_projection() };
        let Some((function, ranking, at)) = lowering.ranking else { return steps.then(input, Step::Calc(calc), at) };
        let ranked = Ranked { at, input, function, ranking, calc, column };
        match &ranked.calc.condition {
            Some(qualify) if let Some(limit) = RankLimit::of(&qualify.term, &|term| ranked.is_rank(term)) => {
                ranked.plan(&limit, ranked.column.is_some(), steps)
            }
            None if ranked.column.is_some() => {
                let first_rows = ranked.plan(&RankLimit::first_only(), false, steps)?;
                Ok(Relation { rank: Some(Rc::new(ranked)), ..first_rows })
            }
            _ => refuse(at, NEEDS_LIMIT),
        }
    }
}
