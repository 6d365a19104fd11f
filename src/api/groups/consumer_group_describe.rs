//! ConsumerGroupDescribe (key 69), v0-1.
//!
//! GROUP_ID_NOT_FOUND also tells admin clients to try DescribeGroups, for a classic group.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId,
};

use super::{check_consumer_protocol, distinct};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::with_capacity(request.group_ids.len());
    for id in distinct(request.group_ids) {
        let outcome = describe(cx, &id).await;
        let (code, message) = (outcome.error_code(), outcome.error_message());
        let mut group =
            outcome.unwrap_or_default().with_error_code(code).with_error_message(message);
        if request.include_authorized_operations && code == 0 {
            group.authorized_operations = cx.authorized_operations(Resource::Group(&id));
        }
        groups.push(group.with_group_id(id));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

async fn describe(cx: &Context, id: &GroupId) -> Result<DescribedGroup, ApiError> {
    check_consumer_protocol(cx)?;
    cx.authorize(Operation::Describe, Resource::Group(id))?;
    let group = cx.node.groups.describe_consumer(id).await?;
    let hidden = (group.members.iter().flat_map(|m| [&m.assignment, &m.target_assignment]))
        .flat_map(|assignment| &assignment.topic_partitions)
        .any(|topic| !cx.allows(Operation::Describe, Resource::Topic(&topic.topic_name)));
    if hidden {
        let message = "The group is assigned a topic that the client may not describe.";
        return Err(ApiError::new(ErrorCode::TopicAuthorizationFailed, message));
    }
    Ok(group)
}
