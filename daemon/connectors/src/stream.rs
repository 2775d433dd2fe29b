//! Reads input that cannot be read twice, such as a pipe.

use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use headgate_data::codec::{Chunk, Decoding, Framer, Input, unpack};
use headgate_model::node::SourceContext;

/// A reader that ends early when the source is told to stop, which a blocking read could not do.
struct Interruptible<'a> {
    input: BorrowedFd<'a>,
    context: &'a dyn SourceContext,
    /// When a read that has had no input fails with `WouldBlock`, after which decompressors can go on.
    deadline: &'a Mutex<Option<Instant>>,
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let poll_interval = Timespec::try_from(super::POLL_INTERVAL).unwrap_or_default();
        while !self.context.stopping() {
            let ready = rustix::event::poll(&mut [PollFd::new(&self.input, PollFlags::IN)], Some(&poll_interval));
            if ready == Ok(0) && self.deadline.lock().is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            match ready.and_then(
                |ready| if ready > 0 { rustix::io::read(self.input, &mut *buffer) } else { Err(Errno::AGAIN) },
            ) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                read => return Ok(read?),
            }
        }
        Ok(0)
    }
}

/// Reads `input` to its end. After `quiet_after` without input, a record that could be whole is sent.
pub(crate) fn pump(
    input: BorrowedFd,
    file: Option<Arc<str>>,
    decoding: &Decoding,
    quiet_after: Duration,
    context: &dyn SourceContext,
) -> io::Result<()> {
    let deadline = Mutex::new(None);
    let mut reader = unpack(Interruptible { input, context, deadline: &deadline }, decoding)?;
    let mut framer = Framer::new(decoding.clone(), Default::default());
    let send = |mut chunk: Chunk| {
        chunk.provenance.file.clone_from(&file);
        context.send(chunk, Vec::new());
    };
    loop {
        // After a stop the reader gives only what it has buffered, and that is still sent.
        context.wait_for_room();
        let read = framer.fill(&mut reader);
        let state = match &read {
            Ok(0) if !context.stopping() => Input::Ended,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Input::Quiet,
            _ => Input::Open,
        };
        while let Some(chunk) = framer.cut(state) {
            send(chunk);
        }
        let may_complete = state == Input::Open && framer.pending() > 0 && decoding.heeds_quiet();
        *deadline.lock() = Instant::now().checked_add(quiet_after).filter(|_| may_complete);
        match read {
            Ok(1..) => continue,
            Err(_) if state == Input::Quiet => continue,
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) if !context.stopping() => send(damaged(&framer, &error)),
            _ => {
                // This input is not read again, so the lines of an unfinished multiline event are sent as they are.
                while let Some(chunk) = framer.cut(Input::Quiet) {
                    send(chunk);
                }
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
