//! Reads input that cannot be read twice, such as a pipe.

use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use headgate_data::codec::{Chunk, Decoding, Framer, Input, unpack};
use headgate_model::node::SourceContext;

/// A reader that ends early when the source is told to stop, which a blocking read could not do.
struct Interruptible<'a>(BorrowedFd<'a>, &'a dyn SourceContext);

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let poll_interval = Timespec::try_from(super::POLL_INTERVAL).unwrap_or_default();
        while !self.1.stopping() {
            let ready = rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&poll_interval));
            match ready
                .and_then(|ready| if ready > 0 { rustix::io::read(self.0, &mut *buffer) } else { Err(Errno::AGAIN) })
            {
                Err(Errno::AGAIN | Errno::INTR) => {}
                read => return Ok(read?),
            }
        }
        Ok(0)
    }
}

pub(crate) fn pump(
    input: BorrowedFd,
    file: Option<Arc<str>>,
    decoding: &Decoding,
    context: &dyn SourceContext,
) -> io::Result<()> {
    let mut reader = unpack(Interruptible(input, context), decoding.codec)?;
    let mut framer = Framer::new(decoding.clone(), Default::default());
    let send = |mut chunk: Chunk| {
        chunk.provenance.file.clone_from(&file);
        context.send(chunk, Vec::new());
    };
    loop {
        // After a stop the reader gives only what it has buffered, and that is still sent.
        context.wait_for_room();
        let read = framer.fill(&mut reader);
        let has_ended = matches!(read, Ok(0)) && !context.stopping();
        while let Some(chunk) = framer.cut(if has_ended { Input::Ended } else { Input::Open }) {
            send(chunk);
        }
        match read {
            Ok(1..) => continue,
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) if !context.stopping() => send(damaged(&framer, &error)),
            _ => {
                if let Some(chunk) = framer.break_off() {
                    send(chunk);
                }
            }
        }
        return Ok(());
    }
}

/// The `err` event for compressed input that cannot be read to its end.
pub(crate) fn damaged(framer: &Framer, error: &io::Error) -> Chunk {
    framer.refusal(format!("the compressed input is cut short or damaged from here on: {error}"))
}
