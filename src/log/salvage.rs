//! Finding the batches of a damaged segment that are still good.

use std::ops::Range;

use super::fault::{Fault, Result, allow};
use super::open_files::OpenFile;
use super::scanner::{LONG_READS, Scanner};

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
