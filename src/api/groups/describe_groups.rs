//! DescribeGroups (key 15), v0-6, for classic groups.
//!
//! Any other group is "Dead", which only from v6 is also an error (KIP-1043).

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::distinct;
use crate::api::Context;
use crate::error::{ErrorCode, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut groups = Vec::with_capacity(request.groups.len());
    for id in distinct(request.groups) {
        let mut group = describe(cx, &id).await;
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = cx.authorized_operations(Resource::Group(&id));
        }
        groups.push(group.with_group_id(id));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

async fn describe(cx: &Context, id: &StrBytes) -> DescribedGroup {
    let outcome = match cx.authorize(Operation::Describe, Resource::Group(id)) {
        Ok(()) => cx.node.groups.describe_classic(id).await,
        Err(refusal) => Err(refusal.into()),
    };
    let failed = DescribedGroup::default().with_error_code(outcome.error_code());
    let message = outcome.error_message();
    outcome.unwrap_or_else(|error| match error.code {
        ErrorCode::GroupIdNotFound if cx.version >= 6 => {
            failed.with_group_state("Dead".into()).with_error_message(message)
        }
        ErrorCode::GroupIdNotFound => DescribedGroup::default().with_group_state("Dead".into()),
        _ => failed,
    })
}
