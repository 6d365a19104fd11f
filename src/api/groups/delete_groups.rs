//! DeleteGroups (key 42), v0-3. Each group succeeds or fails alone, and takes its offsets along.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::distinct;
use crate::api::Context;
use crate::api::side_by_side::side_by_side;
use crate::error::{ApiError, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = Vec::from_iter(distinct(request.groups_names));
    let outcomes = side_by_side(&ids, |id| delete(cx, id)).await;
    let results = ids.into_iter().zip(outcomes).map(|(id, outcome)| {
        DeletableGroupResult::default().with_group_id(id).with_error_code(outcome.error_code())
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

async fn delete(cx: &Context, id: &GroupId) -> Result<(), ApiError> {
    // Authorize first, so that a refusal does not reveal whether the group exists.
    cx.authorize(Operation::Delete, Resource::Group(id))?;
    cx.node.groups.delete(id).await
}
