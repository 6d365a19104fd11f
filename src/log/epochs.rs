//! The offset at which each leader epoch began (KIP-101, KIP-279).

use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// Epochs with their start offsets, both ascending.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Epochs(Vec<(i32, i64)>);

impl Epochs {
    pub fn assign(&mut self, epoch: i32, start: i64) {
        if epoch < 0 || self.latest() == Some(epoch) {
            return;
        }
        // A former leader may have begun an epoch and written nothing in it.
        self.0.retain(|&(known, from)| known == epoch || (known < epoch && from < start));
        if self.latest() != Some(epoch) {
            self.0.reserve_exact(1);
            self.0.push((epoch, start));
        }
    }

    pub fn latest(&self) -> Option<i32> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub fn at(&self, offset: i64) -> Option<i32> {
        self.0[..self.0.partition_point(|&(_, from)| from <= offset)].last().map(|entry| entry.0)
    }

    /// The largest epoch not above `epoch`, and where it ends. `None` for a future epoch.
    pub fn end_offset(&self, epoch: i32, log_end: i64) -> Option<(i32, i64)> {
        if epoch < 0 {
            return None;
        }
        if self.latest() == Some(epoch) {
            return Some((epoch, log_end));
        }
        let (known, later) = self.0.split_at(self.0.partition_point(|entry| entry.0 <= epoch));
        Some((known.last().map_or(epoch, |entry| entry.0), later.first()?.1))
    }

    pub fn truncate_to(&mut self, end: i64) {
        self.0.retain(|&(_, from)| from < end);
    }

    pub fn advance_start(&mut self, start: i64) {
        if let Some(current) = self.0.iter().rposition(|&(_, from)| from <= start) {
            self.0.drain(..current);
            self.0[0].1 = start;
        }
    }

    /// The text of Kafka's `leader-epoch-checkpoint`.
    pub fn checkpoint(&self) -> String {
        let mut text = format!("0\n{}\n", self.0.len());
        for (epoch, start) in &self.0 {
            let _ = writeln!(text, "{epoch} {start}");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_known_one_begins() {
        let epochs = Epochs(vec![(2, 10), (4, 20), (7, 35)]);
        let ends = [-1, 0, 2, 3, 4, 7, 8].map(|epoch| epochs.end_offset(epoch, 50));
        let known = [(0, 10), (2, 20), (2, 20), (4, 35), (7, 50)].map(Some);
        assert_eq!((ends[0], &ends[1..6], ends[6]), (None, &known[..], None));
        assert_eq!([9, 10, 34, 35].map(|at| epochs.at(at)), [None, Some(2), Some(4), Some(7)]);
    }

    #[test]
    fn a_former_leaders_empty_epoch_gives_way_to_the_batches_it_fetches() {
        let mut epochs = Epochs(vec![(4, 50), (5, 100)]);
        epochs.assign(4, 100);
        assert_eq!(epochs.0, [(4, 50)]);
        epochs.assign(6, 120);
        epochs.assign(7, 120);
        epochs.advance_start(60);
        assert_eq!(epochs.checkpoint(), "0\n2\n4 60\n7 120\n");
    }
}
