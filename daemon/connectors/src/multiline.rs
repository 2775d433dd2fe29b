//! The `multiline` option of the sources that read lines.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::codec::{Decoding, Framing};
use headgate_model::expr::bad_pattern;
use headgate_model::node::{Invalid, Span};

/// How long input must pause before a record that could be whole is taken to be.
pub(crate) const QUIET_AFTER: Duration = Duration::from_secs(1);

/// Joins lines into one event.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct MultilineOptions {
    /// A regular expression that matches the first line of each event.
    start: String,
    /// How long to wait for another line before the last event counts as complete and is sent. An object in S3 is
    /// read to its end, so it never waits. Default: 1s.
    timeout: Option<Span>,
}

impl MultilineOptions {
    /// Makes `decoding` join lines, and returns the quiet time after which the last event is whole.
    pub fn apply(&self, decoding: &mut Decoding) -> Result<Duration, Invalid> {
        if decoding.codec.framing() == Framing::CsvRows {
            return Err(Invalid::new(
                "multiline",
                "does not apply to CSV, where a quoted cell can already span several \
                lines",
            ));
        } else if !decoding.codec.framing().has_lines() {
            return Err(Invalid::new("multiline", "does not apply to this codec, whose records are not lines"));
        }
        let first_line = regex::bytes::Regex::new(&self.start);
        decoding.multiline = Some(first_line.map_err(|error| Invalid::new("multiline.start", bad_pattern(&error)))?);
        Ok(Span::or(self.timeout, QUIET_AFTER))
    }
}
