//! Vector's functions for reading lookup tables: `get_enrichment_table_record` and `find_enrichment_table_records`.

use std::cell::RefCell;
use std::sync::Arc;

use vrl::prelude::*;

use super::limits;
use super::pins;
use super::values::{self, Reader};
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{json, words};
use headgate_model::lookup::{Cell, Field, MaxMind, Row, Rows, Table, Version, key};

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::required("table", kind::BYTES, "The name of the table."),
    Parameter::required("condition", kind::OBJECT, "The values that the row's fields must have."),
    Parameter::optional("select", kind::ARRAY, "The fields to return."),
    Parameter::optional("case_sensitive", kind::BOOLEAN, "Whether the case of text matters."),
    Parameter::optional("wildcard", kind::BYTES, "A cell that matches any value, if no row matches exactly."),
];

/// A scan looks at the script's deadline after this many rows.
const ROWS_PER_DEADLINE_CHECK: usize = 4_096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wanted {
    One,
    All,
}

#[derive(Clone, Debug)]
pub(super) struct Search {
    table: Arc<Table>,
    wanted: Wanted,
    condition: Box<dyn Expression>,
    select: Option<Box<dyn Expression>>,
    case_sensitive: Option<Box<dyn Expression>>,
    wildcard: Option<Box<dyn Expression>>,
}

/// What a condition asks of one field.
enum Test {
    IsNull,
    /// The value, as a key.
    Equals(Vec<u8>),
    Between(Micros, Micros),
}

struct Condition {
    tests: Vec<(Field, Test)>,
    is_case_sensitive: bool,
    /// Holds a cell as JSON, and as a key.
    scratch: RefCell<[Vec<u8>; 2]>,
}

impl Test {
    fn of(name: &str, value: &Value) -> Result<Test, String> {
        let bound = |name| Some(value.as_object()?.get(name)?.as_timestamp()?.timestamp_micros());
        let (from, to) = (bound("from"), bound("to"));
        if from.or(to).is_some() {
            return Ok(Test::Between(from.unwrap_or(Micros::MIN), to.unwrap_or(Micros::MAX)));
        }
        let (mut text, mut key) = (Vec::new(), Vec::new());
        values::write(value, None, 1, &mut text)?;
        match value {
            Value::Null => Ok(Test::IsNull),
            _ if key::push_json(&mut key, &text) => Ok(Test::Equals(key)),
            _ => Err(format!("the condition on `{name}` must be text, a number, or timestamps `from` and `to`")),
        }
    }
}

impl Condition {
    /// The key of the only row that can match, if the condition gives all of it.
    fn key(&self, table: &Table) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        for field in &table.key {
            match self.tests.iter().find(|(own, _)| own.name == field.name)? {
                (_, Test::Equals(part)) if self.is_case_sensitive => key.extend_from_slice(part),
                // No row has a key that is null, and none has this one either.
                (_, Test::IsNull) => return Some(Vec::new()),
                _ => return None,
            }
        }
        Some(key)
    }

    fn is_equal(&self, left: &[u8], right: &[u8]) -> bool {
        let lowercase = |key: &[u8]| String::from_utf8_lossy(key).to_lowercase();
        key::matches(left, right) || (!self.is_case_sensitive && lowercase(left) == lowercase(right))
    }

    fn holds(&self, row: Row, wildcard: Option<&[u8]>) -> bool {
        let [text, key] = &mut *self.scratch.borrow_mut();
        self.tests.iter().all(|(field, test)| {
            text.clear();
            key.clear();
            row.get(field).unwrap_or(Cell::Json(b"null")).write_json(text);
            match test {
                Test::IsNull => text == b"null",
                Test::Equals(value) => {
                    key::push_json(key, text)
                        && (self.is_equal(key, value) || wildcard.is_some_and(|any| self.is_equal(key, any)))
                }
                Test::Between(from, to) => json::string_body(text)
                    .and_then(words::plain_text)
                    .and_then(time::parse)
                    .is_some_and(|moment| (*from..=*to).contains(&moment)),
            }
        })
    }
}

impl Search {
    pub fn new(table: Arc<Table>, wanted: Wanted, arguments: &ArgumentList) -> Search {
        Search {
            table,
            wanted,
            condition: arguments.required("condition"),
            select: arguments.optional("select"),
            case_sensitive: arguments.optional("case_sensitive"),
            wildcard: arguments.optional("wildcard"),
        }
    }

    /// Reads every row. The result is in the order of the keys, since the table's own differs from run to run.
    fn scan<'a>(&self, rows: &'a Rows, holds: impl Fn(Row) -> bool) -> Result<Vec<Row<'a>>, ExpressionError> {
        let mut found = Vec::new();
        for (count, row) in rows.iter().enumerate() {
            if count % ROWS_PER_DEADLINE_CHECK == 0 {
                limits::check_deadline()?;
            }
            if holds(row) {
                found.push(row);
            }
            if self.wanted == Wanted::One && found.len() > 1 {
                break;
            }
        }
        found.sort_unstable_by(|left, right| key::order(left.key, right.key));
        Ok(found)
    }

    fn in_rows(
        &self,
        rows: &Rows,
        condition: &Condition,
        wildcard: Option<&[u8]>,
        select: Option<&[Field]>,
    ) -> Result<Vec<Value>, ExpressionError> {
        let mut found = match condition.key(&self.table) {
            Some(key) => Vec::from_iter(rows.find(&key).filter(|row| condition.holds(*row, None))),
            None => self.scan(rows, |row| condition.holds(row, None))?,
        };
        if found.is_empty() && wildcard.is_some() {
            found = self.scan(rows, |row| condition.holds(row, wildcard))?;
        }
        let (mut records, mut size) = (Vec::new(), 0);
        for row in found {
            let record = record(select, |field, out| {
                match field {
                    None => row.write_json(out),
                    Some(field) if let Some(cell) = row.get(field) => cell.write_json(out),
                    Some(_) => {}
                }
                Ok(())
            })?;
            if self.wanted == Wanted::All {
                size += limits::size(&record)?;
                limits::check_size(size)?;
            }
            records.push(record);
        }
        Ok(records)
    }
}

/// A row, or the selected fields of it. `write` appends the JSON of one field or of the whole row, if there is any.
fn record(
    select: Option<&[Field]>,
    write: impl Fn(Option<&Field>, &mut Vec<u8>) -> Result<(), String>,
) -> Result<Value, String> {
    let (reader, mut text) = (Reader::default(), Vec::new());
    let Some(select) = select else { return write(None, &mut text).map(|()| reader.read(&text)) };
    let mut members = ObjectMap::new();
    for field in select {
        text.clear();
        write(Some(field), &mut text)?;
        if !text.is_empty() {
            members.insert((*field.name).into(), reader.read(&text));
        }
    }
    Ok(Value::Object(members))
}

/// As in Vector, the condition's one field may have any name, and `select` takes paths and keeps their nesting.
fn in_database(database: &MaxMind, condition: &ObjectMap, select: Option<&[Field]>) -> Result<Vec<Value>, String> {
    let Some(address) = condition.values().next().filter(|_| condition.len() == 1) else {
        return Err("only one condition is allowed, and it gives the IP address".into());
    };
    let address = address.to_str_lossy().and_then(|text| text.parse().ok()).ok_or("invalid address")?;
    let mut whole = record(None, |_, out| database.write_json(address, None, out))?;
    if !whole.is_object() {
        return Ok(Vec::new());
    }
    let Some(select) = select else { return Ok(vec![whole]) };
    let mut selected = Value::Object(ObjectMap::new());
    for field in select {
        let path = vrl::path::parse_value_path(&field.name).map_err(|error| error.to_string())?;
        selected.insert(&path, whole.remove(&path, false).unwrap_or(Value::Null));
    }
    Ok(vec![selected])
}

impl FunctionExpression for Search {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let values = self.condition.resolve(context)?.try_object()?;
        let mut optional = |argument: &Option<Box<dyn Expression>>| {
            argument.as_ref().map(|argument| argument.resolve(context)).transpose()
        };
        let field = |name: &Value| name.to_str_lossy().map(|name| Field::new(&name)).ok_or("`select` takes names");
        let select = match optional(&self.select)? {
            Some(names) => Some(names.try_array()?.iter().map(field).collect::<Result<Vec<_>, _>>()?),
            None => None,
        };
        let is_case_sensitive = optional(&self.case_sensitive)?.map_or(Ok(true), Value::try_boolean)?;
        let wildcard = optional(&self.wildcard)?.map(|wildcard| {
            let mut key = Vec::new();
            key::push_text(&mut key, &wildcard.to_str_lossy().unwrap_or_default());
            key
        });
        let mut found = pins::with_version(&self.table, |version| match version {
            Version::MaxMind(database) => Ok(in_database(database, &values, select.as_deref())?),
            Version::Rows(rows) => {
                let test = |(name, value): (&KeyString, _)| Ok((Field::new(name), Test::of(name, value)?));
                let tests = values.iter().map(test).collect::<Result<_, String>>()?;
                let condition = Condition { tests, is_case_sensitive, scratch: RefCell::default() };
                self.in_rows(rows, &condition, wildcard.as_deref(), select.as_deref())
            }
        })?;
        match self.wanted {
            Wanted::All => Ok(Value::Array(found)),
            Wanted::One if found.len() > 1 => Err("more than one row found".into()),
            Wanted::One => found.pop().ok_or_else(|| "no rows found".into()),
        }
    }

    fn type_def(&self, _: &TypeState) -> TypeDef {
        match self.wanted {
            Wanted::One => TypeDef::object(Collection::any()).fallible(),
            Wanted::All => TypeDef::array(Collection::from_unknown(Kind::any_object())).fallible(),
        }
    }
}
