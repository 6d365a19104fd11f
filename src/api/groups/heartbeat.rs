//! Heartbeat (key 12), v0-4.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    HeartbeatResponse::default().with_error_code(heartbeat(cx, &request).await.error_code())
}

async fn heartbeat(cx: &Context, request: &HeartbeatRequest) -> Result<(), ApiError> {
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    match cx.node.groups.heartbeat(request).await {
        // Sessions start afresh when the load ends, so the member has nothing to do.
        Err(error) if error.code == ErrorCode::CoordinatorLoadInProgress => Ok(()),
        outcome => outcome,
    }
}
