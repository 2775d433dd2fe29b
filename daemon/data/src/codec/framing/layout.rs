//! Tells from the start of an input how its records are laid out.

use serde::de::IgnoredAny;

use crate::codec::records::Input;

/// The start of an input, without its byte-order mark and leading white space.
#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    pub text: &'a [u8],
    pub input: Input,
    /// So much has come that the reader will wait for no more.
    pub is_at_limit: bool,
}

impl Start<'_> {
    fn is_final(self) -> bool {
        self.is_at_limit || (self.input == Input::Ended && !self.text.is_empty())
    }

    fn first_line_length(self) -> usize {
        memchr::memchr2(b'\n', b'\r', self.text).unwrap_or(self.text.len())
    }

    /// Whether the first line ends in a lone carriage return. `None` until that is known.
    pub fn ends_in_lone_return(self) -> Option<bool> {
        let after_returns = self.text[self.first_line_length()..].iter().find(|&&byte| byte != b'\r');
        after_returns.map(|&byte| byte != b'\n').or(self.is_final().then_some(false))
    }

    /// Whether JSON must be framed by its brackets, as opposed to by lines. `None` until that is known.
    pub fn is_json_document(self) -> Option<bool> {
        let is_line_whole = self.ends_in_lone_return().is_some();
        match self.text.split_first() {
            Some((b'[', items)) if items.trim_ascii_start().starts_with(b"{") => Some(true),
            // A log line such as `[main] starting` opens no array.
            Some((b'[', _)) if is_line_whole => {
                let line = &self.text[..self.first_line_length()];
                Some(values_of(line).all(|value| value.is_ok() || value.is_err_and(|error| error.is_eof())))
            }
            Some((b'{', _)) => self.is_object_document(is_line_whole),
            _ => is_line_whole.then_some(false),
        }
    }

    fn is_object_document(self, is_line_whole: bool) -> Option<bool> {
        let line_length = self.first_line_length();
        if is_line_whole && self.text[..line_length].trim_ascii() == b"{" {
            return Some(true);
        }
        let mut values = values_of(self.text);
        match values.next()? {
            Ok(_) if values.byte_offset() > line_length => Some(true),
            // Objects that follow each other with no line end could make a line of any length.
            Ok(_) if self.text[values.byte_offset()..line_length].trim_ascii_start().starts_with(b"{") => Some(true),
            Ok(_) => (is_line_whole || self.input == Input::Quiet).then_some(false),
            Err(error) if !error.is_eof() || line_length == self.text.len() => is_line_whole.then_some(false),
            // The object goes on over several lines, or else its line was torn and JSON lines follow.
            Err(_) if self.is_at_limit => Some(true),
            Err(_) if self.input == Input::Ended => Some(false),
            Err(_) => {
                let last_line = self.text.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
                (self.input == Input::Quiet && last_line.starts_with(b"{") && is_object(last_line)).then_some(false)
            }
        }
    }
}

fn values_of(text: &[u8]) -> serde_json::StreamDeserializer<'_, serde_json::de::SliceRead<'_>, IgnoredAny> {
    serde_json::Deserializer::from_slice(text).into_iter()
}

pub(super) fn is_object(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(text).is_ok()
}
