//! Appends. They only touch memory, and the volume's tasks make them durable.

use std::sync::Arc;

use bytes::Bytes;

use super::partition_log::{Log, State, Status};
use super::segment::{Segment, relative};
use super::tail::Place;
use super::volume::{JournalEntry, List};
use super::{KIB, MIB, snapshot};
use crate::error::{ApiError, ErrorCode};
use crate::record::{self, Batch, HEADER_LEN, Header, Marker, NO_TIMESTAMP};

/// A batch of this size is worth a write of its own, and skips the journal.
pub(super) const LARGE_BATCH_LEN: usize = 64 * KIB;
/// Bounds what a truncation has to read to rebuild the producer state.
const SNAPSHOT_INTERVAL: u64 = 64 * MIB as u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Client,
    /// A coordinator's records or marker, which have no sequences.
    Coordinator,
}

/// What an append's caller waits for, the less pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Synced,
    Written,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    pub log_start_offset: i64,
    pub base_offset: i64,
    pub end_offset: i64,
    /// -1 unless the broker's clock dates the records.
    pub log_append_time: i64,
    pub duplicate: bool,
}

impl Log {
    /// Appends one validated batch.
    pub fn append_as_leader(
        self: &Arc<Self>,
        records: &Bytes,
        leader_epoch: i32,
        origin: Origin,
        now_ms: i64,
        wait: Wait,
    ) -> Result<Appended, ApiError> {
        let batch = Batch::parse(records).map_err(corrupt)?;
        let marker = batch.marker();
        let state = &mut *self.state.lock();
        self.check_writable(state, origin == Origin::Coordinator)?;
        if batch.has_producer_id()
            && let Some(sent) = state.summary.producers.check(&batch, marker, origin)?
        {
            if wait == Wait::Synced {
                state.request_sync(self);
            }
            return Ok(Appended {
                log_start_offset: state.summary.start,
                base_offset: sent.last_offset - i64::from(sent.offset_delta),
                end_offset: sent.last_offset + 1,
                log_append_time: sent.timestamp,
                duplicate: true,
            });
        }
        let base_offset = state.summary.end;
        let mut head = [0; HEADER_LEN];
        head.copy_from_slice(&records[..HEADER_LEN]);
        record::stamp(&mut head, base_offset, leader_epoch);
        state.append(self, &head, records, marker, now_ms, wait)?;
        let stamped = batch.is_log_append_time();
        let log_append_time = if stamped { batch.max_timestamp() } else { NO_TIMESTAMP };
        Ok(Appended {
            log_start_offset: state.summary.start,
            base_offset,
            end_offset: state.summary.end,
            log_append_time,
            duplicate: false,
        })
    }

    /// Appends the whole batches that a leader sent, and has them synced.
    pub fn append_as_follower(self: &Arc<Self>, records: Bytes) -> Result<(), ApiError> {
        for batch in record::batches(&records) {
            batch.and_then(|batch| batch.check_crc()).map_err(corrupt)?;
        }
        let state = &mut *self.state.lock();
        self.check_writable(state, false)?;
        let now_ms = state.volume.host.now_ms();
        for batch in record::batches(&records).flatten() {
            if !state.summary.is_next(&batch) {
                let (base, end) = (batch.base_offset(), state.summary.end);
                let message =
                    format!("A batch at offset {base} cannot follow the log's end, {end}.");
                return Err(ApiError::new(ErrorCode::OffsetOutOfRange, message));
            }
            let bytes = records.slice_ref(batch.as_bytes());
            state.append(
                self,
                &bytes[..HEADER_LEN],
                &bytes,
                batch.marker(),
                now_ms,
                Wait::Synced,
            )?;
        }
        Ok(())
    }

    /// Has everything appended so far synced.
    pub fn request_sync(self: &Arc<Self>) {
        self.state.lock().request_sync(self);
    }

    fn check_writable(&self, state: &State, from_coordinator: bool) -> Result<(), ApiError> {
        state.check_online()?;
        if state.status == Status::Truncating {
            return Err(ApiError::new(
                ErrorCode::NotLeaderOrFollower,
                "The log is being truncated.",
            ));
        }
        // Consumers cannot form groups unless the internal topics take writes.
        state.volume.admit(|| {
            from_coordinator || matches!(self.topic(), "__consumer_offsets" | "__transaction_state")
        })
    }
}

impl State {
    /// Appends the batch at the start of `bytes`, with `head` in place of its header.
    fn append(
        &mut self,
        log: &Arc<Log>,
        head: &[u8],
        bytes: &Bytes,
        marker: Option<Marker>,
        now_ms: i64,
        wait: Wait,
    ) -> Result<(), ApiError> {
        let batch = Header::parse(head).map_err(corrupt)?;
        if self.should_roll(&batch) {
            self.roll();
        }
        let body = &bytes[HEADER_LEN..batch.len()];
        let large = (batch.len() >= LARGE_BATCH_LEN).then(|| bytes.slice_ref(body));
        let sync = wait == Wait::Synced;
        let journaled = large.is_none() && (sync || !self.streaming);
        let place = self.store(log, &batch, [head, body], large, marker, now_ms);
        let unsynced = self.summary.end - self.synced.max(self.sync_wanted);
        if sync
            || unsynced >= self.config.flush_messages
            || (self.config.flush_ms < i64::MAX
                && self.config.flush_ms < self.volume.sync_interval_ms())
        {
            self.sync_wanted = self.summary.end;
        }
        let entry = journaled.then_some(JournalEntry {
            journal_id: self.summary.journal_id,
            offset: place.offset,
            begins_segment: place.position == 0,
            batch: [head, body],
        });
        if !journaled {
            self.direct_end = self.summary.end;
        }
        self.enqueue(log, entry, batch.len(), wait);
        Ok(())
    }

    /// Puts a batch at the end of the tail: `parts` copied, or with `large` as its body.
    pub(super) fn store(
        &mut self,
        log: &Arc<Log>,
        batch: &Header<'_>,
        parts: [&[u8]; 2],
        large: Option<Bytes>,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> Place {
        let (offset, segment) = (self.summary.end, self.summary.active().base);
        let (position, abort) = self.summary.apply(batch, marker, now_ms);
        let (place, end) = (Place { offset, segment, position }, self.summary.end);
        let memory = &self.volume.memory;
        match large {
            Some(body) => {
                self.tail.push_large(place, end, [Bytes::copy_from_slice(parts[0]), body], memory);
            }
            None if self.tail.push(place, end, parts, memory) => self.list(log, List::Ripe),
            None => {}
        }
        if let Some(abort) = abort {
            self.tail.push_abort(abort);
        }
        let size = self.summary.active().size;
        if position / SNAPSHOT_INTERVAL != size / SNAPSHOT_INTERVAL {
            self.take_snapshot();
        }
        self.list(log, List::Resident);
        self.list(log, List::Changed);
        place
    }

    fn should_roll(&self, batch: &Header<'_>) -> bool {
        let (segment, config) = (self.summary.active(), &*self.config);
        let aged = || {
            let age = batch.max_timestamp().saturating_sub(segment.first_timestamp);
            let seed = self.summary.journal_id ^ segment.base as u64;
            let jitter = seed.checked_rem(config.segment_jitter_ms.min(config.segment_ms) as u64);
            segment.first_timestamp >= 0 && age > config.segment_ms - jitter.unwrap_or(0) as i64
        };
        segment.size > 0
            && (segment.size + batch.len() as u64 > config.segment_bytes as u64
                || segment.indexes.exceed(config.segment_index_bytes)
                || relative(segment.base, batch.last_offset()).is_none()
                || aged())
    }

    /// Begins a new segment, unless the active one is empty.
    pub(super) fn roll(&mut self) {
        if self.summary.active().size > 0 {
            self.tail.seal();
            self.summary.segments.push(Segment::new(self.summary.end));
            self.take_snapshot();
        }
    }

    fn take_snapshot(&mut self) {
        if !self.summary.producers.is_empty() {
            self.snapshots.push((self.summary.end, snapshot::encode(&self.summary.producers)));
        }
    }

    fn request_sync(&mut self, log: &Arc<Log>) {
        if self.volume.syncs && self.sync_wanted < self.summary.end {
            self.sync_wanted = self.summary.end;
            self.enqueue(log, None, 0, Wait::Synced);
        }
    }
}

fn corrupt(error: record::Error) -> ApiError {
    ApiError::new(ErrorCode::CorruptMessage, format!("The batch is corrupt: {error}."))
}
