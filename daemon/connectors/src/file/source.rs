//! The file source's options, and reading files once.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::config::{SourceConfig, unreadable};
use super::follow::Follower;
use super::positions::FilePositions;
use super::reader::{Reader, Step};
use super::selection::Selection;
use crate::multiline::MultilineOptions;
use crate::stream;
use headgate_data::codec::Input;
use headgate_data::event::Partition;
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, FilePath, Glob, Invalid, NodeShape, Options, Runnable, Source,
    SourceContext, Start,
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
        let quiet_after = self.multiline.map(|multiline| multiline.apply(&mut decoding)).transpose()?;
        if self.start == Some(Start::End) && !follow {
            return Err(Invalid::new("start", "`end` would read nothing without `follow: true`"));
        }
        let root = self.root.map(|root| context.path(&root));
        let config = SourceConfig {
            selection: Selection::new(context.folder, &self.path, &self.exclude.unwrap_or_default(), root)?,
            decoding,
            start: self.start.unwrap_or_default(),
            quiet_after: quiet_after.unwrap_or_default(),
        };
        Ok(Runnable::Source(Arc::new(FileSource { config, follow })))
    }
}

struct FileSource {
    config: SourceConfig,
    follow: bool,
}

impl FileSource {
    fn list_whole(&self) -> Result<Vec<PathBuf>, String> {
        let (files, fault) = self.config.selection.list();
        fault.map_or(Ok(files), Err)
    }

    fn read_once(&self, context: &dyn SourceContext) -> Result<(), String> {
        let mut positions = FilePositions::load(context)?;
        let files = self.list_whole()?;
        // Every file takes its own position before any other may inherit it.
        let own = |path: &PathBuf| positions.take_own(&self.config.open(path.is_file().then_some(path)?).ok()?, false);
        let own_positions: Vec<_> = files.iter().map(own).collect();
        for (index, (path, position)) in files.iter().zip(own_positions).enumerate() {
            // The next file stands for all that are left, since any of them may go back in time.
            context.announce(files[index..].iter().take(2).map(|path| Partition::file(path)).collect());
            let read = self.config.open(path).and_then(|content| {
                if !content.about.is_file() {
                    return stream::pump(
                        content.file.as_fd(),
                        Some(path.to_string_lossy().into()),
                        &self.config.decoding,
                        context,
                    );
                }
                let position = position.filter(|(_, position)| content.continues(position));
                let position =
                    position.or_else(|| positions.take_inherited(&content)).unwrap_or_else(|| positions.fresh());
                read_to_end(Reader::new(content, position, &self.config.decoding), context)
            });
            read.map_err(|error| unreadable(path, error))?;
            if context.stopping() {
                return Ok(());
            }
        }
        positions.retire_unclaimed();
        Ok(())
    }
}

fn read_to_end(mut reader: Reader, context: &dyn SourceContext) -> io::Result<()> {
    while context.wait_for_room() {
        match reader.step(context)? {
            Step::Read => continue,
            Step::AtEnd => reader.cut(Input::Ended, context),
            Step::Broken(error) => reader.abandon(&error, context),
            Step::Replaced => return Err(io::Error::other("it was truncated or rewritten while it was being read")),
        }
        break;
    }
    Ok(())
}

impl Source for FileSource {
    fn reserve(&self) -> Result<(), String> {
        if self.follow { Ok(()) } else { self.list_whole().map(drop) }
    }

    fn reads(&self, file: &Path) -> bool {
        self.config.selection.matches(file)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let read = if self.follow { Follower::new(&self.config, context)?.run() } else { self.read_once(&**context) };
        read.map_err(ConnectorError::Local)
    }
}
