//! JoinGroup (key 11), v0-9. Answered when the group has its next generation.
//!
//! v4 makes a new member fetch its id first, v5 brings static members (KIP-345), and v9 lets a
//! returning static leader skip the assignment (KIP-814).

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::client;
use crate::api::Context;
use crate::error::{ApiError, ErrorCode};
use crate::group::{Join, join_error};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let mut response = join(cx, &request).await.unwrap_or_else(|error| match error.code {
        ErrorCode::InvalidGroupId | ErrorCode::InvalidSessionTimeout => {
            join_error(&request.member_id, error.code)
        }
        code => join_error(&StrBytes::new(), code),
    });
    // "No protocol" is null from v7, and the empty string before.
    let name = response.protocol_name.take().unwrap_or_default();
    response.with_protocol_name(Some(name).filter(|name| cx.version < 7 || !name.is_empty()))
}

async fn join(cx: &Context, request: &JoinGroupRequest) -> Result<JoinGroupResponse, ApiError> {
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    cx.node.groups.join(&Join { request, version: cx.version, client: client(cx) }).await
}
