//! AlterPartitionReassignments (key 45), v0-1. Null replicas cancel (KIP-455), and v1 can forbid a
//! change of the replication factor (KIP-860).

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};

use super::nodes;
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::metadata::{Outcomes, Reassignment};
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let whole = reassign(cx, &request).await;
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_code(whole.error_code())
        .with_error_message(whole.error_message());

    let failure = whole.as_ref().map(drop).map_err(ApiError::clone);
    let mut outcomes = whole.into_iter().flatten().chain(std::iter::repeat(failure));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(outcome.error_code())
                .with_error_message(outcome.error_message())
        });
        ReassignableTopicResponse::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    response.with_responses(topics.collect())
}

async fn reassign(
    cx: &Context,
    request: &AlterPartitionReassignmentsRequest,
) -> Result<Outcomes, ApiError> {
    cx.authorize(Operation::Alter, Resource::Cluster)?;
    let mut partitions = Vec::new();
    for topic in &request.topics {
        partitions.extend(topic.partitions.iter().map(|partition| Reassignment {
            topic: super::bounded_name(&topic.name),
            partition: partition.partition_index,
            target: partition.replicas.as_deref().map(nodes),
        }));
    }
    cx.node.metadata.reassign(partitions, request.allow_replication_factor_change).await
}
