//! UnregisterBroker (key 64), v0. Its replicas stay assigned, and count as offline. A broker that
//! is still running exits.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let outcome = unregister(cx, request.broker_id.into()).await;
    UnregisterBrokerResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message())
}

async fn unregister(cx: &Context, id: i32) -> Result<(), ApiError> {
    cx.authorize(Operation::Alter, Resource::Cluster)?;
    cx.node.metadata.unregister_broker(id).await
}
