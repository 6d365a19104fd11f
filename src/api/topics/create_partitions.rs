//! CreatePartitions (key 37), v0-3. Each topic succeeds or fails alone.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{distinct, nodes, submit};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::metadata::{MorePartitions, check_partition_budget};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let topics = distinct(request.topics, |topic| topic.name.clone());
    let checked = topics.iter().map(|(topic, unique)| {
        unique.clone().and_then(|()| check(cx, topic, request.validate_only))
    });
    let create = |valid| cx.node.metadata.create_partitions(valid, request.validate_only);
    let outcomes = submit(checked.collect(), create).await;

    let results = topics.into_iter().zip(outcomes).map(|((topic, _), outcome)| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn check(
    cx: &Context,
    topic: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<MorePartitions, ApiError> {
    cx.authorize(Operation::Alter, Resource::Topic(&topic.name))?;
    if let Some(current) = cx.image().topic(&topic.name).filter(|_| !validate_only) {
        let added =
            usize::try_from(topic.count).unwrap_or(0).saturating_sub(current.partitions.len());
        // The controller refuses a count beyond the budget, so that one costs nothing.
        if check_partition_budget([added]).is_ok() {
            cx.charge_mutations(added, cx.version >= 3)?;
        }
    }
    let assignments = topic.assignments.as_ref();
    Ok(MorePartitions {
        name: topic.name.to_string(),
        count: topic.count,
        assignments: assignments.map(|all| all.iter().map(|one| nodes(&one.broker_ids)).collect()),
    })
}
