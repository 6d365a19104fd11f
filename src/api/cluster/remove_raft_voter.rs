//! RemoveRaftVoter (key 81), v0 (KIP-853). The node goes on as an observer.
//!
//! Unlike Kafka, it refuses a removal that would leave no running majority.

use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

use crate::api::Context;
use crate::error::{ApiError, Outcome};

pub async fn handle(cx: &Context, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let outcome = remove(cx, request).await;
    RemoveRaftVoterResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message())
}

async fn remove(cx: &Context, request: RemoveRaftVoterRequest) -> Result<(), ApiError> {
    let member = super::voter(
        cx,
        request.cluster_id.as_deref(),
        request.voter_id,
        request.voter_directory_id,
    )?;
    cx.node.metadata.set_voter(member, false).await
}
