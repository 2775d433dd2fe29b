//! Lowers the SELECT list, and the ORDER BY that refers to it.

use std::collections::{BTreeMap, HashSet};

use sqlparser::ast::Expr;

use super::cursor::{Name, Parsed, refuse};
use super::grouping::Columns;
use super::lowering::Lowering;
use super::names::{FromTable, Names, WHOLE_ROW};
use super::step::{Projection, Sort, Spread, SqlExpr};
use super::syntax::{Item, OrderKey};
use headgate_data::event::Path;
use headgate_model::expr::unknown;

#[derive(Default)]
pub(super) struct SelectList {
    /// For a `*` whose columns are not known: the fields that it leaves out.
    pub except: Option<Vec<Path>>,
    pub spread: Vec<Spread>,
    pub columns: Columns,
}

/// What a `*` stands for: its tables' columns, and the whole rows of those whose columns are not known.
fn starred(names: &Names, of: Option<&Name>) -> Parsed<Vec<Spread>> {
    let tables: Vec<&FromTable> = match of.map(|of| (of, names.position(&of.text))) {
        None => names.tables.iter().collect(),
        Some((_, Some(table))) => vec![&names.tables[table]],
        Some((of, None)) => {
            return refuse(of.at, format!("`{}.*` is not supported, since that is not the table's name", of.text));
        }
    };
    let column = |name: &str, term| Spread::Column(Path::field(name), SqlExpr { term, text: name.into() });
    let shared = names.shared.iter().rev().filter(|_| of.is_none());
    let shared = shared.filter(|_| tables.iter().all(|table| table.schema.names().is_some()));
    let mut parts: Vec<_> = shared.map(|(name, term)| column(name, term.clone())).collect();
    for table in &tables {
        let term = |name| if names.is_join { table.joined_field(name) } else { SqlExpr::field(name).term };
        match table.schema.names() {
            Some(own) => parts.extend(own.into_iter().map(|name| column(name, term(name)))),
            None => parts.push(Spread::Members(Path::field(&table.joined_name(WHOLE_ROW)))),
        }
    }
    Ok(parts)
}

impl SelectList {
    /// A `*` is expanded if its tables' columns are known.
    pub fn new(items: &[Item], lowering: &mut Lowering) -> Parsed<SelectList> {
        let (mut list, mut has_star, mut replaceable) = (SelectList::default(), false, BTreeMap::new());
        for item in items {
            let (at, of, except) = match item {
                Item::Column(expression, name) => {
                    let column = (name.clone(), lowering.any(expression, &[])?);
                    match replaceable.remove(&name.text) {
                        Some(place) => list.columns[place] = column,
                        None => list.columns.push(column),
                    }
                    continue;
                }
                Item::Star { at, .. } if std::mem::replace(&mut has_star, true) && !lowering.names.is_join => {
                    return refuse(*at, "a SELECT takes one *");
                }
                Item::Star { at, of, except } => (*at, of, except),
            };
            let parts = starred(&lowering.names, of.as_ref())?;
            let known: Option<Vec<_>> = (parts.iter())
                .map(|part| if let Spread::Column(name, formula) = part { Some((&*name.name, formula)) } else { None })
                .collect();
            let Some(known) = known.filter(|_| list.except.is_none()) else {
                list.except.get_or_insert_default().extend(except.iter().map(|name| Path::field(&name.text)));
                list.spread.extend(parts.into_iter().filter(|_| lowering.names.is_join));
                continue;
            };
            if let Some(stray) = except.iter().find(|name| known.iter().all(|(known, _)| *known != name.text)) {
                return refuse(stray.at, unknown("column", &stray.text, known.iter().map(|(name, _)| *name)));
            }
            for (name, formula) in known.into_iter().filter(|(name, _)| except.iter().all(|it| it.text != *name)) {
                if list.columns.iter().all(|(listed, _)| listed.text != name) {
                    replaceable.insert(name.to_owned(), list.columns.len());
                    list.columns.push((Name { text: name.into(), at }, formula.clone()));
                }
            }
        }
        let mut seen = HashSet::new();
        match list.columns.iter().find(|(name, _)| !seen.insert(&name.text)) {
            Some((name, _)) => refuse(name.at, format!("two columns are called `{}`; rename one with AS", name.text)),
            None => Ok(list),
        }
    }

    pub fn aliases(&self) -> Vec<&str> {
        self.columns.iter().map(|(name, _)| &*name.text).collect()
    }

    /// Makes ORDER BY read the list's columns. What the list lacks is added to it, and the names of those are returned.
    pub fn sort_by(&mut self, order: &[OrderKey], lowering: &mut Lowering) -> Parsed<(Vec<Sort>, Vec<Path>)> {
        let (mut sorts, mut added, listed) = (Vec::new(), Vec::new(), self.columns.len());
        for key in order {
            let name = match listed_column(key, &self.aliases()[..listed], self.except.is_none())? {
                Some(name) => name,
                None => {
                    let formula = lowering.any(&key.by, &[])?;
                    let signature = formula.term.signature();
                    let same = self.columns.iter().find(|(_, own)| own.term.signature() == signature);
                    same.map(|(name, _)| name.text.clone()).unwrap_or_else(|| {
                        let text = format!("#order{}", added.len() + 1);
                        added.push(Path::field(&text));
                        self.columns.push((Name { text: text.clone(), at: key.by.at }, formula));
                        text
                    })
                }
            };
            sorts.push(key.sort(&name));
        }
        Ok((sorts, added))
    }

    pub fn into_projection(self) -> Projection {
        let columns = self.columns.into_iter().map(|(name, formula)| (Path::field(&name.text), formula)).collect();
        Projection { except: self.except, spread: self.spread, columns }
    }
}

/// The column that a key of ORDER BY names or numbers. Numbers count only if `columns` are all that there are.
pub(super) fn listed_column(key: &OrderKey, columns: &[&str], are_all: bool) -> Parsed<Option<String>> {
    match (&key.by.expr, key.by.text.parse::<usize>()) {
        (Expr::Identifier(name), _) => Ok(Some(name.value.clone()).filter(|name| columns.contains(&&**name))),
        (_, Ok(number)) => match number.checked_sub(1).and_then(|place| columns.get(place)).filter(|_| are_all) {
            Some(name) => Ok(Some((*name).into())),
            None => refuse(key.by.at, format!("the SELECT list has no column {number}")),
        },
        _ => Ok(None),
    }
}

impl OrderKey {
    pub(super) fn sort(&self, column: &str) -> Sort {
        let by = SqlExpr { text: self.by.text.clone(), ..SqlExpr::field(column) };
        Sort { by, descending: self.descending, nulls_first: self.nulls_first }
    }
}
