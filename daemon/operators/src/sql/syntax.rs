//! The syntax tree of a query. It represents only the clauses that Headgate can run.

use sqlparser::ast::{AccessExpr, Expr};

use super::cursor::{Name, SourceExpr};
use super::step::{JoinKind, WindowKind};

pub(super) struct Query {
    pub with: Vec<(Name, Query)>,
    /// Joined by UNION ALL.
    pub branches: Vec<Branch>,
    /// How many of the first branches are joined by UNION, and so lose their repeats.
    pub distinct_branches: usize,
    pub ending: Option<Ending>,
}

/// ORDER BY, LIMIT and OFFSET, of which at least one is written.
pub(super) struct Ending {
    pub at: usize,
    pub order: Vec<OrderKey>,
    pub limit: Option<SourceExpr>,
    pub offset: Option<SourceExpr>,
}

pub(super) struct OrderKey {
    pub by: SourceExpr,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(super) enum Branch {
    Select(Box<Select>),
    Nested(usize, Box<Query>),
}

pub(super) struct Select {
    pub at: usize,
    pub is_distinct: bool,
    pub items: Vec<Item>,
    pub from: Table,
    pub alias: Option<Name>,
    pub joins: Vec<Join>,
    pub condition: Option<SourceExpr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<SourceExpr>,
    pub qualify: Option<SourceExpr>,
}

/// A table that is joined to those before it.
pub(super) struct Join {
    pub at: usize,
    pub kind: JoinKind,
    pub table: Joined,
    pub alias: Option<Name>,
    pub condition: Option<SourceExpr>,
    pub using: Vec<Name>,
}

pub(super) enum Joined {
    Table(Table),
    /// `FOR SYSTEM_TIME AS OF`.
    Lookup(Name),
    /// `columns` name the item, and with `WITH ORDINALITY` its number.
    Unnest {
        list: Box<SourceExpr>,
        columns: Vec<Name>,
    },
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
    Nested(Box<Query>),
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
struct Summary {
    tables: Vec<Name>,
    may_have_watermark: bool,
}

impl Select {
    fn may_have_watermark(&self) -> bool {
        let columns =
            self.items.iter().filter_map(|item| if let Item::Column(it, _) = item { Some(&**it) } else { None });
        (matches!(self.from, Table::Windowed(_)) && self.group_by.is_some())
            || self.joins.iter().any(|join| matches!(join.table, Joined::Table(_)))
            || columns.chain(&self.qualify).any(|it| it.text.to_uppercase().replace(' ', "").contains(")OVER("))
    }
}

impl Query {
    /// The nodes and ports that the query reads.
    pub fn tables(&self) -> Vec<Name> {
        self.summary().tables
    }

    /// Whether the query has a clause that can go by event time. Only its plan shows whether it does.
    pub fn may_have_watermark(&self) -> bool {
        self.summary().may_have_watermark
    }

    fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        self.summarise_into(&mut Vec::new(), &mut summary);
        summary
    }

    fn summarise_into<'a>(&'a self, ctes: &mut Vec<&'a str>, summary: &mut Summary) {
        let outer = ctes.len();
        for (name, query) in &self.with {
            query.summarise_into(ctes, summary);
            ctes.push(&name.text);
        }
        for branch in &self.branches {
            match branch {
                Branch::Nested(_, query) => query.summarise_into(ctes, summary),
                Branch::Select(select) => {
                    summary.may_have_watermark |= select.may_have_watermark();
                    select.from.summarise_into(ctes, summary);
                    for join in &select.joins {
                        if let Joined::Table(table) = &join.table {
                            table.summarise_into(ctes, summary);
                        }
                    }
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
            ([Item::Star { except, .. }], Table::Named(table)) if except.is_empty() && select.joins.is_empty() => {
                Some(table)
            }
            _ => None,
        }
    }

    /// The tables of `SELECT * FROM t`, or of a union of such.
    pub fn as_links(&self) -> Option<Vec<&Name>> {
        fn link(branch: &Branch) -> Option<&Name> {
            let Branch::Select(select) = branch else { return None };
            let Select {
                is_distinct: false,
                items,
                joins,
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
            matches!(&items[..], [Item::Star { of: None, except, .. }] if except.is_empty() && joins.is_empty())
                .then_some(table)
        }
        let is_plain = self.with.is_empty() && self.distinct_branches == 0 && self.ending.is_none();
        self.branches.iter().map(link).collect::<Option<_>>().filter(|_| is_plain)
    }
}

impl Table {
    fn summarise_into<'a>(&'a self, ctes: &mut Vec<&'a str>, summary: &mut Summary) {
        match self {
            Table::Named(name) if ctes.contains(&&*name.text) => {}
            Table::Named(name) => summary.tables.push(name.clone()),
            Table::Nested(query) => query.summarise_into(ctes, summary),
            Table::Windowed(windowed) => windowed.table.summarise_into(ctes, summary),
            Table::Call(_, table) => table.summarise_into(ctes, summary),
        }
    }
}
