//! ListGroups (key 16), v0-5: the groups that this broker coordinates and the client may see.
//!
//! v4 filters by state and v5 by type, in any letter case.

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::Context;
use crate::error::Outcome;
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let listed = cx.node.groups.list().await;
    let response = ListGroupsResponse::default().with_error_code(listed.error_code());
    let sees_all = cx.allows(Operation::Describe, Resource::Cluster);
    let mut groups = listed.unwrap_or_default();
    groups.retain(|group| {
        passes(&request.states_filter, &group.group_state)
            && passes(&request.types_filter, &group.group_type)
            && (sees_all || cx.allows(Operation::Describe, Resource::Group(&group.group_id)))
    });
    response.with_groups(groups)
}

fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
}
