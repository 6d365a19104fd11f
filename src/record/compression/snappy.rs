//! Snappy: librdkafka and the Go clients send one raw block, Java sends xerial's framing.

use std::io;

use super::{Fault, Output};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The format version and the oldest compatible one. Big-endian, or aiokafka takes it for raw.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_LEN: usize = 32 << 10;
/// The densest element copies 64 bytes in 3, so a block that declares more than this is lying.
const MAX_EXPANSION: usize = 22;

pub fn decompress(mut input: &[u8], output: &mut Output) -> Result<(), Fault> {
    if !input.starts_with(XERIAL_MAGIC) {
        return decompress_block(input, output);
    }
    while !input.is_empty() {
        // Streams may be concatenated, and no block length looks like the magic.
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest.get(XERIAL_VERSIONS.len()..).ok_or(Fault::Malformed)?;
            continue;
        }
        let (len, rest) = input.split_first_chunk().ok_or(Fault::Malformed)?;
        let (block, rest) =
            rest.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or(Fault::Malformed)?;
        decompress_block(block, output)?;
        input = rest;
    }
    Ok(())
}

fn decompress_block(block: &[u8], output: &mut Output) -> Result<(), Fault> {
    let len = snap::raw::decompress_len(block).map_err(|_| Fault::Malformed)?;
    if len / MAX_EXPANSION > block.len() {
        return Err(Fault::Malformed);
    }
    let written = snap::raw::Decoder::new().decompress(block, output.room(len)?);
    output.advance(written.map_err(|_| Fault::Malformed)?)
}

pub fn compress(plain: &[u8], mut output: Vec<u8>) -> io::Result<Vec<u8>> {
    output.extend_from_slice(XERIAL_MAGIC);
    output.extend_from_slice(&XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(plain.len().min(XERIAL_BLOCK_LEN))];
    for chunk in plain.chunks(XERIAL_BLOCK_LEN) {
        let len = encoder.compress(chunk, &mut block)?;
        output.extend_from_slice(&(len as u32).to_be_bytes());
        output.extend_from_slice(&block[..len]);
    }
    Ok(output)
}
