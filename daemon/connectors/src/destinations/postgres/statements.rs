//! The SQL for a group of rows. Only quoted names go into its text, and the rows are its one parameter.

use super::changes::Shape;
use super::table::{Column, Table};

pub(super) fn statement(name: &str, table: &Table, shape: &Shape) -> String {
    // Lists the shape's columns that pass a test. Each is written from the column and the name of its field in `r`.
    let list = |is_listed: fn(&Column) -> bool, separator: &str, write: fn(&Column, &str) -> String| {
        let columns = shape.columns.iter().map(|&place| (&table.columns[place], format!("\"{place}\"")));
        let listed = columns.filter(|(column, _)| is_listed(column));
        listed.map(|(column, field)| write(column, &field)).collect::<Vec<_>>().join(separator)
    };
    let is_key = |column: &Column| column.is_key;
    let is_inserted = |column: &Column| !column.is_generated;
    let is_updated = |column: &Column| !column.is_key && !column.is_identity;

    let fields = list(|_| true, ", ", |column, field| format!("{field} {}", column.sql_type));
    let rows = format!("pg_catalog.json_to_recordset($1::pg_catalog.json) AS r({fields})");
    let same_key = list(is_key, " AND ", |column, field| format!("t.{} = r.{field}", column.name));
    if shape.deletes {
        return format!("DELETE FROM {name} AS t USING {rows} WHERE {same_key}");
    }
    let mut names = list(is_inserted, ", ", |column, _| column.name.clone());
    let mut values = list(is_inserted, ", ", |_, field| format!("r.{field}"));
    let key = list(is_key, ", ", |column, _| column.name.clone());
    let (mut join, mut on_conflict) = (String::new(), String::new());
    if !key.is_empty() {
        let updates = list(is_updated, ", ", |column, _| format!("{0} = excluded.{0}", column.name));
        let action = if updates.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {updates}") };
        on_conflict = format!(" ON CONFLICT ({key}) DO {action}");
        // The server checks NOT NULL before it looks for a conflict, so such columns are taken from the present row.
        for (column, place) in &table.required {
            if !place.is_some_and(|place| shape.columns.contains(&place)) {
                names += &format!(", {column}");
                values += &format!(", t.{column}");
                join = format!(" LEFT JOIN {name} AS t ON {same_key}");
            }
        }
    }
    format!(
        "INSERT INTO {name} AS target ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {rows}{join}{on_conflict}"
    )
}
