//! The cluster as a Metadata reply shows it: brokers, topics and where each partition lives.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use serde::Serialize;

use super::{Client, check, text};
use crate::config::join_address;
use crate::error::{ApiError, ErrorCode};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub cluster_id: Option<String>,
    /// The live ones.
    pub brokers: BTreeMap<i32, Broker>,
    pub topics: BTreeMap<String, Topic>,
}

#[derive(Clone, Debug)]
pub struct Broker {
    pub address: String,
    pub rack: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub internal: bool,
    pub partitions: BTreeMap<i32, Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

/// Retriable by its code, but more often a slip of the finger than a topic on its way.
#[derive(Debug, thiserror::Error)]
#[error("the topic {0:?} does not exist")]
pub(super) struct NoSuchTopic(String);

impl Client {
    /// The brokers and these topics, which must exist.
    pub async fn layout(&self, topics: &[String]) -> Result<Layout> {
        self.retry(|| self.metadata(Some(topics), false)).await
    }

    /// The brokers and every topic.
    pub async fn whole_layout(&self) -> Result<Layout> {
        self.retry(|| self.metadata(None, false)).await
    }

    pub(super) async fn metadata(&self, topics: Option<&[String]>, create: bool) -> Result<Layout> {
        self.metadata_from(&self.any_broker().await?, topics, create).await
    }

    pub(super) async fn metadata_from(
        &self,
        address: &str,
        topics: Option<&[String]>,
        create: bool,
    ) -> Result<Layout> {
        let topic =
            |name: &String| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(create);
        let response = self.call(address, &request, 12).await?;
        let layout = Layout {
            cluster_id: response.cluster_id.map(|id| id.to_string()),
            brokers: response.brokers.iter().map(read_broker).collect(),
            topics: response.topics.iter().map(read_topic).collect::<Result<_>>()?,
        };
        let mut known = self.known.lock();
        for broker in layout.brokers.values() {
            if !known.contains(&broker.address) {
                known.push(broker.address.clone());
            }
        }
        Ok(layout)
    }
}

fn read_broker(broker: &MetadataResponseBroker) -> (i32, Broker) {
    let address = join_address(&broker.host, broker.port as u16);
    (broker.node_id.0, Broker { address, rack: broker.rack.as_ref().map(|rack| rack.to_string()) })
}

fn read_topic(topic: &MetadataResponseTopic) -> Result<(String, Topic)> {
    let name = topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default();
    if topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
        return Err(NoSuchTopic(name).into());
    }
    check(topic.error_code, None).with_context(|| format!("topic {name:?}"))?;
    let ids = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect();
    let partitions = topic.partitions.iter().map(|partition| {
        let leader = Some(partition.leader_id.0).filter(|id| *id >= 0);
        let (replicas, isr) = (ids(&partition.replica_nodes), ids(&partition.isr_nodes));
        (partition.partition_index, Partition { leader, replicas, isr })
    });
    Ok((name, Topic { internal: topic.is_internal, partitions: partitions.collect() }))
}

impl Layout {
    pub fn partitions(&self) -> impl Iterator<Item = (TopicPartition, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            topic
                .partitions
                .iter()
                .map(|(&index, partition)| (TopicPartition::new(name, index), partition))
        })
    }

    pub fn partition(&self, id: &TopicPartition) -> Result<&Partition> {
        let topic = self.topics.get(&id.topic);
        let found = topic.and_then(|topic| topic.partitions.get(&id.partition));
        found.with_context(|| format!("the topic {:?} has no partition {}", id.topic, id.partition))
    }

    pub fn partition_count(&self, topic: &str) -> usize {
        self.topics.get(topic).map_or(0, |topic| topic.partitions.len())
    }

    /// The partitions that have a leader.
    pub fn led(&self) -> Vec<TopicPartition> {
        self.partitions().filter(|(_, p)| p.leader.is_some()).map(|(id, _)| id).collect()
    }

    /// Sorts partitions by the address of the leader.
    pub(super) fn leaders_of(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<String, Vec<TopicPartition>>> {
        let leaders = self.by_leader(partitions.iter().map(|id| (id, ())))?;
        let owned =
            |led: Vec<(&TopicPartition, ())>| led.into_iter().map(|(id, ())| id.clone()).collect();
        Ok(leaders.into_iter().map(|(address, led)| (address, owned(led))).collect())
    }

    /// Sorts items about partitions by the address of the leader.
    pub(super) fn by_leader<'a, T>(
        &self,
        items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
    ) -> Result<BTreeMap<String, Vec<(&'a TopicPartition, T)>>> {
        let mut leaders: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (id, item) in items {
            let leader = self.partition(id)?.leader.and_then(|leader| self.brokers.get(&leader));
            let leader = leader.ok_or_else(|| {
                ApiError::new(ErrorCode::LeaderNotAvailable, format!("{id} has no leader"))
            })?;
            leaders.entry(leader.address.clone()).or_default().push((id, item));
        }
        Ok(leaders)
    }
}

impl Partition {
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.replicas.len()
    }
}

impl TopicPartition {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.to_owned(), partition }
    }

    /// The topics that `partitions` belong to, each once.
    pub(super) fn topics<'a>(partitions: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let names: std::collections::BTreeSet<_> =
            partitions.into_iter().map(|p| &p.topic).collect();
        names.into_iter().cloned().collect()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}
