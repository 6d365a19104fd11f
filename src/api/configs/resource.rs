//! The resource that a request names, and the right to touch it.

use crate::api::Context;
use crate::config::Scope;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::{ConfigResource, check_topic_name};
use crate::security::{Operation, Resource};

pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;

/// Authorizes first, so that a refusal does not reveal what exists.
pub fn resolve(
    cx: &Context,
    operation: Operation,
    resource_type: i8,
    name: &str,
) -> Result<ConfigResource, ApiError> {
    let scope = Scope::from_resource_type(resource_type);
    let guarded = match scope {
        Some(Scope::Topic) => Resource::Topic(name),
        Some(Scope::Group) => Resource::Group(name),
        _ => Resource::Cluster,
    };
    cx.authorize(operation, guarded)?;
    let node_id = cx.node.config.get().node_id;
    let refusal = match (scope, resource_type) {
        (Some(Scope::Broker), _) if name.is_empty() => return Ok(ConfigResource::Cluster),
        (Some(Scope::Broker), _) => match name.parse::<i32>() {
            Ok(id) if id == node_id => return Ok(ConfigResource::Broker(id)),
            Ok(id) => format!("This is broker {node_id}. Send the request to broker {id} itself"),
            Err(_) => format!("A broker id must be an integer, but it is {name:?}"),
        },
        (Some(Scope::Topic), _) if name.is_empty() && operation == Operation::AlterConfigs => {
            "Topics have no default resource. Alter the brokers' defaults".to_owned()
        }
        (Some(Scope::Topic), _) => {
            check_topic_name(name)?;
            return Ok(ConfigResource::Topic(name.to_owned()));
        }
        (Some(Scope::Group), _) if name.is_empty() => "A group name must not be empty".to_owned(),
        (Some(Scope::Group), _) => return Ok(ConfigResource::Group(name.to_owned())),
        (None, BROKER_LOGGER) => {
            "Klamm has no broker loggers. Start it with --log-level".to_owned()
        }
        (None, CLIENT_METRICS) => "Klamm has no client telemetry".to_owned(),
        (None, other) => format!("Unknown resource type {other}"),
    };
    Err(invalid(refusal))
}

pub fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::InvalidRequest, message)
}
