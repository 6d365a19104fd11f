//! IncrementalAlterConfigs (key 44), v0-1 (KIP-339). Settings that are not named stay as they are.

use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter::{Asked, alter};
use crate::api::Context;
use crate::error::Outcome;

pub async fn handle(
    cx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        resource_type: resource.resource_type,
        name: &resource.resource_name,
        replace_all: false,
        edits: (resource.configs.iter())
            .map(|edit| (&*edit.name, edit.config_operation, edit.value.as_deref()))
            .collect(),
    });
    let outcomes = alter(cx, asked.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}
