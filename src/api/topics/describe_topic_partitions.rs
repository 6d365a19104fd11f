//! DescribeTopicPartitions (key 75), v0. Pages through topics by name, and shows the eligible
//! leader replicas (KIP-966).

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionResult,
    DescribeTopicPartitionsResponseTopic as TopicResult,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::{Reachable, broker_ids, topic_name, unknown_topic};
use crate::api::Context;
use crate::error::ErrorCode;
use crate::metadata::{Partition, is_internal_topic};
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let listed: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let cursor =
        request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    if cursor
        .is_some_and(|(name, index)| index < 0 || !(listed.is_empty() || listed.contains(name)))
    {
        let invalid =
            request.topics.iter().map(|topic| failed(&topic.name, ErrorCode::InvalidRequest));
        return response.with_topics(invalid.collect());
    }
    let (first_topic, first_index) = cursor.unwrap_or_default();

    let image = cx.image();
    let mut refused = Vec::new();
    let names: Box<dyn Iterator<Item = &str>> = if listed.is_empty() {
        let all = image.topics().map(|topic| &*topic.name).skip_while(|name| *name < first_topic);
        Box::new(all.filter(|name| cx.allows(Operation::Describe, Resource::Topic(name))))
    } else {
        let mut allowed = Vec::new();
        for &name in listed.range(first_topic..) {
            match cx.authorize(Operation::Describe, Resource::Topic(name)) {
                Ok(()) => allowed.push(name),
                Err(error) => refused.push(failed(name, error)),
            }
        }
        Box::new(allowed.into_iter())
    };

    let reachable = Reachable::new(cx, &image);
    let limit =
        request.response_partition_limit.min(cx.node.config.get().max_request_partition_size_limit);
    let mut room = limit.max(1) as usize;
    for name in names {
        let resume_at = |index| {
            Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index))
        };
        if room == 0 {
            response.next_cursor = resume_at(0);
            break;
        }
        let mut result = failed(name, unknown_topic(name));
        if let Some(topic) = image.topic(name) {
            let skipped = if name == first_topic { first_index as usize } else { 0 };
            let mut rest = topic.indexed().skip(skipped);
            let page = rest.by_ref().take(room).map(|(index, p)| describe(&reachable, index, p));
            result =
                result.with_error_code(0).with_topic_id(topic.id).with_partitions(page.collect());
            room -= result.partitions.len();
            response.next_cursor = rest.next().and_then(|(index, _)| resume_at(index));
        }
        let operations = cx.authorized_operations(Resource::Topic(name));
        response.topics.push(
            result
                .with_is_internal(is_internal_topic(name))
                .with_topic_authorized_operations(operations),
        );
        if response.next_cursor.is_some() {
            break;
        }
    }
    response.topics.append(&mut refused);
    response
}

fn describe(reachable: &Reachable, index: i32, partition: &Partition) -> PartitionResult {
    PartitionResult::default()
        .with_partition_index(index)
        .with_leader_id(reachable.leader(partition))
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.elr)))
        .with_last_known_elr(Some(broker_ids(&partition.last_leader)))
        .with_offline_replicas(reachable.offline(partition))
}

fn failed(name: &str, error: ErrorCode) -> TopicResult {
    TopicResult::default().with_name(Some(topic_name(name))).with_error_code(error.code())
}
