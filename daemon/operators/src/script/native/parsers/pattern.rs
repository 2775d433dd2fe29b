//! `parse_regex`.

use regex::{CaptureLocations, Regex};

use crate::script::native::value::Value;
use headgate_model::expr::Scope;

/// With more groups, the interpreter's limit on the size of a result could apply.
const MAX_GROUPS: usize = 256;

pub(in crate::script::native) struct Pattern {
    regex: Regex,
    /// The named groups with their numbers, sorted by name.
    names: Vec<(Box<str>, usize)>,
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Option<Pattern> {
        let regex = Regex::new(pattern).ok().filter(|regex| regex.captures_len() <= MAX_GROUPS)?;
        let named = regex.capture_names().enumerate().filter_map(|(group, name)| Some((name?.into(), group)));
        let mut names: Vec<_> = named.collect();
        names.sort();
        Some(Pattern { regex, names })
    }

    pub(super) fn parse<'e>(
        &'e self,
        text: &'e str,
        groups: &mut Option<CaptureLocations>,
        scope: &'e Scope,
    ) -> Option<Value<'e>> {
        let groups = groups.get_or_insert_with(|| self.regex.capture_locations());
        self.regex.captures_read(groups, text)?;
        let member = |(name, group): &'e (Box<str>, usize)| {
            (&**name, groups.get(*group).map_or(Value::Null, |(start, end)| Value::Text(&text[start..end])))
        };
        Some(Value::Object(scope.arena().alloc_slice_fill_iter(self.names.iter().map(member))))
    }
}
