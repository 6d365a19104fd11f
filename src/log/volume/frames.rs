//! The checksummed frames that the journal and the catalog are made of.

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

/// Visits the position and payload of each frame of `generation`, and returns where they end.
///
/// A bad frame is a torn tail, unless a later one shows that it had been synced. Its length may be
/// what is bad, so the later ones are searched for, up to `reach` bytes past the last one found.
pub fn read(
    file: &OpenFile,
    generation: u64,
    reach: u64,
    mut visit: impl FnMut(u64, Vec<u8>) -> Result<()>,
) -> Result<u64> {
    let (size, mut end) = (file.size()?, 0);
    while let Some(frame) = frame_at(file, size, generation, end)? {
        visit(end, frame.payload)?;
        end = frame.end;
    }
    let (mut from, mut limit) = (end, end.saturating_add(reach));
    while from < size.min(limit) {
        let block =
            file.read(from, (size - from).min((SEARCH_LEN + HEADER_LEN) as u64) as usize)?;
        let fields = block.get(GENERATION_AT..).unwrap_or_default();
        for at in memchr::memmem::find_iter(fields, &generation.to_be_bytes()) {
            let Some(frame) = frame_at(file, size, generation, from + at as u64)? else { continue };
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
    Ok(end)
}
