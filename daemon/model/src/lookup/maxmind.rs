//! A MaxMind database, whose records are read as JSON.

use std::cell::Cell;
use std::fmt;
use std::net::IpAddr;

use base64::Engine as _;
use maxminddb::{MaxMindDbError, PathElement, Reader};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::field::Field;
use headgate_data::event::{Step, json};

/// A field with a longer path is never found. MaxMind's own records are four levels deep.
const MAX_STEPS: usize = 16;

/// The file is read into memory, since a mapped file that is overwritten would crash the process.
pub struct MaxMind {
    reader: Reader<Vec<u8>>,
    size: usize,
}

impl MaxMind {
    pub fn new(bytes: Vec<u8>) -> Result<MaxMind, String> {
        let size = bytes.len();
        let reader = Reader::from_source(bytes).map_err(|error| format!("not a whole MaxMind database: {error}"))?;
        Ok(MaxMind { reader, size })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Appends the address's record, or one field of it. Appends nothing if there is none.
    pub fn write_json(&self, address: IpAddr, field: Option<&Field>, out: &mut Vec<u8>) -> Result<(), String> {
        let address = address.to_canonical();
        if address.is_ipv6() && self.reader.metadata().ip_version == 4 {
            return Ok(());
        }
        let (name, deeper) = match field {
            None => (None, &[][..]),
            Some(Field { path: Some(path), .. }) => (Some(&*path.name), &path.steps[..]),
            Some(Field { name, .. }) => (Some(&**name), &[][..]),
        };
        let count = usize::from(name.is_some()) + deeper.len();
        let steps: [_; MAX_STEPS] = std::array::from_fn(|at| match at.checked_sub(1).and_then(|at| deeper.get(at)) {
            None => PathElement::Key(name.unwrap_or_default()),
            Some(Step::Key(name)) => PathElement::Key(name),
            Some(Step::Index(index)) => PathElement::Index(*index),
        });
        let Some(steps) = steps.get(..count) else { return Ok(()) };
        let start = out.len();
        OUTPUT.set(std::mem::take(out));
        let written = self.reader.lookup(address).and_then(|found| found.decode_path::<Written>(steps));
        *out = OUTPUT.take();
        match written {
            Ok(_) => Ok(()),
            // The path leads into a value that has no such parts.
            Err(MaxMindDbError::Decoding { .. }) if out.len() == start => Ok(()),
            Err(error) => Err(format!("the MaxMind database is damaged: {error}")),
        }
    }
}

thread_local! {
    /// Where [`Written`] writes. The library takes no seed, through which a buffer could be lent to it.
    static OUTPUT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A value that has been appended to [`OUTPUT`].
struct Written;

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Written, D::Error> {
        let mut out = OUTPUT.take();
        let written = value.deserialize_any(JsonWriter(&mut out));
        OUTPUT.set(out);
        written.map(|()| Written)
    }
}

struct JsonWriter<'a>(&'a mut Vec<u8>);

impl JsonWriter<'_> {
    fn write<E>(self, value: impl serde::Serialize) -> Result<(), E> {
        json::write_value(self.0, &value);
        Ok(())
    }

    /// Ends an object or a list, each of whose members has a comma behind it.
    fn close(self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for JsonWriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonWriter<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.write(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<(), E> {
        self.write(value)
    }

    fn visit_f32<E: de::Error>(self, value: f32) -> Result<(), E> {
        self.write(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.write(value)
    }

    fn visit_bytes<E: de::Error>(self, value: &[u8]) -> Result<(), E> {
        self.write(base64::engine::general_purpose::STANDARD.encode(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while items.next_element_seed(JsonWriter(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while let Some(name) = members.next_key::<&str>()? {
            json::write_string(self.0, name);
            self.0.push(b':');
            members.next_value_seed(JsonWriter(self.0))?;
            self.0.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}
