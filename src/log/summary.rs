//! Everything about a log but its bytes. The catalog stores it, so a restart need not read them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::epochs::Epochs;
use super::index::Abort;
use super::producers::Producers;
use super::segment::Segment;
use crate::record::{Header, Marker};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub topic: std::sync::Arc<str>,
    pub topic_id: Uuid,
    pub partition: i32,
}

impl std::fmt::Display for Name {
    /// The name of the log's directory.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    /// Marks the log's journal entries. Truncation picks a new one, which voids them all.
    pub journal_id: u64,
    /// Rises with each log that a node creates or moves. Of two namesakes that a crash left in
    /// different directories, it tells the newer.
    pub placement: u64,
    pub start: i64,
    pub end: i64,
    pub high_watermark: i64,
    /// Never empty. The last one is the active segment.
    pub segments: Vec<Segment>,
    /// The newest segment whose directory entry is durable, as is all of each earlier one.
    pub linked: Option<i64>,
    pub epochs: Epochs,
    pub producers: Producers,
    /// Compaction has left at most one record of each key below this.
    pub cleaned_to: i64,
    /// Keeps the log offline until it is repaired or replaced.
    pub damage: Option<Box<str>>,
}

impl Summary {
    pub fn empty(journal_id: u64, start: i64) -> Self {
        Self {
            journal_id,
            placement: 0,
            start,
            end: start,
            high_watermark: start,
            segments: vec![Segment::new(start)],
            linked: None,
            epochs: Epochs::default(),
            producers: Producers::default(),
            cleaned_to: start,
            damage: None,
        }
    }

    pub fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    /// The position in `segments` of the one that would hold `offset`.
    pub fn locate(&self, offset: i64) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    pub fn segment_end(&self, at: usize) -> i64 {
        self.segments.get(at + 1).map_or(self.end, |next| next.base)
    }

    pub fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    pub fn last_stable_offset(&self) -> i64 {
        let unstable = self.producers.first_unstable_offset().unwrap_or(i64::MAX);
        unstable.max(self.start).min(self.high_watermark)
    }

    /// Whether `batch` can come next. Compaction leaves gaps, and the start of an empty log may
    /// lie inside its first batch.
    pub fn is_next(&self, batch: &Header<'_>) -> bool {
        let is_empty = self.segments.len() == 1 && self.active().size == 0;
        let fits = batch.base_offset() >= 0 && batch.base_offset() < i64::MAX / 2;
        fits && batch.last_offset_delta() >= 0
            && (batch.base_offset() >= self.end || (is_empty && batch.last_offset() >= self.end))
    }

    /// Adds a batch to the active segment. Returns its position, and the transaction it aborts.
    pub fn apply(
        &mut self,
        batch: &Header<'_>,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> (u64, Option<Abort>) {
        self.end = batch.next_offset();
        self.epochs.assign(batch.partition_leader_epoch(), batch.base_offset());
        (self.active_mut().grow(batch, now_ms), self.producers.apply(batch, marker))
    }

    /// Raises the start, and removes and returns the segments before `first_segment`.
    pub fn trim(&mut self, start: i64, first_segment: i64) -> Vec<Segment> {
        let count = self.segments.partition_point(|segment| segment.base < first_segment);
        let removed = self.segments.drain(..count).collect();
        if self.segments.is_empty() {
            // Only in recovery. The markers of transactions that we know as open may be gone.
            if self.end < first_segment {
                self.producers = Producers::default();
            }
            self.segments.push(Segment::new(first_segment));
            self.end = first_segment;
        }
        self.start = self.start.max(start);
        self.high_watermark = self.high_watermark.max(self.start);
        self.epochs.advance_start(self.start);
        self.producers.replicated_to(self.high_watermark);
        removed
    }
}
