//! Routes each key to its shard, and holds replies back until they are committed.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::time::Instant;

use super::commit::coordinator_error;
use super::slot::{Append, Decided, Shared, Slot};
use super::timers::Timers;
use super::{Now, Position, Shard, Step, partition_for};
use crate::error::{ApiError, ErrorCode};
use crate::host::Host;
use crate::metadata::Image;
use crate::replica::Replicas;

/// Most loads end well within this, and far sooner than a client would try again.
const LOAD_WAIT: Duration = Duration::from_secs(1);

pub struct Runtime<S> {
    shared: Arc<Shared<S>>,
    /// One for each partition of the topic, led here or not. Empty until the topic exists.
    slots: ArcSwap<Vec<Arc<Slot<S>>>>,
    commit_timeout: Duration,
}

/// Takes transaction markers for a topic whose shards have to see them.
pub trait MarkerSink: Send + Sync {
    /// Appends `marker` and applies it. Errors are those of a partition, not of a coordinator.
    fn write_marker(
        &self,
        partition: i32,
        marker: &Bytes,
        producer_id: i64,
        commit: bool,
    ) -> Result<Position, ErrorCode>;
}

impl<S: Shard> Runtime<S> {
    /// `new_shard` is given the partition number and the leader epoch.
    pub fn start(
        host: Host,
        replicas: Arc<Replicas>,
        topic: &'static str,
        commit_timeout: Duration,
        new_shard: impl Fn(i32, i32) -> S + Send + Sync + 'static,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            host,
            replicas,
            topic,
            new_shard: Box::new(new_shard),
            image: ArcSwap::default(),
            timers: Timers::default(),
        });
        let runtime = Arc::new(Self { shared, slots: ArcSwap::default(), commit_timeout });
        tokio::spawn(runtime.clone().run_timers());
        runtime
    }

    async fn run_timers(self: Arc<Self>) {
        loop {
            let index = self.shared.timers.next().await;
            if let Some(slot) = self.slot_at(index) {
                slot.expire();
            }
        }
    }

    /// Follows leadership. The replicas must have been given `image` first.
    pub fn apply_image(&self, image: &Arc<Image>) {
        let previous = self.shared.image.swap(image.clone());
        let shape = |image: &Image| {
            image.topic(self.shared.topic).map(|topic| (topic.id, topic.partitions.len()))
        };
        if shape(image) != shape(&previous) {
            let count = shape(image).map_or(0, |(_, count)| count as i32);
            let slots = (0..count).map(|index| Slot::new(index, self.shared.clone())).collect();
            self.slots.swap(Arc::new(slots)).iter().for_each(|slot| slot.unload());
        }
        self.slots.load_full().iter().for_each(Slot::reconcile);
    }

    /// The partition that owns `key`, once the topic exists.
    pub fn partition_for(&self, key: &str) -> Option<i32> {
        self.slot(key).map(|slot| slot.index())
    }

    /// Waits a little if `key`'s shard is loading. Call it first, to spare the client a retry.
    pub async fn ready(&self, key: &str) {
        if let Some(slot) = self.slot(key).filter(|slot| slot.is_loading()) {
            let _ = tokio::time::timeout(LOAD_WAIT, slot.load_ended()).await;
        }
    }

    /// Decides and appends within this call, so that calls take effect in their order.
    ///
    /// `decide` must leave durable state as it was if it returns an error.
    pub fn write<R>(
        &self,
        key: &str,
        decide: impl FnOnce(&mut S, Now) -> Result<Step<R>, ApiError>,
    ) -> Pending<R> {
        self.step(key, Append::Durable, decide)
    }

    /// Like [`Self::write`], with the records in a producer's transaction.
    pub fn write_transactional<R>(
        &self,
        key: &str,
        producer_id: i64,
        producer_epoch: i16,
        decide: impl FnOnce(&mut S, Now) -> Result<Step<R>, ApiError>,
    ) -> Pending<R> {
        self.step(key, Append::Transactional { producer_id, producer_epoch }, decide)
    }

    /// For records that the next load would write again if they were lost. They start no sync,
    /// and no reply waits for them.
    pub fn write_lazily(&self, key: &str, decide: impl FnOnce(&mut S, Now) -> Step<()>) {
        let _ = self.step(key, Append::Lazy, |shard, now| Ok(decide(shard, now)));
    }

    /// Answers once the state that `look` saw is committed: at once, unless a write is in flight.
    pub async fn read<R: Send>(
        &self,
        key: &str,
        look: impl FnOnce(&S, Now) -> Result<R, ApiError>,
    ) -> Result<R, ApiError> {
        self.ready(key).await;
        self.write(key, |shard, now| look(shard, now).map(Step::reply)).committed().await
    }

    /// Reads each shard that this node leads. Fails if one is still loading.
    pub async fn read_all<R: Send>(
        &self,
        mut look: impl FnMut(&S, Now) -> R,
    ) -> Result<Vec<R>, ApiError> {
        let deadline = Instant::now() + LOAD_WAIT;
        let mut replies = Vec::new();
        for slot in self.slots.load_full().iter() {
            let _ = tokio::time::timeout_at(deadline, slot.load_ended()).await;
            let seen = slot.step(Append::Durable, |shard, now| Ok(Step::reply(look(shard, now))));
            match self.hold(seen).committed().await {
                Ok(reply) => replies.push(reply),
                Err(error) if error.code == ErrorCode::NotCoordinator => {}
                Err(error) => return Err(error),
            }
        }
        Ok(replies)
    }

    fn step<R>(
        &self,
        key: &str,
        append: Append,
        decide: impl FnOnce(&mut S, Now) -> Result<Step<R>, ApiError>,
    ) -> Pending<R> {
        self.hold(match self.slot(key) {
            Some(slot) => slot.step(append, decide),
            None => Err(ErrorCode::NotCoordinator.into()),
        })
    }

    fn hold<R>(&self, decided: Decided<R>) -> Pending<R> {
        Pending { decided, deadline: Instant::now() + self.commit_timeout }
    }

    fn slot(&self, key: &str) -> Option<Arc<Slot<S>>> {
        let slots = self.slots.load();
        slots.get(partition_for(key, slots.len()) as usize).cloned()
    }

    fn slot_at(&self, index: i32) -> Option<Arc<Slot<S>>> {
        self.slots.load().get(usize::try_from(index).ok()?).cloned()
    }
}

impl<S: Shard> MarkerSink for Runtime<S> {
    fn write_marker(
        &self,
        partition: i32,
        marker: &Bytes,
        producer_id: i64,
        commit: bool,
    ) -> Result<Position, ErrorCode> {
        let slot = self.slot_at(partition).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        slot.write_marker(marker, producer_id, commit)
    }
}

/// A reply that is held back. Dropping it undoes nothing.
#[must_use]
pub struct Pending<R> {
    decided: Decided<R>,
    /// Counts from the decision, since a pipelined reply is first polled much later.
    deadline: Instant,
}

impl<R> Pending<R> {
    /// The reply, once the state that it rests on is committed.
    pub async fn committed(self) -> Result<R, ApiError> {
        let (reply, position) = self.decided?;
        #[cfg(test)]
        if crate::host::Bug::CoordinatorRepliesBeforeCommit.is_planted() {
            return reply;
        }
        position.committed(self.deadline - Instant::now()).await.map_err(coordinator_error)?;
        reply
    }
}
