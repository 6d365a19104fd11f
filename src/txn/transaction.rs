//! The state of one transactional id, and the rules by which it changes.
//!
//! None of the requests here is put to a prepared transaction: they wait for its markers.

use std::collections::BTreeSet;

use super::TopicPartition;
use crate::error::ErrorCode;
use crate::record::{NO_PRODUCER_EPOCH, NO_PRODUCER_ID};

/// The last epoch that a producer is given. The one above is kept for the markers that end it.
const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

impl Producer {
    pub const NONE: Self = Self { id: NO_PRODUCER_ID, epoch: NO_PRODUCER_EPOCH };
}

/// Numbered as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }

    /// Whether the outcome is decided, and markers are still to be written.
    pub fn is_prepared(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }
}

/// The transaction protocol, numbered as Kafka stores and sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1 = 0,
    /// Every ending bumps the epoch.
    V2 = 2,
}

impl Version {
    pub fn from_level(level: i16) -> Self {
        if level >= Self::V2 as i16 { Self::V2 } else { Self::V1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// The id before the latest change. It differs only just after the epochs ran out.
    pub previous_producer_id: i64,
    /// Replaces the producer id once the markers are written.
    pub next_producer_id: Option<i64>,
    /// The epoch before the latest bump, if its holder may still lay claim to the current one.
    pub last_epoch: Option<i16>,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: BTreeSet<TopicPartition>,
    pub started_ms: i64,
    pub updated_ms: i64,
    pub version: Version,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision<R> {
    Unchanged(R),
    Changed(R),
    /// The open transaction is being aborted. Ask again when that is done.
    Aborting,
    /// Nothing has changed. Ask again with a fresh producer id.
    NeedsProducerId,
}

impl Transaction {
    pub fn new(producer_id: i64, timeout_ms: i32, now_ms: i64) -> Self {
        Self {
            producer: Producer { id: producer_id, epoch: 0 },
            previous_producer_id: producer_id,
            next_producer_id: None,
            last_epoch: None,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            started_ms: -1,
            updated_ms: now_ms,
            version: Version::V1,
        }
    }

    /// InitProducerId: fences every earlier producer. One that names itself as `expected` is
    /// recovering from an error (KIP-360), and must not fence a successor.
    pub fn init(
        &mut self,
        expected: Option<Producer>,
        timeout_ms: i32,
        fresh_id: Option<i64>,
        now_ms: i64,
    ) -> Result<Decision<Producer>, ErrorCode> {
        let producer = match expected {
            Some(expected) if expected != self.producer => {
                if self.state == State::Ongoing || Some(expected) != self.last_producer() {
                    return Err(ErrorCode::ProducerFenced);
                }
                // Its epoch was bumped already, by an abort or by a request whose reply was lost.
                self.producer
            }
            _ if self.state == State::Ongoing => {
                self.fence(now_ms);
                return Ok(Decision::Aborting);
            }
            _ => {
                let Some(next) = self.next_producer(fresh_id) else {
                    return Ok(Decision::NeedsProducerId);
                };
                self.last_epoch = expected.map(|expected| expected.epoch);
                self.previous_producer_id = self.producer.id;
                next
            }
        };
        (self.producer, self.timeout_ms) = (producer, timeout_ms);
        (self.state, self.started_ms, self.updated_ms) = (State::Empty, -1, now_ms);
        Ok(Decision::Changed(producer))
    }

    pub fn add_partitions(
        &mut self,
        producer: Producer,
        partitions: &[TopicPartition],
        version: Version,
        now_ms: i64,
    ) -> Result<Decision<()>, ErrorCode> {
        self.check(producer)?;
        let known = self.partitions.len();
        self.partitions.extend(partitions.iter().cloned());
        if self.state != State::Ongoing {
            self.started_ms = now_ms;
        } else if self.partitions.len() == known {
            return Ok(Decision::Unchanged(()));
        }
        self.enter(State::Ongoing, version, now_ms);
        Ok(Decision::Changed(()))
    }

    /// Whether each of `partitions` is in the producer's open transaction.
    pub fn verify(
        &self,
        producer: Producer,
        partitions: &[TopicPartition],
    ) -> Result<Vec<bool>, ErrorCode> {
        self.check(producer)?;
        Ok(partitions.iter().map(|partition| self.partitions.contains(partition)).collect())
    }

    /// EndTxn in the first protocol, where a retry looks like the request that it repeats.
    pub fn end_v1(
        &mut self,
        producer: Producer,
        commit: bool,
        now_ms: i64,
    ) -> Result<Decision<Producer>, ErrorCode> {
        self.check(producer)?;
        if self.state == State::Ongoing {
            self.prepare(commit, Version::V1, now_ms);
            return Ok(Decision::Changed(Producer::NONE));
        }
        self.check_repeats(commit).map(|()| Decision::Unchanged(Producer::NONE))
    }

    /// EndTxn in the second protocol. Replies with the producer of the next transaction, so that a
    /// delayed copy of this request cannot end that one.
    pub fn end_v2(
        &mut self,
        producer: Producer,
        commit: bool,
        fresh_id: Option<i64>,
        now_ms: i64,
    ) -> Result<Decision<Producer>, ErrorCode> {
        let complete = matches!(self.state, State::CompleteCommit | State::CompleteAbort);
        if complete && producer == self.before_bump() {
            return self.check_repeats(commit).map(|()| Decision::Unchanged(self.producer));
        }
        self.check(producer)?;
        // A producer cannot know whether a failed write added a partition, so it may always abort.
        if self.state != State::Ongoing && commit {
            return Err(ErrorCode::InvalidTxnState);
        }
        let Some(next) = self.next_producer(fresh_id) else {
            return Ok(Decision::NeedsProducerId);
        };
        if self.state != State::Ongoing {
            self.started_ms = now_ms;
        }
        self.next_producer_id = (next.id != producer.id).then_some(next.id);
        self.prepare(commit, Version::V2, now_ms);
        Ok(Decision::Changed(next))
    }

    /// Aborts the open transaction under a new epoch, which shuts its producer out.
    pub fn fence(&mut self, now_ms: i64) {
        self.prepare(false, Version::V2, now_ms);
    }

    /// Whether [`Self::complete`] needs a fresh id: a fence spent the last epoch, and had none.
    pub fn lacks_next_producer_id(&self) -> bool {
        self.producer.epoch > LAST_EPOCH && self.next_producer_id.is_none()
    }

    /// Every marker is written.
    pub fn complete(&mut self, fresh_id: Option<i64>, now_ms: i64) {
        let commit = self.state == State::PrepareCommit;
        let state = if commit { State::CompleteCommit } else { State::CompleteAbort };
        self.enter(state, self.version, now_ms);
        self.partitions.clear();
        if let Some(id) = self.next_producer_id.take().or(fresh_id) {
            self.producer = Producer { id, epoch: 0 };
        }
    }

    /// The producer that the latest bump replaced, going by the stored fields alone.
    pub fn before_bump(&self) -> Producer {
        if self.producer.epoch == 0 && self.previous_producer_id != self.producer.id {
            Producer { id: self.previous_producer_id, epoch: LAST_EPOCH }
        } else {
            Producer { id: self.producer.id, epoch: self.producer.epoch.saturating_sub(1) }
        }
    }

    fn last_producer(&self) -> Option<Producer> {
        self.last_epoch.map(|epoch| Producer { id: self.before_bump().id, epoch })
    }

    /// The next epoch, or the first of a fresh id once the epochs have run out.
    fn next_producer(&self, fresh_id: Option<i64>) -> Option<Producer> {
        match self.producer {
            Producer { id, epoch: epoch @ ..LAST_EPOCH } => Some(Producer { id, epoch: epoch + 1 }),
            _ => fresh_id.map(|id| Producer { id, epoch: 0 }),
        }
    }

    fn prepare(&mut self, commit: bool, version: Version, now_ms: i64) {
        if version == Version::V2 {
            self.last_epoch = Some(self.producer.epoch);
            self.producer.epoch = self.producer.epoch.saturating_add(1);
        }
        self.enter(
            if commit { State::PrepareCommit } else { State::PrepareAbort },
            version,
            now_ms,
        );
    }

    fn enter(&mut self, state: State, version: Version, now_ms: i64) {
        self.previous_producer_id = self.producer.id;
        (self.state, self.version, self.updated_ms) = (state, version, now_ms);
    }

    fn check(&self, producer: Producer) -> Result<(), ErrorCode> {
        if producer.id != self.producer.id {
            Err(ErrorCode::InvalidProducerIdMapping)
        } else if producer.epoch != self.producer.epoch {
            Err(ErrorCode::ProducerFenced)
        } else {
            Ok(())
        }
    }

    fn check_repeats(&self, commit: bool) -> Result<(), ErrorCode> {
        match (self.state, commit) {
            (State::CompleteCommit, true) | (State::CompleteAbort, false) => Ok(()),
            _ => Err(ErrorCode::InvalidTxnState),
        }
    }
}
