//! Which files a source may read.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::file_system::{FileStat, FileSystem};
use super::glob::{AS_A_SHELL, Walk, alternatives};
use super::names::tidy;
use headgate_model::node::{Glob, Invalid};
use headgate_model::vars::escape_glob;

pub(super) struct Selection {
    included: Vec<Included>,
    excluded: Vec<Pattern>,
    root: Option<PathBuf>,
}

/// One item of `path`, with a walk and a pattern for each alternative that its braces give.
struct Included {
    text: PathBuf,
    walks: Vec<Walk>,
    patterns: Vec<Pattern>,
}

#[derive(Default)]
pub(super) struct Listing {
    /// Each glob's files in the order of their names. A file with several names is listed once.
    pub files: Vec<(PathBuf, FileStat)>,
    /// The folders in which a matching file could appear.
    pub folders: BTreeSet<PathBuf>,
    /// Why there may be more files than these.
    pub fault: Option<String>,
    /// Says which glob matches no file, if one does not.
    pub mismatch: Option<String>,
}

impl Selection {
    pub fn new(folder: &Path, paths: &[Glob], exclude: &[Glob], root: Option<PathBuf>) -> Result<Selection, Invalid> {
        let escaped = |path: &Path| PathBuf::from(escape_glob(&path.to_string_lossy()));
        let anchored = |glob: &str| escaped(folder).join(glob).components().collect::<PathBuf>();
        let invalid =
            |option| move |error: glob::PatternError| Invalid::new(option, format!("not a glob: {}", error.msg));
        let mut included = Vec::new();
        for glob in paths {
            let text = folder.join(&glob.0).components().collect();
            let item = included.push_mut(Included { text, walks: Vec::new(), patterns: Vec::new() });
            for alternative in alternatives(&glob.0).map_err(|why| Invalid::new("path", why))? {
                let path = anchored(&alternative);
                if root.as_ref().is_some_and(|root| !tidy(&path).starts_with(tidy(&escaped(root)))) {
                    return Err(Invalid::new("path", format!("`{}` is outside `root`", glob.0)));
                }
                item.patterns.push(Pattern::new(&tidy(&path).to_string_lossy()).map_err(invalid("path"))?);
                item.walks.push(Walk::new(&path).map_err(invalid("path"))?);
            }
        }
        let mut excluded = Vec::new();
        for glob in exclude {
            for alternative in alternatives(&glob.0).map_err(|why| Invalid::new("exclude", why))? {
                let path = if alternative.contains('/') { anchored(&alternative) } else { alternative.into() };
                excluded.push(Pattern::new(&path.to_string_lossy()).map_err(invalid("exclude"))?);
            }
        }
        Ok(Selection { included, excluded, root })
    }

    /// A pattern without `/` excludes by file name alone.
    pub fn is_excluded(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.excluded.iter().any(|pattern| pattern.matches(&path.to_string_lossy()) || pattern.matches(&name))
    }

    pub fn matches(&self, path: &Path) -> bool {
        let tidied = tidy(path);
        let mut patterns = self.included.iter().flat_map(|included| &included.patterns);
        patterns.any(|pattern| pattern.matches_with(&tidied.to_string_lossy(), AS_A_SHELL)) && !self.is_excluded(path)
    }

    /// Where `path` leads. That must be inside `root`, which the check of the option's text cannot ensure.
    pub fn resolve(&self, file_system: &dyn FileSystem, path: &Path) -> io::Result<PathBuf> {
        let real = file_system.real_path(path);
        // The path of a pipe, such as `/dev/stdin`, can be opened although it leads to no name.
        let Some(root) = &self.root else { return Ok(real.unwrap_or_else(|_| path.into())) };
        let real = real?;
        if real.starts_with(file_system.real_path(root)?) {
            Ok(real)
        } else {
            Err(io::Error::other("it leads outside `root`"))
        }
    }

    pub fn list(&self, file_system: &dyn FileSystem) -> Listing {
        let mut listing = Listing::default();
        let mut seen = HashSet::new();
        for included in &self.included {
            let mut has_matched = false;
            let mut hint = "";
            for found in included.walks.iter().map(|walk| walk.run(file_system)) {
                has_matched |= !found.files.is_empty();
                if found.has_matched_folder {
                    hint = "; it is a folder, so add `/*`";
                }
                let is_new = |(path, stat): &(PathBuf, FileStat)| !self.is_excluded(path) && seen.insert(stat.id);
                listing.files.extend(found.files.into_iter().filter(is_new));
                listing.folders.extend(found.folders);
                listing.fault = listing.fault.or(found.fault);
            }
            if !has_matched {
                listing.mismatch.get_or_insert_with(|| format!("no file matches {}{hint}", included.text.display()));
            }
        }
        listing
    }
}
