//! The quorum's one file: a header that names the format, then checksummed frames.
//!
//! Each frame is synced before the next is written, so a crash can tear only the last. Damage
//! anywhere else has taken votes or entries that were promised, and stops the start. So that this
//! holds for the last frame too, an empty one follows its sync, until the next takes that place.
//!
//! The file ends in zeros, which are room for changes on a full disk: one of them may free it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::host::{File, Host, Mode};
use crate::log::{OpenFile, keep_cut};
use crate::record::{crc32c, crc32c_append};

const NAME: &str = "quorum.log";
const MAGIC: &[u8] = b"klamm quorum log ";
const VERSION: &[u8] = b"1\n";

/// The body's length and checksum, then a checksum of those and of the frame's position.
const FRAME_HEADER_BYTES: usize = 12;

/// The most zeros that are kept ahead. Deleting a topic takes about a hundred bytes.
const MAX_RESERVE_BYTES: u64 = 256 << 10;

/// Its calls block.
pub struct FrameFile {
    host: Host,
    dir: PathBuf,
    reserve_bytes: u64,
    /// With the position of the next frame. `None` until the first write creates the file.
    open: Option<(Arc<dyn File>, u64)>,
}

pub fn path_in(dir: &Path) -> PathBuf {
    dir.join(NAME)
}

/// What is wrong with the file in `dir`, if it has one or `must_exist`. Changes nothing.
pub fn damage_in(host: &Host, dir: &Path, must_exist: bool) -> Option<String> {
    let path = path_in(dir);
    let error = host.disk().read(&path).and_then(|contents| parse(&contents.into())).err()?;
    (must_exist || error.kind() != io::ErrorKind::NotFound).then(|| format!("{path:?}: {error}"))
}

impl FrameFile {
    /// Returns the bodies of the frames too, none if there is no file yet.
    pub fn open(host: Host, dir: &Path) -> io::Result<(Self, Vec<Bytes>)> {
        let (disk, path) = (host.disk(), path_in(dir));
        // Some file systems report no size.
        let total_bytes = Some(disk.space(dir)?.total_bytes).filter(|&total| total > 0);
        let reserve_bytes = MAX_RESERVE_BYTES.min(total_bytes.unwrap_or(u64::MAX) / 256);
        let mut this = Self { host: host.clone(), dir: dir.to_owned(), reserve_bytes, open: None };
        let contents = match disk.read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((this, Vec::new())),
            contents => Bytes::from(contents?),
        };
        let Parsed { bodies, end, torn } = parse(&contents)?;
        let file = disk.open(&path, Mode::Existing)?;
        if !torn.is_empty() {
            let (named, range) =
                (OpenFile { file: file.clone(), path }, torn.start as u64..torn.end as u64);
            keep_cut(disk, dir, &named, range, "a frame is torn").map_err(io::Error::other)?;
            file.write_at(&vec![0; torn.len()], torn.start as u64)?;
        }
        // After `kill -9`, what was just read may be in the page cache only.
        file.sync()?;
        disk.sync_dir(dir)?;
        this.open = Some((file, end as u64));
        Ok((this, bodies))
    }

    /// Adds a frame, durably. On a full disk it fails, and may be repeated.
    pub fn append(&mut self, body: &[u8]) -> io::Result<()> {
        let Some((file, end)) = &mut self.open else { return self.replace(body) };
        let mut frame = Vec::new();
        put_frame(&mut frame, *end, body);
        file.write_at(&frame, *end)?;
        let after = *end + frame.len() as u64;
        let size = file.size()?;
        if size < after + self.reserve_bytes / 2 {
            set_aside(&**file, size, self.reserve_bytes);
        }
        file.sync().map_err(for_good)?;
        *end = after;
        seal(&**file, after);
        Ok(())
    }

    /// Whether [`Self::replace`] would leave the disk some room.
    pub fn has_room_for(&self, body: &[u8]) -> bool {
        let needed = 2 * (body.len() as u64 + self.reserve_bytes);
        let space = self.host.disk().space(&self.dir);
        space.is_ok_and(|space| space.total_bytes == 0 || space.usable_bytes > needed)
    }

    /// Replaces all frames with one, durably. On a full disk it fails, and changes nothing.
    pub fn replace(&mut self, body: &[u8]) -> io::Result<()> {
        let mut contents = [MAGIC, VERSION].concat();
        let position = contents.len() as u64;
        put_frame(&mut contents, position, body);
        let (disk, path, end) = (self.host.disk(), path_in(&self.dir), contents.len() as u64);
        let temporary = path.with_added_extension("tmp");
        let file = disk.open(&temporary, Mode::Truncate)?;
        file.write_at(&contents, 0).inspect_err(|_| drop(file.set_size(0)))?;
        // A node's first start does not wait for this.
        if self.open.is_some() {
            set_aside(&*file, end, self.reserve_bytes);
        }
        file.sync()?;
        disk.rename(&temporary, &path)?;
        disk.sync_dir(&self.dir).map_err(for_good)?;
        self.open = Some((file, end));
        Ok(())
    }
}

/// For a failure that must not pass for a full disk, which is retried.
fn for_good(error: io::Error) -> io::Error {
    io::Error::other(error)
}

/// Takes as much of the reserve as there is room for.
fn set_aside(file: &dyn File, position: u64, bytes: u64) {
    let _ = file.write_at(&vec![0; bytes as usize], position);
}

/// Shows that all before `end` was synced. A fault that lasts is reported by the next frame.
fn seal(file: &dyn File, end: u64) {
    let mut frame = Vec::new();
    put_frame(&mut frame, end, &[]);
    let _ = file.write_at(&frame, end);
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

struct Parsed {
    bodies: Vec<Bytes>,
    /// Of the last frame with a body.
    end: usize,
    /// What a crash has left of a further one.
    torn: Range<usize>,
}

fn parse(contents: &Bytes) -> io::Result<Parsed> {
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
    while let Some(body) = frame_at(contents, end).filter(|body| !body.is_empty()) {
        end += FRAME_HEADER_BYTES + body.len();
        bodies.push(body);
    }
    let sealed = end + frame_at(contents, end).map_or(0, |_| FRAME_HEADER_BYTES);
    let written = contents[sealed..].iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
    let torn = sealed..sealed + written;
    // The first frame comes with the file, in one atomic step.
    if bodies.is_empty() || torn.clone().any(|at| frame_at(contents, at).is_some()) {
        return invalid(format!("it is damaged at byte {end}"));
    }
    Ok(Parsed { bodies, end, torn })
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
                let Parsed { bodies, end, .. } = parse(&contents.into()).unwrap();
                assert_eq!((bodies, end), (vec!["vote".into(), "entry".into()], intact));
            }
        }
    }

    #[test]
    fn damage_before_the_last_frame_or_its_seal_is_refused() {
        let whole = file_of(&[b"vote", b"entry", b""]);
        for position in 0..file_of(&[b"vote", b"entry"]).len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            assert!(parse(&flipped.into()).is_err(), "a flip at byte {position} went unnoticed");
        }
    }
}
