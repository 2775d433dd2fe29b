//! Resolves the names in a SELECT to the fields of its tables.
//!
//! With a join, the field `id` of the table `o` becomes the field `o.id` of the joined row, and that table's whole row
//! becomes `o.*`.

use super::cursor::Name;
use super::schema::{Extent, Schema};
use super::step::JoinKind;
use super::terms::descend;
use headgate_data::event::{Path, Step};
use headgate_model::expr::{Term, nearest, unknown};

pub(super) const WHOLE_ROW: &str = "*";

pub(super) struct FromTable {
    /// The name by which its fields may be qualified. In a join, every table has one.
    pub alias: Option<String>,
    pub schema: Schema,
    pub is_unnest: bool,
}

#[derive(Default)]
pub(super) struct Names {
    /// In a join, the tables that are in scope so far.
    pub tables: Vec<FromTable>,
    pub is_join: bool,
    /// The names of USING, each with the value that it stands for.
    pub shared: Vec<(String, Term)>,
}

impl FromTable {
    pub fn joined_name(&self, field: &str) -> String {
        format!("{}.{field}", self.alias.as_deref().unwrap_or_default())
    }

    pub fn joined_field(&self, field: &str) -> Term {
        Term::Field(Path::field(&self.joined_name(field)))
    }

    /// Refuses a name that the table cannot have, and warns of one that it likely lacks.
    fn check(&self, name: &str, aliases: &[&str], warnings: &mut Vec<String>) -> Result<(), String> {
        let own = || self.schema.columns.keys().map(String::as_str);
        let known = || own().chain(aliases.iter().copied());
        let is_misspelt =
            || nearest(name, own()).is_some_and(|meant| strsim::osa_distance(name, meant) == 1 && name.len() > 3);
        match self.schema.extent {
            _ if known().any(|known| known == name) => {}
            Extent::Closed => return Err(unknown("column", name, known())),
            Extent::Open if !is_misspelt() => {}
            _ => warnings
                .push(format!("{} (it is NULL unless an event has such a field)", unknown("column", name, own()))),
        }
        Ok(())
    }
}

impl Names {
    /// The names that an expression can have as a bare field, unless a table may have any.
    pub fn listed(&self) -> Option<Vec<&str>> {
        if self.is_join { Some(Vec::new()) } else { self.tables.first()?.schema.names() }
    }

    /// The table and the field that a field of the joined row stands for.
    pub fn split<'a>(&self, joined_name: &'a str) -> Option<(usize, &'a str)> {
        let (alias, field) = joined_name.split_once('.')?;
        Some((self.position(alias)?, field))
    }

    pub fn position(&self, alias: &str) -> Option<usize> {
        self.tables.iter().position(|table| table.alias.as_deref() == Some(alias))
    }

    /// What a name stands for. One of `aliases` that is no table's field stays as it is.
    pub fn resolve(&self, path: &Path, aliases: &[&str], warnings: &mut Vec<String>) -> Result<Term, String> {
        let qualified = match (self.position(&path.name), path.steps.split_first()) {
            (Some(table), Some((Step::Key(field), rest))) => Some((&self.tables[table], &**field, rest)),
            _ => None,
        };
        if !self.is_join {
            let (table, field, steps) = qualified.unwrap_or((&self.tables[0], &path.name, &path.steps));
            table.check(field, aliases, warnings)?;
            return Ok(descend(Term::Field(Path::field(field)), steps));
        }
        // In `UNNEST(items) AS item(item)`, `item.price` is inside the column.
        let is_column = |table: &FromTable| table.is_unnest && table.schema.columns.contains_key(&*path.name);
        if let Some((table, field, steps)) =
            qualified.filter(|(table, field, _)| !is_column(table) || **field == *path.name)
        {
            table.check(field, &[], warnings)?;
            return Ok(descend(table.joined_field(field), steps));
        }
        match self.unqualified(&path.name) {
            Err(_) if aliases.contains(&&*path.name) && path.steps.is_empty() => Ok(Term::Field(path.clone())),
            term => Ok(descend(term?, &path.steps)),
        }
    }

    pub fn unqualified(&self, name: &str) -> Result<Term, String> {
        if let Some((_, term)) = self.shared.iter().rfind(|(shared, _)| shared == name) {
            return Ok(term.clone());
        }
        let owners: Vec<_> = self.tables.iter().filter(|table| table.schema.columns.contains_key(name)).collect();
        let mut real = self.tables.iter().filter(|table| !table.is_unnest);
        let spellings = |tables: Vec<&FromTable>| {
            tables.iter().map(|table| format!("`{}`", table.joined_name(name))).collect::<Vec<_>>().join(" or ")
        };
        match (&owners[..], self.position(name).map(|table| &self.tables[table])) {
            ([owner], _) => Ok(owner.joined_field(name)),
            ([], Some(table)) if table.is_unnest && table.schema.columns.is_empty() => {
                Ok(table.joined_field(WHOLE_ROW))
            }
            // Beside UNNEST there is only one table that can have the field.
            ([], _)
                if let (Some(only), None) = (real.next(), real.next())
                    && self.tables.iter().skip(1).all(|it| it.is_unnest) =>
            {
                only.check(name, &[], &mut Vec::new()).map(|()| only.joined_field(name))
            }
            ([], _) => {
                let open: Vec<_> = self.tables.iter().filter(|table| table.schema.extent != Extent::Closed).collect();
                if open.is_empty() {
                    let known = self.tables.iter().flat_map(|table| table.schema.columns.keys());
                    return Err(unknown("column", name, known.map(String::as_str)));
                }
                Err(format!("no side of the join declares `{name}`; write {}", spellings(open)))
            }
            _ => Err(format!("more than one side of the join has `{name}`; write {}", spellings(owners))),
        }
    }

    /// Makes a name of USING stand for both sides' column, and returns those two. The right side is the last table.
    pub fn share(&mut self, name: &Name, kind: JoinKind) -> Result<[Term; 2], String> {
        let right = self.tables.pop().ok_or("USING needs two tables")?;
        let left = match &self.tables[..] {
            [only] => only.check(&name.text, &[], &mut Vec::new()).map(|()| only.joined_field(&name.text)),
            _ => self.unqualified(&name.text),
        };
        let own = right.check(&name.text, &[], &mut Vec::new()).map(|()| right.joined_field(&name.text));
        self.tables.push(right);
        let (left, own) = (left?, own?);
        let value = match kind {
            JoinKind::Inner | JoinKind::Left => left.clone(),
            JoinKind::Right => own.clone(),
            JoinKind::Full => Term::Coalesce(vec![left.clone(), own.clone()]),
        };
        self.shared.push((name.text.clone(), value));
        Ok([left, own])
    }
}
