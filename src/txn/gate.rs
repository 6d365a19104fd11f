//! Orders a producer's transactional appends and its markers on this node.
//!
//! A write is verified with the coordinator and then appended. If the transaction's marker slipped
//! in between, the write would open a transaction that nobody ends, and `read_committed` consumers
//! would stop there for good. So a write watches its producer from before it asks, and is appended
//! under the lock that markers take.

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::{Producer, TopicPartition};

/// Producer ids are consecutive, so live ones spread evenly.
const STRIPES: usize = 32;
/// Refusals that nobody retries are forgotten together when a stripe holds this many.
const MAX_OWED: usize = 4096;

#[derive(Default)]
pub struct Gate {
    stripes: [Mutex<Stripe>; STRIPES],
}

#[derive(Default)]
pub struct Stripe {
    watched: HashMap<i64, Watched>,
    /// For a producer that a partition does not know yet: the epoch and sequence of its earliest
    /// batch that was told to come back.
    owed: HashMap<(i64, TopicPartition), (i16, i32)>,
}

#[derive(Default)]
struct Watched {
    watchers: usize,
    markers: u64,
}

pub struct Watch<'a> {
    gate: &'a Gate,
    producer_id: i64,
    markers: u64,
}

impl Gate {
    pub fn lock(&self, producer_id: i64) -> MutexGuard<'_, Stripe> {
        self.stripes[producer_id as usize % STRIPES].lock()
    }

    pub fn watch(&self, producer_id: i64) -> Watch<'_> {
        let mut stripe = self.lock(producer_id);
        let watched = stripe.watched.entry(producer_id).or_default();
        watched.watchers += 1;
        Watch { gate: self, producer_id, markers: watched.markers }
    }
}

impl Stripe {
    pub fn note_marker(&mut self, producer_id: i64) {
        if let Some(watched) = self.watched.get_mut(&producer_id) {
            watched.markers += 1;
        }
    }

    /// Remembers a refused batch. A partition takes any first sequence from a producer it does not
    /// know, so the next batch in flight could otherwise overtake the retry.
    pub fn owe(&mut self, producer: Producer, partition: &TopicPartition, sequence: i32) {
        if self.owed.len() == MAX_OWED {
            self.owed.clear();
        }
        let first = (producer.epoch, sequence);
        let owed = self.owed.entry((producer.id, partition.clone())).or_insert(first);
        if producer.epoch > owed.0 || (producer.epoch == owed.0 && sequence < owed.1) {
            *owed = first;
        }
    }

    /// Whether a batch would overtake one that is owed. If not, nothing is owed any more.
    pub fn overtakes(
        &mut self,
        producer: Producer,
        partition: &TopicPartition,
        sequence: i32,
    ) -> bool {
        let key = (producer.id, partition.clone());
        let owed = self.owed.get(&key);
        let overtakes = owed.is_some_and(|owed| owed.0 == producer.epoch && owed.1 < sequence);
        if !overtakes {
            self.owed.remove(&key);
        }
        overtakes
    }
}

impl Watch<'_> {
    /// Takes the producer's lock, and tells whether a marker has passed since the watch began.
    pub fn lock(&self) -> (MutexGuard<'_, Stripe>, bool) {
        let stripe = self.gate.lock(self.producer_id);
        let markers = stripe.watched.get(&self.producer_id).map(|watched| watched.markers);
        (stripe, markers != Some(self.markers))
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut stripe = self.gate.lock(self.producer_id);
        if let Some(watched) = stripe.watched.get_mut(&self.producer_id) {
            watched.watchers -= 1;
            if watched.watchers == 0 {
                stripe.watched.remove(&self.producer_id);
            }
        }
    }
}
