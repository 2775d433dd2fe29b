//! The time and the memory that evaluation uses.

use std::cell::RefCell;
use std::fmt::{Display, Write};

use bumpalo::Bump;
use bumpalo::collections::String as Text;
use jiff::tz::TimeZone;

use super::pattern::Patterns;
use crate::lookup::Pins;
use headgate_data::event::json;
use headgate_data::event::time::Micros;
use headgate_data::event::words::plain_text;

/// What the evaluations of one batch share: the time, the versions of lookup tables, and memory for the text that they
/// make.
pub struct Scope {
    pub(super) now: Micros,
    pub(super) arena: Bump,
    pub(super) patterns: RefCell<Patterns>,
    pub(super) scratch: RefCell<Vec<u8>>,
    pub(super) pins: Pins,
    /// The time zone that was last used, with its name.
    pub(super) zone: RefCell<Option<(String, TimeZone)>>,
    /// How many events this scope has been used for.
    pub(super) events: usize,
}

impl Scope {
    pub fn new(now: Micros) -> Scope {
        Scope {
            now,
            arena: Bump::new(),
            patterns: RefCell::default(),
            scratch: RefCell::default(),
            pins: Pins::default(),
            zone: RefCell::default(),
            events: 0,
        }
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    /// Frees the values of the last event.
    #[inline]
    pub fn reset(&mut self) {
        self.arena.reset();
        self.events += 1;
    }

    /// Memory that lasts until the next reset.
    #[inline(always)]
    pub fn arena(&self) -> &Bump {
        &self.arena
    }

    /// The text of a JSON string that the scanner has accepted, given without its quotes.
    #[inline]
    pub fn unescape<'a>(&'a self, body: &'a [u8]) -> &'a str {
        plain_text(body).unwrap_or_else(|| {
            let mut text = Text::with_capacity_in(body.len(), &self.arena);
            json::unescape_with(body, |piece| text.push_str(piece));
            text.into_bump_str()
        })
    }

    pub fn keep(&self, text: &[u8]) -> &[u8] {
        self.arena.alloc_slice_copy(text)
    }

    pub fn text(&self, write: impl FnOnce(&mut Text)) -> &str {
        let mut text = Text::new_in(&self.arena);
        write(&mut text);
        text.into_bump_str()
    }

    pub fn show(&self, value: impl Display) -> &str {
        self.text(|out| write!(out, "{value}").unwrap_or_default())
    }

    #[inline]
    pub fn lowercase(&self, text: &str) -> &str {
        self.recased(text, str::make_ascii_lowercase, str::to_lowercase)
    }

    #[inline]
    pub fn uppercase(&self, text: &str) -> &str {
        self.recased(text, str::make_ascii_uppercase, str::to_uppercase)
    }

    #[inline(always)]
    fn recased(&self, text: &str, ascii: fn(&mut str), any: fn(&str) -> String) -> &str {
        if !text.is_ascii() {
            return self.show(any(text));
        }
        let copy = self.arena.alloc_str(text);
        ascii(copy);
        copy
    }
}
