//! The file source's options.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::config::SourceConfig;
use super::selection::Selection;
use super::{follow, local, once};
use crate::multiline::{MultilineOptions, QUIET_AFTER};
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, FilePath, Glob, Invalid, NodeShape, Options, Runnable, Source,
    SourceContext, Span, Start,
};

/// Reads files, once or as they grow.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    /// A glob or a list of them.
    #[schemars(length(min = 1))]
    path: Vec<Glob>,
    /// Globs of files to leave out. One without `/` is matched against the file's name.
    exclude: Option<Vec<Glob>>,
    /// No file outside this folder is read, whatever a variable or a link says.
    #[schemars(extend("x-fixed" = true))]
    root: Option<FilePath>,
    /// Keeps reading as files grow, appear and rotate. Default: false.
    follow: Option<bool>,
    /// Where the files of the very first start are read from.
    start: Option<Start>,
    /// Skips what a new file holds if it was last written longer ago than this. Lines that are added later are read.
    ignore_older: Option<Span>,
    multiline: Option<MultilineOptions>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(options.get("follow").is_none_or(|follow| follow == false)))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let mut decoding = self.decoding.build()?;
        let follow = self.follow.unwrap_or(false);
        let quiet_after = self.multiline.map_or(Ok(QUIET_AFTER), |multiline| multiline.apply(&mut decoding))?;
        if self.start == Some(Start::End) && !follow {
            return Err(Invalid::new("start", "`end` would read nothing without `follow: true`"));
        }
        let root = self.root.map(|root| context.path(&root));
        let config = SourceConfig {
            selection: Selection::new(context.folder, &self.path, &self.exclude.unwrap_or_default(), root)?,
            descriptors: local::DESCRIPTORS.clone(),
            decoding: Arc::new(decoding),
            ignore_older: self.ignore_older.map(|age| age.0),
            start: self.start.unwrap_or_default(),
            quiet_after,
        };
        Ok(Runnable::Source(Arc::new(FileSource { config, follow })))
    }
}

struct FileSource {
    config: SourceConfig,
    follow: bool,
}

impl Source for FileSource {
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
