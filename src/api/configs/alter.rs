//! What the two altering requests share: checks at this broker, then the change itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::sleep;

use super::resource::{invalid, resolve};
use crate::api::Context;
use crate::api::side_by_side::side_by_side;
use crate::config::{Alteration, Change, ConfigError, Properties, Scope};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::ConfigResource;
use crate::security::{Operation, check_stores};

pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const MAX_ATTEMPTS: usize = 200;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// One resource of a request.
pub struct Asked<'a> {
    pub resource_type: i8,
    pub name: &'a str,
    pub replace_all: bool,
    /// Key, operation and value.
    pub edits: Vec<(&'a str, i8, Option<&'a str>)>,
}

/// An outcome for each resource, in order.
pub async fn alter(
    cx: &Context,
    asked: Vec<Asked<'_>>,
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let mut mentions = BTreeMap::new();
    for one in &asked {
        *mentions.entry((one.resource_type, one.name)).or_insert(0) += 1;
    }
    let outcomes = side_by_side(&asked, |one| async {
        if mentions[&(one.resource_type, one.name)] > 1 {
            return Err(invalid("Each resource must appear at most once"));
        }
        // Another change got in first, or this broker has yet to hear of one: work it out again.
        for _ in 0..MAX_ATTEMPTS {
            match alter_one(cx, one, validate_only).await {
                Err(error) if error.code == ErrorCode::InvalidUpdateVersion => {
                    sleep(RETRY_PAUSE).await
                }
                outcome => return outcome,
            }
        }
        Err(ApiError::new(
            ErrorCode::RequestTimedOut,
            "Other requests keep changing these settings",
        ))
    });
    outcomes.await
}

async fn alter_one(cx: &Context, asked: &Asked<'_>, validate_only: bool) -> Result<(), ApiError> {
    let alteration = alteration(asked)?;
    let resource = resolve(cx, Operation::AlterConfigs, asked.resource_type, asked.name)?;
    let (image, config) = (cx.image(), cx.node.config.get());
    let current = image.configs(&resource);
    let bad_value = |error: ConfigError| ApiError::new(ErrorCode::InvalidConfig, error.to_string());
    let next = match &resource {
        ConfigResource::Topic(name) => {
            let next = alteration.apply(&config, Scope::Topic, current).map_err(bad_value)?;
            let message = format!("There is no topic {name:?}");
            image.topic(name).ok_or(ApiError::new(ErrorCode::UnknownTopicOrPartition, message))?;
            next
        }
        ConfigResource::Group(_) => {
            alteration.apply(&config, Scope::Group, current).map_err(bad_value)?
        }
        ConfigResource::Broker(_) | ConfigResource::Cluster => {
            // Kafka calls a broker's bad value an invalid request, and clients expect that.
            let next = alteration.apply(&config, Scope::Broker, current);
            let next = next.map_err(|error| invalid(error.to_string()))?;
            check_broker(cx, &resource, &next).await?;
            next
        }
    };
    if validate_only {
        return Ok(());
    }
    cx.node.metadata.alter_configs(resource, current.clone(), next).await
}

fn alteration(asked: &Asked) -> Result<Alteration, ApiError> {
    let mut keys = BTreeSet::new();
    let mut changes = Vec::new();
    for &(key, operation, value) in &asked.edits {
        if !keys.insert(key) {
            return Err(invalid(format!("The key {key:?} appears twice")));
        }
        changes.push((key.to_owned(), change(key, operation, value)?));
    }
    Ok(Alteration { replace_all: asked.replace_all, changes })
}

fn change(key: &str, operation: i8, value: Option<&str>) -> Result<Change, ApiError> {
    let value =
        value.map(str::to_owned).ok_or_else(|| invalid(format!("The value of {key:?} is null")));
    match operation {
        SET => value.map(Change::Set),
        DELETE => Ok(Change::Delete),
        APPEND => value.map(Change::Append),
        SUBTRACT => value.map(Change::Subtract),
        _ => Err(invalid(format!("Unknown operation {operation} for {key:?}"))),
    }
}

async fn check_broker(
    cx: &Context,
    resource: &ConfigResource,
    next: &Properties,
) -> Result<(), ApiError> {
    let refused = |message: String| ApiError::new(ErrorCode::InvalidConfig, message);
    let (image, config) = (cx.image(), cx.node.config.get());
    let changed = if *resource == ConfigResource::Cluster {
        config.with_overrides(next, image.configs(&ConfigResource::Broker(config.node_id)))
    } else if next.contains_key("min.insync.replicas") {
        // As in Kafka with eligible leader replicas, which need one minimum for every leader.
        return Err(refused("Set min.insync.replicas for a topic or for all brokers".to_owned()));
    } else {
        config.with_overrides(image.configs(&ConfigResource::Cluster), next)
    };
    if next.keys().any(|key| key.contains("ssl.")) {
        let stores = cx.node.host.blocking(move || check_stores(&changed)).await;
        stores.map_err(|error| refused(format!("{error:#}")))?;
    }
    let unknown: Vec<_> = next.keys().filter(|key| Scope::Broker.find(key).is_none()).collect();
    if !unknown.is_empty() {
        tracing::warn!("The dynamic settings {unknown:?} have no effect: Klamm does not know them");
    }
    Ok(())
}
