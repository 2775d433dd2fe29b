//! HTTP: a source that takes requests, one that fetches, and a sink that posts.

mod client;
mod get;
mod sink;
mod source;

use std::io::Read;

pub use get::GetOptions;
pub use sink::SinkOptions;
pub use source::SourceOptions;

use headgate_data::codec::{Chunk, Decoding, Framer, Input, unpack};

const MAX_BODY_SIZE: usize = 64 << 20;

enum BadBody {
    TooLarge,
    Damaged(std::io::Error),
}

/// Cuts a whole body into chunks. The limit holds after unpacking too.
fn cut_body(body: &[u8], decoding: &Decoding, limit: usize) -> Result<Vec<Chunk>, BadBody> {
    let mut reader = unpack(body, decoding.codec).map_err(BadBody::Damaged)?.take(limit as u64 + 1);
    let mut framer = Framer::new(decoding.clone(), Default::default());
    let mut chunks = Vec::new();
    if body.len() < headgate_data::codec::READ_SIZE / 2 && !headgate_data::codec::is_packed(body) {
        framer.push(body);
    } else {
        while framer.fill(&mut reader).map_err(BadBody::Damaged)? > 0 {
            chunks.extend(std::iter::from_fn(|| framer.cut(Input::Open)));
        }
    }
    chunks.extend(std::iter::from_fn(|| framer.cut(Input::Ended)));
    if reader.limit() == 0 { Err(BadBody::TooLarge) } else { Ok(chunks) }
}
