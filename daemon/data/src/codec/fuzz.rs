//! The fuzz target for container logs. It takes any bytes, and panics if it finds a bug.

use std::sync::Arc;
use std::time::Duration;

use super::{Codec, ContainerLogs, Decoding, FramePosition, Framer, Input};
use crate::event::Scanner;

pub(super) fn decoding(first_line: Option<&str>, max_event_size: usize) -> Decoding {
    let container = ContainerLogs { multiline_timeout: Duration::from_secs(1), describe: Arc::new(|_| "{}".into()) };
    let multiline = first_line.and_then(|pattern| regex::bytes::Regex::new(pattern).ok());
    Decoding { codec: Codec::Text, container: Some(container), multiline, max_event_size, ..Decoding::default() }
}

/// The events and the errors of a file that grows by `step` bytes at a time. After each read, `restarts` says whether
/// to go on from the stored position alone.
pub(super) fn read(
    decoding: &Decoding,
    file: &[u8],
    step: usize,
    mut restarts: impl FnMut() -> bool,
) -> [Vec<String>; 2] {
    let mut framer = Framer::new(decoding.clone(), FramePosition::default());
    let mut offset = 0;
    let mut found = [Vec::new(), Vec::new()];
    for end in (0..file.len()).step_by(step).chain([file.len()]) {
        framer.push(&file[offset..end]);
        while let Some(mut chunk) = framer.cut(if end == file.len() { Input::Ended } else { Input::Open }) {
            chunk.describe_container("{}".into());
            let decoded = chunk.decode("pods");
            for (batch, found) in [decoded.events, decoded.errors].iter().zip(&mut found) {
                for event in batch.iter() {
                    assert!(Scanner::default().validate(event.bytes()).is_ok());
                    found.push(String::from_utf8_lossy(event.bytes()).into());
                }
            }
        }
        offset = end;
        if restarts() {
            let stored = serde_json::to_string(&framer.frame_position()).unwrap_or_default();
            let position: FramePosition = serde_json::from_str(&stored).unwrap_or_default();
            offset = position.offset as usize;
            framer = Framer::new(decoding.clone(), position);
        }
    }
    found
}

/// The first byte chooses the size of a read. However a file is read, and wherever that is restarted, it must give the
/// same events.
pub fn container_log(input: &[u8]) {
    let Some((&choice, file)) = input.split_first() else { return };
    let decoding = decoding((choice % 2 == 0).then_some("^[a-m]"), file.len().max(1));
    let whole = read(&decoding, file, file.len().max(1), || false);
    for restarts in [false, true] {
        assert_eq!(read(&decoding, file, usize::from(choice / 2) + 1, || restarts), whole);
    }
}

#[test]
fn the_seeds_and_past_findings_pass() {
    crate::seeds::replay("container_log", container_log);
}
