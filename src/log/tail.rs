//! The end of a log in memory: what its segments do not have yet, and what readers may still want.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use super::KIB;
use super::index::Abort;
use super::read::{AbortedTxn, Read, ReadRequest};
use crate::host::Chunk;
use crate::record::{HEADER_LEN, Header, batches};

/// A busy log's buffers double up to this size.
const MAX_RUN_LEN: usize = 256 * KIB;
/// Full buffers of this many bytes are worth a write without waiting for more.
const RIPE_LEN: usize = 192 * KIB;
/// How many ticks of the write-behind a reader is expected back within.
const READER_PATIENCE: u8 = 2;
/// A log that has grown by its share of this with no reader at its end stops filling the page cache.
const MAX_UNREAD_LEN: usize = 256 << 20;
/// The smallest share. Logs that grow more slowly are written in pieces too small to gain.
const MIN_UNREAD_SHARE: usize = 1 << 20;

/// The bytes that the tails of one volume hold.
#[derive(Default)]
pub struct Memory {
    unflushed: Arc<AtomicUsize>,
    held: Arc<AtomicUsize>,
}

impl Memory {
    pub fn unflushed(&self) -> usize {
        self.unflushed.load(Relaxed)
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }
}

struct Charge(Arc<AtomicUsize>, usize);

impl Charge {
    fn new(account: &Arc<AtomicUsize>, bytes: usize) -> Self {
        account.fetch_add(bytes, Relaxed);
        Self(account.clone(), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// Where the next batch goes.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// The end of the log before the batch.
    pub offset: i64,
    pub segment: i64,
    pub position: u64,
}

/// Batches that follow each other in one segment.
struct Run {
    place: Place,
    contents: Contents,
    /// The offset and the byte after each batch.
    ends: Vec<(i64, usize)>,
    aborts: Vec<Abort>,
    /// `None` once the run is in its segment.
    unflushed: Option<Charge>,
    _held: Charge,
    /// It was already flushed at the last tick.
    stale: bool,
}

enum Contents {
    Growing(Vec<u8>),
    Sealed(Sealed),
}

#[derive(Clone)]
pub enum Sealed {
    Copied(Bytes),
    /// One large batch: its stamped header, and its records still in the request's buffer.
    Large([Bytes; 2]),
}

/// A run on its way to its segment.
pub struct Unflushed {
    pub place: Place,
    pub bytes: Sealed,
    pub aborts: Vec<Abort>,
}

#[derive(Default)]
pub struct Tail {
    runs: VecDeque<Run>,
    /// How many runs at the front are in their segments.
    flushed: usize,
    patience: u8,
    /// The bytes flushed since anyone read here.
    unread: u32,
    next_capacity: u32,
}

impl Tail {
    /// Copies a batch in. Says whether a write is now due for the buffers that came before it.
    pub fn push(&mut self, place: Place, end: i64, parts: [&[u8]; 2], memory: &Memory) -> bool {
        let len = parts[0].len() + parts[1].len();
        let fits = self.runs.back().is_some_and(|run| match &run.contents {
            Contents::Growing(bytes) => {
                run.place.segment == place.segment && bytes.capacity() - bytes.len() >= len
            }
            Contents::Sealed(_) => false,
        });
        let mut ripe = false;
        if !fits {
            self.seal();
            ripe = self.runs.range(self.flushed..).map(Run::len).sum::<usize>() >= RIPE_LEN;
            let capacity = len.max(self.next_capacity as usize);
            self.open(place, Contents::Growing(Vec::with_capacity(capacity)), capacity, memory);
        }
        if let Some(Run { contents: Contents::Growing(bytes), ends, .. }) = self.runs.back_mut() {
            bytes.extend_from_slice(parts[0]);
            bytes.extend_from_slice(parts[1]);
            ends.push((end, bytes.len()));
        }
        ripe
    }

    pub fn push_large(&mut self, place: Place, end: i64, parts: [Bytes; 2], memory: &Memory) {
        let len = parts[0].len() + parts[1].len();
        self.seal();
        self.open(place, Contents::Sealed(Sealed::Large(parts)), len, memory).ends.push((end, len));
    }

    /// Notes that the last batch aborted a transaction.
    pub fn push_abort(&mut self, abort: Abort) {
        if let Some(run) = self.runs.back_mut() {
            run.aborts.push(abort);
        }
    }

    fn open(&mut self, place: Place, contents: Contents, len: usize, memory: &Memory) -> &mut Run {
        let cost = len + size_of::<Run>();
        // Most partitions of a large cluster have a single run.
        if self.runs.capacity() == 0 {
            self.runs.reserve_exact(1);
        }
        self.runs.push_back_mut(Run {
            place,
            contents,
            ends: Vec::new(),
            aborts: Vec::new(),
            unflushed: Some(Charge::new(&memory.unflushed, cost)),
            _held: Charge::new(&memory.held, cost),
            stale: false,
        })
    }

    /// Ends the growing run, so that it can be flushed.
    pub fn seal(&mut self) {
        if let Some(run) = self.runs.back_mut()
            && let Contents::Growing(bytes) = &mut run.contents
        {
            self.next_capacity = (2 * bytes.len()).min(MAX_RUN_LEN) as u32;
            run.contents = Contents::Sealed(Sealed::Copied(std::mem::take(bytes).into()));
        }
    }

    /// Fresh pages cost more than the write itself, and would push out ones that are being read.
    pub fn is_worth_caching(&self, busy_logs: usize) -> bool {
        (self.unread as usize) < (MAX_UNREAD_LEN / busy_logs.max(1)).max(MIN_UNREAD_SHARE)
    }

    /// Notes a read close behind the tail, which the page cache is serving.
    pub fn note_reader_nearby(&mut self, bytes_behind: u64) {
        self.unread = self.unread.min(bytes_behind.try_into().unwrap_or(u32::MAX));
    }

    /// Where the segment files end, if that is before the end of the log.
    pub fn first_unflushed(&self) -> Option<Place> {
        self.runs.get(self.flushed).map(|run| run.place)
    }

    pub fn sealed_unflushed(&self) -> Vec<Unflushed> {
        let sealed = |run: &Run| match &run.contents {
            Contents::Sealed(bytes) => Some(Unflushed {
                place: run.place,
                bytes: bytes.clone(),
                aborts: run.aborts.clone(),
            }),
            Contents::Growing(_) => None,
        };
        self.runs.range(self.flushed..).map_while(sealed).collect()
    }

    pub fn unflushed_aborts(&self) -> impl Iterator<Item = &Abort> {
        self.runs.range(self.flushed..).flat_map(|run| &run.aborts)
    }

    /// Notes that `count` more runs are in their segments. They stay while a reader follows the
    /// log and there is `room`, but a large batch never does: it pins a request's buffer.
    pub fn mark_flushed(&mut self, count: usize, room: impl Fn() -> bool) {
        let mut unwanted = 0;
        for (at, run) in self.runs.iter_mut().enumerate().skip(self.flushed).take(count) {
            run.unflushed = None;
            self.unread = self.unread.saturating_add(run.len() as u32);
            if self.patience == 0 || matches!(run.contents, Contents::Sealed(Sealed::Large(_))) {
                unwanted = at + 1;
            }
            self.flushed = at + 1;
        }
        self.drop_front(unwanted);
        while self.flushed > 0 && !room() {
            self.drop_front(1);
        }
    }

    /// Drops what was flushed a whole tick ago.
    pub fn tick(&mut self) {
        self.patience = self.patience.saturating_sub(1);
        self.drop_front(self.runs.iter().take_while(|run| run.stale).count());
        self.runs.range_mut(..self.flushed).for_each(|run| run.stale = true);
    }

    pub fn drop_segments_before(&mut self, base: i64) {
        self.drop_front(self.runs.partition_point(|run| run.place.segment < base));
    }

    fn drop_front(&mut self, count: usize) {
        self.runs.drain(..count);
        self.flushed = self.flushed.saturating_sub(count);
        if self.runs.is_empty() {
            self.runs = VecDeque::new();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// `None` if the first batch wanted is no longer here.
    pub fn read(&mut self, request: &ReadRequest, log_end: i64) -> Option<Read> {
        let mut read = Read::default();
        if request.offset < self.runs.front().map_or(log_end, |run| run.place.offset) {
            return (request.offset >= request.limit_offset).then_some(read);
        }
        (self.patience, self.unread) = (READER_PATIENCE, 0);
        let first_run = self.runs.partition_point(|run| run.end() <= request.offset);
        let (mut room, mut upper) = (request.max_bytes, request.offset);
        for run in self.runs.range(first_run..) {
            let (skipped, ends) = run.ends.split_at(run.ends.partition_point(|e| e.0 <= upper));
            let from = skipped.last().map_or(0, |end| end.1);
            if request.at_least_one && read.chunks.is_empty() {
                room = room.max(ends.first().map_or(0, |end| end.1 - from));
            }
            let count = ends.partition_point(|e| e.0 <= request.limit_offset && e.1 - from <= room);
            let Some(&(end, to)) = ends[..count].last() else { break };
            match &run.contents {
                Contents::Growing(bytes) => {
                    read.chunks.push(Chunk::Memory(Bytes::copy_from_slice(&bytes[from..to])));
                }
                Contents::Sealed(Sealed::Copied(bytes)) => {
                    read.chunks.push(Chunk::Memory(bytes.slice(from..to)));
                }
                Contents::Sealed(Sealed::Large(parts)) => {
                    read.chunks.extend(parts.iter().cloned().map(Chunk::Memory));
                }
            }
            (room, upper) = (room - (to - from), end);
            if count < ends.len() {
                break;
            }
        }
        if request.with_aborted && !read.chunks.is_empty() {
            let aborts = self.runs.range(first_run..).flat_map(|run| &run.aborts);
            AbortedTxn::collect(aborts, request.offset..upper, &mut read.aborted);
        }
        Some(read)
    }
}

impl Run {
    fn len(&self) -> usize {
        self.ends.last().map_or(0, |end| end.1)
    }

    fn end(&self) -> i64 {
        self.ends.last().map_or(self.place.offset, |end| end.0)
    }
}

impl Sealed {
    pub fn parts(&self) -> &[Bytes] {
        match self {
            Self::Copied(bytes) => std::slice::from_ref(bytes),
            Self::Large(parts) => parts,
        }
    }

    pub fn for_each_header(&self, mut visit: impl FnMut(&Header<'_>)) {
        match self {
            Self::Copied(bytes) => batches(bytes).flatten().for_each(|batch| visit(&batch)),
            Self::Large([header, _]) => Header::parse(&header[..HEADER_LEN]).iter().for_each(visit),
        }
    }
}
