//! Gzip: one member or several in a row, as Java's `GZIPInputStream` reads them.

use std::io::{self, Read, Write};

use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::{Fault, Output};

pub fn decompress(mut input: &[u8], output: &mut Output) -> Result<(), Fault> {
    while !input.is_empty() {
        let mut member = GzDecoder::new(&mut input);
        loop {
            match member.read(output.room(1)?).map_err(|_| Fault::Malformed)? {
                0 => break,
                written => output.advance(written)?,
            }
        }
    }
    Ok(())
}

pub fn compress(plain: &[u8], level: Option<i32>, output: Vec<u8>) -> io::Result<Vec<u8>> {
    // Kafka spells the default as -1.
    let level = level.and_then(|level| u32::try_from(level).ok());
    let mut encoder =
        GzEncoder::new(output, level.map(flate2::Compression::new).unwrap_or_default());
    encoder.write_all(plain)?;
    encoder.finish()
}
