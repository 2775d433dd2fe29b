//! Globs: their alternatives in braces, and the walk that finds their files.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::file_system::{FileId, FileKind, FileStat, FileSystem, FolderEntry};
use headgate_model::vars::escape_glob;

const MAX_ALTERNATIVES: usize = 1_024;
const MAX_FILES: usize = 1_000_000;
/// As in a shell, `*` passes over hidden files, which is where editors and `rsync` keep unfinished ones.
pub(super) const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The globs that `a.{x,y}` stands for. The text itself is among them, for a file that has braces in its name.
pub(super) fn alternatives(glob: &str) -> Result<Vec<String>, String> {
    let mut done = Vec::new();
    let mut open = vec![glob.to_owned()];
    while let Some(text) = open.pop() {
        match innermost_braces(text.as_bytes()) {
            Some(marks) => {
                let (before, after) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
                open.extend(marks.windows(2).rev().map(|pair| [before, &text[pair[0] + 1..pair[1]], after].concat()));
            }
            None => done.push(text),
        }
        if done.len() + open.len() > MAX_ALTERNATIVES {
            return Err(format!("its braces stand for more than {MAX_ALTERNATIVES} globs"));
        }
    }
    if done != [glob] && Pattern::new(glob).is_ok() {
        done.push(glob.into());
    }
    Ok(done)
}

/// The offsets of `{`, the commas and `}` in the first pair of braces that closes and has a comma.
fn innermost_braces(text: &[u8]) -> Option<Vec<usize>> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        match (byte, open.last_mut()) {
            // A class has at least one member, which may be `]`.
            (b'[', _) => at += text.iter().skip(at + 2).position(|&byte| byte == b']').map_or(0, |end| end + 2),
            (b'{', _) => open.push(vec![at]),
            (b',', Some(marks)) => marks.push(at),
            (b'}', Some(marks)) if marks.len() > 1 => return Some([&marks[..], &[at]].concat()),
            (b'}', _) => drop(open.pop()),
            _ => {}
        }
        at += 1;
    }
    None
}

enum Segment {
    Name(PathBuf),
    Wildcard(Pattern),
    AnyFolders,
}

/// A glob without braces, as the steps of a walk.
pub(super) struct Walk(Vec<Segment>);

/// What a walk has found, in the order of the names.
#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<(PathBuf, FileStat)>,
    /// The folders in which a matching file could appear.
    pub folders: Vec<PathBuf>,
    pub fault: Option<String>,
    pub has_matched_folder: bool,
    /// Links can lead back to a folder. Each is entered only once for each step.
    entered: HashSet<(FileId, usize)>,
}

impl Walk {
    pub fn new(glob: &Path) -> Result<Walk, glob::PatternError> {
        let segment = |name: &std::ffi::OsStr| {
            let name = name.to_string_lossy();
            // Escaped text stands for one name, so its folder need not be listed, nor be readable.
            let plain = ["*", "?", "[", "]", "{", "}", ","]
                .iter()
                .fold(name.to_string(), |text, special| text.replace(&format!("[{special}]"), special));
            Ok(match &*name {
                "**" => Segment::AnyFolders,
                _ if !name.contains(['*', '?', '[']) || escape_glob(&plain) == name => Segment::Name(plain.into()),
                _ => Segment::Wildcard(Pattern::new(&name)?),
            })
        };
        glob.iter().map(segment).collect::<Result<_, _>>().map(Walk)
    }

    pub fn run(&self, file_system: &dyn FileSystem) -> Found {
        let mut found = Found::default();
        found.visit(file_system, PathBuf::new(), &self.0);
        found.files.sort_by(|left, right| left.0.cmp(&right.0));
        found
    }
}

impl Found {
    fn visit(&mut self, file_system: &dyn FileSystem, path: PathBuf, segments: &[Segment]) {
        match segments.split_first() {
            _ if self.files.len() >= MAX_FILES => self.fault = Some(format!("more than {MAX_FILES} files match")),
            None => match self.check("read", &path, file_system.stat(&path)) {
                Some(stat) if stat.kind == FileKind::Folder => self.has_matched_folder = true,
                Some(stat) => self.files.push((path, stat)),
                None => {}
            },
            Some((Segment::Name(name), rest)) => {
                if rest.is_empty() {
                    self.folders.push(path.clone());
                }
                self.visit(file_system, path.join(name), rest);
            }
            Some((Segment::Wildcard(pattern), rest)) => {
                for entry in self.list(file_system, &path) {
                    if (rest.is_empty() || entry.may_be_folder)
                        && pattern.matches_with(&entry.name.to_string_lossy(), AS_A_SHELL)
                    {
                        self.visit(file_system, path.join(entry.name), rest);
                    }
                }
            }
            Some((Segment::AnyFolders, rest)) => {
                let Some(stat) = self.check("list", &path, file_system.stat(&path)) else { return };
                if stat.kind != FileKind::Folder || !self.entered.insert((stat.id, rest.len())) {
                    return;
                }
                self.visit(file_system, path.clone(), rest);
                for entry in self.list(file_system, &path) {
                    if entry.may_be_folder && !entry.name.as_encoded_bytes().starts_with(b".") {
                        self.visit(file_system, path.join(entry.name), segments);
                    }
                }
            }
        }
    }

    fn list(&mut self, file_system: &dyn FileSystem, folder: &Path) -> Vec<FolderEntry> {
        self.folders.push(folder.into());
        self.check("list", folder, file_system.list(folder)).unwrap_or_default()
    }

    /// A path that leads nowhere merely does not match. Any other failure may be hiding files.
    fn check<T>(&mut self, verb: &str, path: &Path, result: io::Result<T>) -> Option<T> {
        if let Err(error) = &result
            && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            && error.raw_os_error() != Some(rustix::io::Errno::LOOP.raw_os_error())
        {
            self.fault = Some(format!("cannot {verb} {}: {error}", path.display()));
        }
        result.ok()
    }
}

#[test]
fn braces_stand_for_each_of_their_alternatives() {
    let all = |glob| alternatives(glob).unwrap();
    assert_eq!(all("*.{a,b}"), ["*.a", "*.b", "*.{a,b}"]);
    assert_eq!(all("{x,y{1,}}"), ["x", "y1", "x", "y", "{x,y{1,}}"]);
    for unchanged in ["{a}", "a,b}", "[{]a,b}", "[]{]a,b}", "{a[,]b}"] {
        assert_eq!(all(unchanged), [unchanged]);
    }
    assert!(alternatives(&"{a,b}".repeat(40)).is_err());
}
