//! Reads a file's schema as the shape of its events, with the older spellings of lists and maps.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::errors::Result;
use parquet::schema::types::Type;

use super::guard::unsupported;
use headgate_data::event::json;

pub(super) struct Node {
    /// The node is null in an entry whose definition level is below this.
    pub definition: i16,
    /// The columns under the node. Any of them shows whether it is null, and how long a list it is.
    pub columns: Range<usize>,
    pub shape: Shape,
}

pub(super) enum Shape {
    Value,
    Struct(Vec<Member>),
    /// Each further item has this repetition level.
    List(i16, Box<Node>),
    /// The same for pairs of a key and, unless the map is a set, a value.
    Map(i16, Box<Node>, Option<Box<Node>>),
}

pub(super) struct Member {
    /// The name as JSON, with its colon.
    pub key: Vec<u8>,
    pub node: Node,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
}

impl Levels {
    fn in_list(self) -> Levels {
        Levels { definition: self.definition + 1, repetition: self.repetition + 1 }
    }
}

/// The top-level fields. The caller has limited the schema's depth.
pub(super) fn members(root: &Type) -> Result<Vec<Member>> {
    Walk { next_column: 0 }.members(root, Levels::default())
}

struct Walk {
    next_column: usize,
}

fn is_repeated(field: &Type) -> bool {
    field.get_basic_info().repetition() == Repetition::REPEATED
}

impl Walk {
    fn members(&mut self, group: &Type, levels: Levels) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        for field in group.get_fields() {
            let mut key = Vec::new();
            json::write_string(&mut key, field.name());
            key.push(b':');
            members.push(Member { key, node: self.field(field, levels)? });
        }
        Ok(members)
    }

    /// `levels` are those of the field's parent.
    fn field(&mut self, field: &Type, levels: Levels) -> Result<Node> {
        match field.get_basic_info().repetition() {
            Repetition::REQUIRED => self.content(field, levels),
            Repetition::OPTIONAL => self.content(field, Levels { definition: levels.definition + 1, ..levels }),
            Repetition::REPEATED => {
                let item = self.content(field, levels.in_list())?;
                let columns = item.columns.clone();
                let shape = Shape::List(levels.in_list().repetition, Box::new(item));
                Ok(Node { definition: levels.definition, columns, shape })
            }
        }
    }

    /// One occurrence of a field, at these levels.
    fn content(&mut self, field: &Type, levels: Levels) -> Result<Node> {
        let first = self.next_column;
        let shape = if field.is_primitive() {
            self.next_column += 1;
            Shape::Value
        } else {
            self.group(field, levels)?
        };
        if self.next_column == first {
            return Err(unsupported(format!("the group `{}` has no fields", json::excerpt(field.name()))));
        }
        Ok(Node { definition: levels.definition, columns: first..self.next_column, shape })
    }

    fn group(&mut self, group: &Type, levels: Levels) -> Result<Shape> {
        let (logical, converted) = (group.get_basic_info().logical_type_ref(), group.get_basic_info().converted_type());
        let is_list = logical == Some(&LogicalType::List) || converted == ConvertedType::LIST;
        let is_map = logical == Some(&LogicalType::Map)
            || matches!(converted, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
        let inner = levels.in_list();
        if let [repeated] = group.get_fields()
            && is_repeated(repeated)
        {
            let fields = if repeated.is_group() { repeated.get_fields() } else { &[] };
            if is_list {
                // In the older spellings the repeated field is the item, and not a wrapper around it.
                let is_named_as_item =
                    repeated.name() == "array" || repeated.name() == format!("{}_tuple", group.name());
                let item = match fields {
                    [item] if !is_named_as_item && !is_repeated(item) => self.field(item, inner)?,
                    _ => self.content(repeated, inner)?,
                };
                return Ok(Shape::List(inner.repetition, Box::new(item)));
            } else if is_map && matches!(fields.len(), 1 | 2) {
                let key = Box::new(self.field(&fields[0], inner)?);
                let value = fields.get(1).map(|value| self.field(value, inner)).transpose()?;
                return Ok(Shape::Map(inner.repetition, key, value.map(Box::new)));
            }
        }
        self.members(group, levels).map(Shape::Struct)
    }
}
