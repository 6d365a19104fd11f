//! DescribeProducers (key 61), v0: the producers that a partition remembers (KIP-664). Any replica
//! answers, so that `kafka-transactions` can compare them.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, TopicName};

use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::check_topic_name;
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut seen = BTreeSet::new();
    let topics = request.topics.into_iter().map(|topic| describe_topic(cx, topic, &mut seen));
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn describe_topic(
    cx: &Context,
    topic: TopicRequest,
    seen: &mut BTreeSet<(TopicName, i32)>,
) -> TopicResponse {
    let allowed = check_topic_name(&topic.name)
        .and_then(|()| Ok(cx.authorize(Operation::Read, Resource::Topic(&topic.name))?));
    let partitions = topic.partition_indexes.iter().map(|&index| {
        let producers = allowed.clone().and_then(|()| {
            // Or a few bytes of request would buy any amount of reply.
            if !seen.insert((topic.name.clone(), index)) {
                return Err(ApiError::new(ErrorCode::InvalidRequest, "The partition is repeated."));
            }
            producers(cx, &topic.name, index)
        });
        PartitionResponse::default()
            .with_partition_index(index)
            .with_error_code(producers.error_code())
            .with_error_message(producers.error_message())
            .with_active_producers(producers.unwrap_or_default())
    });
    TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
}

fn producers(cx: &Context, topic: &str, index: i32) -> Result<Vec<ProducerState>, ApiError> {
    let partition = cx.node.replicas.partition(topic, index).map_err(|code| {
        ApiError::new(code, format!("This broker has no replica of {topic}-{index}."))
    })?;
    let producers = partition.log().producers().into_iter().map(|producer| {
        ProducerState::default()
            .with_producer_id(producer.producer_id.into())
            .with_producer_epoch(producer.producer_epoch.into())
            .with_last_sequence(producer.last_sequence)
            .with_last_timestamp(producer.last_timestamp)
            .with_coordinator_epoch(producer.coordinator_epoch)
            .with_current_txn_start_offset(producer.current_txn_start_offset.unwrap_or(-1))
    });
    Ok(producers.collect())
}
