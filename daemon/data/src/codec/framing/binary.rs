//! Finds the records of a stream that has no lines: each after its length, or one for the whole stream.

use crate::codec::format::Framing;
use crate::codec::records::{Input, Records};

const PREFIX: usize = 4;

/// Returns the bytes used, and the number of records in them. `unwanted` carries the rest of an oversized record from one
/// call to the next.
pub(super) fn cut(
    framing: Framing,
    buffer: &[u8],
    input: Input,
    limit: usize,
    unwanted: &mut Option<u64>,
    records: &mut Records,
) -> (usize, u32) {
    let (mut rest, mut count) = (buffer, 0);
    loop {
        if let Some(length) = unwanted.take() {
            let skipped = length.min(rest.len() as u64);
            rest = &rest[skipped as usize..];
            *unwanted = Some(length - skipped).filter(|&left| left > 0);
        }
        let (prefix, length) = match rest.first_chunk() {
            _ if rest.is_empty() => break,
            Some(prefix) if framing == Framing::LengthPrefixed => (PREFIX, u64::from(u32::from_be_bytes(*prefix))),
            _ if framing == Framing::Whole && rest.len() > limit => (0, u64::MAX),
            _ if framing == Framing::Whole && input == Input::Ended => (0, rest.len() as u64),
            _ => (rest.len() + 1, 0),
        };
        let body = rest.get(prefix..).unwrap_or_default();
        if length > limit as u64 {
            records.refuse_oversized(count, &body[..length.min(body.len() as u64) as usize], limit);
            (rest, *unwanted) = (body, Some(length));
        } else if let Some(record) = rest.get(prefix..prefix + length as usize) {
            records.push(count, record);
            rest = &body[record.len()..];
        } else if input == Input::Ended {
            records.refuse(count, rest, "the input ends in the middle of a record");
            rest = &[];
        } else {
            break;
        }
        count += 1;
    }
    (buffer.len() - rest.len(), count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_are_the_same_however_the_stream_is_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let written: Vec<Vec<u8>> = (0..rng.usize(..8)).map(|_| vec![rng.u8(..); rng.usize(..30)]).collect();
            let framed = |record: &Vec<u8>| [&(record.len() as u32).to_be_bytes(), &record[..]].concat();
            let stream = [written.iter().flat_map(framed).collect(), vec![0; rng.usize(..PREFIX)]].concat();
            let (mut records, mut buffer, mut unwanted) = (Records::framed(), Vec::new(), None);
            for (piece, input) in
                stream.chunks(rng.usize(1..20)).map(|it| (it, Input::Open)).chain([(&[][..], Input::Ended)])
            {
                buffer.extend_from_slice(piece);
                let (used, _) = cut(Framing::LengthPrefixed, &buffer, input, 20, &mut unwanted, &mut records);
                buffer.drain(..used);
            }
            let read = records.frames.iter().flatten().map(|frame| &records.bytes[frame.content.clone().unwrap()]);
            assert!(read.eq(written.iter().filter(|record| record.len() <= 20)));
            let is_torn = stream.len() > written.iter().map(|record| PREFIX + record.len()).sum();
            assert_eq!(records.refused.len(), written.iter().filter(|it| it.len() > 20).count() + usize::from(is_torn));
        }
    }
}
