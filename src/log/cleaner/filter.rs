//! Decides what compaction keeps of each batch. It is shown them in order, from the log's start.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use super::offset_map::OffsetMap;
use crate::log::AbortedTxn;
use crate::log::producers::Producers;
use crate::record::{Batch, BatchBuilder, Error, Record};

pub enum Verdict {
    Keep,
    Replace(Bytes),
    Drop,
}

pub struct Filter {
    pub map: OffsetMap,
    /// The map knows every key below this. Records from here on stay as they are.
    pub map_end: i64,
    pub now_ms: i64,
    pub delete_retention_ms: i64,
    pub replicated_everywhere: i64,
    pub last_batches: LastBatches,
    /// The producers of which something is kept since their last marker.
    pub with_data: BTreeSet<i64>,
}

/// For each live producer, its epoch and the last offset of its last data batch. A new replica
/// learns the producer's state from that batch, or else from its marker.
pub struct LastBatches(BTreeMap<i64, (i16, Option<i64>)>);

/// The first offsets of aborted transactions, for each producer.
pub struct Aborted(BTreeMap<i64, VecDeque<i64>>);

impl Filter {
    pub fn judge(&mut self, batch: &Batch<'_>, is_aborted: bool) -> Result<Verdict, Error> {
        let verdict = if batch.base_offset() >= self.map_end {
            Verdict::Keep
        } else if batch.is_control() {
            self.judge_marker(batch)?
        } else if is_aborted {
            self.nothing_left(batch)
        } else {
            self.judge_records(batch)?
        };
        if batch.is_transactional() && !batch.is_control() && !matches!(verdict, Verdict::Drop) {
            self.with_data.insert(batch.producer_id());
        }
        Ok(verdict)
    }

    fn judge_marker(&mut self, batch: &Batch<'_>) -> Result<Verdict, Error> {
        if batch.record_count() == 0 {
            return Ok(self.nothing_left(batch));
        }
        if self.with_data.remove(&batch.producer_id()) {
            return Ok(Verdict::Keep);
        }
        match batch.delete_horizon() {
            None => self.rebuild(batch, true, |_| true),
            Some(_) if self.has_expired(batch) => Ok(self.nothing_left(batch)),
            Some(_) => Ok(Verdict::Keep),
        }
    }

    fn judge_records(&self, batch: &Batch<'_>) -> Result<Verdict, Error> {
        let has_expired = self.has_expired(batch);
        let stays = |record: &Record<'_>| {
            let is_latest = |key| self.map.get(key).is_none_or(|latest| latest <= record.offset);
            record.offset >= self.map_end
                || (record.key.is_some_and(is_latest) && (record.value.is_some() || !has_expired))
        };
        let (mut kept, mut has_tombstone) = (0, false);
        batch.for_each_record(|record| {
            if stays(&record) {
                kept += 1;
                has_tombstone |= record.value.is_none();
            }
        })?;
        // The clock starts only once the values that a tombstone replaces are gone.
        let starts_clock =
            has_tombstone && batch.delete_horizon().is_none() && batch.last_offset() < self.map_end;
        match kept {
            0 => Ok(self.nothing_left(batch)),
            _ if kept == batch.record_count() && !starts_clock => Ok(Verdict::Keep),
            _ => self.rebuild(batch, starts_clock, stays),
        }
    }

    /// A replica that never got a tombstone or a marker would keep for ever what it undoes.
    fn has_expired(&self, batch: &Batch<'_>) -> bool {
        batch.delete_horizon().is_some_and(|horizon| horizon <= self.now_ms)
            && batch.last_offset() < self.replicated_everywhere
    }

    fn rebuild(
        &self,
        batch: &Batch<'_>,
        starts_clock: bool,
        stays: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Verdict, Error> {
        let mut builder = BatchBuilder::like(batch);
        if starts_clock {
            builder = builder.delete_horizon(self.now_ms.saturating_add(self.delete_retention_ms));
        }
        batch.for_each_record(|record| {
            if stays(&record) {
                builder.keep(&record);
            }
        })?;
        Ok(Verdict::Replace(builder.finish()))
    }

    /// The last batch of a round stays even if empty, or consumers might never reach the end.
    fn nothing_left(&self, batch: &Batch<'_>) -> Verdict {
        if batch.next_offset() < self.map_end && !self.last_batches.has(batch) {
            Verdict::Drop
        } else if batch.record_count() == 0 {
            Verdict::Keep
        } else {
            Verdict::Replace(BatchBuilder::like(batch).finish())
        }
    }
}

impl LastBatches {
    pub fn of(producers: &Producers) -> Self {
        let last = producers.iter().map(|(id, producer)| {
            (id, (producer.epoch, producer.batches.last().map(|sent| sent.last_offset)))
        });
        Self(last.collect())
    }

    fn has(&self, batch: &Batch<'_>) -> bool {
        self.0.get(&batch.producer_id()).is_some_and(|&(epoch, last)| match last {
            Some(last_offset) => last_offset == batch.last_offset(),
            None => batch.is_control() && batch.producer_epoch() == epoch,
        })
    }
}

impl Aborted {
    pub fn new(transactions: Vec<AbortedTxn>) -> Self {
        let mut by_producer = BTreeMap::<_, VecDeque<_>>::new();
        for AbortedTxn { producer_id, first_offset } in transactions {
            by_producer.entry(producer_id).or_default().push_back(first_offset);
        }
        Self(by_producer)
    }

    /// Whether the next batch is part of an aborted transaction.
    pub fn holds(&mut self, batch: &Batch<'_>) -> bool {
        let firsts = self.0.get_mut(&batch.producer_id()).filter(|_| batch.is_transactional());
        let Some(firsts) = firsts else { return false };
        let has_begun = firsts.front().is_some_and(|first| *first <= batch.last_offset());
        if has_begun && batch.is_control() {
            firsts.pop_front();
        }
        has_begun
    }
}
