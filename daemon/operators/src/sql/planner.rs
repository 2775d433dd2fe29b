//! Plans a query: its CTEs, its unions, the tables of each FROM, and ORDER BY with LIMIT.

use super::cursor::{Name, Parsed, SourceExpr, refuse};
use super::functions::Functions;
use super::joins::{Joining, RightSide, split};
use super::lowering::{Findings, Lowering};
use super::names::{FromTable, Names};
use super::relation::{Planned, Relation, Steps, Task, Upstream};
use super::schema::{Column, Extent, Schema};
use super::select::{self, Selected, Source, distinct};
use super::select_list::listed_column;
use super::step::{Calc, Projection, Rank, RankFunction, Ranking, Sort, SqlExpr, Step, Window, WindowKind};
use super::syntax::{Branch, Ending, Join, Joined, OrderKey, Query, Select, Table, Windowed};
use super::terms::{check_fixed, is_constant};
use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use headgate_model::expr::{Comparison, Constant, Term, Value, find_table};

/// The most HOP windows that may overlap. Each row is added to all of them.
const MAX_OVERLAP: Micros = 10_000;

pub(super) struct QueryPlan {
    /// The last gives the result.
    pub steps: Vec<Planned>,
    pub schema: Schema,
    pub findings: Findings,
}

struct Planner<'a> {
    functions: &'a Functions,
    schema_of: &'a dyn Fn(&str) -> Schema,
    steps: Steps,
    ctes: Vec<(String, Relation)>,
    findings: Findings,
}

/// `schema_of` says what is known of a table that the query does not define itself.
pub(super) fn plan(query: &Query, functions: &Functions, schema_of: &dyn Fn(&str) -> Schema) -> Parsed<QueryPlan> {
    let (steps, ctes, findings) = Default::default();
    let mut planner = Planner { functions, schema_of, steps, ctes, findings };
    let Relation { upstream, schema, .. } = planner.query(query)?.unranked()?;
    Ok(QueryPlan { steps: planner.steps.finish(upstream)?, schema, findings: planner.findings })
}

fn only_table(alias: Option<String>, schema: Schema) -> Names {
    Names { tables: vec![FromTable { alias, schema, is_unnest: false }], ..Names::default() }
}

impl Planner<'_> {
    fn lowering(&mut self, names: Names) -> Lowering<'_> {
        Lowering::new(self.functions, &mut self.findings, names)
    }

    fn query(&mut self, query: &Query) -> Parsed<Relation> {
        let outer = self.ctes.len();
        for (name, cte) in &query.with {
            if self.ctes[outer..].iter().any(|(known, _)| *known == name.text) {
                return refuse(name.at, format!("`{}` is defined twice", name.text));
            }
            let relation = self.query(cte)?;
            self.ctes.push((name.text.clone(), relation));
        }
        let order = query.ending.as_ref().map_or(&[][..], |ending| &ending.order);
        let selected = match &query.branches[..] {
            [Branch::Select(select)] => self.select(select, order)?,
            _ => {
                let relation = self.branches(query)?;
                let order = order.iter().map(|key| self.sort_key(key, &relation.schema)).collect::<Parsed<_>>()?;
                Selected { relation, order, hidden: Vec::new() }
            }
        };
        self.ctes.truncate(outer);
        match &query.ending {
            Some(ending) => self.sort(selected, ending),
            None => Ok(selected.relation),
        }
    }

    fn branches(&mut self, query: &Query) -> Parsed<Relation> {
        let mut branches = Vec::new();
        for (branch, count) in query.branches.iter().zip(1..) {
            branches.push(match branch {
                Branch::Select(select) => (select.at, self.select(select, &[])?.relation),
                Branch::Nested(at, query) => (*at, self.query(query)?),
            });
            if count == query.distinct_branches {
                let (at, all) = (branches[0].0, self.union(std::mem::take(&mut branches))?);
                branches.push((at, distinct(all, at, &mut self.steps)?));
            }
        }
        if branches.len() == 1 { Ok(branches.remove(0).1) } else { self.union(branches) }
    }

    /// Columns are matched by position where both sides list theirs.
    fn union(&mut self, branches: Vec<(usize, Relation)>) -> Parsed<Relation> {
        let (at, first) = (branches[0].0, branches[0].1.schema.clone());
        let (mut upstreams, mut schema) = (Vec::new(), None::<Schema>);
        for (at, branch) in branches {
            let mut branch = branch.unranked()?;
            match (first.names(), branch.schema.names()) {
                (Some(names), Some(own)) if names.len() != own.len() => {
                    let why =
                        format!("this side of UNION ALL has {} columns, and the first has {}", own.len(), names.len());
                    return refuse(at, why);
                }
                (Some(names), Some(own)) if names != own => {
                    let columns = names.iter().zip(own).map(|(name, own)| (Path::field(name), SqlExpr::field(own)));
                    let renaming = Calc { condition: None, select: Projection::of(columns.collect()) };
                    branch = self.steps.then(branch, Step::Calc(renaming), at)?;
                }
                _ => {}
            }
            upstreams.push(match branch.upstream {
                Upstream::Step(step)
                    if !upstreams.iter().any(|known| matches!(known, Upstream::Step(it) if *it == step)) =>
                {
                    Upstream::Step(step)
                }
                // A repeated input gets a pass-through step, since two links between the same ports are an error.
                upstream => self.steps.pass(upstream, at)?,
            });
            schema = Some(schema.map_or_else(|| branch.schema.clone(), |all| all.unite(&branch.schema)));
        }
        Ok(Relation::new(self.steps.add(Task::Step(Box::new(Step::Union)), upstreams, at)?, schema.unwrap_or_default()))
    }

    /// A key of the ORDER BY after a union, which can read only the result's columns.
    fn sort_key(&mut self, key: &OrderKey, schema: &Schema) -> Parsed<Sort> {
        let names = schema.names();
        match listed_column(key, names.as_deref().unwrap_or_default(), names.is_some())? {
            Some(name) => Ok(key.sort(&name)),
            None => Ok(Sort {
                by: self.lowering(only_table(None, schema.clone())).plain(&key.by, "ORDER BY")?,
                ..key.sort("")
            }),
        }
    }

    fn sort(&mut self, Selected { relation, order, hidden }: Selected, ending: &Ending) -> Parsed<Relation> {
        let mut count = |written: &Option<SourceExpr>, clause| {
            let Some(written) = written else { return Ok(None) };
            let count = self.lowering(only_table(None, Schema::default())).plain(written, clause)?;
            if is_constant(&count.term) {
                Ok(Some(count))
            } else {
                refuse(written.at, format!("{clause} takes a number or a variable"))
            }
        };
        let sort = Rank {
            ranking: Ranking { keys: Vec::new(), order, keeps_last: false },
            function: RankFunction::RowNumber,
            limit: count(&ending.limit, "LIMIT")?,
            offset: count(&ending.offset, "OFFSET")?,
            column: None,
            window: None,
            is_sort: true,
        };
        let sorted = self.steps.then(relation.unranked()?, Step::Rank(sort), ending.at)?;
        let select = Projection { except: Some(hidden), ..Projection::default() };
        self.steps.then(sorted, Step::Calc(Calc { condition: None, select }), ending.at)
    }

    /// Plans a FROM table. The caller adds a window's step, once it knows whether the rows are grouped.
    fn table(&mut self, table: &Table) -> Parsed<Relation> {
        match table {
            Table::Named(name) if let Some((_, cte)) = self.ctes.iter().rfind(|(known, _)| *known == name.text) => {
                Ok(cte.clone())
            }
            Table::Named(name) if self.functions.tables().get(&name.text).is_some() => {
                let usage = format!("JOIN {} FOR SYSTEM_TIME AS OF PROCTIME() ON …", name.text);
                refuse(name.at, format!("`{}` is a lookup table; after another table, write {usage}", name.text))
            }
            Table::Named(name) => Ok(Relation::new(Upstream::Table(name.clone()), (self.schema_of)(&name.text))),
            Table::Nested(query) => self.query(query),
            Table::Windowed(windowed) => self.table(&windowed.table)?.unranked(),
            Table::Call(name, table) => {
                let function = self.functions.of_tables(&name.text).or_else(|why| refuse(name.at, why))?.clone();
                let upstream = self.table(table)?.unranked()?.upstream;
                Ok(Relation::new(
                    self.steps.add(Task::Call(Box::new(function)), vec![upstream], name.at)?,
                    Schema::default(),
                ))
            }
        }
    }

    fn select(&mut self, select: &Select, order: &[OrderKey]) -> Parsed<Selected> {
        let (source, names) =
            if select.joins.is_empty() { self.single_table(select)? } else { self.joined_tables(select)? };
        select::plan(select, source, order, Lowering::new(self.functions, &mut self.findings, names), &mut self.steps)
    }

    fn single_table(&mut self, select: &Select) -> Parsed<(Source, Names)> {
        let first = self.table(&select.from)?;
        let named = if let Table::Named(name) = &select.from { Some(name) } else { None };
        let alias = select.alias.as_ref().or(named).map(|name| name.text.clone());
        let mut lowering = self.lowering(only_table(alias, first.schema.clone()));
        let window = if let Table::Windowed(it) = &select.from { Some(window(it, &mut lowering)?) } else { None };
        if let Some((window, _)) = &window {
            lowering.names.tables[0].schema.add_window_columns(window);
        }
        Ok((Source { first, window, joins: Vec::new() }, lowering.names))
    }

    /// One side of a join. A window around it only adds its columns.
    fn side(&mut self, table: &Table) -> Parsed<Relation> {
        let relation = self.table(table)?.unranked()?;
        let Table::Windowed(windowed) = table else { return Ok(relation) };
        if windowed.kind == WindowKind::Session {
            return refuse(windowed.at, "SESSION needs GROUP BY window_start, window_end");
        }
        let (window, _) = window(windowed, &mut self.lowering(only_table(None, relation.schema.clone())))?;
        self.steps.then(relation, Step::Windows(window), windowed.at)
    }

    fn joined_tables(&mut self, select: &Select) -> Parsed<(Source, Names)> {
        let first = self.side(&select.from)?;
        let (mut names, mut joins) = (Names { is_join: true, ..Names::default() }, Vec::new());
        let own_name = |table: &Table| if let Table::Named(name) = table { Some(name.clone()) } else { None };
        add_table(&mut names, (select.alias.as_ref(), own_name(&select.from)), first.schema.clone(), false)?;
        for Join { at, kind, table, alias, condition, using } in &select.joins {
            let (right, name, schema) = match table {
                Joined::Table(table) => {
                    let relation = self.side(table)?;
                    (RightSide::Rows(relation.clone()), own_name(table), relation.schema)
                }
                Joined::Lookup(name) => {
                    let table = find_table(self.functions.tables(), &name.text).or_else(|why| refuse(name.at, why))?;
                    (RightSide::Lookup(table), Some(name.clone()), Schema::default())
                }
                Joined::Unnest { list, columns } => {
                    let mut lowering = self.lowering(names);
                    let list = lowering.plain(list, "UNNEST")?;
                    names = lowering.names;
                    let extent = if columns.is_empty() { Extent::Open } else { Extent::Closed };
                    let columns = columns.iter().map(|name| (name.text.clone(), Column::default())).collect();
                    (RightSide::Unnest(list), None, Schema { columns, extent, ..Schema::default() })
                }
            };
            add_table(&mut names, (alias.as_ref(), name), schema, matches!(right, RightSide::Unnest(_)))?;
            let mut lowering = self.lowering(names);
            let condition = condition.as_ref().map(|condition| lowering.plain(condition, "ON")).transpose()?;
            names = lowering.names;
            let mut conditions: Vec<_> = condition.iter().flat_map(split).collect();
            for name in using {
                let pair = names.share(name, *kind).or_else(|why| refuse(name.at, why))?;
                let text = format!("USING ({})", name.text);
                conditions.push(SqlExpr { term: Term::Compare(Comparison::Equal, Box::new(pair)), text });
            }
            joins.push(Joining { at: *at, kind: *kind, right, conditions });
        }
        Ok((Source { first, window: None, joins }, names))
    }
}

/// Brings a table of a join into scope, under its alias or else its own name. That of `node.port` is `port`.
fn add_table(
    names: &mut Names,
    (alias, own): (Option<&Name>, Option<Name>),
    schema: Schema,
    is_unnest: bool,
) -> Parsed<()> {
    let own = own.map(|name| Name { text: name.text.rsplit('.').next().unwrap_or_default().into(), ..name });
    let alias = match alias.cloned().or(own) {
        Some(name) if name.text.contains('.') => {
            return refuse(name.at, "the alias of a table in a join cannot hold a `.`");
        }
        Some(name) if names.position(&name.text).is_some() => {
            return refuse(name.at, format!("two tables are called `{}`; give one an alias with AS", name.text));
        }
        Some(name) => name.text,
        None => format!("#{}", names.tables.len() + 1),
    };
    names.tables.push(FromTable { alias: Some(alias), schema, is_unnest });
    Ok(())
}

/// Plans a window and its PARTITION BY keys.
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
    Ok((Window { kind, time, attribute: None, size, slide, offset: offset.rem_euclid(slide) }, partition))
}
