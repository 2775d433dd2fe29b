//! Percent-encoding of text that goes into a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn for_url(text: &str) -> String {
    utf8_percent_encode(text, URL_RESERVED).to_string()
}
