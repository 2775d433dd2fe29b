//! The options of the `file` sink.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::appender::FileSettings;
use super::exactly_once::FileDestination;
use super::single::SingleFileSink;
use super::templated::TemplatedSink;
use crate::compression::Compression;
use crate::file::names::tidy;
use crate::outbox::{Delivery, Outbox};
use headgate_model::node::{
    Context, EncodingOptions, FilePath, Invalid, NodeShape, Options, PathTemplateText, Runnable, Sink,
};

/// Stands for a template's values in checks of its fixed text.
const ANY_VALUE: &str = "{}";

/// Appends events to a file, or to one file for each value of a template.
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// The file. Missing folders are made. Either this or `path_template` is required.
    path: Option<FilePath>,
    /// A template that computes the file's path from each event. See [Files](files.md#one-file-for-each-value).
    path_template: Option<PathTemplateText>,
    /// A folder that the files must stay inside, for when their path comes from a variable or an event.
    #[schemars(extend("x-fixed" = true))]
    root: Option<FilePath>,
    /// How the files are compressed. The file's extension has no effect on this.
    compression: Option<Compression>,
    delivery: Option<Delivery>,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for SinkOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        match (options.get("path"), options.get("path_template")) {
            (None, None) => Err(Invalid::new("", "the option `path` or `path_template` is required")),
            (Some(_), Some(_)) => Err(Invalid::new("path_template", "takes the place of `path`, so give only one")),
            _ => Ok(Delivery::shape(options)),
        }
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let settings = FileSettings {
            root: self.root.map(|root| context.path(&root)),
            encoding: self.encoding.build_for_stream(context)?,
            compression: self.compression.unwrap_or(Compression::None),
            journal: None,
        };
        let locate = |option, written: &str| -> Result<PathBuf, Invalid> {
            let path = settings.normalize(context.folder.join(written));
            if settings.root.as_ref().is_some_and(|root| !path.starts_with(tidy(root))) {
                return Err(Invalid::new(option, format!("`{written}` is outside `root`")));
            }
            Ok(path)
        };
        let template = self.path_template.map(|text| context.path_template("path_template", &text)).transpose()?;
        let path = match &template {
            None => locate("path", &self.path.map(|path| path.0).unwrap_or_default())?,
            Some(template) => {
                let written = template.template().fixed_parts().collect::<Vec<_>>().join(ANY_VALUE);
                if matches!(written.rsplit('/').next(), Some("" | "." | "..")) {
                    return Err(Invalid::new("path_template", "must end in a file's name"));
                }
                locate("path_template", &written)?
            }
        };
        let template = template.filter(|template| template.template().constant().is_none()).map(Arc::new);
        let folder = context.folder.to_owned();
        let make = move |journal| -> Arc<dyn Sink> {
            let settings = FileSettings { journal, ..settings.clone() };
            match &template {
                None => Arc::new(SingleFileSink::new(path.clone(), settings)),
                Some(template) => {
                    Arc::new(TemplatedSink::new(template.clone(), folder.clone(), path.clone(), settings))
                }
            }
        };
        Ok(match self.delivery {
            Some(Delivery::ExactlyOnce) => Outbox::runnable(FileDestination::new(Box::new(make)), context),
            _ => Runnable::Sink(make(None)),
        })
    }
}
