//! Standard input and output.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::multiline::{MultilineOptions, QUIET_AFTER};
use headgate_data::codec::{Decoding, Encoder, Encoding};
use headgate_model::node::{
    Ack, ConnectorError, Context, DecodingOptions, EncodingOptions, Invalid, NodeShape, Options, Runnable, Sink,
    SinkContext, Source, SourceContext,
};

/// Reads standard input to its end.
#[derive(Deserialize, JsonSchema)]
pub struct StdinOptions {
    multiline: Option<MultilineOptions>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for StdinOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        let claim = Some("standard input".into());
        Ok(NodeShape { runs_once: true, is_irreplaceable: true, claim, ..NodeShape::source(true) })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let mut decoding = self.decoding.build(context)?;
        let quiet_after = self.multiline.map_or(Ok(QUIET_AFTER), |multiline| multiline.apply(&mut decoding))?;
        Ok(Runnable::Source(Arc::new(Stdin { decoding, quiet_after })))
    }
}

struct Stdin {
    decoding: Decoding,
    quiet_after: Duration,
}

impl Source for Stdin {
    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.decoding)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let stdin = io::stdin();
        if !rustix::fs::fstat(&stdin).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file()) {
            context.caught_up();
        }
        super::stream::pump(stdin.as_fd(), None, &self.decoding, self.quiet_after, &**context)
            .map_err(|error| ConnectorError::Local(format!("cannot read standard input: {error}")))
    }
}

/// Writes to standard output.
#[derive(Deserialize, JsonSchema)]
pub struct StdoutOptions {
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for StdoutOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Sink(Arc::new(Stdout(self.encoding.build_for_stream(context)?))))
    }
}

struct Stdout(Encoding);

impl Sink for Stdout {
    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let mut encoder = Encoder::new(&self.0);
        let mut buffer = Vec::new();
        while let Some(batch) = context.wait() {
            let mut refused = Vec::new();
            let lines = encoder.lines(&batch, &mut buffer, |row, why| refused.push((row, why)));
            write_whole(lines).map_err(|error| {
                ConnectorError::Fatal(match error.kind() {
                    ErrorKind::BrokenPipe => "standard output was closed by its reader".into(),
                    _ => format!("cannot write to standard output: {error}"),
                })
            })?;
            context.confirm(Ack { events: batch.len(), refused });
        }
        Ok(())
    }
}

/// The lock keeps the lines of several sinks apart. Writing past it avoids the standard line buffer.
fn write_whole(mut bytes: &[u8]) -> io::Result<()> {
    let stdout = io::stdout().lock();
    while !bytes.is_empty() {
        match rustix::io::write(&stdout, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // Whoever shares the descriptor may have made it non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = rustix::event::poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None)
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
