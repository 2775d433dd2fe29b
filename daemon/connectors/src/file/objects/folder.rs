//! Files of this machine as objects.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::store::{Entry, Failure, Object, ObjectListing, Origin, REPLACED, Store};
use crate::file::file_system::{FileKind, FileStat, Nanos, OpenFile};
use crate::file::local::{self, DESCRIPTORS};
use crate::file::selection::Selection;
use headgate_model::node::SourceContext;

pub(in crate::file) struct FolderOrigin(pub Selection);

impl Origin for FolderOrigin {
    fn reserve(&self, follows: bool) -> Result<(), String> {
        if follows { Ok(()) } else { self.listing().fault.map_or(Ok(()), Err) }
    }

    fn reads(&self, file: &Path) -> bool {
        self.0.matches(file)
    }

    fn connect(&self, _: &Arc<dyn SourceContext>) -> Result<Box<dyn Store + '_>, String> {
        Ok(Box::new(self))
    }
}

impl FolderOrigin {
    fn listing(&self) -> ObjectListing {
        let found = self.0.list(&*DESCRIPTORS.file_system);
        let mut listing = ObjectListing { entries: Vec::new(), fault: found.fault.or(found.mismatch) };
        for (path, FileStat { kind, size, modified, .. }) in found.files {
            if kind == FileKind::Regular {
                listing.entries.push(Entry {
                    name: path.to_string_lossy().into(),
                    key: path,
                    size,
                    modified,
                    tag: None,
                });
            } else {
                listing.fault = Some(format!("cannot read {}: Parquet needs a regular file", path.display()));
            }
        }
        listing
    }
}

impl Store for &FolderOrigin {
    fn list(&self) -> Result<ObjectListing, Failure> {
        Ok(self.listing())
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Object>, Failure> {
        let path = self.0.resolve(&*DESCRIPTORS.file_system, &entry.key).map_err(failure)?;
        Ok(Box::new(LocalObject { file: local::open(&path).map_err(failure)?, listed: (entry.size, entry.modified) }))
    }

    fn shows_unfinished(&self) -> bool {
        true
    }
}

fn failure(error: io::Error) -> Failure {
    Failure::Object(error.to_string())
}

struct LocalObject {
    file: File,
    listed: (u64, Nanos),
}

impl Object for LocalObject {
    fn read(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let outcome = self.file.read_exact_at(&mut bytes, range.start);
        // Checked after the read, so that bytes from a file that was rewritten meanwhile are never used.
        let stat = self.file.stat().map_err(failure)?;
        if (stat.size, stat.modified) != self.listed {
            return Err(Failure::Object(REPLACED.into()));
        }
        outcome.map(|()| bytes.into()).map_err(failure)
    }
}
