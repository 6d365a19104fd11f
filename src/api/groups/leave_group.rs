//! LeaveGroup (key 13), v0-5. From v3 it removes several members, each with its own answer.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let outcome = leave(cx, request).await;
    let response = LeaveGroupResponse::default().with_error_code(outcome.error_code());
    match outcome.unwrap_or_default() {
        members if cx.version >= 3 => response.with_members(members),
        members => members.iter().fold(response, |r, only| r.with_error_code(only.error_code)),
    }
}

async fn leave(cx: &Context, request: LeaveGroupRequest) -> Result<Vec<MemberResponse>, ApiError> {
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    let leavers = match cx.version {
        ..3 => vec![MemberIdentity::default().with_member_id(request.member_id)],
        _ => request.members,
    };
    let outcomes = cx.node.groups.leave(&request.group_id, &leavers).await?;
    let members = leavers.into_iter().zip(outcomes).map(|(leaver, outcome)| {
        MemberResponse::default()
            .with_member_id(leaver.member_id)
            .with_group_instance_id(leaver.group_instance_id)
            .with_error_code(outcome.error_code())
    });
    Ok(members.collect())
}
