//! Reads *objects*: files that appear whole and do not grow. Those are the objects of S3, and Parquet and Avro files.
//! An object is known by its name, and is read again from its start if it is replaced.

mod bucket;
mod content;
mod folder;
mod keys;
mod positions;
mod source;
mod store;

pub(super) use bucket::BucketOrigin;
pub(super) use content::Format;
pub(super) use folder::FolderOrigin;
pub(super) use keys::KeySelection;
pub(super) use source::ObjectSource;
pub(super) use store::Origin;
