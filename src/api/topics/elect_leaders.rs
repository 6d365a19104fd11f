//! ElectLeaders (key 43), v0-2. Preferred elections, and from v1 unclean ones (KIP-460). A null
//! list means every partition that needs one.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::{bounded_name, topic_name};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::{Election, Outcomes};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let mut topics = request.topic_partitions;
    let whole = elect(cx, request.election_type, &mut topics).await;
    let error_code = if cx.version == 0 { 0 } else { whole.error_code() };

    let failure = whole.as_ref().map(drop).map_err(ApiError::clone);
    let mut outcomes = whole.into_iter().flatten().chain(std::iter::repeat(failure));
    let results = topics.into_iter().flatten().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(&index, outcome)| {
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(outcome.error_code())
                .with_error_message(outcome.error_message())
        });
        ReplicaElectionResult::default()
            .with_topic(topic.topic)
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default()
        .with_error_code(error_code)
        .with_replica_election_results(results.collect())
}

/// Fills in `topics` if the request left them open.
async fn elect(
    cx: &Context,
    election_type: i8,
    topics: &mut Option<Vec<TopicPartitions>>,
) -> Result<Outcomes, ApiError> {
    cx.authorize(Operation::Alter, Resource::Cluster)?;
    let election = match election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        other => {
            let message =
                format!("Election type {other} is neither 0 (preferred) nor 1 (unclean).");
            return Err(ApiError::new(ErrorCode::InvalidRequest, message));
        }
    };
    if topics.is_none() {
        let image = cx.node.metadata.current_image().await?;
        let all = image.topics().map(|topic| {
            let needy = topic.indexed().filter(|(_, partition)| partition.needs(election));
            TopicPartitions::default()
                .with_topic(topic_name(&topic.name))
                .with_partitions(needy.map(|(index, _)| index).collect())
        });
        *topics = Some(all.collect());
    }
    let mut partitions = Vec::new();
    for topic in topics.iter().flatten() {
        partitions
            .extend(topic.partitions.iter().map(|&index| (bounded_name(&topic.topic), index)));
    }
    cx.node.metadata.elect_leaders(election, partitions).await
}
