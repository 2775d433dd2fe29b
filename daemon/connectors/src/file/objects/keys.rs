//! Which objects of a bucket a source reads.

use glob::Pattern;

use crate::file::glob::{AS_A_SHELL, alternatives};
use crate::s3::Location;
use headgate_model::node::{Glob, Invalid};

pub(in crate::file) struct KeySelection {
    /// The bucket, with an empty key.
    pub bucket: Location,
    pub(super) globs: Vec<KeyGlob>,
    excluded_keys: Vec<Pattern>,
    excluded_names: Vec<Pattern>,
}

/// One item of `path`.
pub(super) struct KeyGlob {
    pub text: String,
    /// One for each alternative that its braces give.
    patterns: Vec<Pattern>,
    /// The listings that between them have every key that can match.
    pub searches: Vec<Search>,
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Search {
    pub prefix: String,
    /// A matching key may have a `/` after the prefix.
    pub is_recursive: bool,
}

fn patterns(option: &'static str, glob: &str) -> Result<Vec<Pattern>, Invalid> {
    let pattern = |text: &String| Pattern::new(text).map_err(|error| format!("not a glob: {}", error.msg));
    alternatives(glob).and_then(|all| all.iter().map(pattern).collect()).map_err(|why| Invalid::new(option, why))
}

impl KeySelection {
    /// `None` if the paths are those of this machine.
    pub fn new(paths: &[Glob], exclude: &[Glob]) -> Result<Option<KeySelection>, Invalid> {
        let locations = paths.iter().map(|glob| Location::parse(&glob.0)).collect::<Result<Vec<_>, _>>();
        let locations = locations.map_err(|why| Invalid::new("path", why))?;
        let Some(first) = locations.iter().flatten().next() else { return Ok(None) };
        let bucket = Location { bucket: first.bucket.clone(), key: String::new() };
        let mut selection =
            KeySelection { bucket, globs: Vec::new(), excluded_keys: Vec::new(), excluded_names: Vec::new() };
        for (location, glob) in locations.iter().zip(paths) {
            let location = location.as_ref().filter(|location| location.bucket == first.bucket);
            let location =
                location.ok_or_else(|| Invalid::new("path", "one source reads either files or one bucket"))?;
            if location.key.is_empty() || glob.0.ends_with('/') {
                return Err(Invalid::new("path", format!("`{}` is a folder, so add `*` or `**` after a `/`", glob.0)));
            }
            selection.globs.push(KeyGlob::new(location)?);
        }
        for Glob(glob) in exclude {
            match Location::parse(glob).map_err(|why| Invalid::new("exclude", why))? {
                Some(location) if location.bucket == first.bucket => {
                    selection.excluded_keys.extend(patterns("exclude", &location.key)?);
                }
                None if !glob.contains('/') => selection.excluded_names.extend(patterns("exclude", glob)?),
                _ => {
                    return Err(Invalid::new(
                        "exclude",
                        format!("a glob with `/` must start with {}/", selection.bucket),
                    ));
                }
            }
        }
        Ok(Some(selection))
    }

    pub(super) fn is_excluded(&self, key: &str) -> bool {
        let name = key.rsplit('/').next().unwrap_or(key);
        self.excluded_keys.iter().any(|pattern| pattern.matches(key))
            || self.excluded_names.iter().any(|pattern| pattern.matches(name))
    }
}

impl KeyGlob {
    fn new(location: &Location) -> Result<KeyGlob, Invalid> {
        let patterns = patterns("path", &location.key)?;
        let search = |pattern: &Pattern| {
            let text = pattern.as_str();
            let (prefix, rest) = text.split_at(text.find(['*', '?', '[']).unwrap_or(text.len()));
            Search { prefix: prefix.into(), is_recursive: rest.contains('/') || rest.contains("**") }
        };
        let mut searches: Vec<_> = patterns.iter().map(search).collect();
        searches.sort();
        searches.dedup();
        Ok(KeyGlob { text: location.to_string(), patterns, searches })
    }

    pub fn matches(&self, key: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches_with(key, AS_A_SHELL))
    }
}
