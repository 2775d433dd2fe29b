//! The table that the options name, and its columns as the server's catalog has them.

use indexmap::IndexMap;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Row};

/// A domain is described by the type that it is made from.
const COLUMNS_QUERY: &str = "
    SELECT a.attname::text, pg_catalog.format_type(a.atttypid, a.atttypmod),
           CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END,
           a.attgenerated <> '', a.attidentity = 'a',
           a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL
    FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = $1::pg_catalog.regclass AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

/// The options `table`, `columns` and `key`.
pub(super) struct Target {
    /// Quoted for SQL.
    pub name: String,
    pub columns: Option<Vec<String>>,
    /// Empty for plain inserts.
    pub key: Vec<String>,
}

/// The types for which the server would read some JSON values differently from the rest of Headgate, or not at all.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    None,
    Integer,
    Timestamp,
    Date,
}

pub(super) struct Column {
    /// Quoted for SQL.
    pub name: String,
    pub sql_type: String,
    pub conversion: Conversion,
    pub is_key: bool,
    pub is_generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`, which an insert can override and an update cannot.
    pub is_identity: bool,
}

pub(super) struct Table {
    /// The columns that events fill, by the name of their field.
    pub columns: IndexMap<String, Column, foldhash::fast::RandomState>,
    /// The quoted name of each column that a new row must be given, and its place in `columns` if it has one.
    pub required: Vec<(String, Option<usize>)>,
}

impl Target {
    pub async fn read_catalog(&self, client: &Client) -> Result<Vec<Row>, Error> {
        client.query_typed(COLUMNS_QUERY, &[(&self.name, Type::TEXT)]).await
    }

    /// An error means that the options do not fit the table.
    pub fn table(&self, catalog: &[Row]) -> Result<Table, String> {
        let mut table = Table { columns: IndexMap::default(), required: Vec::new() };
        let read = |row: &Row| -> Result<(String, Column, bool), Error> {
            let name: String = row.try_get(0)?;
            let column = Column {
                name: quote(&name),
                sql_type: row.try_get(1)?,
                conversion: conversion_for(row.try_get(2)?),
                is_key: self.key.contains(&name),
                is_generated: row.try_get(3)?,
                is_identity: row.try_get(4)?,
            };
            Ok((name, column, row.try_get(5)?))
        };
        for row in catalog {
            let (name, column, is_required) = read(row).map_err(|error| error.to_string())?;
            let is_filled = match &self.columns {
                _ if column.is_key => true,
                _ if column.is_generated => false,
                Some(listed) => listed.contains(&name),
                None => !column.is_identity,
            };
            if is_required {
                table.required.push((column.name.clone(), is_filled.then_some(table.columns.len())));
            }
            if is_filled {
                table.columns.insert(name, column);
            }
        }
        match self.key.iter().chain(self.columns.iter().flatten()).find(|name| !table.columns.contains_key(*name)) {
            Some(name) => Err(format!("the table {} has no column {} that can be written", self.name, quote(name))),
            None => Ok(table),
        }
    }
}

fn conversion_for(type_id: u32) -> Conversion {
    match Type::from_oid(type_id) {
        Some(Type::INT2 | Type::INT4 | Type::INT8) => Conversion::Integer,
        Some(Type::TIMESTAMP | Type::TIMESTAMPTZ) => Conversion::Timestamp,
        Some(Type::DATE) => Conversion::Date,
        _ => Conversion::None,
    }
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes `table` or `schema.table` for SQL. A part that is in double quotes already may hold dots.
/// Returns the schema with its dot, if there is one, and the table.
pub(super) fn quote_table_name(written: &str) -> Result<(String, String), &'static str> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut letters = written.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(letter),
        }
    }
    parts.push(part);
    if is_quoted || parts.len() > 2 || parts.iter().any(|part| part.is_empty() || part.contains('\0')) {
        return Err("must be `table` or `schema.table`, with double quotes around a name that holds a dot");
    }
    let table = quote(&parts.pop().unwrap_or_default());
    Ok((parts.first().map(|schema| quote(schema) + ".").unwrap_or_default(), table))
}
