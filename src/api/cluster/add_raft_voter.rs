//! AddRaftVoter (key 80), v0-1 (KIP-853).
//!
//! A new controller gets its vote without asking, so this only gives back one that was removed,
//! and unlike in Kafka it succeeds for a member that has one.
//! The node has told the quorum its own address, and the reply always waits for the commit.

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};

use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};

pub async fn handle(cx: &Context, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let outcome = add(cx, request).await;
    AddRaftVoterResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message())
}

async fn add(cx: &Context, request: AddRaftVoterRequest) -> Result<(), ApiError> {
    let member = super::voter(
        cx,
        request.cluster_id.as_deref(),
        request.voter_id,
        request.voter_directory_id,
    )?;
    let expected = cx.node.config.get().controller_listener_name();
    if !request.listeners.iter().any(|listener| listener.name.eq_ignore_ascii_case(&expected)) {
        let message =
            format!("The voter has no endpoint for the controller listener {expected:?}.");
        return Err(ApiError::new(ErrorCode::InvalidRequest, message));
    }
    cx.node.metadata.set_voter(member, true).await
}
