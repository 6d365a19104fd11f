//! AlterConfigs (key 33), v0-2. A resource's overrides are replaced whole: those left out go.

use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::alter::{Asked, SET, alter};
use crate::api::Context;
use crate::error::Outcome;

pub async fn handle(cx: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        resource_type: resource.resource_type,
        name: &resource.resource_name,
        replace_all: true,
        edits: resource.configs.iter().map(|c| (&*c.name, SET, c.value.as_deref())).collect(),
    });
    let outcomes = alter(cx, asked.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}
