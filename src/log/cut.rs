//! The end of a file that recovery cannot read: telling a crash from rot, and keeping what is cut.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::MIB;
use super::fault::{At, Fault, Result, allow};
use super::open_files::OpenFile;
use crate::host::{Disk, Mode};
use crate::record::{Batch, HEADER_LEN};

/// Where a data directory keeps what recovery and repairs have removed.
pub const KEPT_DIR: &str = "damaged";

const SECTOR: u64 = 512;
/// A batch begins with its offset, and then the length of all that follows this field.
const LENGTH_FIELD: Range<usize> = 8..12;

/// Whether a crash can explain the bad batch at `position` of a segment. Segments only grow, so a
/// crash leaves a batch short, or with zeros where a sector was not written.
pub fn is_torn(file: &OpenFile, position: u64) -> Result<bool> {
    let rest = file.size()? - position;
    if rest < HEADER_LEN as u64 {
        return Ok(true);
    }
    let field = file.read(position + LENGTH_FIELD.start as u64, LENGTH_FIELD.len())?;
    let length = field.iter().fold(0, |length, &byte| length << 8 | u32::from(byte));
    let len_of = |length| LENGTH_FIELD.end as u64 + u64::from(length);
    if len_of(length) <= rest {
        return has_blank_sector(file, position..position + len_of(length).max(HEADER_LEN as u64));
    }
    // The checksum leaves the length out, so a batch that only looks short passes with its own.
    let bits = (0..32).map(|bit| length & !(1 << bit));
    let bytes = (0..4).map(|byte| length & !(0xff << (8 * byte)));
    for other in bits.chain(bytes).filter(|&other| len_of(other) <= rest) {
        let mut batch = file.read(position, len_of(other) as usize)?;
        batch[LENGTH_FIELD].copy_from_slice(&other.to_be_bytes());
        if Batch::parse(&batch).is_ok_and(|batch| batch.check_crc().is_ok()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether some sector's part of `range` is all zeros.
fn has_blank_sector(file: &OpenFile, mut range: Range<u64>) -> Result<bool> {
    while !range.is_empty() {
        let end = range.end.min((range.start + 1).next_multiple_of(MIB as u64));
        let bytes = file.read(range.start, (end - range.start) as usize)?;
        let (first, others) =
            bytes.split_at(bytes.len().min((SECTOR - range.start % SECTOR) as usize));
        if others
            .chunks(SECTOR as usize)
            .chain([first])
            .any(|part| part.iter().all(|&byte| byte == 0))
        {
            return Ok(true);
        }
        range.start = end;
    }
    Ok(false)
}

/// Says that `range` of a file in the data directory `dir` is about to go, and copies it aside if
/// the disk has room to spare. It may be rot that looks like a torn write.
pub fn keep_cut(
    disk: &dyn Disk,
    dir: &Path,
    file: &OpenFile,
    range: Range<u64>,
    reason: impl Display,
) -> Result<()> {
    let Range { start, end } = range;
    let space = disk.space(dir).at(dir)?;
    let has_room =
        space.total_bytes == 0 || space.usable_bytes > space.total_bytes / 8 + (end - start);
    let copied = has_room.then(|| allow(copy_aside(disk, dir, file, range), Fault::is_disk_full));
    let fate = match copied.transpose()?.flatten() {
        Some(copy) => format!("They are kept as {copy:?}"),
        None => "The disk has no room to keep them".to_owned(),
    };
    tracing::warn!("Cutting bytes {start} to {end} of {:?}: {reason}. {fate}", file.path);
    Ok(())
}

fn copy_aside(disk: &dyn Disk, dir: &Path, file: &OpenFile, range: Range<u64>) -> Result<PathBuf> {
    let name = file.path.strip_prefix(dir).unwrap_or(Path::new("file"));
    let path = dir.join(KEPT_DIR).join("cut").join(name);
    let path = path.with_added_extension(format!("{}-{}", range.start, range.end));
    disk.create_dir(path.parent().unwrap_or(dir)).at(&path)?;
    let copy = OpenFile::open(disk, path, Mode::Truncate)?;
    file.copy(range, &copy, 0).inspect_err(|_| drop(disk.remove_file(&copy.path)))?;
    Ok(copy.path)
}
