//! Finding the batches of a damaged log that are still good.

use std::ops::Range;

use super::fault::{At, Fault, Result, allow};
use super::files::Files;
use super::open_files::OpenFile;
use super::scanner::{LONG_READS, Scanner};
use super::segment::Kind;
use crate::record;

/// No log gets this far, and sums of offsets below it cannot overflow.
pub const MAX_OFFSET: i64 = i64::MAX / 2;

struct Found {
    bytes: Range<u64>,
    offsets: Range<i64>,
}

/// The runs of good batches in a segment that begins at `base`, and the offset after the last.
/// `end_at` gives the highest end that a batch at some position can have.
pub fn good_runs(
    file: &OpenFile,
    base: i64,
    end_at: impl Fn(u64) -> i64,
) -> Result<(Vec<Range<u64>>, i64)> {
    let mut scanner = Scanner::new(file, 0..file.size()?, LONG_READS);
    let (mut runs, mut next) = (Vec::<Range<u64>>::new(), base);
    let mut ahead = next_intact(&mut scanner)?;
    while let Some(Found { bytes, offsets }) = ahead {
        ahead = next_intact(&mut scanner)?;
        // The checksum leaves the offset out. One that has grown would cost all batches after it.
        let has_jumped = offsets.start > next
            && ahead
                .as_ref()
                .is_some_and(|ahead| (next..offsets.end).contains(&ahead.offsets.start));
        let follows = offsets.start >= next || (bytes.start == 0 && offsets.end > next);
        if has_jumped || !follows || offsets.end > end_at(bytes.start) {
            continue;
        }
        next = offsets.end;
        match runs.last_mut().filter(|run| run.end == bytes.start) {
            Some(run) => run.end = bytes.end,
            None => runs.push(bytes),
        }
    }
    Ok((runs, next))
}

impl Files<'_> {
    /// Takes the journal's `batches` from beyond the damage, since the journal is about to be
    /// freed. Those that the files lack become a last segment, where a repair finds them.
    pub fn keep_for_repair(&self, batches: &[u8]) -> Result<()> {
        let bases = self.list()?.into_iter().filter(|file| file.1 == Kind::Log).map(|file| file.0);
        let held = match bases.max() {
            Some(base) => good_runs(&self.open(base, Kind::Log)?, base, |_| MAX_OFFSET)?.1,
            None => 0,
        };
        let lacking =
            record::batches(batches).flatten().filter(|batch| batch.base_offset() >= held);
        let lacking: Vec<_> = lacking.collect();
        let Some(first) = lacking.first() else { return Ok(()) };
        let len: usize = lacking.iter().map(|batch| batch.len()).sum();
        self.disk().create_dir(&self.dir).at(&self.dir)?;
        let file = self.create(first.base_offset(), Kind::Log)?;
        file.write_at(&batches[batches.len() - len..], 0)?;
        file.sync()?;
        self.sync_dir()?;
        self.volume.sync_dir()
    }
}

/// The next batch that passes its checksum.
fn next_intact(scanner: &mut Scanner<'_>) -> Result<Option<Found>> {
    loop {
        let position = scanner.position();
        match allow(scanner.next_batch(), |fault| matches!(fault, Fault::Damaged { .. }))? {
            Some(None) => return Ok(None),
            Some(Some((_, batch))) => {
                let (first, count) =
                    (batch.base_offset(), i64::from(batch.last_offset_delta()) + 1);
                let bytes = position..position + batch.len() as u64;
                return Ok(Some(Found { bytes, offsets: first..first.saturating_add(count) }));
            }
            // A length cannot be trusted, so the next batch may begin anywhere.
            None => scanner.seek(position + 1),
        }
    }
}
