//! What we remember of a segment without opening it, and the names of its files.

use serde::{Deserialize, Serialize};

use super::index::{Abort, Index, OffsetEntry, TimeEntry};
use crate::record::{Header, NO_TIMESTAMP};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Segment {
    pub base: i64,
    /// In bytes, counting those still in the tail.
    pub size: u64,
    /// The first batch's largest timestamp, from which `segment.ms` counts.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// Dates a segment whose records have no timestamps.
    pub modified_ms: i64,
    /// Names the file that compaction wrote for this segment, in case a crash stops the swap.
    pub rewrite: Option<u32>,
    /// When compaction next has a tombstone or marker to drop here.
    pub delete_horizon: Option<i64>,
    pub indexes: Indexes,
}

/// Covers the batches that are in the segment's file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Indexes {
    pub offsets: Index<OffsetEntry>,
    pub times: Index<TimeEntry>,
    pub aborts: Index<Abort>,
    indexed_position: u64,
    indexed_timestamp: i64,
    largest: TimeEntry,
}

impl Segment {
    pub fn new(base: i64) -> Self {
        Self {
            base,
            size: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            modified_ms: 0,
            rewrite: None,
            delete_horizon: None,
            indexes: Indexes::new(),
        }
    }

    /// Makes room for a batch, and returns its position.
    pub fn grow(&mut self, batch: &Header<'_>, now_ms: i64) -> u64 {
        let position = self.size;
        if position == 0 {
            self.first_timestamp = batch.max_timestamp();
        }
        self.size += batch.len() as u64;
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
        self.modified_ms = now_ms;
        position
    }

    /// The time from which retention and compaction lags count.
    pub fn last_activity_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.modified_ms }
    }
}

impl Indexes {
    pub fn new() -> Self {
        Self::resume((Index::new(), None), (Index::new(), None), Index::new())
    }

    /// Goes on from indexes that were cut short, each with its last entry.
    pub fn resume(
        (offsets, last_offset): (Index<OffsetEntry>, Option<OffsetEntry>),
        (times, last_time): (Index<TimeEntry>, Option<TimeEntry>),
        aborts: Index<Abort>,
    ) -> Self {
        let largest = last_time.unwrap_or(TimeEntry { timestamp: NO_TIMESTAMP, last_offset: 0 });
        let indexed_position = last_offset.map_or(0, |entry| entry.position.into());
        Self {
            offsets,
            times,
            aborts,
            indexed_position,
            indexed_timestamp: largest.timestamp,
            largest,
        }
    }

    pub fn add(&mut self, base: i64, batch: &Header<'_>, position: u64, interval_bytes: i32) {
        let Some(last_offset) = relative(base, batch.last_offset()) else { return };
        if batch.max_timestamp() > self.largest.timestamp {
            self.largest = TimeEntry { timestamp: batch.max_timestamp(), last_offset };
        }
        if position.saturating_sub(self.indexed_position) > interval_bytes.max(0) as u64 {
            self.offsets.push(OffsetEntry { last_offset, position: position as u32 });
            self.indexed_position = position;
            self.note_largest();
        }
    }

    /// Kafka expects the time index of a full segment to end with its largest timestamp.
    pub fn note_largest(&mut self) {
        if self.largest.timestamp > self.indexed_timestamp {
            self.times.push(self.largest);
            self.indexed_timestamp = self.largest.timestamp;
        }
    }

    pub fn largest_timestamp(&self) -> i64 {
        self.largest.timestamp
    }

    pub fn indexed_position(&self) -> u64 {
        self.indexed_position
    }

    pub fn exceed(&self, max_bytes: i32) -> bool {
        self.offsets.byte_len().max(self.times.byte_len()) >= max_bytes.max(1) as usize
    }
}

/// An offset as the indexes store it, if it fits.
pub fn relative(base: i64, offset: i64) -> Option<u32> {
    i32::try_from(offset.checked_sub(base)?).ok()?.try_into().ok()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Log,
    Index,
    TimeIndex,
    TxnIndex,
    Snapshot,
    /// What compaction writes in place of the log file.
    Cleaned(u32),
}

impl Kind {
    pub const INDEXES: [Self; 3] = [Self::Index, Self::TimeIndex, Self::TxnIndex];

    pub fn file_name(self, base: i64) -> String {
        let extension = match self {
            Self::Log => "log",
            Self::Index => "index",
            Self::TimeIndex => "timeindex",
            Self::TxnIndex => "txnindex",
            Self::Snapshot => "snapshot",
            Self::Cleaned(rewrite) => return format!("{base:020}.{rewrite}.cleaned"),
        };
        format!("{base:020}.{extension}")
    }

    pub fn parse(file_name: &str) -> Option<(i64, Self)> {
        let (base, extension) = file_name.split_once('.')?;
        let kind = match extension {
            "log" => Self::Log,
            "index" => Self::Index,
            "timeindex" => Self::TimeIndex,
            "txnindex" => Self::TxnIndex,
            "snapshot" => Self::Snapshot,
            other => Self::Cleaned(other.strip_suffix(".cleaned")?.parse().ok()?),
        };
        Some((base.parse().ok().filter(|offset| *offset >= 0 && base.len() == 20)?, kind))
    }
}
