//! Works out a file's columns from a port's schema and from its events.

use super::names::Names;
use super::types::{ColumnType, Kinds};
use headgate_data::event::time::LastMinute;
use headgate_data::event::{Event, Form, json};

/// The most columns that are inferred. With the limit on a name, this bounds the memory of each open file.
const MAX_COLUMNS: usize = 500;
const MAX_NAME_LENGTH: usize = 128;

/// What is known so far about the columns of one file. Each top-level field is a column. The fields that get none go
/// into one further column as a JSON object, which only a file with such fields has.
#[derive(Clone, Default)]
pub struct Columns {
    names: Names,
    kinds: Vec<Kinds>,
    /// The type of each column in the port's schema. Without a schema this is empty.
    declared: Vec<Box<str>>,
    has_extra_fields: bool,
    minute: LastMinute,
}

impl Columns {
    /// Starts from the names and types of a port's schema. If there are none, the columns are inferred.
    pub fn declared<'a>(schema: impl IntoIterator<Item = (&'a str, &'a str)>) -> Columns {
        let mut columns = Columns::default();
        for (name, kind) in schema {
            columns.names.push(name);
            columns.kinds.push(Kinds::declared(kind));
            columns.declared.push(kind.into());
        }
        columns
    }

    /// Whether the declared types hold the event's values without loss. If an event that fails is observed anyway,
    /// its column gets a wider type.
    pub fn check(&self, event: Event) -> Result<(), String> {
        for (name, declared) in self.names.iter().zip(&self.declared) {
            let Some(value) = event.field(name) else { continue };
            let kinds = Kinds::declared(declared);
            let needed = kinds.with(value, true, &mut LastMinute::default()).column_type();
            if needed != kinds.column_type() && needed != ColumnType::TimestampNanos {
                let value = String::from_utf8_lossy(value);
                let value = json::excerpt(&value);
                return Err(format!("`{name}` is {value}, which a Parquet column of the type {declared} cannot hold"));
            }
        }
        Ok(())
    }

    /// Takes note of the fields that [`Event::write_json`] gives the event.
    #[inline]
    pub fn observe(&mut self, event: Event) {
        if event.form() == Form::Opaque {
            let mut text = Vec::new();
            event.write_json(&mut text);
            for (key, value) in json::members(&text) {
                self.observe_field(key, value);
            }
            return;
        }
        for (key, value) in event.raw_members() {
            self.observe_field(key, value);
        }
        if event.kind().label().is_some() {
            self.observe_field(b"@op", b"\"+I\"");
        }
    }

    #[inline]
    fn observe_field(&mut self, key: &[u8], value: &[u8]) {
        match self.names.find(key).or_else(|| self.add(key)) {
            Some(column) => {
                self.kinds[column] = self.kinds[column].with(value, !self.declared.is_empty(), &mut self.minute);
            }
            None => self.has_extra_fields = true,
        }
    }

    fn add(&mut self, key: &[u8]) -> Option<usize> {
        // A changelog would be meaningless without the kind of each row, which no schema declares.
        if key != b"@op" && (!self.declared.is_empty() || self.names.len() >= MAX_COLUMNS) {
            return None;
        }
        let name = json::unescape(key);
        if name.is_empty() || name.len() > MAX_NAME_LENGTH || name.contains('\0') {
            return None;
        }
        self.names.push(&name);
        self.kinds.push(Kinds::default());
        Some(self.kinds.len() - 1)
    }

    pub(super) fn names(&self) -> &Names {
        &self.names
    }

    pub(super) fn types(&self) -> impl Iterator<Item = ColumnType> {
        self.kinds.iter().map(|kinds| kinds.column_type())
    }

    /// The name of the column for the other fields, if the file needs one. Readers refuse a file with no column at all.
    pub(super) fn extra_name(&self) -> Option<String> {
        if !self.has_extra_fields && !self.kinds.is_empty() {
            return None;
        }
        let mut name = String::from("_extra");
        while self.names.contains(&name) {
            name.insert(0, '_');
        }
        Some(name)
    }
}
