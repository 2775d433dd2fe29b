//! Where one message ends and the next begins.

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::codec::{self, Codec, Encoder};
use headgate_data::event::Event;
use headgate_model::node::Invalid;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Framing {
    /// Each line.
    #[default]
    Newline,
    /// Each datagram, or all that a connection carries.
    Message,
    /// After its length, as four bytes with the highest first.
    Length,
    /// After its length in digits and a space, as in syslog over TCP. A source also takes syslog lines with no length.
    OctetCount,
}

impl Framing {
    /// The framing that the option names, or else the one that suits the codec.
    pub fn choose(option: Option<Framing>, codec: Codec) -> Result<Framing, Invalid> {
        match (option, codec.framing()) {
            (Some(Framing::Newline), own) if !own.has_lines() => {
                Err(Invalid::new("framing", "this codec's records are not lines"))
            }
            (None, codec::Framing::LengthPrefixed) => Ok(Framing::Length),
            (None, codec::Framing::Whole) => Ok(Framing::Message),
            _ => Ok(option.unwrap_or_default()),
        }
    }

    /// Appends an event with its frame, or nothing on an error.
    pub fn write(self, encoder: &mut Encoder, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        if self == Framing::Newline {
            encoder.record(event, out)?;
            out.push(b'\n');
        } else {
            encoder.message(event, out)?;
        }
        let length = out.len() - start;
        let mut digits = itoa::Buffer::new();
        match self {
            Framing::Length => drop(out.splice(start..start, (length as u32).to_be_bytes())),
            Framing::OctetCount => drop(out.splice(start..start, digits.format(length).bytes().chain(*b" "))),
            Framing::Newline | Framing::Message => {}
        }
        Ok(())
    }
}
