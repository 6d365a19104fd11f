//! Stories told to one shard, on a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::Instant;

use super::gate::Gate;
use super::shard::{Ending, Progress, TxnShard};
use super::transaction::Decision;
use super::*;
use crate::coordinator::{Now, Record, Shard, Step};
use crate::error::{ApiError, ErrorCode};

const ID: &str = "orders";
const TIMEOUT_MS: i32 = 60_000;
const EXPIRATION_MS: i32 = 3_600_000;
const LAST_EPOCH: i16 = i16::MAX - 1;

/// Plays the runtime: keeps the log, commits at once, and supplies producer ids.
struct Story {
    shard: TxnShard,
    log: Vec<Record>,
    endings: Arc<Mutex<Vec<Ending>>>,
    now: Now,
    last_producer_id: i64,
}

impl Story {
    fn new() -> Self {
        let mut story = Self {
            shard: TxnShard::new(0, 0, Arc::new(drop)),
            log: Vec::new(),
            endings: Arc::default(),
            now: Now { instant: Instant::now(), ms: 1_000_000 },
            last_producer_id: 99,
        };
        story.fail_over();
        story
    }

    /// A story whose producer has just been given `epoch`.
    fn at_epoch(epoch: i16) -> (Self, Producer) {
        let (mut story, producer) = (Self::new(), Producer { id: 7, epoch });
        let transaction = Transaction { producer, ..Transaction::new(7, TIMEOUT_MS, story.now.ms) };
        story.log.push(schema::record(ID, Some(&transaction)));
        story.fail_over();
        (story, producer)
    }

    fn fail_over(&mut self) {
        let endings = self.endings.clone();
        self.shard = TxnShard::new(0, EXPIRATION_MS, Arc::new(move |e| endings.lock().push(e)));
        for record in &self.log {
            self.shard.replay(&record.key, record.value.as_deref(), None).unwrap();
        }
        let step = self.shard.refresh(&Arc::default(), self.now);
        self.commit(step);
    }

    fn commit<R>(&mut self, step: Step<R>) -> R {
        self.log.extend(step.records);
        step.wakeups.into_iter().for_each(|wake| wake());
        step.reply
    }

    fn advance(&mut self, ms: i32) {
        self.now.instant += Duration::from_millis(ms as u64);
        self.now.ms += i64::from(ms);
        let step = self.shard.expire(self.now);
        self.commit(step);
    }

    fn fresh_id(&mut self) -> i64 {
        self.last_producer_id += 1;
        self.last_producer_id
    }

    /// Finishes the pending endings, and returns the outcome and epoch of their markers.
    fn write_markers(&mut self) -> Vec<(bool, i16)> {
        let endings = std::mem::take(&mut *self.endings.lock());
        for ending in &endings {
            let fresh_id = ending.needs_producer_id.then(|| self.fresh_id());
            let step = self.shard.complete(ending, fresh_id, self.now);
            self.commit(step);
        }
        let live = endings.iter().filter(|ending| !ending.is_abandoned());
        live.map(|ending| (ending.marker.commit, ending.marker.producer.epoch)).collect()
    }

    fn ask<R>(
        &mut self,
        ask: impl Fn(&mut TxnShard, Option<i64>, Now) -> Result<Step<Progress<R>>, ApiError>,
    ) -> Result<R, ErrorCode> {
        let mut fresh_id = None;
        loop {
            let step = ask(&mut self.shard, fresh_id, self.now).map_err(|error| error.code)?;
            match self.commit(step) {
                Progress::Done(reply) => return Ok(reply),
                Progress::Refused(code) => return Err(code),
                Progress::NeedsProducerId => fresh_id = Some(self.fresh_id()),
                Progress::AwaitMarkers(mut written) => {
                    assert_eq!(written.try_recv(), Err(TryRecvError::Empty));
                    self.write_markers();
                    assert_eq!(written.try_recv(), Err(TryRecvError::Closed));
                }
            }
        }
    }

    fn update<R>(
        &mut self,
        decide: impl Fn(&mut Transaction, Option<i64>, i64) -> Result<Decision<R>, ErrorCode>,
    ) -> Result<R, ErrorCode> {
        self.ask(|shard, fresh_id, now| shard.update(ID, now, |t| decide(t, fresh_id, now.ms)))
    }

    fn init(&mut self, expected: Option<Producer>) -> Result<Producer, ErrorCode> {
        self.ask(|shard, fresh_id, now| shard.init(ID, expected, TIMEOUT_MS, fresh_id, now))
    }

    fn add(&mut self, producer: Producer, partition: i32) -> Result<(), ErrorCode> {
        let partitions = [("t".into(), partition)];
        self.update(|t, _, now_ms| t.add_partitions(producer, &partitions, Version::V1, now_ms))
    }

    fn end_v1(&mut self, producer: Producer, commit: bool) -> Result<(), ErrorCode> {
        self.update(|t, _, now_ms| t.end_v1(producer, commit, now_ms)).map(drop)
    }

    fn end_v2(&mut self, producer: Producer, commit: bool) -> Result<Producer, ErrorCode> {
        self.update(|t, fresh_id, now_ms| t.end_v2(producer, commit, fresh_id, now_ms))
    }

    fn state(&self) -> Option<State> {
        self.shard.get(ID).map(|transaction| transaction.state)
    }
}

fn bumped(producer: Producer, by: i16) -> Producer {
    Producer { epoch: producer.epoch + by, ..producer }
}

#[test]
fn the_first_protocol_keeps_its_epoch_and_accepts_only_a_matching_retry() {
    let (mut story, producer) = Story::at_epoch(4);
    assert_eq!(story.end_v1(producer, false), Err(ErrorCode::InvalidTxnState));
    story.add(producer, 0).unwrap();
    story.end_v1(producer, true).unwrap();
    assert_eq!(story.write_markers(), [(true, 4)]);
    assert_eq!(story.end_v1(producer, true), Ok(()));
    assert_eq!(story.end_v1(producer, false), Err(ErrorCode::InvalidTxnState));
    assert_eq!(story.write_markers(), []);
}

#[test]
fn the_second_protocol_answers_a_finished_transaction_as_kafka_does() {
    const INVALID: Result<i16, ErrorCode> = Err(ErrorCode::InvalidTxnState);
    // The earlier outcome, then the epoch and outcome asked for, and the epoch in the reply.
    let table = [
        (false, 0, false, Ok(1)),
        (false, 0, true, INVALID),
        (false, 1, false, Ok(2)),
        (false, 1, true, INVALID),
        (true, 0, false, INVALID),
        (true, 0, true, Ok(1)),
        (true, 1, false, Ok(2)),
        (true, 1, true, INVALID),
        (true, 2, true, Err(ErrorCode::ProducerFenced)),
    ];
    for (earlier, epoch, commit, expected) in table {
        let (mut story, producer) = Story::at_epoch(0);
        story.add(producer, 0).unwrap();
        story.end_v2(producer, earlier).unwrap();
        let reply = story.end_v2(bumped(producer, epoch), commit).map(|next| next.epoch);
        assert_eq!(reply, expected, "{earlier} {epoch} {commit}");
    }
}

#[test]
fn a_delayed_ending_cannot_end_the_next_transaction() {
    let (mut story, first) = Story::at_epoch(0);
    story.add(first, 0).unwrap();
    let second = story.end_v2(first, true).unwrap();
    story.add(second, 1).unwrap();
    assert_eq!(story.end_v2(first, true), Err(ErrorCode::ProducerFenced));
    let transaction = story.shard.get(ID).unwrap();
    assert_eq!(transaction.state, State::Ongoing);
    assert_eq!(by_topic(&transaction.partitions), [("t", vec![1])]);
}

#[test]
fn a_new_producer_aborts_and_fences_the_old_one() {
    let mut story = Story::new();
    let old = story.init(None).unwrap();
    story.add(old, 0).unwrap();
    let new = story.init(None).unwrap();
    assert_eq!((new, story.state()), (bumped(old, 2), Some(State::Empty)));
    story.add(new, 0).unwrap();
    assert_eq!(story.add(old, 0), Err(ErrorCode::ProducerFenced));
    assert_eq!(story.end_v1(old, true), Err(ErrorCode::ProducerFenced));
    assert_eq!(story.init(Some(old)), Err(ErrorCode::ProducerFenced));
    assert_eq!(story.state(), Some(State::Ongoing), "the old producer must not abort the new one");
}

#[test]
fn a_repeated_epoch_bump_bumps_once() {
    let (mut story, producer) = Story::at_epoch(4);
    assert_eq!(story.init(Some(producer)), Ok(bumped(producer, 1)));
    assert_eq!(story.init(Some(producer)), Ok(bumped(producer, 1)));
    assert_eq!(story.init(Some(bumped(producer, -1))), Err(ErrorCode::ProducerFenced));
}

#[test]
fn a_timeout_runs_from_the_first_partition_and_survives_failover() {
    let (mut story, producer) = Story::at_epoch(4);
    story.add(producer, 0).unwrap();
    story.advance(TIMEOUT_MS - 1);
    story.add(producer, 1).unwrap();
    story.fail_over();
    story.advance(0);
    assert_eq!(story.state(), Some(State::Ongoing));
    story.advance(1);
    assert_eq!(story.write_markers(), [(false, 5)]);
    assert_eq!(story.end_v1(producer, true), Err(ErrorCode::ProducerFenced));
    story.fail_over();
    assert_eq!(story.init(Some(producer)), Ok(bumped(producer, 1)));
}

#[test]
fn the_next_coordinator_finishes_a_prepared_transaction() {
    let (mut story, producer) = Story::at_epoch(4);
    story.add(producer, 0).unwrap();
    let next = story.end_v2(producer, true).unwrap();
    story.fail_over();
    story.advance(2 * EXPIRATION_MS);
    assert_eq!(story.write_markers(), [(true, 5)]);
    assert_eq!(story.state(), Some(State::CompleteCommit));
    assert_eq!(story.end_v2(producer, true), Ok(next));
}

#[test]
fn an_unused_id_expires_for_good() {
    let (mut story, producer) = Story::at_epoch(4);
    story.advance(EXPIRATION_MS - 1);
    assert_eq!(story.state(), Some(State::Empty));
    story.advance(1);
    story.fail_over();
    assert_eq!(story.shard.next_deadline(), None);
    assert_eq!(story.add(producer, 0), Err(ErrorCode::InvalidProducerIdMapping));
}

#[test]
fn an_ending_at_the_last_epoch_gives_a_new_producer_id() {
    let (mut story, producer) = Story::at_epoch(LAST_EPOCH);
    story.add(producer, 0).unwrap();
    let next = story.end_v2(producer, true).unwrap();
    assert_eq!(next, Producer { id: 100, epoch: 0 });
    story.fail_over();
    assert_eq!(story.write_markers(), [(true, i16::MAX)]);
    assert_eq!(story.end_v2(producer, true), Ok(next));
    assert_eq!(story.add(next, 0), Ok(()));
}

#[test]
fn a_bump_or_timeout_at_the_last_epoch_gives_a_new_producer_id() {
    for time_out in [false, true] {
        let (mut story, producer) = Story::at_epoch(LAST_EPOCH);
        if time_out {
            story.add(producer, 0).unwrap();
            story.advance(TIMEOUT_MS);
        }
        assert_eq!(story.init(Some(producer)), Ok(Producer { id: 100, epoch: 0 }));
        assert_eq!(story.init(Some(producer)), Ok(Producer { id: 100, epoch: 0 }));
    }
}

#[test]
fn a_record_has_kafkas_layout() {
    let transaction = Transaction {
        producer: Producer { id: 7, epoch: 2 },
        next_producer_id: Some(8),
        last_epoch: Some(1),
        state: State::PrepareCommit,
        partitions: [("t".into(), 1), ("t".into(), 2)].into(),
        started_ms: 5,
        version: Version::V2,
        ..Transaction::new(7, 9, 6)
    };
    let long = |value: u8| [0, 0, 0, 0, 0, 0, 0, value];
    let value: [&[u8]; 11] = [
        &[0, 1],
        &long(7),
        &[0, 2, 0, 0, 0, 9, 2],
        &[2, 2, b't', 3, 0, 0, 0, 1, 0, 0, 0, 2, 0],
        &long(6),
        &long(5),
        &[3, 0, 8],
        &long(7),
        &[1, 8],
        &long(8),
        &[2, 2, 0, 2],
    ];
    let value = value.concat();
    let expected = Record { key: b"\0\0\0\x06orders".into(), value: Some(value.clone()) };
    assert_eq!(schema::record(ID, Some(&transaction)), expected);
    assert_eq!(schema::decode_value(&value), Ok(transaction));
    assert!((0..value.len()).all(|len| schema::decode_value(&value[..len]).is_err()));
}

#[test]
fn a_watch_sees_only_its_producers_later_markers() {
    let gate = Gate::default();
    let (earlier, other) = (gate.watch(1), gate.watch(33));
    gate.lock(1).note_marker(1);
    let later = gate.watch(1);
    assert_eq!([earlier, other, later].map(|watch| watch.lock().1), [true, false, false]);
}
