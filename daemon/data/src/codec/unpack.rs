//! Undoes gzip, zstd and UTF-16, each known by its first bytes.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::registry::Codec;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const UTF16_LE: &[u8] = b"\xff\xfe";
const UTF16_BE: &[u8] = b"\xfe\xff";

type Stream<'a> = Box<dyn Read + Send + 'a>;

/// Whether input that starts with `head` needs [`unpack`].
pub fn is_packed(head: &[u8]) -> bool {
    [GZIP, ZSTD, UTF16_LE, UTF16_BE].iter().any(|magic| head.starts_with(magic))
}

pub fn unpack<'a>(reader: impl Read + Send + 'a, codec: Codec) -> io::Result<Stream<'a>> {
    let (magic, stream) = peek(Box::new(reader), &[GZIP, ZSTD])?;
    let stream: Stream = match magic {
        Some(GZIP) => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        Some(_) => Box::new(zstd::Decoder::new(stream)?),
        None => stream,
    };
    if !codec.framing().is_text() {
        return Ok(stream);
    }
    let (magic, stream) = peek(stream, &[UTF16_LE, UTF16_BE])?;
    let Some(magic) = magic else { return Ok(stream) };
    let encoding = if magic == UTF16_LE { encoding_rs::UTF_16LE } else { encoding_rs::UTF_16BE };
    Ok(Box::new(Utf16 { input: BufReader::new(stream), decoder: encoding.new_decoder_with_bom_removal() }))
}

/// Reads no further than it must, since a pipe may have nothing more to give yet.
fn peek<'a>(mut stream: Stream<'a>, magics: &[&'static [u8]]) -> io::Result<(Option<&'static [u8]>, Stream<'a>)> {
    let mut head = Vec::new();
    while magics.iter().any(|magic| magic.len() > head.len() && magic.starts_with(&head))
        && stream.by_ref().take(1).read_to_end(&mut head)? > 0
    {}
    Ok((magics.iter().copied().find(|magic| *magic == head), Box::new(Cursor::new(head).chain(stream))))
}

/// Never tells the decoder that input has ended, so that a followed file can go on after half a character.
struct Utf16<'a> {
    input: BufReader<Stream<'a>>,
    decoder: encoding_rs::Decoder,
}

impl Read for Utf16<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let (_, taken, given, _) = self.decoder.decode_to_utf8(self.input.fill_buf()?, out, false);
            self.input.consume(taken);
            if given > 0 || taken == 0 {
                return Ok(given);
            }
        }
    }
}
