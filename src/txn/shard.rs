//! The transactional ids of one partition of `__transaction_state`, and their deadlines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::transaction::Decision;
use super::{Producer, State, TopicPartition, Transaction, TxnMarker, schema};
use crate::coordinator::{Malformed, Now, Shard, Step};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::Image;

/// Starts writing an ending's markers.
pub type Finisher = dyn Fn(Ending) + Send + Sync;

/// A transaction whose outcome is durable, and whose partitions have yet to hear it.
#[derive(Debug)]
pub struct Ending {
    pub transactional_id: Arc<str>,
    pub marker: TxnMarker,
    pub partitions: Vec<TopicPartition>,
    pub needs_producer_id: bool,
    shard: Weak<()>,
}

impl Ending {
    /// Whether its shard is gone. The one that replaces it starts the ending anew.
    pub fn is_abandoned(&self) -> bool {
        self.shard.strong_count() == 0
    }
}

/// How far a request got.
#[derive(Debug)]
pub enum Progress<R> {
    Done(R),
    Refused(ErrorCode),
    /// Ask again once this resolves, either way.
    AwaitMarkers(oneshot::Receiver<()>),
    NeedsProducerId,
}

pub struct TxnShard {
    entries: BTreeMap<Arc<str>, Entry>,
    timetable: Timetable,
    coordinator_epoch: i32,
    finisher: Arc<Finisher>,
    /// Lives as long as the shard does.
    alive: Arc<()>,
    resumed: bool,
}

struct Entry {
    id: Arc<str>,
    transaction: Transaction,
    deadline: Option<Instant>,
    /// Requests that wait for the markers. Dropping a sender wakes its request.
    waiters: Vec<oneshot::Sender<()>>,
}

/// When open transactions time out, and unused ids expire.
struct Timetable {
    deadlines: BTreeSet<(Instant, Arc<str>)>,
    id_expiration_ms: i32,
}

impl TxnShard {
    pub fn new(coordinator_epoch: i32, id_expiration_ms: i32, finisher: Arc<Finisher>) -> Self {
        Self {
            entries: BTreeMap::new(),
            timetable: Timetable { deadlines: BTreeSet::new(), id_expiration_ms },
            coordinator_epoch,
            finisher,
            alive: Arc::new(()),
            resumed: false,
        }
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|entry| &entry.transaction)
    }

    pub fn transactions(&self) -> impl Iterator<Item = (&Arc<str>, &Transaction)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.transaction))
    }

    pub fn init(
        &mut self,
        id: &str,
        expected: Option<Producer>,
        timeout_ms: i32,
        fresh_id: Option<i64>,
        now: Now,
    ) -> Result<Step<Progress<Producer>>, ApiError> {
        if self.entries.contains_key(id) {
            return self
                .update(id, now, |known| known.init(expected, timeout_ms, fresh_id, now.ms));
        }
        let Some(producer_id) = fresh_id else {
            return Ok(Step::reply(Progress::NeedsProducerId));
        };
        self.insert(id, Transaction::new(producer_id, timeout_ms, now.ms));
        self.update(id, now, |new| Ok(Decision::Changed(new.producer)))
    }

    /// Puts a request to a transaction, unless it has to wait for that transaction's markers.
    pub fn update<R>(
        &mut self,
        id: &str,
        now: Now,
        decide: impl FnOnce(&mut Transaction) -> Result<Decision<R>, ErrorCode>,
    ) -> Result<Step<Progress<R>>, ApiError> {
        let entry = self.entries.get_mut(id).ok_or(ErrorCode::InvalidProducerIdMapping)?;
        if entry.transaction.state.is_prepared() {
            return Ok(Step::reply(entry.await_markers()));
        }
        let mut step = Step::reply(match decide(&mut entry.transaction)? {
            Decision::Unchanged(reply) => return Ok(Step::reply(Progress::Done(reply))),
            Decision::NeedsProducerId => return Ok(Step::reply(Progress::NeedsProducerId)),
            Decision::Changed(reply) => Progress::Done(reply),
            Decision::Aborting => entry.await_markers(),
        });
        self.store(id, now, &mut step);
        Ok(step)
    }

    /// A refusal ends a producer, and a coordinator that was replaced unawares would refuse from
    /// stale state. So it writes that state again, which only the true coordinator can commit.
    pub fn refuse<R>(&self, id: &str, code: ErrorCode) -> Step<Progress<R>> {
        Step::new(vec![schema::record(id, self.get(id))], Progress::Refused(code))
    }

    /// Every marker of `ending` is written.
    pub fn complete(&mut self, ending: &Ending, fresh_id: Option<i64>, now: Now) -> Step<()> {
        let mut step = Step::default();
        if let Some(entry) = self.entries.get_mut(&ending.transactional_id)
            && !ending.is_abandoned()
        {
            entry.transaction.complete(fresh_id, now.ms);
            entry.waiters.clear();
            self.store(&ending.transactional_id, now, &mut step);
        }
        step
    }

    fn insert(&mut self, id: &str, transaction: Transaction) {
        let id = Arc::<str>::from(id);
        let entry = Entry { id: id.clone(), transaction, deadline: None, waiters: Vec::new() };
        self.entries.insert(id, entry);
    }

    /// Adds the record of a changed transaction to `step`, and arranges what comes next.
    fn store<R>(&mut self, id: &str, now: Now, step: &mut Step<R>) {
        step.records.push(schema::record(id, self.get(id)));
        self.follow_up(id, now, step);
    }

    fn follow_up<R>(&mut self, id: &str, now: Now, step: &mut Step<R>) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        self.timetable.reschedule(entry, now);
        let transaction = &entry.transaction;
        if transaction.state.is_prepared() {
            let ending = Ending {
                transactional_id: entry.id.clone(),
                marker: TxnMarker {
                    producer: transaction.producer,
                    commit: transaction.state == State::PrepareCommit,
                    coordinator_epoch: self.coordinator_epoch,
                    version: transaction.version,
                },
                partitions: transaction.partitions.iter().cloned().collect(),
                needs_producer_id: transaction.lacks_next_producer_id(),
                shard: Arc::downgrade(&self.alive),
            };
            let finisher = self.finisher.clone();
            step.wakeups.push(Box::new(move || finisher(ending)));
        }
    }
}

impl Shard for TxnShard {
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        _: Option<i64>,
    ) -> Result<(), Malformed> {
        match (schema::decode_key(key)?, value) {
            (Some(id), Some(value)) => self.insert(id, schema::decode_value(value)?),
            (Some(id), None) => drop(self.entries.remove(id)),
            (None, _) => {}
        }
        Ok(())
    }

    /// Takes up what the last coordinator left: its timeouts, and its prepared transactions.
    fn refresh(&mut self, _: &Arc<Image>, now: Now) -> Step<()> {
        let mut step = Step::default();
        #[cfg(test)]
        if crate::host::Bug::TransactionsNotResumed.is_planted() {
            return step;
        }
        if !std::mem::replace(&mut self.resumed, true) {
            for id in self.entries.keys().cloned().collect::<Vec<_>>() {
                self.follow_up(&id, now, &mut step);
            }
        }
        step
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timetable.deadlines.first().map(|(deadline, _)| *deadline)
    }

    fn expire(&mut self, now: Now) -> Step<()> {
        let mut step = Step::default();
        while let Some(id) = self.timetable.pop_due(now.instant) {
            match self.entries.get_mut(&id) {
                Some(entry) if entry.transaction.state == State::Ongoing => {
                    let timeout_ms = entry.transaction.timeout_ms;
                    tracing::info!("aborting the transaction of {id:?}, open for {timeout_ms} ms");
                    entry.transaction.fence(now.ms);
                }
                _ => drop(self.entries.remove(&id)),
            }
            self.store(&id, now, &mut step);
        }
        step
    }
}

impl Entry {
    fn await_markers<R>(&mut self) -> Progress<R> {
        let (sender, receiver) = oneshot::channel();
        self.waiters.retain(|waiter| !waiter.is_closed());
        self.waiters.push(sender);
        Progress::AwaitMarkers(receiver)
    }
}

impl Timetable {
    fn reschedule(&mut self, entry: &mut Entry, now: Now) {
        if let Some(deadline) = entry.deadline.take() {
            self.deadlines.remove(&(deadline, entry.id.clone()));
        }
        let transaction = &entry.transaction;
        let (since_ms, allowed_ms) = match transaction.state {
            State::PrepareCommit | State::PrepareAbort => return,
            State::Ongoing => (transaction.started_ms, transaction.timeout_ms),
            _ => (transaction.updated_ms, self.id_expiration_ms),
        };
        // A start in the future, by the last coordinator's clock, must not extend the timeout.
        let elapsed_ms = now.ms.saturating_sub(since_ms).max(0);
        let left_ms = i64::from(allowed_ms).saturating_sub(elapsed_ms).max(0);
        let deadline = now.instant + Duration::from_millis(left_ms as u64);
        entry.deadline = Some(deadline);
        self.deadlines.insert((deadline, entry.id.clone()));
    }

    fn pop_due(&mut self, now: Instant) -> Option<Arc<str>> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.deadlines.pop_first().map(|(_, id)| id)
    }
}
