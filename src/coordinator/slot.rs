//! One partition of an internal topic: loading its shard, stepping it, and letting it go.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::commit::coordinator_error;
use super::timers::Timers;
use super::{Now, Position, Record, Shard, Step};
use crate::error::{ApiError, ErrorCode};
use crate::host::Host;
use crate::metadata::Image;
use crate::record::{Batch, BatchBuilder, ControlType};
use crate::replica::{Partition, Replicas};

/// Keeps a partition that refuses every append, or every read, from being replayed in a loop.
const RELOAD_DELAY: Duration = Duration::from_millis(100);
/// Only sweeps over a whole shard come near this size, and they need not be atomic.
const MAX_BATCH_LEN: usize = 8 << 20;

/// What the slots of one runtime share.
pub struct Shared<S> {
    pub host: Host,
    pub replicas: Arc<Replicas>,
    pub topic: &'static str,
    /// Makes an empty shard, given its partition number and leader epoch.
    pub new_shard: Box<dyn Fn(i32, i32) -> S + Send + Sync>,
    pub image: ArcSwap<Image>,
    pub timers: Timers,
}

pub struct Slot<S> {
    index: i32,
    shared: Arc<Shared<S>>,
    state: Mutex<State<S>>,
    load_ended: Notify,
}

enum State<S> {
    Unloaded,
    /// Only the load that was started for this very `Arc` may finish.
    Loading(Arc<Position>),
    Active(Active<S>),
}

struct Active<S> {
    shard: S,
    /// Where the log will have caught up with the shard.
    end: Position,
    /// Never later than the shard's next deadline. Left alone when that moves back, as it does
    /// with every heartbeat.
    timer: Option<Instant>,
}

/// A reply or a refusal, which holds once the position has committed.
pub type Decided<R> = Result<(Result<R, ApiError>, Position), ApiError>;

/// How a step's records are appended.
#[derive(Clone, Copy)]
pub enum Append {
    Durable,
    /// As part of a producer's transaction.
    Transactional {
        producer_id: i64,
        producer_epoch: i16,
    },
    /// Nobody waits for them, and they start no sync.
    Lazy,
}

impl<S: Shard> Slot<S> {
    pub fn new(index: i32, shared: Arc<Shared<S>>) -> Arc<Self> {
        Arc::new(Self {
            index,
            shared,
            state: Mutex::new(State::Unloaded),
            load_ended: Notify::new(),
        })
    }

    pub fn index(&self) -> i32 {
        self.index
    }

    /// Loads, refreshes or unloads the shard, to match the leadership of its partition.
    pub fn reconcile(self: &Arc<Self>) {
        let mut state = self.state.lock();
        match &*state {
            State::Loading(start) if start.is_leader() => {}
            State::Active(active) if active.end.is_leader() => {
                drop(state);
                self.tend(|shard, now| shard.refresh(&self.shared.image.load(), now));
            }
            _ => self.reload(&mut state, Duration::ZERO),
        }
    }

    pub fn unload(&self) {
        *self.state.lock() = State::Unloaded;
        self.load_ended.notify_waiters();
    }

    pub fn is_loading(&self) -> bool {
        matches!(*self.state.lock(), State::Loading(_))
    }

    pub async fn load_ended(&self) {
        loop {
            let ended = self.load_ended.notified();
            if !self.is_loading() {
                return;
            }
            ended.await;
        }
    }

    pub fn expire(self: &Arc<Self>) {
        if let State::Active(active) = &mut *self.state.lock() {
            active.timer = None;
        }
        self.tend(S::expire);
    }

    /// A step that nobody asked for. If it fails, the next load takes it again.
    fn tend(self: &Arc<Self>, decide: impl FnOnce(&mut S, Now) -> Step<()>) {
        let _ = self.step(Append::Durable, |shard, now| Ok(decide(shard, now)));
    }

    pub fn step<R>(
        self: &Arc<Self>,
        append: Append,
        decide: impl FnOnce(&mut S, Now) -> Result<Step<R>, ApiError>,
    ) -> Decided<R> {
        let mut state = self.state.lock();
        let active = state.active()?;
        let now = Now::read(&self.shared.host);
        let (reply, records, wakeups) = match decide(&mut active.shard, now) {
            Ok(step) => (Ok(step.reply), step.records, step.wakeups),
            Err(refusal) => (Err(refusal), Vec::new(), Vec::new()),
        };
        if let Err(error) = active.append_records(&records, append, now.ms) {
            let (topic, index) = (self.shared.topic, self.index);
            tracing::warn!("reloading {topic}-{index}, whose append failed: {error}");
            self.reload(&mut state, RELOAD_DELAY);
            return Err(coordinator_error(error.code));
        }
        self.set_timer(active);
        let end = active.end.clone();
        drop(state);
        if !wakeups.is_empty() {
            end.clone().wake_on_commit(wakeups);
        }
        Ok((reply, end))
    }

    /// The log goes first here, since it is the log that fences stale markers.
    pub fn write_marker(
        &self,
        marker: &Bytes,
        producer_id: i64,
        commit: bool,
    ) -> Result<Position, ErrorCode> {
        let mut state = self.state.lock();
        let active = state.active().map_err(|_| ErrorCode::NotLeaderOrFollower)?;
        active.end.append(marker, self.shared.host.now_ms()).map_err(|error| error.code)?;
        active.shard.apply_marker(producer_id, commit);
        self.set_timer(active);
        Ok(active.end.clone())
    }

    fn set_timer(&self, active: &mut Active<S>) {
        if let Some(deadline) = active.shard.next_deadline()
            && active.timer.is_none_or(|timer| deadline < timer)
        {
            self.shared.timers.set(self.index, active.timer.replace(deadline), deadline);
        }
    }

    /// Drops the shard, with the replies parked in it, and loads a new one if this node leads.
    fn reload(self: &Arc<Self>, state: &mut State<S>, delay: Duration) {
        let leader = self.shared.replicas.leader(self.shared.topic, self.index).ok();
        let Some(end) = leader.and_then(log_end) else {
            *state = State::Unloaded;
            return self.load_ended.notify_waiters();
        };
        let end = Arc::new(end);
        *state = State::Loading(end.clone());
        tokio::spawn(self.clone().load(end, delay));
    }

    async fn load(self: Arc<Self>, end: Arc<Position>, delay: Duration) {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let mut shard = (self.shared.new_shard)(self.index, end.leader_epoch);
        // Past the high watermark too: what a leader has in its log is going to commit.
        let start = end.partition.log().offsets().start;
        let replay = |batch: Batch<'_>| self.replay(&mut shard, &batch);
        let replayed = end.partition.read_all(start, end.end_offset, replay).await;

        let mut state = self.state.lock();
        if !matches!(&*state, State::Loading(current) if Arc::ptr_eq(current, &end)) {
            return;
        }
        let mut active = Active { shard, end: Position::clone(&end), timer: None };
        let now = Now::read(&self.shared.host);
        let refreshed = replayed.and_then(|()| {
            let step = active.shard.refresh(&self.shared.image.load(), now);
            active.append_records(&step.records, Append::Durable, now.ms).map(|()| step.wakeups)
        });
        match refreshed {
            Ok(wakeups) => {
                self.set_timer(&mut active);
                let end = active.end.clone();
                *state = State::Active(active);
                drop(state);
                self.load_ended.notify_waiters();
                end.wake_on_commit(wakeups);
            }
            Err(error) => {
                tracing::warn!("cannot load {}-{}: {error}", self.shared.topic, self.index);
                self.reload(&mut state, 10 * RELOAD_DELAY);
            }
        }
    }

    /// Skips what it cannot read: one foreign record must not take a shard down for good.
    fn replay(&self, shard: &mut S, batch: &Batch<'_>) {
        let skip = |offset: i64, error: &dyn std::error::Error| {
            let (topic, index) = (self.shared.topic, self.index);
            tracing::error!("skipping offset {offset} of {topic}-{index}: {error}");
        };
        if batch.is_control() {
            if let Some(control_type) = batch.control_type() {
                shard.apply_marker(batch.producer_id(), control_type == ControlType::Commit);
            }
            return;
        }
        let transaction = batch.is_transactional().then(|| batch.producer_id());
        let replayed = batch.for_each_record(|record| {
            let key = record.key.unwrap_or_default();
            if let Err(error) = shard.replay(key, record.value, transaction) {
                skip(record.offset, &error);
            }
        });
        if let Err(error) = replayed {
            skip(batch.base_offset(), &error);
        }
    }
}

fn log_end(partition: Arc<Partition>) -> Option<Position> {
    let leader_epoch = partition.leader_epoch()?;
    Some(Position { end_offset: partition.log().offsets().end, leader_epoch, partition })
}

impl<S> State<S> {
    fn active(&mut self) -> Result<&mut Active<S>, ErrorCode> {
        match self {
            Self::Active(active) => Ok(active),
            Self::Loading(_) => Err(ErrorCode::CoordinatorLoadInProgress),
            Self::Unloaded => Err(ErrorCode::NotCoordinator),
        }
    }
}

impl<S> Active<S> {
    fn append_records(
        &mut self,
        records: &[Record],
        append: Append,
        now_ms: i64,
    ) -> Result<(), ApiError> {
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::new();
            if let Append::Transactional { producer_id, producer_epoch } = append {
                batch = batch.producer(producer_id, producer_epoch, 0).transactional();
            }
            while let Some(record) = records.next_if(|_| batch.uncompressed_len() < MAX_BATCH_LEN) {
                batch.push(now_ms, Some(&record.key), record.value.as_deref());
            }
            match append {
                Append::Lazy => self.end.append_lazily(&batch.finish(), now_ms)?,
                _ => self.end.append(&batch.finish(), now_ms)?,
            }
        }
        Ok(())
    }
}
