//! The syntax tree of a query. It represents only the clauses that Headgate can run.

use sqlparser::ast::{AccessExpr, Expr};

use super::cursor::{Name, SourceExpr};
use super::step::WindowKind;

pub(super) struct Query {
    pub with: Vec<(Name, Query)>,
    /// Joined by UNION ALL.
    pub branches: Vec<Branch>,
}

pub(super) enum Branch {
    Select(Box<Select>),
    Nested(usize, Query),
}

pub(super) struct Select {
    pub at: usize,
    pub items: Vec<Item>,
    pub from: Table,
    pub alias: Option<Name>,
    pub condition: Option<SourceExpr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<SourceExpr>,
    pub qualify: Option<SourceExpr>,
}

pub(super) enum Item {
    Star { at: usize, of: Option<Name>, except: Vec<Name> },
    Column(Box<SourceExpr>, Name),
}

pub(super) enum GroupBy {
    All,
    Keys(Vec<SourceExpr>),
}

pub(super) enum Table {
    /// A CTE, a node, or `node.port`.
    Named(Name),
    Nested(Query),
    Windowed(Box<Windowed>),
    Call(Name, Box<Table>),
}

pub(super) struct Windowed {
    pub at: usize,
    pub kind: WindowKind,
    pub table: Table,
    pub partition: Vec<SourceExpr>,
    pub time: SourceExpr,
    pub lengths: Vec<SourceExpr>,
}

/// What a column is called when it has no AS: a field's own name, or else its text.
pub(super) fn default_name(expression: &SourceExpr) -> Name {
    let last = match &expression.expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last() {
            Some(AccessExpr::Dot(Expr::Identifier(name))) => Some(name),
            _ => None,
        },
        _ => None,
    };
    Name { text: last.map_or(&expression.text, |name| &name.value).clone(), at: expression.at }
}

/// Facts about a query that do not depend on its functions.
#[derive(Default)]
pub(super) struct QuerySummary {
    /// The nodes and ports that the query reads.
    pub tables: Vec<Name>,
    pub has_windowed_aggregate: bool,
}

impl Query {
    pub fn summary(&self) -> QuerySummary {
        let mut summary = QuerySummary::default();
        self.summarise_into(&mut Vec::new(), &mut summary);
        summary
    }

    fn summarise_into<'a>(&'a self, ctes: &mut Vec<&'a str>, summary: &mut QuerySummary) {
        let outer = ctes.len();
        for (name, query) in &self.with {
            query.summarise_into(ctes, summary);
            ctes.push(&name.text);
        }
        for branch in &self.branches {
            match branch {
                Branch::Nested(_, query) => query.summarise_into(ctes, summary),
                Branch::Select(select) => {
                    summary.has_windowed_aggregate |=
                        matches!(select.from, Table::Windowed(_)) && select.group_by.is_some();
                    select.from.summarise_into(ctes, summary);
                }
            }
        }
        ctes.truncate(outer);
    }

    /// The names of the query's columns, unless it has a `*`.
    pub fn columns(&self) -> Option<Vec<&str>> {
        match self.branches.first()? {
            Branch::Nested(_, query) => query.columns(),
            Branch::Select(select) => select
                .items
                .iter()
                .map(|item| if let Item::Column(_, name) = item { Some(&*name.text) } else { None })
                .collect(),
        }
    }

    /// The table `t` if the query starts with `SELECT * FROM t`, and so has that table's columns.
    pub fn starred(&self) -> Option<&Name> {
        let Branch::Select(select) = self.branches.first().filter(|_| self.with.is_empty())? else { return None };
        match (&select.items[..], &select.from) {
            ([Item::Star { except, .. }], Table::Named(table)) if except.is_empty() => Some(table),
            _ => None,
        }
    }

    /// The tables of `SELECT * FROM t`, or of a union of such.
    pub fn as_links(&self) -> Option<Vec<&Name>> {
        fn link(branch: &Branch) -> Option<&Name> {
            let Branch::Select(select) = branch else { return None };
            let Select {
                items,
                from: Table::Named(table),
                condition: None,
                group_by: None,
                having: None,
                qualify: None,
                ..
            } = &**select
            else {
                return None;
            };
            matches!(&items[..], [Item::Star { of: None, except, .. }] if except.is_empty()).then_some(table)
        }
        self.branches.iter().map(link).collect::<Option<_>>().filter(|_| self.with.is_empty())
    }
}

impl Table {
    fn summarise_into<'a>(&'a self, ctes: &mut Vec<&'a str>, summary: &mut QuerySummary) {
        match self {
            Table::Named(name) if ctes.contains(&&*name.text) => {}
            Table::Named(name) => summary.tables.push(name.clone()),
            Table::Nested(query) => query.summarise_into(ctes, summary),
            Table::Windowed(windowed) => windowed.table.summarise_into(ctes, summary),
            Table::Call(_, table) => table.summarise_into(ctes, summary),
        }
    }
}
