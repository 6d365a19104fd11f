//! Kafka's three index files: sorted entries of a fixed size, searched in place.
//!
//! The catalog keeps each one's length and checksum. So an index needs no sync of its own: it is
//! verified at its first use, and rebuilt from the segment if it does not match.

use std::marker::PhantomData;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::KIB;
use super::fault::Result;
use super::open_files::OpenFile;
use super::segment::Kind;
use crate::record::{crc32c, crc32c_append};

const BLOCK_LEN: usize = 4 * KIB;

pub trait Entry: Copy {
    const LEN: usize;
    const KIND: Kind;
    fn put(&self, out: &mut Vec<u8>);
    fn get(bytes: &[u8]) -> Self;
}

/// Where a batch begins. Offsets in this entry and the next count from the segment's base.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct OffsetEntry {
    pub last_offset: u32,
    pub position: u32,
}

/// The largest timestamp so far, and the batch that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TimeEntry {
    pub timestamp: i64,
    pub last_offset: u32,
}

/// An aborted transaction, kept with the segment that holds its marker.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Abort {
    pub producer_id: i64,
    pub first_offset: i64,
    pub last_offset: i64,
    /// No transaction that aborts later began before this.
    pub last_stable_offset: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Index<E> {
    len: u32,
    crc: u32,
    /// The last entries, which the file does not have yet.
    #[serde(skip)]
    pending: Vec<u8>,
    #[serde(skip)]
    pub verified: bool,
    entries: PhantomData<E>,
}

impl<E: Entry> Index<E> {
    pub fn new() -> Self {
        Self { len: 0, crc: 0, pending: Vec::new(), verified: true, entries: PhantomData }
    }

    pub fn byte_len(&self) -> usize {
        self.len as usize
    }

    pub fn count(&self) -> usize {
        self.byte_len() / E::LEN
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn written_len(&self) -> usize {
        self.byte_len() - self.pending.len()
    }

    pub fn push(&mut self, entry: E) {
        let at = self.pending.len();
        entry.put(&mut self.pending);
        self.crc = crc32c_append(self.crc, &self.pending[at..]);
        self.len += E::LEN as u32;
    }

    pub fn write_pending(&mut self, file: &OpenFile) -> Result<()> {
        file.write_at(&self.pending, self.written_len() as u64)?;
        self.pending = Vec::new();
        Ok(())
    }

    pub fn matches(&self, file: &OpenFile) -> Result<bool> {
        if file.size()? < self.written_len() as u64 {
            return Ok(false);
        }
        let written = crc32c(&file.read(0, self.written_len())?);
        Ok(crc32c_append(written, &self.pending) == self.crc)
    }
}

/// A verified index with its file, which an index that is all in memory does not need.
pub struct IndexReader<E> {
    pub index: Index<E>,
    pub file: Option<OpenFile>,
}

impl<E: Entry> IndexReader<E> {
    /// Up to a block of entries, from number `first` on.
    pub fn block(&self, first: usize) -> Result<Vec<E>> {
        let written = self.index.written_len();
        let from = first * E::LEN;
        let to = self.index.byte_len().min(from + BLOCK_LEN / E::LEN * E::LEN);
        let mut bytes = match &self.file {
            Some(file) if from < written => file.read(from as u64, to.min(written) - from)?,
            _ => Vec::new(),
        };
        let pending = from.saturating_sub(written)..to.saturating_sub(written);
        bytes.extend_from_slice(self.index.pending.get(pending).unwrap_or_default());
        Ok(bytes.chunks_exact(E::LEN).map(E::get).collect())
    }

    /// How many leading entries are `before`, and the last of them. `guess`, from 0 to 1, is where
    /// to look first; a good one makes this a single read.
    pub fn search(&self, guess: f64, before: impl Fn(&E) -> bool) -> Result<(usize, Option<E>)> {
        let (mut low, mut high, mut found) = (0, self.index.count(), None);
        let mut middle = (guess.clamp(0.0, 1.0) * high as f64) as usize;
        while low < high {
            let first = middle.saturating_sub(BLOCK_LEN / E::LEN / 2).max(low);
            let block = self.block(first)?;
            let passed = block.partition_point(&before);
            if passed > 0 {
                (low, found) = (first + passed, Some(block[passed - 1]));
            }
            if passed < block.len() || block.is_empty() {
                high = first + passed;
            }
            middle = low.midpoint(high);
        }
        Ok((low, found))
    }

    /// An index, all in memory, of the leading entries that are `before`. And the last of them.
    pub fn prefix(&self, before: impl Fn(&E) -> bool) -> Result<(Index<E>, Option<E>)> {
        let (mut prefix, mut last) = (Index::new(), None);
        loop {
            let block = self.block(prefix.count())?;
            let passed = &block[..block.partition_point(&before)];
            if passed.is_empty() {
                return Ok((prefix, last));
            }
            passed.iter().for_each(|entry| prefix.push(*entry));
            last = passed.last().copied();
        }
    }
}

impl Entry for OffsetEntry {
    const LEN: usize = 8;
    const KIND: Kind = Kind::Index;

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u32(self.last_offset);
        out.put_u32(self.position);
    }

    fn get(mut bytes: &[u8]) -> Self {
        Self { last_offset: bytes.get_u32(), position: bytes.get_u32() }
    }
}

impl Entry for TimeEntry {
    const LEN: usize = 12;
    const KIND: Kind = Kind::TimeIndex;

    fn put(&self, out: &mut Vec<u8>) {
        out.put_i64(self.timestamp);
        out.put_u32(self.last_offset);
    }

    fn get(mut bytes: &[u8]) -> Self {
        Self { timestamp: bytes.get_i64(), last_offset: bytes.get_u32() }
    }
}

impl Entry for Abort {
    const LEN: usize = 34;
    const KIND: Kind = Kind::TxnIndex;

    fn put(&self, out: &mut Vec<u8>) {
        let version = 0;
        out.put_i16(version);
        out.put_i64(self.producer_id);
        out.put_i64(self.first_offset);
        out.put_i64(self.last_offset);
        out.put_i64(self.last_stable_offset);
    }

    fn get(mut bytes: &[u8]) -> Self {
        let _version = bytes.get_i16();
        Self {
            producer_id: bytes.get_i64(),
            first_offset: bytes.get_i64(),
            last_offset: bytes.get_i64(),
            last_stable_offset: bytes.get_i64(),
        }
    }
}
