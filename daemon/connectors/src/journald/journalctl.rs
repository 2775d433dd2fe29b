//! One run of `journalctl`.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::POLL_INTERVAL;
use headgate_data::codec::{Decoding, Framer, Input, MAX_EVENT_SIZE};
use headgate_data::event::Batch;

const MAX_COMPLAINT: usize = 1_024;

/// The entries to ask for.
pub(super) enum Range<'a> {
    All,
    /// Starts with this entry if the journal still has it. `--after-cursor` would skip one if it has not.
    From(&'a str),
    Last,
}

pub(super) enum Output {
    /// Entries, and the `err` events of lines that are no entries.
    Lines(Vec<[Batch; 2]>),
    /// Nothing has come for a moment.
    Pause,
    End,
}

/// The process is ended when this is dropped.
pub(super) struct Journalctl {
    child: Child,
    stdout: ChildStdout,
    stderr: Option<ChildStderr>,
    framer: Framer,
    has_ended: bool,
    /// What the process has written to standard error.
    complaint: Vec<u8>,
    /// The lines of it that were taken last. They are the cause if the process then fails.
    last_complaint: String,
}

impl Journalctl {
    pub fn start(directory: Option<&Path>, range: Range, follow: bool) -> Result<Journalctl, String> {
        let mut command = Command::new("journalctl");
        // Without `--all`, a field of over 4 KiB is written as null. Without `--merge`, only one boot is followed.
        command.args(["--output=json", "--all", "--merge", "--no-pager"]);
        if let Some(directory) = directory {
            command.arg("--directory").arg(directory);
        }
        match range {
            Range::All => command.arg("--no-tail"),
            Range::From(cursor) => command.arg("--no-tail").arg(format!("--cursor={cursor}")),
            Range::Last => command.arg("--lines=1"),
        };
        command.args(follow.then_some("--follow"));
        command.env_remove("NOTIFY_SOCKET").env("SYSTEMD_COLORS", "0").env("SYSTEMD_LOG_TARGET", "console");
        // In a group of its own it does not get a terminal's Ctrl-C, which would look like a failure.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(|error| format!("cannot run journalctl: {error}"))?;
        let stdout = child.stdout.take().ok_or("journalctl has no output")?;
        // An entry with bytes that are not text takes four times its size as JSON.
        let decoding = Decoding { max_event_size: 4 * MAX_EVENT_SIZE, ..Decoding::default() };
        let framer = Framer::new(decoding, Default::default());
        let (stderr, (complaint, last_complaint)) = (child.stderr.take(), Default::default());
        Ok(Journalctl { child, stdout, stderr, framer, has_ended: false, complaint, last_complaint })
    }

    /// Waits a moment at most.
    pub fn read(&mut self) -> Result<Output, String> {
        if self.has_ended {
            return self.finish().map(|()| Output::End);
        }
        match self.fill().map_err(|error| format!("cannot read from journalctl: {error}"))? {
            None => {
                self.framer.rest();
                return Ok(Output::Pause);
            }
            Some(0) => self.has_ended = true,
            Some(_) => {}
        }
        // A last line without an end is from a process that was killed. Its entry is read again by the next one.
        let decoded = std::iter::from_fn(|| self.framer.cut(Input::Open)).map(|chunk| chunk.decode(""));
        Ok(Output::Lines(decoded.map(|decoded| [decoded.events, decoded.errors]).collect()))
    }

    /// `None` if nothing has come in time.
    fn fill(&mut self) -> io::Result<Option<usize>> {
        let mut pipes = vec![PollFd::new(&self.stdout, PollFlags::IN)];
        pipes.extend(self.stderr.as_ref().map(|stderr| PollFd::new(stderr, PollFlags::IN)));
        match rustix::event::poll(&mut pipes, Some(&Timespec::try_from(POLL_INTERVAL).unwrap_or_default())) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [has_output, has_complaint] = [0, 1].map(|at| pipes.get(at).is_some_and(|pipe| !pipe.revents().is_empty()));
        if has_complaint {
            self.read_complaint()?;
        }
        if !has_output {
            return Ok(None);
        }
        Ok(Some(rustix::io::retry_on_intr(|| {
            rustix::io::read(&self.stdout, rustix::buffer::spare_capacity(self.framer.space()))
        })?))
    }

    fn read_complaint(&mut self) -> io::Result<()> {
        let mut part = [0; MAX_COMPLAINT];
        match self.stderr.as_mut().map_or(Ok(0), |stderr| stderr.read(&mut part))? {
            0 => self.stderr = None,
            length => self.complaint.extend_from_slice(&part[..length]),
        }
        self.complaint.truncate(MAX_COMPLAINT);
        Ok(())
    }

    /// Takes the whole lines that the process has written to standard error, as one line.
    pub fn take_complaint(&mut self) -> Option<&str> {
        let is_whole =
            self.complaint.ends_with(b"\n") || self.complaint.len() == MAX_COMPLAINT || self.stderr.is_none();
        let said =
            is_whole.then(|| std::mem::take(&mut self.complaint)).filter(|said| !said.trim_ascii().is_empty())?;
        self.last_complaint = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
        Some(&self.last_complaint)
    }

    fn finish(&mut self) -> Result<(), String> {
        while self.stderr.is_some() && self.read_complaint().is_ok() {}
        let status = self.child.wait().map_err(|error| format!("cannot wait for journalctl: {error}"))?;
        if status.success() {
            return Ok(());
        }
        self.take_complaint();
        Err(format!("journalctl failed ({status}): {}", self.last_complaint))
    }
}

impl Drop for Journalctl {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
