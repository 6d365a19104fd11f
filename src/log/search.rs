//! Finds offsets by time.

use std::ops::Range;

use super::KIB;
use super::fault::{At, Result};
use super::partition_log::Log;
use super::read::ReadRequest;
use crate::error::{ApiError, ErrorCode};
use crate::record::{self, Batch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimestampOffset {
    pub timestamp: i64,
    pub offset: i64,
    pub leader_epoch: i32,
}

impl Log {
    /// Blocks. The first record below `limit_offset` whose timestamp is at least `timestamp`.
    pub fn offset_for_timestamp(
        &self,
        timestamp: i64,
        limit_offset: i64,
    ) -> Result<Option<TimestampOffset>, ApiError> {
        let mut from = 0;
        while let Some(range) = self.candidates(timestamp, from, limit_offset)? {
            from = range.end;
            let found = self.find_in(range.clone(), |batch| {
                if batch.max_timestamp() < timestamp || batch.is_control() {
                    return Ok(None);
                }
                batch.find_record(|record| {
                    (record.timestamp >= timestamp && range.contains(&record.offset))
                        .then(|| TimestampOffset::of(batch, &record))
                })
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Blocks. The first record with the largest timestamp below `limit_offset`.
    pub fn offset_of_max_timestamp(
        &self,
        limit_offset: i64,
    ) -> Result<Option<TimestampOffset>, ApiError> {
        let (largest, readable) = {
            let summary = &self.state.lock().summary;
            let segments = summary.segments.iter().filter(|segment| segment.base < limit_offset);
            (segments.map(|segment| segment.max_timestamp).max(), summary.start..limit_offset)
        };
        let Some(largest) = largest.filter(|largest| *largest >= 0) else { return Ok(None) };
        if let Some(found) = self.offset_for_timestamp(largest, limit_offset)? {
            return Ok(Some(found));
        }
        // The segments' largest is a marker's, or lies before the start or past the limit.
        let indexed = self.largest_indexed_timestamp(&readable)?;
        match self.largest_from(indexed, limit_offset)? {
            None if indexed > 0 => self.largest_from(0, limit_offset),
            found => Ok(found),
        }
    }

    /// The first record with the largest timestamp, if that is at least `floor`.
    fn largest_from(
        &self,
        mut floor: i64,
        limit: i64,
    ) -> Result<Option<TimestampOffset>, ApiError> {
        let (mut from, mut best) = (0, None);
        while let Some(range) = self.candidates(floor, from, limit)? {
            from = range.end;
            self.find_in(range.clone(), |batch| {
                if !batch.is_control() && batch.max_timestamp() >= floor {
                    batch.for_each_record(|record| {
                        if range.contains(&record.offset) && record.timestamp >= floor {
                            best = Some(TimestampOffset::of(batch, &record));
                            floor = record.timestamp.saturating_add(1);
                        }
                    })?;
                }
                Ok(None::<()>)
            })?;
        }
        Ok(best)
    }

    /// The timestamp of the last time index entry in `range`, or 0.
    fn largest_indexed_timestamp(&self, range: &Range<i64>) -> Result<i64> {
        let files = self.files_to_read()?;
        let base = files.view(range.end - 1).base;
        let times = files.index(base, |indexes| &mut indexes.times)?;
        let offset = |relative: u32| base + i64::from(relative);
        let (_, entry) = times.search(1.0, |entry| offset(entry.last_offset) < range.end)?;
        let entry = entry.filter(|entry| range.contains(&offset(entry.last_offset)));
        Ok(entry.map_or(0, |entry| entry.timestamp))
    }

    /// The offsets, in the next segment from `from` on, where `timestamp` may first be reached.
    fn candidates(&self, timestamp: i64, from: i64, limit: i64) -> Result<Option<Range<i64>>> {
        let files = self.files_to_read()?;
        let (base, range) = {
            let state = self.state.lock();
            state.check_online()?;
            let summary = &state.summary;
            let from = from.max(summary.start);
            let reaches = |at: &usize| summary.segments[*at].max_timestamp >= timestamp;
            let Some(at) = (summary.locate(from)..summary.segments.len()).find(reaches) else {
                return Ok(None);
            };
            let base = summary.segments[at].base;
            (base, from.max(base)..summary.segment_end(at).min(limit))
        };
        if range.is_empty() {
            return Ok(None);
        }
        let times = files.index(base, |indexes| &mut indexes.times)?;
        let (_, earlier) = times.search(0.5, |entry| entry.timestamp < timestamp)?;
        let after = earlier.map_or(base, |entry| base + i64::from(entry.last_offset) + 1);
        Ok(Some(range.start.max(after)..range.end))
    }

    fn find_in<T>(
        &self,
        range: Range<i64>,
        mut find: impl FnMut(&Batch<'_>) -> Result<Option<T>, record::Error>,
    ) -> Result<Option<T>, ApiError> {
        let mut offset = range.start;
        while offset < range.end {
            let read = self.read(ReadRequest {
                offset,
                limit_offset: i64::MAX,
                max_bytes: 32 * KIB,
                at_least_one: true,
                with_aborted: false,
            })?;
            let mut bytes = Vec::new();
            for chunk in read.chunks {
                bytes.extend(chunk.into_bytes().at(&self.dir(&self.volume()))?);
            }
            let before = offset;
            for batch in record::batches(&bytes) {
                let found = batch.and_then(|batch| {
                    offset = offset.max(batch.next_offset());
                    find(&batch)
                });
                let unreadable =
                    |error| format!("A batch near offset {offset} is corrupt: {error}.");
                match found.map_err(|e| ApiError::new(ErrorCode::CorruptMessage, unreadable(e)))? {
                    Some(found) => return Ok(Some(found)),
                    None => continue,
                }
            }
            if offset == before {
                break;
            }
        }
        Ok(None)
    }
}

impl TimestampOffset {
    fn of(batch: &Batch<'_>, record: &record::Record<'_>) -> Self {
        let leader_epoch = batch.partition_leader_epoch();
        Self { timestamp: record.timestamp, offset: record.offset, leader_epoch }
    }
}
