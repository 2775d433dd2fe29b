//! Which files a source may read.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::names::tidy;
use headgate_model::node::{Glob, Invalid};

const MAX_FILES: usize = 1_000_000;
/// As in a shell, `*` passes over hidden files, which is where editors and `rsync` keep unfinished ones.
const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub(super) struct Selection {
    patterns: Vec<Pattern>,
    excluded: Vec<Pattern>,
    root: Option<PathBuf>,
}

fn escaped(path: &Path) -> PathBuf {
    Pattern::escape(&path.to_string_lossy()).into()
}

impl Selection {
    pub fn new(folder: &Path, paths: &[Glob], exclude: &[Glob], root: Option<PathBuf>) -> Result<Selection, Invalid> {
        let compile = |option, path: &Path| {
            Pattern::new(&path.to_string_lossy())
                .map_err(|error| Invalid::new(option, format!("not a glob: {}", error.msg)))
        };
        let anchored = |glob: &Glob| escaped(folder).join(&glob.0).components().collect::<PathBuf>();
        if let Some(root) = &root
            && let Some(stray) = paths.iter().find(|glob| !tidy(&anchored(glob)).starts_with(tidy(&escaped(root))))
        {
            return Err(Invalid::new("path", format!("`{}` is outside `root`", stray.0)));
        }
        let exclusion = |glob: &Glob| {
            if glob.0.contains('/') {
                compile("exclude", &anchored(glob))
            } else {
                compile("exclude", Path::new(&glob.0))
            }
        };
        Ok(Selection {
            patterns: paths.iter().map(|glob| compile("path", &anchored(glob))).collect::<Result<_, _>>()?,
            excluded: exclude.iter().map(exclusion).collect::<Result<_, _>>()?,
            root,
        })
    }

    /// A pattern without `/` excludes by file name alone.
    pub fn is_excluded(&self, path: &Path) -> bool {
        let name = Path::new(path.file_name().unwrap_or_default());
        self.excluded.iter().any(|pattern| pattern.matches_path(path) || pattern.matches_path(name))
    }

    pub fn matches(&self, path: &Path) -> bool {
        let is_match = |pattern: &Pattern| {
            Pattern::new(&tidy(pattern.as_str().as_ref()).to_string_lossy())
                .is_ok_and(|pattern| pattern.matches_path_with(&tidy(path), AS_A_SHELL))
        };
        self.patterns.iter().any(is_match) && !self.is_excluded(path)
    }

    /// Checks that `path` stays inside `root` once links are followed, which the check of the option's text cannot do.
    pub fn confine(&self, path: &Path) -> std::io::Result<PathBuf> {
        let Some(root) = &self.root else { return Ok(path.into()) };
        let real = path.canonicalize()?;
        real.starts_with(root.canonicalize()?)
            .then_some(real)
            .ok_or_else(|| std::io::Error::other("it leads outside `root`"))
    }

    /// The files that match now, each pattern's in the order of their names, and what went wrong on the way.
    pub fn list(&self) -> (Vec<PathBuf>, Option<String>) {
        let mut files = indexmap::IndexSet::new();
        let mut fault = None;
        for pattern in &self.patterns {
            // The walk's own rule for hidden files panics at a name that is not UTF-8, so it is applied afterwards.
            let mut matched = false;
            for found in glob::glob(pattern.as_str()).into_iter().flatten().take(MAX_FILES) {
                match found {
                    Ok(path) if path.is_dir() || !pattern.matches_path_with(&path, AS_A_SHELL) => {}
                    Ok(path) => {
                        matched = true;
                        if !self.is_excluded(&path) {
                            files.insert(path);
                        }
                    }
                    Err(error) => fault = Some(format!("cannot list {}: {}", error.path().display(), error.error())),
                }
            }
            if !matched && fault.is_none() {
                let hint = if Path::new(pattern.as_str()).is_dir() { "; it is a folder, so add `/*`" } else { "" };
                fault = Some(format!("no file matches {pattern}{hint}"));
            }
        }
        (files.into_iter().collect(), fault)
    }

    /// For each pattern, the deepest folder that no wildcard comes before.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.patterns
            .iter()
            .filter_map(|pattern| Path::new(pattern.as_str()).ancestors().skip(1).find(|path| path.is_dir()))
    }
}
