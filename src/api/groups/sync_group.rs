//! SyncGroup (key 14), v0-5. Answered once the leader's assignment is durable.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::api::Context;
use crate::error::{ApiError, ErrorCode};
use crate::group::sync_error;
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    sync(cx, &request).await.unwrap_or_else(|error| sync_error(error.code))
}

async fn sync(cx: &Context, request: &SyncGroupRequest) -> Result<SyncGroupResponse, ApiError> {
    // Nullable on the wire, yet required (KIP-559).
    if cx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ErrorCode::InconsistentGroupProtocol.into());
    }
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    cx.node.groups.sync(request).await
}
