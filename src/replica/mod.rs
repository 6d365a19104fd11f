//! The partitions that this broker hosts: who leads, what is committed, and who waits for it.
//!
//! Roles come from the metadata image. A leader appends, tracks its followers and moves the high
//! watermark; a follower fetches, syncs, and only then reports the new offset by fetching again.
//! So on a replicated partition, everything below the high watermark is on the device of every
//! in-sync replica. Nothing here is durable of itself: the log and the controller hold the state.

mod commit;
mod fetch;
mod follower;
mod isr;
mod leader;
mod offsets;
mod partition;
mod throttle;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use uuid::Uuid;

pub use self::commit::{Acks, Commit};
pub use self::fetch::{
    FetchParams, FetchSessions, Fetched, Isolation, Position, REPLICATED_EVERYWHERE_TAG, Reader,
    Session, SessionKind, TopicKey, View,
};
use self::follower::Fetchers;
pub use self::offsets::OffsetQuery;
pub use self::partition::Partition;
use self::throttle::Throttle;
use crate::config::{Config, LiveConfig, TopicConfig};
use crate::error::ErrorCode;
use crate::host::Host;
use crate::log::LogStore;
use crate::metadata::{Image, Metadata, Topic};
use crate::wire::Dialer;

pub struct Replicas {
    shared: Arc<Shared>,
    hosted: ArcSwap<Hosted>,
    /// The settings that the hosted topics were built from. Held while an image is applied.
    applied: Mutex<Option<Arc<Config>>>,
    fetchers: Fetchers,
    pub sessions: FetchSessions,
}

/// What the partitions and the fetchers of one broker have in common.
struct Shared {
    node_id: i32,
    host: Host,
    config: LiveConfig,
    store: Arc<LogStore>,
    metadata: Metadata,
    dialer: Dialer,
    /// The image last applied here, which `metadata` publishes only afterwards.
    image: ArcSwap<Image>,
    /// Partitions with something to tell the controller.
    reports: mpsc::UnboundedSender<Arc<Partition>>,
    follower_start_moved: Notify,
    led_late: Notify,
    leader_throttle: Throttle,
    follower_throttle: Throttle,
}

type Map<K> = imbl::GenericHashMap<
    K,
    Arc<HostedTopic>,
    foldhash::fast::RandomState,
    imbl::shared_ptr::DefaultSharedPtr,
>;

#[derive(Clone, Default)]
struct Hosted {
    by_name: Map<Arc<str>>,
    by_id: Map<Uuid>,
}

/// A topic, with those of its partitions that have a replica here.
pub struct HostedTopic {
    pub name: Arc<str>,
    pub config: Arc<TopicConfig>,
    partitions: Vec<Option<Arc<Partition>>>,
}

impl HostedTopic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        let slot = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        slot.ok_or(ErrorCode::UnknownTopicOrPartition)?
            .as_ref()
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }
}

impl Replicas {
    /// Hosts nothing until the first [`Replicas::apply_image`].
    pub fn start(
        host: Host,
        config: LiveConfig,
        store: Arc<LogStore>,
        metadata: Metadata,
        dialer: Dialer,
    ) -> Arc<Self> {
        let (reports, inbox) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            node_id: config.get().node_id,
            host,
            config,
            store,
            metadata,
            dialer,
            image: ArcSwap::default(),
            reports,
            follower_start_moved: Notify::new(),
            led_late: Notify::new(),
            leader_throttle: Throttle::default(),
            follower_throttle: Throttle::default(),
        });
        let replicas = Arc::new(Self {
            hosted: ArcSwap::default(),
            applied: Mutex::default(),
            fetchers: Fetchers::default(),
            sessions: FetchSessions::new(shared.host.clone(), shared.config.clone()),
            shared: shared.clone(),
        });
        tokio::spawn(isr::report(shared, inbox));
        tokio::spawn(isr::drop_lagging_followers(replicas.clone()));
        replicas
    }

    pub fn topic(&self, name: &str) -> Result<Arc<HostedTopic>, ErrorCode> {
        self.hosted.load().by_name.get(name).cloned().ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Result<Arc<HostedTopic>, ErrorCode> {
        self.hosted.load().by_id.get(&id).cloned().ok_or(ErrorCode::UnknownTopicId)
    }

    /// The replica here, whatever its role.
    pub fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        self.topic(topic)?.partition(index).cloned()
    }

    pub fn leader(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        let partition = self.partition(topic, index)?;
        partition.leader_epoch().map(|_| partition).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Every replica here, by topic name and index.
    pub fn partitions(&self) -> Vec<Arc<Partition>> {
        let mut topics: Vec<_> = self.hosted.load().by_id.values().cloned().collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        topics.iter().flat_map(|topic| topic.partitions.iter().flatten().cloned()).collect()
    }

    pub fn store(&self) -> &Arc<LogStore> {
        &self.shared.store
    }

    /// Connects to other brokers' inter-broker listeners.
    pub fn dialer(&self) -> &Dialer {
        &self.shared.dialer
    }

    pub fn broker_address(&self, id: i32) -> Option<String> {
        self.shared.broker_address(id)
    }

    /// Resolves when a replica that was truncating takes the leadership that an earlier image gave it.
    pub async fn led_late(&self) {
        self.shared.led_late.notified().await;
    }

    /// Takes up the roles that `image` gives this broker. It does no I/O.
    ///
    /// The first image must hold this process's registration: that is the point from which the
    /// controller has given its partitions new leader epochs.
    pub fn apply_image(&self, image: &Arc<Image>) {
        let mut applied = self.applied.lock();
        let config = self.shared.config.get();
        let previous = self.shared.image.swap(image.clone());
        let mut hosted = Hosted::clone(&self.hosted.load());
        if applied.is_none() {
            self.delete_stray_logs(image);
        }

        for change in image.changed_topics(&previous) {
            if let Some(topic) = change.new {
                let same_settings = change.old.is_some_and(|old| old.configs == topic.configs);
                self.host_topic(&mut hosted, topic, &config, same_settings);
            } else if let Some(topic) = change.old.and_then(|old| hosted.by_id.remove(&old.id)) {
                hosted.by_name.remove(&topic.name);
                topic.partitions.iter().flatten().for_each(|partition| self.delete(partition));
            }
        }
        if applied.replace(config.clone()).is_some_and(|old| !Arc::ptr_eq(&old, &config)) {
            image.topics().for_each(|topic| self.host_topic(&mut hosted, topic, &config, false));
        }
        self.hosted.store(Arc::new(hosted));

        // A follower that is about to join the ISR holds the watermark only while its broker lives.
        if previous.brokers != image.brokers {
            self.partitions().iter().for_each(|partition| partition.review());
        }
    }

    fn host_topic(&self, hosted: &mut Hosted, topic: &Topic, broker: &Config, same_settings: bool) {
        let old = hosted.by_id.get(&topic.id);
        let config = match old {
            Some(old) if same_settings => old.config.clone(),
            _ => Arc::new(broker.topic(&topic.configs)),
        };
        let partitions = (0..).zip(&topic.partitions).map(|(index, assignment)| {
            let existing = old.and_then(|old| old.partition(index).ok());
            if !assignment.replicas.contains(&self.shared.node_id) {
                existing.inspect(|partition| self.delete(partition));
                return None;
            }
            let create = || {
                let log = self.shared.store.log(&topic.name, topic.id, index, config.clone());
                Partition::new(self.shared.clone(), topic, index, log, config.clone())
            };
            let mut partition = existing.cloned().unwrap_or_else(create);
            if partition.can_be_refilled(assignment) {
                tracing::warn!(
                    "Refilling {}-{index} from its leader, as its log here is damaged",
                    topic.name
                );
                self.delete(&partition);
                partition = create();
            }
            if let Some(change) = partition.assign(assignment, &config) {
                self.fetchers.apply(&self.shared, &partition, change);
            }
            Some(partition)
        });
        let partitions = partitions.collect();
        let new = Arc::new(HostedTopic { name: topic.name.clone(), config, partitions });
        hosted.by_name.insert(topic.name.clone(), new.clone());
        hosted.by_id.insert(topic.id, new);
    }

    fn delete(&self, partition: &Arc<Partition>) {
        self.fetchers.apply(&self.shared, partition, partition.close());
        self.shared.store.delete(partition.log());
    }

    /// Topics deleted, and replicas moved away, while this broker was down.
    fn delete_stray_logs(&self, image: &Image) {
        for log in self.shared.store.logs() {
            let assignment =
                image.topic_by_id(log.topic_id()).and_then(|t| t.partition(log.partition()));
            if !assignment
                .is_some_and(|assignment| assignment.replicas.contains(&self.shared.node_id))
            {
                tracing::info!(
                    "Deleting {}-{}, which the cluster no longer has on this broker",
                    log.topic(),
                    log.partition()
                );
                self.shared.store.delete(&log);
            }
        }
    }
}

impl Shared {
    fn broker_address(&self, id: i32) -> Option<String> {
        let config = self.config.get();
        let image = self.image.load();
        Some(image.brokers.get(&id)?.endpoint(&config.inter_broker_listener()?.name)?.address())
    }
}
