//! The cluster's metadata at one point of the quorum's log.
//!
//! An image never changes once published. The next one shares all that its records left alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

use super::records::Record;
use crate::security::SecurityImage;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Node ids, in an order that matters.
pub type Nodes = SmallVec<[i32; 4]>;

/// Settings given explicitly, by Kafka's keys.
pub type Configs = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    /// As clients see it. Among themselves the nodes of an imported cluster use a longer one.
    pub cluster_id: Arc<str>,
    /// How many entries of the quorum's log it reflects.
    pub offset: u64,
    pub brokers: OrdMap<i32, Broker>,
    /// The first producer id that no block has covered.
    pub next_producer_id: i64,
    pub last_broker_epoch: i64,
    pub security: SecurityImage,
    topics: OrdMap<Uuid, Arc<Topic>>,
    topic_ids: OrdMap<Arc<str>, Uuid>,
    /// The topics with a dot in their name, by that name with underscores instead.
    dotted_topics: OrdMap<String, Uuid>,
    /// Everything but topics, which carry their own.
    configs: OrdMap<ConfigResource, Arc<Configs>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: i32,
    /// Grows with each registration, so that a former process cannot act for the current one.
    pub epoch: i64,
    /// Tells a repeated registration from that of a restarted process.
    pub incarnation: Uuid,
    pub directory_id: Uuid,
    pub fenced: bool,
    pub shutting_down: bool,
    pub rack: Option<String>,
    /// The inter-broker listener first.
    pub endpoints: Vec<Endpoint>,
    /// Whether it syncs before it acknowledges, and so comes back from a crash complete.
    pub syncs: bool,
    /// The `min.insync.replicas` of its file, which the controller's own may not match.
    pub min_insync_replicas: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    /// Empty for a lone node that listens on every interface.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    pub configs: Arc<Configs>,
    pub partitions: Vec<Arc<Partition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The preferred leader first. During a reassignment, both the old and the new replicas.
    pub replicas: Nodes,
    pub isr: Nodes,
    /// Eligible leader replicas (KIP-966): out of the ISR, yet holding all that is committed.
    pub elr: Nodes,
    /// While there is no leader, the last one.
    pub last_leader: Option<i32>,
    /// Replicas whose log has failed, until their broker restarts.
    pub failed: Nodes,
    pub adding: Nodes,
    pub removing: Nodes,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    /// Grows with every change.
    pub partition_epoch: i32,
    /// The latest time that records which consumers may have read were lost.
    pub lost_from: Option<Loss>,
}

/// Offsets from `offset` on are given out again, so commits past it that were made before
/// `timestamp_ms` would skip new records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub offset: i64,
    pub timestamp_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConfigResource {
    Topic(String),
    Broker(i32),
    /// The defaults of all brokers.
    Cluster,
    Group(String),
}

/// A topic that was created (no `old`), deleted (no `new`) or changed. Both have the same id.
#[derive(Clone, Copy, Debug)]
pub struct TopicChange<'a> {
    pub old: Option<&'a Arc<Topic>>,
    pub new: Option<&'a Arc<Topic>>,
}

impl Image {
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    /// The topic whose name is `name` when dots and underscores are taken as equal, as the names
    /// of Kafka's metrics take them.
    pub fn colliding_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        let unified = name.replace('.', "_");
        self.topic(&unified).or_else(|| self.topics.get(self.dotted_topics.get(&unified)?))
    }

    /// All topics, by name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().filter_map(|id| self.topics.get(id))
    }

    /// The topics that differ from `previous`, deleted ones first, since a name may be reused.
    pub fn changed_topics<'a>(&'a self, previous: &'a Image) -> Vec<TopicChange<'a>> {
        let mut changes: Vec<_> = (previous.topics.diff(&self.topics))
            .map(|item| match item {
                DiffItem::Add(_, new) => TopicChange { old: None, new: Some(new) },
                DiffItem::Remove(_, old) => TopicChange { old: Some(old), new: None },
                DiffItem::Update { old, new } => TopicChange { old: Some(old.1), new: Some(new.1) },
            })
            .collect();
        changes.sort_by_key(|change| change.new.is_some());
        changes
    }

    /// The settings given explicitly for `resource`; none if it does not exist.
    pub fn configs(&self, resource: &ConfigResource) -> &Configs {
        static NONE: Configs = Configs::new();
        let configs = match resource {
            ConfigResource::Topic(name) => self.topic(name).map(|topic| &topic.configs),
            _ => self.configs.get(resource),
        };
        configs.map_or(&NONE, |configs| configs)
    }

    /// The resources other than topics that have settings.
    pub fn configured_resources(&self) -> impl Iterator<Item = &ConfigResource> {
        self.configs.keys()
    }

    /// The broker, if clients should be sent to it.
    pub fn live_broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.get(&id).filter(|broker| !broker.fenced)
    }

    /// Whether the broker may lead a partition or join an ISR.
    pub fn is_active(&self, id: i32) -> bool {
        self.live_broker(id).is_some_and(|broker| !broker.shutting_down)
    }

    /// The one way an image changes: in the controller's drafts, after a commit, and on restart.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Broker(broker) => {
                self.last_broker_epoch = self.last_broker_epoch.max(broker.epoch);
                self.brokers.insert(broker.id, broker.clone());
            }
            Record::RemoveBroker(id) => {
                self.brokers.remove(id);
            }
            Record::Topic(topic) => {
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
                if topic.name.contains('.') {
                    self.dotted_topics.insert(topic.name.replace('.', "_"), topic.id);
                }
            }
            Record::RemoveTopic(id) => {
                if let Some(topic) = self.topics.remove(id) {
                    self.topic_ids.remove(&topic.name);
                    self.dotted_topics.remove(&topic.name.replace('.', "_"));
                }
            }
            Record::Partition { topic_id, index, partition } => {
                let Some(topic) = self.topics.get_mut(topic_id) else { return };
                let partitions = &mut Arc::make_mut(topic).partitions;
                match partitions.get_mut(*index as usize) {
                    Some(slot) => *slot = partition.clone(),
                    None => partitions.push(partition.clone()),
                }
            }
            Record::Configs(ConfigResource::Topic(name), configs) => {
                let Some(id) = self.topic_ids.get(name.as_str()) else { return };
                if let Some(topic) = self.topics.get_mut(id) {
                    Arc::make_mut(topic).configs = configs.clone();
                }
            }
            Record::Configs(resource, configs) if configs.is_empty() => {
                self.configs.remove(resource);
            }
            Record::Configs(resource, configs) => {
                self.configs.insert(resource.clone(), configs.clone());
            }
            Record::NextProducerId(next) => self.next_producer_id = *next,
            Record::Security(record) => self.security.apply(record),
        }
    }
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl Endpoint {
    /// `host:port`, with an IPv6 host in brackets.
    pub fn address(&self) -> String {
        crate::config::join_address(&self.host, self.port)
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?).map(Arc::as_ref)
    }

    /// The partitions with their numbers.
    pub fn indexed(&self) -> impl Iterator<Item = (i32, &Partition)> {
        (0..).zip(self.partitions.iter().map(Arc::as_ref))
    }

    pub fn is_internal(&self) -> bool {
        is_internal_topic(&self.name)
    }
}

pub fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC || name == TRANSACTIONS_TOPIC
}

impl Partition {
    /// The ISR size below which the high watermark stands still. Replicas that are still being
    /// added do not count, or growing a partition would stop its writes.
    pub fn min_isr(&self, configured: Option<i32>) -> usize {
        let factor = self.replicas.len().saturating_sub(self.adding.len());
        match configured {
            Some(configured) => usize::try_from(configured).unwrap_or(1).min(factor).max(1),
            None => crate::config::default_min_isr(factor),
        }
    }

    /// The replicas as they will be once any reassignment has finished.
    pub fn target_replicas(&self) -> Nodes {
        self.replicas.iter().copied().filter(|id| !self.removing.contains(id)).collect()
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }
}

impl<'a> TopicChange<'a> {
    /// The partitions of the new topic that were added or changed.
    pub fn partitions(self) -> impl Iterator<Item = (i32, &'a Partition)> {
        let old = self.old.map_or(&[][..], |topic| &topic.partitions);
        let new = self.new.map_or(&[][..], |topic| &topic.partitions);
        (0..)
            .zip(new)
            .filter(move |&(index, new)| old.get(index as usize) != Some(new))
            .map(|(index, new)| (index, new.as_ref()))
    }
}
