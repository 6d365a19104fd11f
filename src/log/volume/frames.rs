//! The checksummed frames that the journal and the catalog are made of.

use bytes::{Buf, BufMut};

use crate::log::fault::{Fault, Result};
use crate::log::open_files::OpenFile;

/// The checksum of all that follows it, the payload's length, the generation, and how much of the
/// file had been synced when the frame was written.
pub const HEADER_LEN: usize = 24;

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
    crc32c::crc32c_append(crc32c::crc32c(&header[4..]), payload)
}

struct Frame {
    synced: u64,
    /// `None` if the checksum fails.
    payload: Option<Vec<u8>>,
    end: u64,
}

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
    let payload = Some(file.read(body, len as usize)?).filter(|p| checksum(&header, p) == crc);
    Ok(Some(Frame { synced: fields.get_u64(), payload, end }))
}

/// Visits the position and payload of each frame of `generation`, and returns where they end.
///
/// A bad frame is a torn tail, unless a later one shows that it had been synced.
pub fn read(
    file: &OpenFile,
    generation: u64,
    mut visit: impl FnMut(u64, Vec<u8>) -> Result<()>,
) -> Result<u64> {
    let (size, mut end) = (file.size()?, 0);
    let mut next = frame_at(file, size, generation, 0)?;
    while let Some(Frame { payload: Some(payload), end: after, .. }) = next {
        visit(end, payload)?;
        end = after;
        next = frame_at(file, size, generation, end)?;
    }
    while let Some(frame) = next {
        if frame.payload.is_some() && frame.synced > end {
            return Err(Fault::damaged(
                &file.path,
                end,
                "a frame that was synced fails its checksum",
            ));
        }
        next = frame_at(file, size, generation, frame.end)?;
    }
    Ok(end)
}
