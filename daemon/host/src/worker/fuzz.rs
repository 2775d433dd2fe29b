//! Whatever a worker writes, the daemon refuses it or passes on valid events.

use std::sync::Arc;

use super::output_log::apply;
use super::protocol::{Reply, Request, read_frame};
use headgate_data::event::{Batch, Builder, Form, Output, Path};
use headgate_model::node::State;

/// The input is tried as a frame and as each section of a frame.
pub fn worker_protocol(input: &[u8]) {
    let _ = read_frame::<Request>(input);
    if let Ok((_, [output_log, _])) = read_frame::<Reply>(input) {
        is_applied(&output_log);
    }
    is_applied(input);
    for chunk in
        crate::connector::RecordLog::read(input, &Default::default(), &mut 0).into_iter().flat_map(|it| it.chunks)
    {
        chunk.decode("n");
    }
    State { log: input.into(), ..State::default() }.entries();
}

pub(super) fn is_applied(output_log: &[u8]) -> bool {
    let batch = Builder::from_lines(b"{\"a\":1}\n{\"b\":{}}\n".into(), |_, _, _| {}).finish(Arc::default());
    let paths: Vec<_> = ["a", "b.c", "a[1]"].into_iter().flat_map(Path::parse).collect();
    let mut output = Output::new("n", &batch, &[true; 3]);
    if apply(output_log, &paths, &batch, &mut output).is_none() {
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

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("worker_protocol", worker_protocol);
}
