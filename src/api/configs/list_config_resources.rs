//! ListConfigResources (key 74), v0-1 (KIP-1142). Version 0 asks only for client metrics
//! subscriptions, of which there are none.

use kafka_protocol::messages::list_config_resources_response::ConfigResource as Listed;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::resource::{BROKER_LOGGER, CLIENT_METRICS};
use crate::api::Context;
use crate::config::Scope;
use crate::error::{ErrorCode, Outcome};
use crate::metadata::{ConfigResource, Image};
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let outcome = list(cx, &request.resource_types);
    ListConfigResourcesResponse::default()
        .with_error_code(outcome.error_code())
        .with_config_resources(outcome.unwrap_or_default())
}

fn list(cx: &Context, types: &[i8]) -> Result<Vec<Listed>, ErrorCode> {
    cx.authorize(Operation::DescribeConfigs, Resource::Cluster)?;
    let known = |&code: &i8| {
        Scope::from_resource_type(code).is_some() || code == BROKER_LOGGER || code == CLIENT_METRICS
    };
    if !types.iter().all(known) {
        return Err(ErrorCode::UnsupportedVersion);
    }
    let image = cx.image();
    let wanted =
        |scope: &Scope| cx.version > 0 && (types.is_empty() || types.contains(&(*scope as i8)));
    let listed = |scope| {
        names(&image, scope).into_iter().map(move |name| {
            Listed::default().with_resource_type(scope as i8).with_resource_name(name.into())
        })
    };
    Ok(Scope::ALL.into_iter().filter(wanted).flat_map(listed).collect())
}

fn names(image: &Image, scope: Scope) -> Vec<String> {
    let group = |resource: &ConfigResource| match resource {
        ConfigResource::Group(id) => Some(id.clone()),
        _ => None,
    };
    match scope {
        Scope::Group => image.configured_resources().filter_map(group).collect(),
        Scope::Broker => {
            image.brokers.values().filter(|b| !b.fenced).map(|b| b.id.to_string()).collect()
        }
        Scope::Topic => image.topics().map(|topic| topic.name.to_string()).collect(),
    }
}
