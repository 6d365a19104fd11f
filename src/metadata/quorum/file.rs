//! The quorum's one file: a header that names the format, then checksummed frames.
//!
//! Each frame is synced before the next is written, so a crash can tear only the last. Damage
//! anywhere else has taken votes or entries that were promised, and stops the start.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::host::{File, Host, Mode};
use crate::record::{crc32c, crc32c_append};

const NAME: &str = "quorum.log";
const MAGIC: &[u8] = b"klamm quorum log ";
const VERSION: &[u8] = b"1\n";

/// The body's length and checksum, then a checksum of those and of the frame's position.
const FRAME_HEADER_BYTES: usize = 12;

/// Its calls block.
pub struct FrameFile {
    host: Host,
    path: PathBuf,
    /// With the position of the next frame. `None` until the first write creates the file.
    open: Option<(Arc<dyn File>, u64)>,
}

pub fn path_in(dir: &Path) -> PathBuf {
    dir.join(NAME)
}

impl FrameFile {
    /// Returns the bodies of the frames too, none if there is no file yet.
    pub fn open(host: Host, dir: &Path) -> io::Result<(Self, Vec<Bytes>)> {
        let path = path_in(dir);
        let contents = match host.disk().read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok((Self { host, path, open: None }, Vec::new()));
            }
            contents => Bytes::from(contents?),
        };
        let (bodies, end) = parse(&contents)?;
        let file = host.disk().open(&path, Mode::Existing)?;
        if end < contents.len() {
            file.set_size(end as u64)?;
        }
        // After `kill -9`, what was just read may be in the page cache only.
        file.sync()?;
        host.disk().sync_dir(dir)?;
        Ok((Self { host, path, open: Some((file, end as u64)) }, bodies))
    }

    /// Adds a frame, durably.
    pub fn append(&mut self, body: &[u8]) -> io::Result<()> {
        let Some((file, end)) = &mut self.open else { return self.replace(body) };
        let mut frame = Vec::new();
        put_frame(&mut frame, *end, body);
        if let Err(error) = file.write_at(&frame, *end) {
            file.set_size(*end)?;
            return Err(error);
        }
        // Whatever the cause, a failed sync must not pass for a full disk, which is retried.
        file.sync().map_err(io::Error::other)?;
        *end += frame.len() as u64;
        Ok(())
    }

    /// Replaces all frames with one, durably.
    pub fn replace(&mut self, body: &[u8]) -> io::Result<()> {
        let mut contents = [MAGIC, VERSION].concat();
        let position = contents.len() as u64;
        put_frame(&mut contents, position, body);
        self.host.disk().replace(&self.path, &contents)?;
        let file = self.host.disk().open(&self.path, Mode::Existing)?;
        self.open = Some((file, contents.len() as u64));
        Ok(())
    }
}

fn put_frame(out: &mut Vec<u8>, position: u64, body: &[u8]) {
    let start = out.len();
    out.put_u32(body.len() as u32);
    out.put_u32(crc32c(body));
    out.put_u32(header_checksum(&out[start..], position));
    out.put_slice(body);
}

fn header_checksum(fields: &[u8], position: u64) -> u32 {
    crc32c_append(crc32c(fields), &position.to_be_bytes())
}

/// The bodies of the intact frames, and where the last one ends.
fn parse(contents: &Bytes) -> io::Result<(Vec<Bytes>, usize)> {
    let invalid = |cause: String| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    match contents.strip_prefix(MAGIC) {
        None => return invalid("it is not a quorum log".to_owned()),
        Some(rest) if !rest.starts_with(VERSION) => {
            return invalid("a newer version of Klamm wrote it".to_owned());
        }
        Some(_) => {}
    }
    let mut bodies = Vec::new();
    let mut end = MAGIC.len() + VERSION.len();
    while let Some(body) = frame_at(contents, end) {
        end += FRAME_HEADER_BYTES + body.len();
        bodies.push(body);
    }
    // The first frame comes with the file, in one atomic step.
    if bodies.is_empty() || (end..contents.len()).any(|at| frame_at(contents, at).is_some()) {
        return invalid(format!("it is damaged at byte {end}"));
    }
    Ok((bodies, end))
}

fn frame_at(contents: &Bytes, position: usize) -> Option<Bytes> {
    let start = position + FRAME_HEADER_BYTES;
    let mut header = contents.get(position..start)?;
    let expected = header_checksum(&header[..8], position as u64);
    let (len, checksum) = (header.get_u32() as usize, header.get_u32());
    if header.get_u32() != expected {
        return None;
    }
    let body = contents.get(start..start.checked_add(len)?)?;
    (crc32c(body) == checksum).then(|| contents.slice_ref(body))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of(bodies: &[&[u8]]) -> Vec<u8> {
        let mut contents = [MAGIC, VERSION].concat();
        for body in bodies {
            let position = contents.len() as u64;
            put_frame(&mut contents, position, body);
        }
        contents
    }

    #[test]
    fn a_torn_last_frame_is_cut() {
        let intact = file_of(&[b"vote", b"entry"]).len();
        let whole = file_of(&[b"vote", b"entry", b"torn"]);
        for position in intact..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for contents in [whole[..position].to_vec(), flipped] {
                let (bodies, end) = parse(&contents.into()).unwrap();
                assert_eq!((bodies, end), (vec!["vote".into(), "entry".into()], intact));
            }
        }
    }

    #[test]
    fn damage_before_the_last_frame_is_refused() {
        let whole = file_of(&[b"vote", b"entry", b"last"]);
        for position in 0..file_of(&[b"vote", b"entry"]).len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            assert!(parse(&flipped.into()).is_err(), "a flip at byte {position} went unnoticed");
        }
    }
}
