//! UnregisterController (key 94), v0. The quorum forgets a controller whose vote was removed.

use kafka_protocol::messages::{UnregisterControllerRequest, UnregisterControllerResponse};

use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: UnregisterControllerRequest,
) -> UnregisterControllerResponse {
    let outcome = unregister(cx, request.controller_id).await;
    UnregisterControllerResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message())
}

async fn unregister(cx: &Context, id: i32) -> Result<(), ApiError> {
    cx.authorize(Operation::Alter, Resource::Cluster)?;
    cx.node.metadata.unregister_controller(id).await
}
