//! The terms in which `schema` describes a message.

use super::scalar::Scalar;

/// How deeply the lists and maps of one attribute or body may nest.
pub(super) const MAX_NESTING: usize = 32;

pub(super) struct Message {
    pub name: &'static str,
    /// In the order that they have in an event.
    pub fields: &'static [Field],
    /// The fields that lead down to records. A *record* is a log record, a span or a data point.
    pub children: &'static [Child],
}

pub(super) struct Field {
    pub number: u8,
    pub protocol_name: &'static str,
    /// The name in an event.
    pub name: &'static str,
    pub kind: Kind,
    pub is_list: bool,
    pub presence: Presence,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    /// Base64 in JSON.
    Bytes,
    /// This many bytes, which are hex in JSON.
    Id(usize),
    Number(Scalar),
    /// An `AnyValue`, which an event has as plain JSON.
    Value,
    /// A list of `KeyValue`, which an event has as one object.
    Attributes,
    Nested(&'static Message),
    /// A message whose fields stand at the top of an event.
    Flattened(&'static Message),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// An event lacks the field if it is zero or empty.
    UnlessEmpty,
    Always,
    /// The protocol tells zero from absent, and so does an event.
    Optional,
    /// The same, and the field with this number is the alternative. An event has one name for both.
    Or(u8),
}

pub(super) struct Child {
    pub number: u8,
    pub protocol_name: &'static str,
    pub message: &'static Message,
    /// The child is one of several that exclude each other, and the event's `type` names it. Otherwise it is a list.
    pub is_variant: bool,
}

pub(super) const fn field(number: u8, name: &'static str, kind: Kind) -> Field {
    Field { number, protocol_name: name, name, kind, is_list: false, presence: Presence::UnlessEmpty }
}

pub(super) const fn number(number: u8, name: &'static str, scalar: Scalar) -> Field {
    field(number, name, Kind::Number(scalar))
}

pub(super) const fn attributes(number: u8) -> Field {
    field(number, "attributes", Kind::Attributes).always()
}

pub(super) const fn list(number: u8, protocol_name: &'static str, message: &'static Message) -> Child {
    Child { number, protocol_name, message, is_variant: false }
}

pub(super) const fn variant(number: u8, protocol_name: &'static str, message: &'static Message) -> Child {
    Child { number, protocol_name, message, is_variant: true }
}

impl Field {
    pub const fn named(self, name: &'static str) -> Field {
        Field { name, ..self }
    }

    pub const fn list(self) -> Field {
        Field { is_list: true, ..self }
    }

    pub const fn always(self) -> Field {
        Field { presence: Presence::Always, ..self }
    }

    pub const fn optional(self) -> Field {
        Field { presence: Presence::Optional, ..self }
    }

    pub const fn or(self, other: u8) -> Field {
        Field { presence: Presence::Or(other), ..self }
    }

    /// Whether a value that is zero or empty differs from none.
    pub fn keeps_empty(&self) -> bool {
        self.is_list || matches!(self.presence, Presence::Optional | Presence::Or(_))
    }
}

impl Message {
    /// A bit for the number of each field and child.
    pub fn numbers(&self) -> u32 {
        let numbers =
            self.fields.iter().map(|field| field.number).chain(self.children.iter().map(|child| child.number));
        numbers.fold(0, |bits, number| bits | 1 << number)
    }
}
