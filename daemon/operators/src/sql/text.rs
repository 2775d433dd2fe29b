//! Names and values as SQL text.

use headgate_model::vars::{Shape, Tree};

/// Words that end an expression or begin a clause, so that a name spelt like one needs quotes.
pub(super) const RESERVED: [&str; 44] = [
    "ALL",
    "AS",
    "CASE",
    "CROSS",
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "ISNULL",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "NOTNULL",
    "DISTINCT",
    "EXCEPT",
    "FALSE",
    "FETCH",
    "FOR",
    "FROM",
    "FULL",
    "GROUP",
    "HAVING",
    "INNER",
    "INTERSECT",
    "INTO",
    "JOIN",
    "LATERAL",
    "LEFT",
    "LIMIT",
    "MATCH_RECOGNIZE",
    "NATURAL",
    "NOT",
    "NULL",
    "OFFSET",
    "ON",
    "ORDER",
    "QUALIFY",
    "RIGHT",
    "SELECT",
    "TABLE",
    "TRUE",
    "UNION",
    "VALUES",
    "WHERE",
    "WINDOW",
    "WITH",
];

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn interval(length: std::time::Duration) -> String {
    format!("INTERVAL '{}' MILLISECOND", length.as_micros() as f64 / 1e3)
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name, in quotes only if it needs them.
pub fn name(name: &str) -> String {
    let is_plain =
        headgate_model::expr::is_variable_name(name) && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name));
    if is_plain { name.into() } else { quoted(name) }
}

/// An option's value, as a `.sql` file spells it.
pub fn value(tree: &Tree) -> String {
    match &tree.shape {
        Shape::Null => "NULL".into(),
        Shape::Bool(flag) => flag.to_string().to_uppercase(),
        Shape::Number(digits) => digits.clone(),
        Shape::Text(text) => string(text),
        Shape::List(items) => format!("ARRAY[{}]", items.iter().map(value).collect::<Vec<_>>().join(", ")),
        Shape::Map(entries) => {
            format!("({})", entries.iter().map(|entry| option(&entry.key, &entry.value)).collect::<Vec<_>>().join(", "))
        }
    }
}

pub fn option(key: &str, tree: &Tree) -> String {
    format!("{} = {}", string(key), value(tree))
}

/// ` WITH (…)`, or nothing if there are no options.
pub fn with(options: impl IntoIterator<Item = String>) -> String {
    let options: Vec<_> = options.into_iter().collect();
    match &options[..] {
        [] => String::new(),
        [only] if !only.contains('\n') => format!(" WITH ({only})"),
        _ => format!(" WITH (\n  {}\n)", options.join(",\n  ")),
    }
}
