//! The file source's options.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::config::SourceConfig;
use super::objects::{BucketOrigin, FolderOrigin, Format, KeySelection, ObjectSource, Origin};
use super::selection::Selection;
use super::{follow, local, once};
use crate::multiline::{MultilineOptions, QUIET_AFTER};
use crate::s3::S3Options;
use headgate_data::codec::{Codec, Decoding, Framing};
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, FilePath, Glob, Invalid, NodeShape, Options, Positions, Rewind, Runnable,
    Source, SourceContext, Span, Start,
};

const FOLDER_POLL_INTERVAL: Duration = Duration::from_secs(1);
const BUCKET_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Reads files, once or as they grow, and objects in S3.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    /// The files to read, as a glob or a list of globs. A glob that starts with `s3://` names objects in a bucket.
    #[schemars(length(min = 1))]
    path: Vec<Glob>,
    /// Globs of files to leave out. A glob without `/` is matched against the file's name, not its whole path.
    exclude: Option<Vec<Glob>>,
    /// A folder that the files must be inside. No other file is read, even if a variable or a symbolic link points to
    /// it.
    #[schemars(extend("x-fixed" = true))]
    root: Option<FilePath>,
    /// Keeps reading as files grow, appear and rotate. Default: false.
    follow: Option<bool>,
    /// How often `follow` looks for new objects in S3, or for new Parquet and Avro files. Default: 10s in S3, and 1s on disk.
    poll_interval: Option<Span>,
    /// Where to begin in the files that exist when the source runs for the first time. Later runs resume from the
    /// stored positions.
    start: Option<Start>,
    /// Skips the existing content of a newly found file that was last written longer ago than this. Lines that are
    /// added later are read.
    ignore_older: Option<Span>,
    multiline: Option<MultilineOptions>,
    #[serde(flatten)]
    decoding: DecodingOptions<FileCodec>,
    s3: Option<S3Options>,
}

// Parquet and Avro files have their schema at one end, so they are no codecs for the nodes that get a stream or a message.
#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum FileCodec {
    Json,
    Text,
    Csv,
    Bytes,
    Parquet,
    Avro,
}

impl From<FileCodec> for Codec {
    fn from(codec: FileCodec) -> Codec {
        match codec {
            // Their readers hand on each row as a JSON line.
            FileCodec::Json | FileCodec::Parquet | FileCodec::Avro => Codec::Json,
            FileCodec::Text => Codec::Text,
            FileCodec::Csv => Codec::Csv,
            FileCodec::Bytes => Codec::Bytes,
        }
    }
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(options.get("follow").is_none_or(|follow| follow == false)))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let codec = self.decoding.codec();
        let has_rows = matches!(codec, Some(FileCodec::Parquet | FileCodec::Avro));
        if has_rows {
            let given = [("encoding", self.decoding.has_encoding()), ("multiline", self.multiline.is_some())];
            Invalid::refuse_given(&given, "does not apply to Parquet or Avro")?;
        }
        let mut decoding = self.decoding.build(context)?;
        let follow = self.follow.unwrap_or(false);
        if follow && decoding.codec.framing() == Framing::Whole {
            return Err(Invalid::new(
                "follow",
                "this codec reads each file as one record, so it cannot follow a file that grows",
            ));
        }
        let quiet_after = self.multiline.map_or(Ok(QUIET_AFTER), |multiline| multiline.apply(&mut decoding))?;
        let (start, ignore_older) = (self.start.unwrap_or_default(), self.ignore_older.map(|age| age.0));
        start.check(follow).map_err(|why| Invalid::new("start", why))?;
        let root = self.root.map(|root| context.path(&root));
        let exclude = self.exclude.unwrap_or_default();
        let keys = KeySelection::new(&self.path, &exclude)?;
        match self.poll_interval {
            Some(_) if !follow || (keys.is_none() && !has_rows) => {
                return Err(Invalid::new("poll_interval", "applies only with `follow: true`, to S3, Parquet or Avro"));
            }
            Some(Span(Duration::ZERO)) => return Err(Invalid::new("poll_interval", "must be more than 0")),
            _ => {}
        }
        let (origin, usual_interval): (Box<dyn Origin>, _) = match keys {
            Some(_) if root.is_some() => return Err(Invalid::new("path", "an address in S3 is outside `root`")),
            Some(selection) => {
                let bucket = self.s3.unwrap_or_default().bucket(&selection.bucket, context)?;
                (Box::new(BucketOrigin { bucket, selection }), BUCKET_POLL_INTERVAL)
            }
            None if self.s3.is_some() => return Err(Invalid::new("s3", "needs a `path` that starts with `s3://`")),
            None => {
                let selection = Selection::new(context.folder, &self.path, &exclude, root)?;
                if !has_rows {
                    let (descriptors, decoding) = (local::DESCRIPTORS.clone(), Arc::new(decoding));
                    let config = SourceConfig { selection, descriptors, decoding, ignore_older, start, quiet_after };
                    return Ok(Runnable::Source(Arc::new(FileSource { config, follow })));
                }
                (Box::new(FolderOrigin(selection)), FOLDER_POLL_INTERVAL)
            }
        };
        let max_event_size = decoding.max_event_size;
        let format = match codec {
            Some(FileCodec::Parquet) => Format::Parquet { max_event_size },
            Some(FileCodec::Avro) => Format::Avro { max_event_size },
            _ => Format::Stream(Box::new(decoding)),
        };
        let poll_interval = follow.then_some(Span::or(self.poll_interval, usual_interval));
        Ok(Runnable::Source(Arc::new(ObjectSource { origin, format, poll_interval, start, ignore_older })))
    }
}

pub(crate) struct FileSource {
    config: SourceConfig,
    follow: bool,
}

impl FileSource {
    /// The reader of local files, for a source that has its own options. `globs` are those to read and to exclude.
    pub fn of_lines(
        context: &Context,
        globs: (&[Glob], &[Glob]),
        decoding: Decoding,
        quiet_after: Duration,
        start: Option<Start>,
        follow: bool,
    ) -> Result<FileSource, Invalid> {
        let start = start.unwrap_or_default();
        start.check(follow).map_err(|why| Invalid::new("start", why))?;
        let selection = Selection::new(context.folder, globs.0, globs.1, None)?;
        let (descriptors, decoding) = (local::DESCRIPTORS.clone(), Arc::new(decoding));
        let config = SourceConfig { selection, descriptors, decoding, ignore_older: None, start, quiet_after };
        Ok(FileSource { config, follow })
    }
}

impl Source for FileSource {
    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.config.decoding)
    }

    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        to.as_start(self.follow)
    }

    fn reserve(&self) -> Result<(), String> {
        if self.follow { Ok(()) } else { once::list_whole(&self.config).map(drop) }
    }

    fn reads(&self, file: &Path) -> bool {
        self.config.selection.matches(file)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let read = if self.follow { follow::run(&self.config, context) } else { once::read(&self.config, &**context) };
        read.map_err(ConnectorError::Local)
    }
}
