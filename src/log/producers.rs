//! What a partition knows of its producers: sequences, epochs and open transactions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::append::Origin;
use super::index::Abort;
use crate::error::{ApiError, ErrorCode};
use crate::record::{ControlType, Header, Marker, NO_SEQUENCE, sequence_after};

/// Clients keep at most this many batches in flight to one broker.
const REMEMBERED_BATCHES: usize = 5;
/// Enough for several changes of leader within one request timeout.
const STRANDED_BATCHES: usize = 4 * REMEMBERED_BATCHES;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Producers {
    by_id: BTreeMap<i64, Box<Producer>>,
    /// The first offsets of transactions without a marker.
    open: BTreeSet<i64>,
    /// First and marker offsets of transactions whose marker the high watermark has not passed.
    unreplicated: BTreeMap<i64, i64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Producer {
    pub epoch: i16,
    pub coordinator_epoch: i32,
    pub last_timestamp: i64,
    pub txn_first_offset: Option<i64>,
    /// The latest batches of this epoch, oldest first.
    pub batches: SmallVec<[Sent; REMEMBERED_BATCHES]>,
    /// Of the latest batch, or -1 if a snapshot gave that batch.
    leader_epoch: i32,
    /// The last batches that earlier leaders took. A client may still wait for a cut-off leader's
    /// answer to them while it sends any number of later ones to the new leader, and only then
    /// retry them. Kafka refuses those retries for ever.
    stranded: Vec<Sent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub last_sequence: i32,
    pub offset_delta: i32,
    pub last_offset: i64,
    pub timestamp: i64,
}

/// One row of DescribeProducers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProducerState {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub current_txn_start_offset: Option<i64>,
}

impl Producers {
    /// Decides on a leader's append. `Some` is the earlier batch that this one repeats.
    pub fn check(
        &self,
        batch: &Header<'_>,
        marker: Option<Marker>,
        origin: Origin,
    ) -> Result<Option<Sent>, ApiError> {
        let id = batch.producer_id();
        // An unknown producer's state may have expired, so any sequence is right.
        let Some(known) = self.by_id.get(&id) else { return Ok(None) };
        known.check_epoch(batch)?;
        if let Some(marker) = marker {
            return known.check_coordinator(id, marker).map(|()| None);
        }
        #[cfg(test)]
        if crate::host::Bug::NoDeduplication.is_planted() {
            return Ok(None);
        }
        if origin == Origin::Client {
            if let Some(original) = known.original_of(batch) {
                return Ok(Some(original));
            }
            known.check_sequence(batch)?;
        }
        if !batch.is_transactional() && known.txn_first_offset.is_some() {
            let message = format!("Producer {id} wrote outside its open transaction.");
            return Err(ApiError::new(ErrorCode::InvalidTxnState, message));
        }
        Ok(None)
    }

    /// Takes note of a batch at its final offsets. Returns the transaction that it aborts.
    pub fn apply(&mut self, batch: &Header<'_>, marker: Option<Marker>) -> Option<Abort> {
        // Compaction empties a marker once nothing of its transaction is left.
        if !batch.has_producer_id() || (batch.is_control() && marker.is_none()) {
            return None;
        }
        let producer_id = batch.producer_id();
        let producer = self.by_id.entry(producer_id).or_insert_with(Producer::unknown);
        if producer.epoch != batch.producer_epoch() {
            producer.epoch = batch.producer_epoch();
            producer.batches.clear();
            producer.stranded.clear();
        }
        producer.last_timestamp = batch.max_timestamp();
        let Some(marker) = marker else {
            producer.update_stranded(batch);
            producer.remember(Sent {
                last_sequence: batch.last_sequence(),
                offset_delta: batch.last_offset_delta(),
                last_offset: batch.last_offset(),
                timestamp: batch.max_timestamp(),
            });
            if batch.is_transactional() && producer.txn_first_offset.is_none() {
                producer.txn_first_offset = Some(batch.base_offset());
                self.open.insert(batch.base_offset());
            }
            return None;
        };
        producer.coordinator_epoch = marker.coordinator_epoch;
        let first_offset = producer.txn_first_offset.take()?;
        let last_offset = batch.base_offset();
        self.open.remove(&first_offset);
        self.unreplicated.insert(first_offset, last_offset);
        let last_stable_offset = self.open.first().copied().unwrap_or(batch.next_offset());
        (marker.control_type == ControlType::Abort).then_some(Abort {
            producer_id,
            first_offset,
            last_offset,
            last_stable_offset,
        })
    }

    pub fn epoch(&self, id: i64) -> Option<i16> {
        self.by_id.get(&id).map(|producer| producer.epoch)
    }

    pub fn is_open(&self, id: i64, epoch: i16) -> bool {
        self.by_id.get(&id).is_some_and(|p| p.epoch == epoch && p.txn_first_offset.is_some())
    }

    pub fn first_unstable_offset(&self) -> Option<i64> {
        self.open.first().into_iter().chain(self.unreplicated.keys().next()).min().copied()
    }

    pub fn replicated_to(&mut self, high_watermark: i64) {
        if !self.unreplicated.is_empty() {
            self.unreplicated.retain(|_, marker| *marker >= high_watermark);
        }
    }

    /// Snapshots leave out unreplicated transactions, so a truncation carries them over.
    pub fn inherit_unreplicated(&mut self, earlier: &Self, end: i64) {
        self.unreplicated.extend(earlier.unreplicated.iter().filter(|(_, marker)| **marker < end));
    }

    /// Forgets producers that have been silent since `cutoff_ms`. Says whether there were any.
    pub fn expire(&mut self, cutoff_ms: i64) -> bool {
        let before = self.by_id.len();
        self.by_id.retain(|_, p| p.txn_first_offset.is_some() || p.last_timestamp > cutoff_ms);
        self.by_id.len() < before
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, &Producer)> {
        self.by_id.iter().map(|(id, producer)| (*id, &**producer))
    }

    /// The entry to fill from a snapshot.
    pub fn restore(&mut self, id: i64, txn_first_offset: Option<i64>) -> &mut Producer {
        self.open.extend(txn_first_offset);
        let producer = self.by_id.entry(id).or_insert_with(Producer::unknown);
        producer.txn_first_offset = txn_first_offset;
        producer
    }

    pub fn describe(&self) -> Vec<ProducerState> {
        let describe = |(producer_id, producer): (i64, &Producer)| ProducerState {
            producer_id,
            producer_epoch: producer.epoch,
            last_sequence: producer.last_sequence(),
            last_timestamp: producer.last_timestamp,
            coordinator_epoch: producer.coordinator_epoch,
            current_txn_start_offset: producer.txn_first_offset,
        };
        self.iter().map(describe).collect()
    }
}

impl Producer {
    fn unknown() -> Box<Self> {
        Box::new(Self {
            epoch: -1,
            coordinator_epoch: -1,
            last_timestamp: -1,
            txn_first_offset: None,
            batches: SmallVec::new(),
            leader_epoch: -1,
            stranded: Vec::new(),
        })
    }

    pub fn remember(&mut self, batch: Sent) {
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.remove(0);
        }
        self.batches.push(batch);
    }

    fn update_stranded(&mut self, next: &Header<'_>) {
        // Sequences wrap, so forget a range well before it comes round again.
        let age = |sent: &Sent| next.last_sequence().wrapping_sub(sent.last_sequence) & i32::MAX;
        if self.stranded.first().is_some_and(|oldest| age(oldest) > i32::MAX / 2) {
            self.stranded.clear();
        }
        if self.leader_epoch != next.partition_leader_epoch() {
            self.leader_epoch = next.partition_leader_epoch();
            self.stranded.extend_from_slice(&self.batches);
            self.stranded.drain(..self.stranded.len().saturating_sub(STRANDED_BATCHES));
        }
    }

    fn last_sequence(&self) -> i32 {
        self.batches.last().map_or(NO_SEQUENCE, |sent| sent.last_sequence)
    }

    fn original_of(&self, batch: &Header<'_>) -> Option<Sent> {
        let range = (batch.last_sequence(), batch.last_offset_delta());
        let mut known = self.batches.iter().chain(&self.stranded);
        let sent = known.find(|sent| (sent.last_sequence, sent.offset_delta) == range);
        sent.copied().filter(|_| self.epoch == batch.producer_epoch())
    }

    fn check_epoch(&self, batch: &Header<'_>) -> Result<(), ApiError> {
        let epoch = batch.producer_epoch();
        if epoch >= self.epoch {
            return Ok(());
        }
        let (id, current) = (batch.producer_id(), self.epoch);
        let message =
            format!("Epoch {epoch} of producer {id} is stale: the last seen is {current}.");
        Err(ApiError::new(ErrorCode::InvalidProducerEpoch, message))
    }

    fn check_coordinator(&self, id: i64, marker: Marker) -> Result<(), ApiError> {
        let (epoch, current) = (marker.coordinator_epoch, self.coordinator_epoch);
        if epoch >= current {
            return Ok(());
        }
        let message = format!("Producer {id}'s coordinator is at epoch {current}, not {epoch}.");
        Err(ApiError::new(ErrorCode::TransactionCoordinatorFenced, message))
    }

    fn check_sequence(&self, batch: &Header<'_>) -> Result<(), ApiError> {
        let (id, epoch, sequence) =
            (batch.producer_id(), batch.producer_epoch(), batch.base_sequence());
        let last = self.batches.last().filter(|_| epoch == self.epoch);
        let expected = last.map_or(0, |sent| sequence_after(sent.last_sequence, 1));
        if sequence == expected {
            return Ok(());
        }
        let message =
            format!("Producer {id} at epoch {epoch} sent sequence {sequence}, not {expected}.");
        Err(ApiError::new(ErrorCode::OutOfOrderSequenceNumber, message))
    }
}
