//! Holds the converters to one rule: an event that the source makes comes back the same through the sink and the source.

use super::grouping::{RecordEncoder, request_body, signal_of};
use super::signal::Signal;
use super::ungrouping::{Limits, Ungrouped, Ungrouper};
use crate::batching::{Item, ItemEncoder};
use headgate_data::event::{Batch, Builder, Event};
use headgate_model::expr::Scope;

pub(super) fn ungrouper(signal: Signal) -> Ungrouper {
    Ungrouper::new(signal, Limits { event_size: 1 << 20, total_size: 16 << 20 }, "127.0.0.1:1")
}

/// The events, as a disk buffer gives them back.
pub(super) fn batches(ungrouped: Ungrouped) -> Vec<Batch> {
    let decoded: Vec<_> = ungrouped.chunks.into_iter().map(|chunk| chunk.decode("n")).collect();
    let errors: usize = decoded.iter().map(|decoded| decoded.errors.len()).sum();
    assert_eq!(errors as u64, ungrouped.rejected, "each event is valid JSON");
    decoded.iter().map(|decoded| Batch::from_stored(&decoded.events.to_stored()).expect("a whole batch")).collect()
}

/// The request in which the sink would send this event alone.
pub(super) fn encode(encoder: &mut RecordEncoder, event: Event) -> Result<(Signal, Vec<u8>), String> {
    let mut item = Item::default();
    encoder.encode(event, &Scope::new(0), &mut item)?;
    Ok((signal_of(&item.key), request_body(&[(&item.group, vec![&item.bytes])])))
}

/// The first byte chooses the signal and the format of the rest: `0` to `2` for Protobuf, `3` to `5` for OTLP/JSON, and
/// `6` for events that go straight to the sink.
pub fn request(input: &[u8]) {
    let Some((choice, body)) = input.split_first() else { return };
    let choice = usize::from(choice.wrapping_sub(b'0') % 7);
    let (signal, mut encoder) = (Signal::ALL[choice % 3], RecordEncoder::new());
    let ungrouped = match choice {
        0..3 => ungrouper(signal).read_protobuf(body),
        3..6 => ungrouper(signal).read_json(body),
        _ => {
            let events = Builder::from_lines([body, b"\n"].concat(), |_, _, _| {}).finish(Default::default());
            for (signal, body) in events.iter().filter_map(|event| encode(&mut encoder, event).ok()) {
                let again = ungrouper(signal).read_protobuf(&body).expect("a valid request");
                assert_eq!((again.first_reason, again.unknown_field), (None, None));
            }
            return;
        }
    };
    for batch in ungrouped.map(batches).unwrap_or_default() {
        for event in batch.iter() {
            let (signal, body) = encode(&mut encoder, event).expect("the sink takes what the source has made");
            let again = batches(ungrouper(signal).read_protobuf(&body).expect("a valid request"));
            let texts: Vec<_> = again.iter().flat_map(Batch::iter).map(|event| str::from_utf8(event.bytes())).collect();
            assert_eq!(texts, [str::from_utf8(event.bytes())]);
        }
    }
}

#[test]
fn the_seeds_pass() {
    headgate_data::seeds::replay("otlp", request);
}
