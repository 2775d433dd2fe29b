//! How users name a value in a row.

use headgate_data::event::{Event, Path};

/// The name of a column, or else a path such as `country.iso_code`. The name goes first, since the columns of a CSV
/// file may have dots and brackets in theirs.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Box<str>,
    /// `None` if the name is no path, or a path to itself.
    pub path: Option<Path>,
}

impl Field {
    pub fn new(name: &str) -> Field {
        Field { name: name.into(), path: Path::parse(name).ok().filter(|path| *path.name != *name) }
    }

    /// The JSON text of the field's value.
    pub fn of<'a>(&self, event: Event<'a>) -> Option<&'a [u8]> {
        event.field(&self.name).or_else(|| event.get(self.path.as_ref()?))
    }
}
