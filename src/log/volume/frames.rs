//! The checksummed frames that the journal and the catalog are made of.
//!
//! Each frame says how much of the file was synced before it. An empty one, the seal, says so for
//! the last. It is written after the sync and never waited for, and the next frame replaces it.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::log::MIB;
use crate::log::fault::{Fault, Result};
use crate::log::open_files::OpenFile;
use crate::record::{crc32c, crc32c_append};

/// The checksum of all that follows it, the payload's length, the generation, and how much of the
/// file had been synced when the frame was written.
pub const HEADER_LEN: usize = 24;
const GENERATION_AT: usize = 8;
const SEARCH_LEN: usize = MIB / 4;

pub fn header(generation: u64, synced: u64, payload: &[u8]) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    let mut fields = &mut header[4..];
    fields.put_u32(payload.len() as u32);
    fields.put_u64(generation);
    fields.put_u64(synced);
    let crc = checksum(&header, payload);
    header[..4].copy_from_slice(&crc.to_be_bytes());
    header
}

/// For a file that is synced up to `end`. Without it, rot in the last frames passes for a tear.
pub fn seal(file: &OpenFile, generation: u64, end: u64) {
    // A fault that lasts is reported by the next write that matters.
    let _ = file.write_at(&header(generation, end, &[]), end);
}

fn checksum(header: &[u8], payload: &[u8]) -> u32 {
    crc32c_append(crc32c(&header[4..]), payload)
}

struct Frame {
    synced: u64,
    payload: Vec<u8>,
    end: u64,
}

/// `None` unless a whole, valid frame of `generation` begins there.
fn frame_at(file: &OpenFile, size: u64, generation: u64, position: u64) -> Result<Option<Frame>> {
    let body = position + HEADER_LEN as u64;
    if body > size {
        return Ok(None);
    }
    let header = file.read(position, HEADER_LEN)?;
    let mut fields = &header[..];
    let (crc, len) = (fields.get_u32(), fields.get_u32());
    let end = body + u64::from(len);
    if fields.get_u64() != generation || end > size {
        return Ok(None);
    }
    let payload = file.read(body, len as usize)?;
    let is_valid = checksum(&header, &payload) == crc;
    Ok(is_valid.then(|| Frame { synced: fields.get_u64(), payload, end }))
}

/// Visits the position and payload of each frame of `generation`, and returns their torn tail,
/// which is empty if nothing of a further frame was written.
///
/// A bad frame is a torn tail, unless a later one shows that it had been synced. Its length may be
/// what is bad, so the later ones are searched for, up to `reach` bytes past the last one found.
pub fn read(
    file: &OpenFile,
    generation: u64,
    reach: u64,
    mut visit: impl FnMut(u64, Vec<u8>) -> Result<()>,
) -> Result<Range<u64>> {
    let (size, mut end) = (file.size()?, 0);
    while let Some(frame) = frame_at(file, size, generation, end)? {
        if !frame.payload.is_empty() {
            visit(end, frame.payload)?;
        }
        end = frame.end;
    }
    let (mut from, mut limit, mut torn_end) = (end, end.saturating_add(reach), end);
    while from < size.min(limit) {
        let block =
            file.read(from, (size - from).min((SEARCH_LEN + HEADER_LEN) as u64) as usize)?;
        let fields = block.get(GENERATION_AT..).unwrap_or_default();
        for at in memchr::memmem::find_iter(fields, &generation.to_be_bytes()) {
            let position = from + at as u64;
            let Some(frame) = frame_at(file, size, generation, position)? else {
                let len = (&block[at + 4..]).get_u32();
                torn_end = torn_end.max(size.min(position + HEADER_LEN as u64 + u64::from(len)));
                continue;
            };
            torn_end = torn_end.max(frame.end);
            if frame.synced > end {
                return Err(Fault::damaged(
                    &file.path,
                    end,
                    "a frame that was synced is unreadable",
                ));
            }
            limit = frame.end.saturating_add(reach);
        }
        from += SEARCH_LEN as u64;
    }
    Ok(end..torn_end)
}
