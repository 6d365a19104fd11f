//! ListPartitionReassignments (key 46), v0. Partitions that are not moving are left out.

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::{broker_ids, topic_name};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::metadata::Partition;
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let topics = list(cx, request).await;
    ListPartitionReassignmentsResponse::default()
        .with_error_code(topics.error_code())
        .with_error_message(topics.error_message())
        .with_topics(topics.unwrap_or_default())
}

async fn list(
    cx: &Context,
    request: ListPartitionReassignmentsRequest,
) -> Result<Vec<OngoingTopicReassignment>, ApiError> {
    cx.authorize(Operation::Describe, Resource::Cluster)?;
    let image = cx.node.metadata.current_image().await?;
    let Some(listed) = request.topics else {
        return Ok(image
            .topics()
            .filter_map(|topic| ongoing(&topic.name, topic.indexed()))
            .collect());
    };
    let topics = listed.iter().filter_map(|listed| {
        let topic = image.topic(&listed.name)?;
        let indexes = listed.partition_indexes.iter();
        ongoing(&topic.name, indexes.filter_map(|&index| Some((index, topic.partition(index)?))))
    });
    Ok(topics.collect())
}

fn ongoing<'a>(
    name: &str,
    partitions: impl Iterator<Item = (i32, &'a Partition)>,
) -> Option<OngoingTopicReassignment> {
    let describe = |(index, partition): (i32, &Partition)| {
        let adding = partition.adding.iter().filter(|id| !partition.removing.contains(id));
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(adding))
            .with_removing_replicas(broker_ids(&partition.removing))
    };
    let moving: Vec<_> = partitions.filter(|(_, p)| p.is_reassigning()).map(describe).collect();
    (!moving.is_empty()).then(|| {
        OngoingTopicReassignment::default().with_name(topic_name(name)).with_partitions(moving)
    })
}
