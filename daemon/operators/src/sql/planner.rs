//! Plans a query as a list of steps, in which each step comes after its inputs.

use std::collections::{BTreeMap, HashSet};

use super::cursor::{Name, Parsed, SourceExpr, SqlError, refuse};
use super::grouping::{self, Columns, Grouped, is_field, is_window_column};
use super::lowering::{Functions, Lowering, RANK, check_fixed};
use super::step::{Calc, Projection, SqlExpr, Step, WINDOW_COLUMNS, Window, WindowKind};
use super::syntax::{Branch, Item, Query, Select, Table, Windowed};
use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use headgate_model::expr::{Comparison, Constant, Term, Value, unknown};
use headgate_model::plan::FunctionPlan;

const MAX_STEPS: usize = 1_000;
/// The most HOP windows that may overlap. Each row is added to all of them.
const MAX_OVERLAP: Micros = 10_000;
const ONLY_THE_FIRST: &str = "ROW_NUMBER() is supported only to keep one row for each key: filter on it with `= 1`, in QUALIFY or in the WHERE around this query";

#[derive(Clone)]
pub(super) enum Upstream {
    Table(Name),
    Step(usize),
}

pub(super) enum Task {
    Step(Box<Step>),
    /// A script or plugin that takes a table.
    Call(Box<FunctionPlan>),
}

pub(super) struct Planned {
    pub task: Task,
    pub upstreams: Vec<Upstream>,
    pub at: usize,
}

#[derive(Clone)]
struct Relation {
    upstream: Upstream,
    /// `None` if rows may have any fields.
    columns: Option<Vec<String>>,
    /// A ROW_NUMBER() column. Only the rows numbered 1 are produced, so the reader must filter on it.
    rank: Option<Name>,
}

struct Planner<'a> {
    functions: &'a Functions,
    steps: Vec<Planned>,
    ctes: Vec<(String, Relation)>,
    warnings: Vec<SqlError>,
}

/// Returns the steps, the variables with the offset of each one's first use, and warnings about likely mistakes.
pub(super) fn plan(query: &Query, functions: &Functions) -> Parsed<(Vec<Planned>, Variables, Vec<SqlError>)> {
    let mut planner = Planner { functions, steps: Vec::new(), ctes: Vec::new(), warnings: Vec::new() };
    let mut variables = BTreeMap::new();
    let result = planner.query(query, &mut variables)?.unranked()?;
    let last = planner.own_step(result.upstream, 0)?;
    Ok((without_unused(planner.steps, last), variables, planner.warnings))
}

/// Drops the steps that `last` does not depend on. An unused CTE has been checked, and need not run.
fn without_unused(mut steps: Vec<Planned>, last: usize) -> Vec<Planned> {
    let mut is_used = vec![false; steps.len()];
    is_used[last] = true;
    for index in (0..=last).rev() {
        for upstream in &steps[index].upstreams {
            if let (Upstream::Step(upstream), true) = (upstream, is_used[index]) {
                is_used[*upstream] = true;
            }
        }
    }
    for upstream in steps.iter_mut().flat_map(|step| &mut step.upstreams) {
        if let Upstream::Step(index) = upstream {
            *index = is_used[..*index].iter().filter(|used| **used).count();
        }
    }
    steps.into_iter().zip(is_used).filter_map(|(step, is_used)| is_used.then_some(step)).collect()
}

impl Relation {
    fn unranked(self) -> Parsed<Relation> {
        self.rank.as_ref().map(|rank| rank.at).map_or(Ok(self), |at| refuse(at, ONLY_THE_FIRST))
    }
}

fn field(name: &str) -> SqlExpr {
    SqlExpr { term: Term::Field(Path::field(name)), text: name.into() }
}

/// Whether the condition can be true only if the term that `is_rank` accepts is 1.
fn keeps_only_first(condition: &Term, is_rank: &dyn Fn(&Term) -> bool) -> bool {
    let is =
        |term: &Term, wanted| matches!(term, Term::Constant(Constant::Plain(Value::Int(number))) if *number == wanted);
    match condition {
        Term::Logic { stops_at: false, terms } => terms.iter().any(|term| keeps_only_first(term, is_rank)),
        Term::Compare(Comparison::Equal, pair) if is(&pair[0], 1) => is_rank(&pair[1]),
        Term::Compare(Comparison::Equal | Comparison::AtMost, pair) => is_rank(&pair[0]) && is(&pair[1], 1),
        Term::Compare(Comparison::Less, pair) => is_rank(&pair[0]) && is(&pair[1], 2),
        _ => false,
    }
}

type Variables = BTreeMap<String, usize>;

impl Planner<'_> {
    fn add(&mut self, task: Task, upstreams: Vec<Upstream>, at: usize) -> Parsed<Upstream> {
        if self.steps.len() == MAX_STEPS {
            return refuse(at, "a query has at most 1,000 operators");
        }
        self.steps.push(Planned { task, upstreams, at });
        Ok(Upstream::Step(self.steps.len() - 1))
    }

    fn then(&mut self, upstream: Upstream, step: Step, at: usize) -> Parsed<Upstream> {
        match &step {
            Step::Calc(Calc { condition: None, select }) if select.is_all() => Ok(upstream),
            _ => self.add(Task::Step(Box::new(step)), vec![upstream], at),
        }
    }

    fn pass(&mut self, upstream: Upstream, at: usize) -> Parsed<Upstream> {
        self.add(
            Task::Step(Box::new(Step::Calc(Calc { condition: None, select: Projection::all() }))),
            vec![upstream],
            at,
        )
    }

    /// The index of the step that gives this input. A bare table gets a pass-through step.
    fn own_step(&mut self, upstream: Upstream, at: usize) -> Parsed<usize> {
        match upstream {
            Upstream::Step(index) => Ok(index),
            table => self.pass(table, at).map(|_| self.steps.len() - 1),
        }
    }

    fn query(&mut self, query: &Query, variables: &mut Variables) -> Parsed<Relation> {
        let outer = self.ctes.len();
        for (name, cte) in &query.with {
            if self.ctes[outer..].iter().any(|(known, _)| *known == name.text) {
                return refuse(name.at, format!("`{}` is defined twice", name.text));
            }
            let relation = self.query(cte, variables)?;
            self.ctes.push((name.text.clone(), relation));
        }
        let branch = |branch: &Branch| match branch {
            Branch::Select(select) => Ok((select.at, self.select(select, variables)?)),
            Branch::Nested(at, query) => Ok((*at, self.query(query, variables)?)),
        };
        let mut branches = query.branches.iter().map(branch).collect::<Parsed<Vec<_>>>()?;
        self.ctes.truncate(outer);
        if branches.len() == 1 { Ok(branches.remove(0).1) } else { self.union(branches) }
    }

    /// Columns are matched by position where both sides list theirs.
    fn union(&mut self, branches: Vec<(usize, Relation)>) -> Parsed<Relation> {
        let at = branches[0].0;
        let names = branches[0].1.columns.clone();
        let columns = names.clone().filter(|_| branches.iter().all(|(_, branch)| branch.columns.is_some()));
        let mut upstreams = Vec::new();
        for (at, branch) in branches {
            let branch = branch.unranked()?;
            upstreams.push(match (&names, branch.columns, branch.upstream) {
                (Some(names), Some(own), _) if names.len() != own.len() => {
                    return refuse(
                        at,
                        format!("this side of UNION ALL has {} columns, and the first has {}", own.len(), names.len()),
                    );
                }
                (Some(names), Some(own), upstream) if *names != own => {
                    let columns = names.iter().zip(own).map(|(name, own)| (Path::field(name), field(&own))).collect();
                    self.then(
                        upstream,
                        Step::Calc(Calc { condition: None, select: Projection { except: None, columns } }),
                        at,
                    )?
                }
                // A repeated input gets a pass-through step, since two links between the same ports are an error.
                (.., Upstream::Step(step))
                    if !upstreams.iter().any(|known| matches!(known, Upstream::Step(known) if *known == step)) =>
                {
                    Upstream::Step(step)
                }
                (.., upstream) => self.pass(upstream, at)?,
            });
        }
        Ok(Relation { upstream: self.add(Task::Step(Box::new(Step::Union)), upstreams, at)?, columns, rank: None })
    }

    /// Plans a FROM table. The caller adds a window's step, once it knows whether the rows are grouped.
    fn table(&mut self, table: &Table, variables: &mut Variables) -> Parsed<Relation> {
        let open = |upstream| Relation { upstream, columns: None, rank: None };
        match table {
            Table::Named(name) => {
                let cte = self.ctes.iter().rfind(|(known, _)| *known == name.text);
                Ok(cte.map_or_else(|| open(Upstream::Table(name.clone())), |(_, relation)| relation.clone()))
            }
            Table::Nested(query) => self.query(query, variables),
            Table::Windowed(windowed) => self.table(&windowed.table, variables)?.unranked(),
            Table::Call(name, table) => {
                let function = self.functions.of_tables(&name.text).or_else(|why| refuse(name.at, why))?.clone();
                let upstream = self.table(table, variables)?.unranked()?.upstream;
                self.add(Task::Call(Box::new(function)), vec![upstream], name.at).map(open)
            }
        }
    }

    fn select(&mut self, select: &Select, variables: &mut Variables) -> Parsed<Relation> {
        let at = select.at;
        let Relation { mut upstream, columns: known, rank } = self.table(&select.from, variables)?;
        let mut lowering = Lowering::new(self.functions, variables);
        let named = if let Table::Named(name) = &select.from { Some(name) } else { None };
        lowering.table = select.alias.as_ref().or(named).map(|name| name.text.clone());
        lowering.columns = known;
        let mut window =
            if let Table::Windowed(windowed) = &select.from { Some(window(windowed, &mut lowering)?) } else { None };

        let mut condition =
            select.condition.as_ref().map(|condition| lowering.plain(condition, "WHERE")).transpose()?;
        if let Some(rank) = rank.filter(|rank| {
            !condition.as_ref().is_some_and(|own| keeps_only_first(&own.term, &|term| is_field(term, &rank.text)))
        }) {
            return refuse(rank.at, ONLY_THE_FIRST);
        }
        let (except, mut columns) = items(&select.items, &mut lowering)?;
        let aliases: Vec<_> = columns.iter().map(|(name, _)| &*name.text).collect();
        let mut late = |clause: &Option<SourceExpr>| {
            clause.as_ref().map(|expression| Ok((expression.at, lowering.any(expression, &aliases)?))).transpose()
        };
        let having = late(&select.having)?;
        let mut qualify = late(&select.qualify)?;
        self.warnings.extend(grouping::unseen_aliases(
            &columns,
            condition.as_ref(),
            qualify.as_ref().map(|(_, qualify)| qualify),
            &lowering,
        ));
        let keys =
            select.group_by.as_ref().map(|group_by| grouping::keys(group_by, &columns, &mut lowering)).transpose()?;
        let names = except.is_none().then(|| columns.iter().map(|(name, _)| name.text.clone()).collect());

        if let Some((window, _)) = window.take_if(|_| !keys.iter().flatten().any(|(_, key)| is_window_column(key))) {
            if window.kind == WindowKind::Session {
                return refuse(at, "SESSION needs GROUP BY window_start, window_end");
            }
            upstream = self.then(upstream, Step::Windows(window), at)?;
        }
        let is_grouped = keys.is_some() || having.is_some() || !lowering.calls.is_empty();
        if window.is_none() && (is_grouped || lowering.ranking.is_some()) {
            upstream =
                self.then(upstream, Step::Calc(Calc { condition: condition.take(), select: Projection::all() }), at)?;
        }
        let rank = match (lowering.ranking.take(), &qualify) {
            (Some((_, at)), _) if is_grouped => {
                return refuse(
                    at,
                    "ROW_NUMBER() cannot stand beside GROUP BY or an aggregate; put it in a query around this one",
                );
            }
            (None, Some((at, _))) => return refuse(*at, "QUALIFY needs ROW_NUMBER()"),
            (None, None) => None,
            (Some((ranking, at)), _) => {
                upstream = self.then(upstream, Step::Deduplicate(ranking), at)?;
                let rank = replace_rank(&mut columns, qualify.as_mut().map(|(_, qualify)| qualify), at)?;
                // A QUALIFY that only compares with 1 is now always true, so it is dropped.
                condition =
                    qualify.map(|(_, qualify)| qualify).filter(|qualify| matches!(qualify.term, Term::Logic { .. }));
                rank
            }
        };
        if !is_grouped {
            let columns = columns.into_iter().map(|(name, formula)| (Path::field(&name.text), formula)).collect();
            upstream =
                self.then(upstream, Step::Calc(Calc { condition, select: Projection { except, columns } }), at)?;
        } else if except.is_some() {
            return refuse(at, "* cannot stand beside GROUP BY or an aggregate; list the columns");
        } else {
            let is_session = window.as_ref().is_some_and(|(window, _)| window.kind == WindowKind::Session);
            let aggregation =
                Grouped { at, window, condition, keys: keys.unwrap_or_default(), columns, having }.plan(lowering)?;
            if !is_session {
                let local =
                    super::step::Aggregation { having: None, select: Projection::default(), ..aggregation.clone() };
                upstream = self.then(upstream, Step::Local(local), at)?;
            }
            upstream = self.then(upstream, Step::Global(aggregation), at)?;
        }
        Ok(Relation { upstream, columns: names, rank })
    }
}

/// Replaces ROW_NUMBER() by 1. Returns its column, unless QUALIFY has already kept only the first rows.
fn replace_rank(columns: &mut Columns, mut qualify: Option<&mut SqlExpr>, at: usize) -> Parsed<Option<Name>> {
    let is_rank = |term: &Term| matches!(term, Term::Slot(RANK));
    let column = columns.iter().find(|(_, formula)| is_rank(&formula.term)).map(|(name, _)| name.clone());
    let is_it = |term: &Term| is_rank(term) || column.as_ref().is_some_and(|name| is_field(term, &name.text));
    if !qualify.as_ref().map_or(column.is_some(), |qualify| keeps_only_first(&qualify.term, &is_it)) {
        return refuse(at, ONLY_THE_FIRST);
    }
    let replace = |formula: &mut SqlExpr, is_meant: &dyn Fn(&Term) -> bool| {
        let _ = formula.term.walk(&mut |term| {
            if is_meant(term) {
                *term = Term::Constant(Constant::Plain(Value::Int(1)));
            }
            Ok::<_, ()>(())
        });
    };
    if let Some(qualify) = &mut qualify {
        replace(qualify, &is_it);
    }
    for (_, formula) in columns.iter_mut().filter(|(_, formula)| is_rank(&formula.term)) {
        replace(formula, &is_rank);
        formula.text = "1".into();
    }
    Ok(column.filter(|_| qualify.is_none()))
}

/// Lowers the SELECT list. A `*` is expanded if the table's columns are known. Otherwise the fields that it excludes
/// are returned beside the columns.
fn items(items: &[Item], lowering: &mut Lowering) -> Parsed<(Option<Vec<Path>>, Columns)> {
    let mut left_out = None;
    let mut columns = Columns::new();
    let mut has_star = false;
    let mut replaceable = BTreeMap::new();
    for item in items {
        let (at, of, except) = match item {
            Item::Column(expression, name) => {
                let column = (name.clone(), lowering.any(expression, &[])?);
                match replaceable.remove(&name.text) {
                    Some(place) => columns[place] = column,
                    None => columns.push(column),
                }
                continue;
            }
            Item::Star { at, .. } if std::mem::replace(&mut has_star, true) => {
                return refuse(*at, "a SELECT takes one *");
            }
            Item::Star { at, of, except } => (*at, of, except),
        };
        if let Some(of) = of.as_ref().filter(|of| lowering.table.as_ref() != Some(&of.text)) {
            return refuse(at, format!("`{}.*` is not supported, since that is not the table's name", of.text));
        }
        let Some(known) = &lowering.columns else {
            left_out = Some(except.iter().map(|name| Path::field(&name.text)).collect());
            continue;
        };
        if let Some(stray) = except.iter().find(|name| !known.contains(&name.text)) {
            return refuse(stray.at, unknown("column", &stray.text, known.iter().map(String::as_str)));
        }
        for name in known.iter().filter(|name| !except.iter().any(|other| other.text == **name)) {
            if columns.iter().all(|(listed, _)| listed.text != *name) {
                replaceable.insert(name.clone(), columns.len());
                columns.push((Name { text: name.clone(), at }, field(name)));
            }
        }
    }
    let mut seen = HashSet::new();
    match columns.iter().find(|(name, _)| !seen.insert(&name.text)) {
        Some((name, _)) => refuse(name.at, format!("two columns are called `{}`; rename one with AS", name.text)),
        None => Ok((left_out, columns)),
    }
}

/// Plans a window and its PARTITION BY keys, and adds the window's columns to the table's.
fn window(written: &Windowed, lowering: &mut Lowering) -> Parsed<(Window, Vec<SqlExpr>)> {
    let kind = written.kind;
    let time = lowering.plain(&written.time, "DESCRIPTOR")?;
    check_fixed(&time, "a window's time").or_else(|why| refuse(written.time.at, why))?;
    let partition = written.partition.iter().map(|key| lowering.plain(key, "PARTITION BY")).collect::<Parsed<_>>()?;
    let length = |expression: &SourceExpr| {
        let formula = lowering.plain(expression, "a window's length")?;
        check_fixed(&formula, "a window's length").or_else(|why| refuse(expression.at, why))?;
        match formula.term {
            Term::Constant(Constant::Plain(Value::Interval(length))) if length.abs() < 1 << 55 => Ok(length),
            _ => refuse(expression.at, "expected a length such as INTERVAL '1' MINUTE"),
        }
    };
    let (slide, size, offset) = match (kind, &written.lengths.iter().map(length).collect::<Parsed<Vec<_>>>()?[..]) {
        (WindowKind::Tumble | WindowKind::Session, &[size]) => (size, size, 0),
        (WindowKind::Tumble, &[size, offset]) => (size, size, offset),
        (WindowKind::Hop, &[slide, size]) => (slide, size, 0),
        (WindowKind::Hop, &[slide, size, offset]) => (slide, size, offset),
        (WindowKind::Tumble, _) => return refuse(written.at, "TUMBLE takes a size, and may take an offset"),
        (WindowKind::Hop, _) => return refuse(written.at, "HOP takes a slide and a size, and may take an offset"),
        (WindowKind::Session, _) => return refuse(written.at, "SESSION takes a gap"),
    };
    if slide <= 0 || size <= 0 {
        return refuse(written.at, "a window's lengths must be more than 0");
    } else if size % slide != 0 || size / slide > MAX_OVERLAP {
        return refuse(written.at, "HOP takes its slide and then its size, which must be 1 to 10,000 whole slides");
    }
    if let Some(columns) = &mut lowering.columns {
        columns.retain(|name| !WINDOW_COLUMNS.contains(&&**name));
        columns.extend(WINDOW_COLUMNS.map(String::from));
    }
    Ok((Window { kind, time, size, slide, offset: offset.rem_euclid(slide) }, partition))
}
