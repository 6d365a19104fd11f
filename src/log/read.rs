//! Reads by offset.

use std::ops::Range;

use smallvec::SmallVec;

use super::KIB;
use super::fault::{At, Fault, Result};
use super::files::Files;
use super::index::Abort;
use super::open_files::OpenFile;
use super::partition_log::Log;
use super::scanner::{SHORT_READS, Scanner};
use super::segment::Kind;
use crate::error::{ApiError, ErrorCode};
use crate::host::Chunk;

/// Below this, copying costs less than a `sendfile` of its own.
pub const SENDFILE_LEN: usize = 32 * KIB;

#[derive(Debug, Clone, Copy)]
pub struct ReadRequest {
    pub offset: i64,
    /// Only batches that end by this offset are read.
    pub limit_offset: i64,
    pub max_bytes: usize,
    /// The first batch may exceed `max_bytes`.
    pub at_least_one: bool,
    pub with_aborted: bool,
}

/// Whole batches, beginning with the first that ends after the offset asked for.
#[derive(Default)]
pub struct Read {
    pub chunks: SmallVec<[Chunk; 2]>,
    /// Each producer's are in ascending order.
    pub aborted: Vec<AbortedTxn>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// The part of a segment that is in its file.
pub(super) struct View {
    pub base: i64,
    pub end: i64,
    pub size: u64,
}

impl Log {
    /// Reads from memory. `None` if that takes [`Log::read`].
    pub fn read_cached(&self, request: ReadRequest) -> Option<Result<Read, ApiError>> {
        let mut state = self.state.lock();
        if let Err(fault) = state.check_online() {
            return Some(Err(fault.into()));
        }
        let (offset, start, end) = (request.offset, state.summary.start, state.summary.end);
        if !(start..=end).contains(&offset) {
            let message = format!("Offset {offset} is outside the log, which is {start} to {end}.");
            return Some(Err(ApiError::new(ErrorCode::OffsetOutOfRange, message)));
        }
        if request.max_bytes == 0 && !request.at_least_one {
            return Some(Ok(Read::default()));
        }
        state.tail.read(&request, end).map(Ok)
    }

    /// Blocks. It reads from one segment's file at most, so it may return less than there is.
    pub fn read(&self, mut request: ReadRequest) -> Result<Read, ApiError> {
        let files = self.files_to_read()?;
        loop {
            if let Some(read) = self.read_cached(request) {
                return read;
            }
            let view = files.view(request.offset);
            match files.read(&view, &request).map_err(|fault| self.read_fault(fault))? {
                Some(read) => return Ok(read),
                // Compaction left nothing from there to the end of the segment.
                None => request.offset = view.end,
            }
        }
    }

    /// The rest of the log stays readable, and the reply names the place to the client too.
    fn read_fault(&self, fault: Fault) -> ApiError {
        self.volume().report_read_fault(&fault);
        fault.into()
    }
}

impl Files<'_> {
    pub fn view(&self, offset: i64) -> View {
        let state = self.log.state.lock();
        let at = state.summary.locate(offset);
        let base = state.summary.segments[at].base;
        let end = state.summary.segment_end(at).min(state.flushed()).max(base);
        View { base, end, size: state.flushed_size(at) }
    }

    /// Where the first batch that ends after `offset` begins, or else the size of the view.
    pub fn position_of(&self, file: &OpenFile, view: &View, offset: i64) -> Result<u64> {
        let index = self.index(view.base, |indexes| &mut indexes.offsets)?;
        let guess = (offset - view.base) as f64 / (view.end - view.base).max(1) as f64;
        let (_, entry) = index.search(guess, |e| view.base + i64::from(e.last_offset) <= offset)?;
        let from = entry.map_or(0, |entry| entry.position.into());
        let mut scanner = Scanner::new(file, from..view.size, SHORT_READS);
        while let Some((position, batch)) = scanner.next_header()? {
            if batch.last_offset() >= offset {
                return Ok(position);
            }
        }
        Ok(view.size)
    }

    /// `None` if the view has no batch from the request's offset on.
    fn read(&self, view: &View, request: &ReadRequest) -> Result<Option<Read>> {
        if view.size == 0 {
            return Ok((view.end <= request.offset).then(Read::default));
        }
        let file = self.open(view.base, Kind::Log)?;
        let start = self.position_of(&file, view, request.offset)?;
        if start == view.size {
            return Ok((view.end <= request.offset).then(Read::default));
        }
        let (end, upper) = self.extent(&file, view, start, request)?;
        let mut state = self.log.state.lock();
        if view.base == state.summary.active().base {
            state.tail.note_reader_nearby(view.size - end);
        }
        drop(state);
        let (mut read, len) = (Read::default(), (end - start) as usize);
        if len >= SENDFILE_LEN {
            file.file.warm(start, len).at(&file.path)?;
            read.chunks.push(Chunk::File { file: file.file, position: start, len });
        } else if len > 0 {
            read.chunks.push(Chunk::Memory(file.read(start, len)?.into()));
        }
        if request.with_aborted && len > 0 {
            read.aborted = self.aborted(request.offset..upper)?;
        }
        // Going on into memory spares a round trip, and hides how far the write-behind has come.
        if len > 0 && end == view.size {
            let max_bytes = request.max_bytes.saturating_sub(len);
            let rest = ReadRequest { offset: upper, max_bytes, at_least_one: false, ..*request };
            if let Some(Ok(rest)) = self.log.read_cached(rest) {
                read.chunks.extend(rest.chunks);
                read.aborted.extend(rest.aborted.iter().filter(|txn| txn.first_offset >= upper));
            }
        }
        Ok(Some(read))
    }

    /// The position and the offset after the last batch that the request has room for.
    fn extent(
        &self,
        file: &OpenFile,
        view: &View,
        start: u64,
        request: &ReadRequest,
    ) -> Result<(u64, i64)> {
        let max = start.saturating_add(request.max_bytes as u64);
        if max >= view.size && request.limit_offset >= view.end {
            return Ok((view.size, view.end));
        }
        let index = self.index(view.base, |indexes| &mut indexes.offsets)?;
        let (_, entry) = index.search(max as f64 / view.size as f64, |entry| {
            u64::from(entry.position) <= max.min(view.size - 1)
                && view.base + i64::from(entry.last_offset) < request.limit_offset
        })?;
        let from = entry.map_or(0, |entry| entry.position.into()).max(start);
        let mut scanner = Scanner::new(file, from..view.size, SHORT_READS);
        while let Some((position, batch)) = scanner.next_header()? {
            let fits =
                position + batch.len() as u64 <= max || (position == start && request.at_least_one);
            if !fits || batch.last_offset() >= request.limit_offset {
                return Ok((position, batch.base_offset()));
            }
        }
        Ok((view.size, view.end))
    }

    /// The aborted transactions that overlap `range`, which begins in the files.
    pub fn aborted(&self, range: Range<i64>) -> Result<Vec<AbortedTxn>> {
        let (bases, flushed, unflushed) = {
            let state = self.log.state.lock();
            let later = &state.summary.segments[state.summary.locate(range.start)..];
            let with_aborts = later.iter().filter(|segment| segment.indexes.aborts.count() > 0);
            let bases: Vec<i64> = with_aborts.map(|segment| segment.base).collect();
            (bases, state.flushed(), state.tail.unflushed_aborts().copied().collect::<Vec<_>>())
        };
        let mut found = Vec::new();
        for base in bases {
            let index = self.index(base, |indexes| &mut indexes.aborts)?;
            let (mut next, _) = index.search(0.0, |abort| abort.last_offset < range.start)?;
            while next < index.index.count() {
                let block = index.block(next)?;
                next += block.len().max(1);
                // A flush may have added some of `unflushed` since.
                let aborts = block.iter().filter(|abort| abort.last_offset < flushed);
                if AbortedTxn::collect(aborts, range.clone(), &mut found) {
                    return Ok(found);
                }
            }
        }
        AbortedTxn::collect(unflushed.iter(), range, &mut found);
        Ok(found)
    }
}

impl AbortedTxn {
    /// Adds those that overlap `range`. Says whether no later one can.
    pub(super) fn collect<'a>(
        aborts: impl Iterator<Item = &'a Abort>,
        range: Range<i64>,
        found: &mut Vec<Self>,
    ) -> bool {
        for &Abort { producer_id, first_offset, last_offset, last_stable_offset } in aborts {
            if last_offset >= range.start && first_offset < range.end {
                found.push(Self { producer_id, first_offset });
            }
            if last_stable_offset >= range.end {
                return true;
            }
        }
        false
    }
}
