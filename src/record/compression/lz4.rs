//! LZ4 frames, decoded block by block straight into the output.
//!
//! Only what Java's consumer can read is accepted: one frame of independent blocks.

use std::io::{self, Write};

use lz4_flex::block::{DecompressError, decompress_into};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{Fault, Output};

const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
/// The version, block independence, a reserved bit and the dictionary bit.
const FIXED_FLAGS_MASK: u8 = 0b1110_0011;
const FIXED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 0b0001_0000;
const CONTENT_SIZE: u8 = 0b0000_1000;
const CONTENT_CHECKSUM: u8 = 0b0000_0100;
const STORED_BLOCK: u32 = 1 << 31;

pub fn decompress(input: &[u8], output: &mut Output) -> Result<(), Fault> {
    let mut input = input.strip_prefix(&MAGIC).ok_or(Fault::Malformed)?;
    let (flags, max_block_len) = take_descriptor(&mut input).ok_or(Fault::Malformed)?;
    loop {
        let word = take_u32(&mut input)?;
        let len = (word & !STORED_BLOCK) as usize;
        if len == 0 {
            break;
        }
        let block = input.split_off(..len).filter(|_| len <= max_block_len);
        let block = block.ok_or(Fault::Malformed)?;
        if flags & BLOCK_CHECKSUMS != 0 && take_u32(&mut input)? != XxHash32::oneshot(0, block) {
            return Err(Fault::Malformed);
        }
        if word & STORED_BLOCK == 0 {
            decompress_block(block, max_block_len, output)?;
        } else {
            output.room(len)?[..len].copy_from_slice(block);
            output.advance(len)?;
        }
    }
    // Kafka skips this checksum too. The batch's own has already covered these bytes.
    if flags & CONTENT_CHECKSUM != 0 {
        take_u32(&mut input)?;
    }
    if input.is_empty() { Ok(()) } else { Err(Fault::Malformed) }
}

/// The frame's flags and its largest block.
fn take_descriptor(input: &mut &[u8]) -> Option<(u8, usize)> {
    let &[flags, block_size] = input.first_chunk()?;
    let descriptor = input.split_off(..if flags & CONTENT_SIZE == 0 { 2 } else { 10 })?;
    let checksum = *input.split_off_first()?;
    let valid = flags & FIXED_FLAGS_MASK == FIXED_FLAGS
        && matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70)
        && checksum == (XxHash32::oneshot(0, descriptor) >> 8) as u8;
    valid.then(|| (flags, 1 << (8 + 2 * (block_size >> 4))))
}

fn take_u32(input: &mut &[u8]) -> Result<u32, Fault> {
    let (word, rest) = input.split_first_chunk().ok_or(Fault::Malformed)?;
    *input = rest;
    Ok(u32::from_le_bytes(*word))
}

/// A block does not say how long it will be, and Go clients declare 4 MiB for the smallest, so
/// this tries the room there is before it asks for more.
fn decompress_block(block: &[u8], max_len: usize, output: &mut Output) -> Result<(), Fault> {
    let mut wanted = 1;
    loop {
        let room = output.room(wanted)?;
        let tried = room.len().min(max_len);
        match decompress_into(block, &mut room[..tried]) {
            Ok(written) => return output.advance(written),
            Err(DecompressError::OutputTooSmall { .. }) if tried < max_len => wanted = tried + 1,
            Err(_) => return Err(Fault::Malformed),
        }
    }
}

pub fn compress(plain: &[u8], output: Vec<u8>) -> io::Result<Vec<u8>> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, output);
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}
