//! Appends to one file, and reopens its path when the file has been moved away.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::appender::{Appender, Buffers, FileSettings, check_access, explain};
use super::syncer::Syncer;
use headgate_model::node::{Ack, ConnectorError, Sink, SinkContext};

pub(super) struct SingleFileSink {
    path: PathBuf,
    settings: FileSettings,
    syncer: Syncer,
}

impl SingleFileSink {
    pub fn new(path: PathBuf, settings: FileSettings) -> SingleFileSink {
        SingleFileSink { path, settings, syncer: Syncer::default() }
    }

    fn write(&self, context: &dyn SinkContext) -> io::Result<()> {
        let open = || {
            // The last file is synced now, so that it need not stay open until a checkpoint.
            let _ = self.syncer.sync();
            Appender::open(&self.path, &self.settings, context.stats())
        };
        let (mut appender, mut buffers) = (open()?, Buffers::default());
        while let Some(batch) = context.wait() {
            if appender.is_moved() {
                appender = open()?;
            }
            let mut refused = Vec::new();
            appender.append(&mut buffers, &self.syncer, |encoder, buffer| {
                encoder.lines(&batch, buffer, |row, why| refused.push((row, why)))
            })?;
            context.confirm(Ack { events: batch.len(), refused });
        }
        Ok(())
    }
}

impl Sink for SingleFileSink {
    fn reserve(&self) -> Result<(), String> {
        let mut verdict = check_access(&self.path);
        if verdict.is_ok()
            && self.path.is_file()
            && let Ok(file) = File::open(&self.path)
        {
            verdict = self.settings.check_format(&file);
        }
        verdict.map_err(|error| explain(&self.path, &error))
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        self.write(context).map_err(|error| ConnectorError::Local(explain(&self.path, &error)))
    }

    fn sync(&self) -> Result<(), String> {
        self.syncer.sync()
    }
}
