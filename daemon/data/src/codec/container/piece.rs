//! One line of a container's log file, in the CRI format or in Docker's JSON.

use std::borrow::Cow;

use serde::Deserialize;

use crate::event::time::{self, Micros};

pub(super) const STREAMS: [&str; 2] = ["stdout", "stderr"];
const MAX_TIME_LENGTH: usize = 64;

pub(super) struct Piece<'a> {
    /// In RFC 3339, as the runtime has written it.
    pub time: &'a str,
    pub micros: Micros,
    /// An index into [`STREAMS`].
    pub stream: usize,
    /// The piece ends its line.
    pub is_last: bool,
    pub text: Cow<'a, [u8]>,
}

#[derive(Deserialize)]
struct DockerLine<'a> {
    #[serde(borrow)]
    log: Cow<'a, str>,
    stream: &'a str,
    time: &'a str,
}

impl<'a> Piece<'a> {
    /// `line` has no line end.
    pub fn parse(line: &'a [u8]) -> Result<Piece<'a>, String> {
        if line.starts_with(b"{") { Piece::of_docker(line) } else { Piece::of_cri(line) }
    }

    fn of_cri(line: &'a [u8]) -> Result<Piece<'a>, String> {
        let mut parts = line.splitn(4, |&byte| byte == b' ');
        let [time, stream, tags, text] = [(); 4].map(|()| parts.next().unwrap_or_default());
        let is_last = match tags {
            [b'F'] | [b'F', b':', ..] => true,
            [b'P'] | [b'P', b':', ..] => false,
            _ => return Err("not a container's log line, which has a time, a stream, `F` or `P`, and the text".into()),
        };
        Piece::new(str::from_utf8(time).unwrap_or_default(), stream, is_last, text.into())
    }

    fn of_docker(line: &'a [u8]) -> Result<Piece<'a>, String> {
        let DockerLine { log, stream, time } =
            serde_json::from_slice(line).map_err(|error| format!("not a line of Docker's JSON log: {error}"))?;
        let is_last = log.ends_with('\n');
        let mut text = log.into_owned().into_bytes();
        text.truncate(text.len() - usize::from(is_last));
        Piece::new(time, stream.as_bytes(), is_last, text.into())
    }

    fn new(time: &'a str, stream: &[u8], is_last: bool, text: Cow<'a, [u8]>) -> Result<Piece<'a>, String> {
        let micros = time::parse_strict(time).filter(|_| time.len() <= MAX_TIME_LENGTH);
        let micros = micros.ok_or("the time of this container's log line is not in RFC 3339")?;
        let stream = STREAMS.iter().position(|name| name.as_bytes() == stream);
        let stream = stream.ok_or("the stream of this container's log line is neither `stdout` nor `stderr`")?;
        Ok(Piece { time, micros, stream, is_last, text })
    }
}
