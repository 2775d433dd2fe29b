//! Whatever a worker writes, the daemon refuses it or passes on valid events.

use std::sync::Arc;

use super::protocol::{Reply, Request, read_frame};
use super::sendings::carry_out;
use crate::event::{Batch, Builder, Form, Output, Path};
use crate::node::State;

/// The input is tried as a frame and as each part of one.
pub fn worker_protocol(input: &[u8]) {
    let _ = read_frame::<Request>(input);
    if let Ok((_, [sendings, _])) = read_frame::<Reply>(input) {
        is_carried_out(&sendings);
    }
    is_carried_out(input);
    State { log: input.into(), ..State::default() }.entries();
}

pub(super) fn is_carried_out(sendings: &[u8]) -> bool {
    let batch = Builder::from_lines(b"{\"a\":1}\n{\"b\":{}}\n".into(), |_, _, _| {}).finish(Arc::default());
    let paths: Vec<_> = ["a", "b.c", "a[1]"].into_iter().flat_map(Path::parse).collect();
    let mut output = Output::new("n", &batch, &[true; 3]);
    if carry_out(sendings, &paths, &batch, &mut output).is_none() {
        return false;
    }
    for event in output.finish().iter().flat_map(|port| &port.batch).flat_map(Batch::iter) {
        if event.form() == Form::Object {
            let text = str::from_utf8(event.bytes()).expect("an event is UTF-8");
            assert!(serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() && !text.contains('\n'), "{text}");
        }
    }
    true
}
