//! The loop that copies one leader's partitions: sync, fetch, append, and again.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{
    FetchPartition, FetchTopic, ForgottenTopic, ReplicaState,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Inbox, Key};
use crate::error::ErrorCode;
use crate::replica::{Acks, Commit, Partition, Position, Shared};
use crate::wire::Connection;

/// The first with broker epochs (KIP-903).
const FETCH_VERSION: i16 = 15;
/// Most errors mean that the leader is a moment behind in its metadata, so retries start quickly.
const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const THROTTLE_PAUSE: Duration = Duration::from_millis(20);

struct Fetcher {
    shared: Arc<Shared>,
    leader: i32,
    inbox: Arc<Inbox>,
    partitions: BTreeMap<Key, Followed>,
    /// Partitions whose position the leader has yet to hear.
    moved: BTreeSet<Key>,
    forgotten: BTreeSet<Key>,
    /// Partitions left out of the session until a time, after an error or for a throttle.
    paused: BTreeSet<(Instant, Key)>,
    link: Option<Link>,
    /// The last session, which a new one asks the leader to close.
    session_id: i32,
}

struct Followed {
    partition: Arc<Partition>,
    /// What the leader's session holds.
    asked: Option<Position>,
    failures: u32,
}

struct Link {
    connection: Connection,
    /// The leader's broker epoch when we connected. A new process needs a new connection.
    broker_epoch: Option<i64>,
    session_epoch: i32,
}

pub(super) async fn run(shared: Arc<Shared>, leader: i32, inbox: Arc<Inbox>) {
    let mut fetcher = Fetcher {
        shared,
        leader,
        inbox,
        partitions: BTreeMap::new(),
        moved: BTreeSet::new(),
        forgotten: BTreeSet::new(),
        paused: BTreeSet::new(),
        link: None,
        session_id: 0,
    };
    let mut failures = 0;
    loop {
        fetcher.take_changes();
        if fetcher.partitions.is_empty() {
            fetcher.link = None;
            fetcher.inbox.wake.notified().await;
            continue;
        }
        match fetcher.fetch().await {
            Ok(()) => failures = 0,
            Err(error) => {
                if failures == 0 {
                    tracing::info!(leader, %error, "Cannot fetch from the leader; retrying");
                }
                fetcher.link = None;
                fetcher.shared.metadata.suspect(leader);
                let _ = timeout(fetcher.backoff(failures), fetcher.inbox.wake.notified()).await;
                failures += 1;
            }
        }
    }
}

impl Fetcher {
    fn take_changes(&mut self) {
        for (key, partition) in std::mem::take(&mut *self.inbox.changes.lock()) {
            if self.partitions.remove(&key).is_some() {
                self.forgotten.insert(key);
            }
            if let Some(partition) = partition {
                self.partitions.insert(key, Followed { partition, asked: None, failures: 0 });
                self.moved.insert(key);
            }
        }
        let now = Instant::now();
        while let Some(&(_, key)) = self.paused.first().filter(|(until, _)| *until <= now) {
            self.paused.pop_first();
            self.moved.insert(key);
        }
    }

    async fn fetch(&mut self) -> io::Result<()> {
        let config = self.shared.config.get();
        let patience = Duration::from_millis(config.replica_socket_timeout_ms as u64);
        let broker_epoch = self.leader_broker_epoch();
        let mut link = match self.link.take().filter(|link| link.broker_epoch == broker_epoch) {
            Some(link) => link,
            None => {
                let address =
                    self.shared.broker_address(self.leader).ok_or(io::ErrorKind::NotFound)?;
                let connecting = timeout(patience, self.shared.dialer.connect(&address));
                let connection = self.unless_leader_gone(broker_epoch, connecting).await???;
                Link { connection, broker_epoch, session_epoch: 0 }
            }
        };
        if link.session_epoch == 0 {
            let in_session =
                self.partitions.iter().filter(|(_, followed)| followed.asked.is_some());
            self.moved.extend(in_session.map(|(key, _)| key));
        }

        let topics = self.synced_positions().await;
        let forgotten = std::mem::take(&mut self.forgotten).into_iter().map(|(id, index)| {
            ForgottenTopic::default().with_topic_id(id).with_partitions(vec![index])
        });
        if link.session_epoch == 0 && topics.is_empty() {
            self.link = Some(link);
            self.more_to_ask().await;
            return Ok(());
        }
        let replica = ReplicaState::default()
            .with_replica_id(self.shared.node_id.into())
            .with_replica_epoch(self.shared.metadata.broker_epoch().unwrap_or(-1));
        let request = FetchRequest::default()
            .with_replica_state(replica)
            .with_max_wait_ms(config.replica_fetch_wait_max_ms)
            .with_min_bytes(config.replica_fetch_min_bytes)
            .with_max_bytes(config.replica_fetch_response_max_bytes)
            .with_session_id(self.session_id)
            .with_session_epoch(link.session_epoch)
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten.filter(|_| link.session_epoch > 0).collect());
        let call = link.connection.call_or_hurry(&request, FETCH_VERSION, self.more_to_ask());
        let response = self.unless_leader_gone(broker_epoch, timeout(patience, call)).await???;

        self.session_id = response.session_id;
        link.session_epoch = match response.session_id {
            0 => 0,
            _ => link.session_epoch.checked_add(1).unwrap_or(1),
        };
        self.link = Some(link);
        self.apply(response).await;
        Ok(())
    }

    /// The leader commits on the strength of these offsets, so all below them is synced first.
    async fn synced_positions(&mut self) -> Vec<FetchTopic> {
        let synced = Commit::new(Acks::All);
        let mut positions = Vec::new();
        let (rate, now) =
            (self.shared.config.get().follower_replication_throttled_rate, Instant::now());
        let over_rate = self.shared.follower_throttle.is_closed(rate, now);
        for key in std::mem::take(&mut self.moved) {
            let Some(followed) = self.partitions.get(&key) else { continue };
            if over_rate && followed.partition.is_throttled_follower() {
                self.pause(key, now + THROTTLE_PAUSE);
                continue;
            }
            match followed.partition.next_position(self.leader, &synced) {
                Some(position) => positions.push((key, position)),
                None => self.fail(key),
            }
        }
        synced.wait().await;

        let mut topics: Vec<FetchTopic> = Vec::new();
        for (slot, (key @ (topic_id, index), position)) in positions.into_iter().enumerate() {
            if synced.result(slot).is_err() {
                self.fail(key);
                continue;
            }
            self.partitions.entry(key).and_modify(|followed| followed.asked = Some(position));
            self.forgotten.remove(&key);
            let partition = FetchPartition::default()
                .with_partition(index)
                .with_current_leader_epoch(position.current_leader_epoch)
                .with_fetch_offset(position.offset)
                .with_last_fetched_epoch(position.last_fetched_epoch)
                .with_log_start_offset(position.log_start_offset)
                .with_partition_max_bytes(position.max_bytes as i32);
            match topics.last_mut().filter(|topic| topic.topic_id == topic_id) {
                Some(topic) => topic.partitions.push(partition),
                None => topics.push(
                    FetchTopic::default().with_topic_id(topic_id).with_partitions(vec![partition]),
                ),
            }
        }
        topics
    }

    async fn apply(&mut self, response: FetchResponse) {
        self.shared.store.room().await;
        let rate = self.shared.config.get().follower_replication_throttled_rate;
        for topic in response.responses {
            for answer in topic.partitions {
                let key = (topic.topic_id, answer.partition_index);
                let Some(Followed { partition, asked: Some(asked), failures }) =
                    self.partitions.get_mut(&key)
                else {
                    continue;
                };
                let bytes = answer.records.as_ref().map_or(0, |records| records.len());
                match partition.copy(asked, answer).await {
                    Ok(moved) => {
                        *failures = 0;
                        if bytes > 0 && partition.is_throttled_follower() {
                            self.shared.follower_throttle.record(bytes, rate, Instant::now());
                        }
                        if moved {
                            self.moved.insert(key);
                        }
                    }
                    Err(error) => {
                        if *failures == 0 && !is_transient(error.code) {
                            tracing::warn!(topic = %partition.topic, partition = key.1, leader = self.leader, %error, "Cannot copy from the leader; retrying");
                        }
                        self.fail(key);
                    }
                }
            }
        }
    }

    fn fail(&mut self, key: Key) {
        let Some(followed) = self.partitions.get_mut(&key) else { return };
        let failures = followed.failures;
        followed.failures = failures.saturating_add(1);
        self.pause(key, Instant::now() + self.backoff(failures));
    }

    fn pause(&mut self, key: Key, until: Instant) {
        self.partitions.entry(key).and_modify(|followed| followed.asked = None);
        self.forgotten.insert(key);
        self.paused.insert((until, key));
    }

    fn backoff(&self, failures: u32) -> Duration {
        let longest =
            Duration::from_millis(self.shared.config.get().replica_fetch_backoff_ms as u64);
        (FIRST_BACKOFF * (1 << failures.min(16))).min(longest)
    }

    /// Resolves when a partition is added or its pause ends, so that no fetch waits for a timer.
    async fn more_to_ask(&self) {
        let pause_over = async {
            match self.paused.first() {
                Some(&(until, _)) => sleep_until(until).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.inbox.wake.notified() => {}
            () = pause_over => {}
        }
    }

    fn leader_broker_epoch(&self) -> Option<i64> {
        self.shared.image.load().brokers.get(&self.leader).map(|broker| broker.epoch)
    }

    /// A leader that lost power never closes its connections. Its return shows in the metadata.
    async fn unless_leader_gone<T>(
        &self,
        broker_epoch: Option<i64>,
        work: impl Future<Output = T>,
    ) -> io::Result<T> {
        let gone = async {
            let mut images = self.shared.metadata.subscribe();
            let is_fenced = || self.shared.image.load().live_broker(self.leader).is_none();
            while images.changed().await.is_ok()
                && self.leader_broker_epoch() == broker_epoch
                && !is_fenced()
            {}
        };
        tokio::select! {
            biased;
            value = work => Ok(value),
            () = gone => Err(io::Error::other("the leader was fenced or has restarted")),
        }
    }
}

/// Errors that end by themselves once both brokers have the same metadata.
fn is_transient(error: ErrorCode) -> bool {
    matches!(
        error,
        ErrorCode::NotLeaderOrFollower
            | ErrorCode::FencedLeaderEpoch
            | ErrorCode::UnknownLeaderEpoch
            | ErrorCode::UnknownTopicId
            | ErrorCode::UnknownTopicOrPartition
    )
}
