//! Metadata (key 3), v0-13. Topic ids select from v12 (KIP-516).
//!
//! Unlike Kafka, it waits briefly for a topic that it creates, so the first reply has the leaders.
//! A slower creation answers LEADER_NOT_AVAILABLE, which every client retries.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexSet;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use tokio::time::timeout;
use uuid::Uuid;

use super::{Reachable, broker_ids, topic_name, unknown_topic};
use crate::api::Context;
use crate::api::cluster::{cluster_operations, controller_id};
use crate::api::groups::create_internal_topic;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::{
    Configs, Image, Layout, NewTopic, Partition, Topic, check_partition_budget, check_topic_name,
    is_internal_topic,
};
use crate::security::{Operation, QuotaKind, Resource};

const CREATION_WAIT: Duration = Duration::from_millis(500);

pub async fn handle(cx: &Context, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null list, and takes an empty one for all topics.
    let wanted = request.topics.filter(|topics| cx.version > 0 || !topics.is_empty());
    let by_id = |topic: &MetadataRequestTopic| !topic.topic_id.is_nil();
    if cx.version < 12 && wanted.iter().flatten().any(|topic| by_id(topic) || topic.name.is_none())
    {
        let invalid = |topic: MetadataRequestTopic| {
            failed(Some(topic.name.unwrap_or_default()), topic.topic_id, ErrorCode::InvalidRequest)
        };
        return MetadataResponse::default()
            .with_topics(wanted.into_iter().flatten().map(invalid).collect());
    }
    let ids: IndexSet<_> =
        wanted.iter().flatten().filter(|t| by_id(t)).map(|t| t.topic_id).collect();
    let names = wanted.iter().flatten().filter(|_| ids.is_empty()).filter_map(|t| t.name.as_ref());
    let names: IndexSet<_> = names.collect();

    let creates =
        request.allow_auto_topic_creation && cx.node.config.get().auto_create_topics_enable;
    let creation_errors = if creates { create_missing(cx, &names).await } else { BTreeMap::new() };

    let image = cx.image();
    let reachable = Reachable::new(cx, &image);
    let operations = |name: &str| match request.include_topic_authorized_operations {
        true => cx.authorized_operations(Resource::Topic(name)),
        false => i32::MIN,
    };
    let found = |topic: &Topic| {
        describe(cx, &reachable, topic).with_topic_authorized_operations(operations(&topic.name))
    };
    let mut topics = Vec::new();
    if wanted.is_none() {
        let visible =
            image.topics().filter(|t| cx.allows(Operation::Describe, Resource::Topic(&t.name)));
        topics.extend(visible.map(|topic| found(topic)));
    }
    for id in ids {
        let topic = image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId).and_then(|topic| {
            cx.authorize(Operation::Describe, Resource::Topic(&topic.name)).map(|()| found(topic))
        });
        topics.push(topic.unwrap_or_else(|error| failed(None, id, error)));
    }
    for name in names {
        let refused = |error| failed(Some(name.clone()), Uuid::nil(), error);
        topics.push(
            match (cx.authorize(Operation::Describe, Resource::Topic(name)), image.topic(name)) {
                (Err(error), _) => refused(error),
                (Ok(()), Some(topic)) => found(topic),
                (Ok(()), None) => {
                    let error = creation_errors.get(name.as_str()).copied();
                    refused(error.unwrap_or_else(|| unknown_topic(name)))
                        .with_is_internal(is_internal_topic(name))
                        .with_topic_authorized_operations(operations(name))
                }
            },
        );
    }
    MetadataResponse::default()
        .with_brokers(brokers(cx, &image))
        .with_cluster_id(Some(image.cluster_id.to_string().into()))
        .with_controller_id(controller_id(cx, &reachable.0))
        .with_topics(topics)
        .with_cluster_authorized_operations(cluster_operations(
            cx,
            request.include_cluster_authorized_operations,
        ))
}

/// Returns the error to give for each name, should it still be missing afterwards.
async fn create_missing<'a>(
    cx: &Context,
    names: &IndexSet<&'a TopicName>,
) -> BTreeMap<&'a str, ErrorCode> {
    let (image, config) = (cx.image(), cx.node.config.get());
    let mut errors = BTreeMap::new();
    let (mut internal, mut ordinary) = (Vec::new(), Vec::new());
    for name in names.iter().map(|name| name.as_str()) {
        if image.topic(name).is_some() || !cx.allows(Operation::Describe, Resource::Topic(name)) {
            continue;
        }
        let allowed =
            super::create_topics::authorize(cx, name).and_then(|()| check_topic_name(name));
        errors
            .insert(name, allowed.as_ref().err().map_or(ErrorCode::LeaderNotAvailable, |e| e.code));
        // Topics beyond one request's budget are left to the client's retry.
        let total = (ordinary.len() + 1).saturating_mul(config.num_partitions as usize);
        match allowed {
            Ok(()) if is_internal_topic(name) => internal.push(name),
            Ok(()) if ordinary.is_empty() || check_partition_budget([total]).is_ok() => {
                ordinary.push(name)
            }
            _ => {}
        }
    }
    let mut note = |name, outcome: Result<(), ApiError>| match outcome {
        Err(error) if error.code != ErrorCode::RequestTimedOut => {
            _ = errors.insert(name, error.code)
        }
        _ => {}
    };
    let create = async {
        for name in internal {
            note(name, create_internal_topic(cx, name).await);
        }
        if ordinary.is_empty() {
            return;
        }
        let new = |name: &&str| NewTopic {
            name: (*name).to_owned(),
            id: cx.node.host.uuid(),
            layout: Layout::Counts {
                partitions: config.num_partitions,
                factor: config.default_replication_factor,
            },
            configs: Configs::new(),
        };
        // Metadata has no error for this quota, so the client is only made to pause.
        let partitions = ordinary.len().saturating_mul(config.num_partitions as usize);
        cx.charge(QuotaKind::ControllerMutation, partitions as f64);
        let topics = ordinary.iter().map(new).collect();
        let outcomes = cx.node.metadata.create_topics(topics, false).await.unwrap_or_default();
        ordinary.iter().zip(outcomes).for_each(|(name, outcome)| note(name, outcome.map(drop)));
    };
    let _ = timeout(CREATION_WAIT, create).await;
    errors
}

fn brokers(cx: &Context, image: &Image) -> Vec<MetadataResponseBroker> {
    let live = image.brokers.values().filter(|broker| !broker.fenced);
    live.filter_map(|broker| {
        let (host, port) = cx.endpoint(broker)?;
        let described = MetadataResponseBroker::default().with_node_id(BrokerId(broker.id));
        Some(
            described
                .with_host(host)
                .with_port(port)
                .with_rack(broker.rack.clone().map(Into::into)),
        )
    })
    .collect()
}

fn describe(cx: &Context, reachable: &Reachable, topic: &Topic) -> MetadataResponseTopic {
    let partition = |(index, partition): (i32, &Partition)| {
        // Clients of version 0 fail on an id that is not among the brokers.
        let listed = |id: &&i32| cx.version > 0 || reachable.contains(**id);
        let replicas = broker_ids(partition.replicas.iter().filter(listed));
        let error = match partition.leader {
            Some(id) if reachable.contains(id) => (replicas.len() < partition.replicas.len())
                .then_some(ErrorCode::ReplicaNotAvailable),
            Some(_) if cx.version >= 6 => Some(ErrorCode::ListenerNotFound),
            _ => Some(ErrorCode::LeaderNotAvailable),
        };
        MetadataResponsePartition::default()
            .with_error_code(error.map_or(0, |error| error.code()))
            .with_partition_index(index)
            .with_leader_id(reachable.leader(partition))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(replicas)
            .with_isr_nodes(broker_ids(partition.isr.iter().filter(listed)))
            .with_offline_replicas(reachable.offline(partition))
    };
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(topic.indexed().map(partition).collect())
}

fn failed(name: Option<TopicName>, id: Uuid, error: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_name(name).with_topic_id(id).with_error_code(error.code())
}
