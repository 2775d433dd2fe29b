//! The options of the `archive` sink.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::file::{Address, FileCodec, Settings};
use super::intake::MAX_PARTITION_BYTES;
use super::sink::ArchiveSink;
use super::spool::Limits;
use crate::compression::Compression;
use crate::parquet::Columns;
use crate::s3::{Bucket, Location, S3Options};
use headgate_data::codec::Codec;
use headgate_model::node::{
    CodecTuning, Context, FilePath, Invalid, NodeShape, Options, PathTemplate, PathTemplateText, Runnable, Size, Span,
};

const MAX_OPEN_FILES: usize = 4_096;
const MAX_INDEX_SIZE: u64 = 32 << 20;
/// A file of this size stays well within the number of parts that S3 takes.
const MAX_FILE_SIZE: usize = 32 << 30;
const MAX_PREFIX_BYTES: usize = 255;

/// Writes finished, immutable files to a folder or to S3. See [Archives](archive.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// A folder, or `s3://bucket/prefix`.
    to: FilePath,
    /// The folder under `to` that an event's file goes in. Default: none.
    partition: Option<PathTemplateText>,
    /// The format of the files. Default: json.
    codec: Option<FileCodec>,
    #[serde(flatten)]
    tuning: CodecTuning,
    /// How the files are compressed. Default: zstd for Parquet, and otherwise gzip.
    compression: Option<Compression>,
    /// When a file is finished.
    roll: Option<RollOptions>,
    s3: Option<S3Options>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct RollOptions {
    /// A file is finished when its events reach this size, before compression. Default: 128MiB.
    max_size: Option<Size>,
    /// A file is finished this long after its first event arrived. Default: 5m.
    max_age: Option<Span>,
}

impl Options for SinkOptions {
    fn shape(_: &Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { is_transactional: true, ..NodeShape::default() })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let (to, s3) = address(&self.to, self.s3, context)?;
        let partition = self.partition.map(|text| context.path_template("partition", &text)).transpose()?;
        if let Some(partition) = &partition {
            check_partition(partition).map_err(|why| Invalid::new("partition", why))?;
        }
        let codec = self.codec.unwrap_or_default();
        let is_parquet = codec == FileCodec::Parquet;
        // Parquet's events wait as JSON, since a file's columns are known only once it is closed.
        let encoding = self.tuning.build(match codec {
            FileCodec::Json | FileCodec::Parquet => Codec::Json,
            FileCodec::Csv => Codec::Csv,
            FileCodec::Text => Codec::Text,
        })?;
        let compression = self.compression.unwrap_or(if is_parquet { Compression::Zstd } else { Compression::Gzip });
        let schema = if is_parquet { &context.inflow.columns[..] } else { &[] };
        let columns = schema.iter().map(|(name, kind)| (name.clone(), (*kind).into())).collect();
        Ok(Runnable::Sink(Arc::new(ArchiveSink {
            settings: Arc::new(Settings { to, codec, compression, columns }),
            encoding,
            partition,
            columns: (!schema.is_empty())
                .then(|| Columns::declared(schema.iter().map(|(name, kind)| (&**name, *kind)))),
            s3,
            limits: self.roll.unwrap_or_default().limits(context)?,
            is_finite: context.inflow.finite,
            unsynced: Arc::default(),
        })))
    }
}

impl RollOptions {
    fn limits(self, context: &Context) -> Result<Limits, Invalid> {
        let (file_size, file_age) =
            (Size::or(self.max_size, 128 << 20), Span::or(self.max_age, Duration::from_secs(300)));
        if !(1..=MAX_FILE_SIZE).contains(&file_size) {
            return Err(Invalid::new("roll.max_size", "must be more than 0, and at most 32GiB"));
        } else if file_age.is_zero() {
            return Err(Invalid::new("roll.max_age", "must be more than 0"));
        } else if self.max_size.is_some() && file_size > context.max_spill / 4 * 3 {
            let why = "must be at most three quarters of `max_spill`, since a file waits on disk until it is finished";
            return Err(Invalid::new("roll.max_size", why));
        }
        let log_size = context.max_spill.max(1) as u64;
        Ok(Limits {
            file_size: file_size as u64,
            file_age,
            open_files: MAX_OPEN_FILES,
            log_size,
            index_size: MAX_INDEX_SIZE,
        })
    }
}

/// `s3` may go with a folder too, since a variable can switch `to` between the two.
fn address(to: &FilePath, s3: Option<S3Options>, context: &Context) -> Result<(Address, Option<Bucket>), Invalid> {
    let invalid = |why: &str| Invalid::new("to", why);
    if let Some(location) = Location::parse(&to.0).map_err(|why| invalid(&why))? {
        if location.key.len() > MAX_PREFIX_BYTES {
            return Err(invalid(&format!("what follows the bucket may be at most {MAX_PREFIX_BYTES} bytes long")));
        }
        let bucket = s3.unwrap_or_default().bucket(&location, context)?;
        let address = Address::S3 { url: location.to_string(), endpoint: bucket.endpoint().map(Into::into) };
        return Ok((address, Some(bucket)));
    } else if to.0.contains("://") || to.0.is_empty() || to.0.contains('\0') {
        return Err(invalid("must be a folder, or start with s3://"));
    }
    // The path is stored with each file, and a later daemon may start in another folder.
    let root = std::path::absolute(context.path(to)).map_err(|error| Invalid::new("to", error))?;
    if root.to_str().is_none() {
        return Err(invalid("the folder's path must be valid UTF-8"));
    }
    let any_bucket = Location { bucket: "bucket".into(), key: String::new() };
    Ok((Address::Folder(root), s3.map(|s3| s3.bucket(&any_bucket, context)).transpose()?))
}

/// An event's values are never empty and hold no `/`, so the fixed text alone decides whether the path is sound.
fn check_partition(partition: &PathTemplate) -> Result<(), String> {
    let sample = partition.template().fixed_parts().collect::<Vec<_>>().join("x");
    let mut names = sample.strip_suffix('/').unwrap_or(&sample).split('/');
    if sample.contains(|letter: char| letter.is_ascii_control()) {
        Err("cannot hold a control character".into())
    } else if !sample.is_empty() && names.any(|name| matches!(name, "" | "." | "..")) {
        Err("must be a path under `to`, with no leading `/`, no `//`, and no `.` or `..` as a folder".into())
    } else if sample.len() > MAX_PARTITION_BYTES {
        Err(format!("may be at most {MAX_PARTITION_BYTES} bytes long"))
    } else {
        Ok(())
    }
}
