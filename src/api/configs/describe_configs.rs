//! DescribeConfigs (key 32), v1-4. Each resource succeeds or fails alone.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::resource::{invalid, resolve};
use crate::api::Context;
use crate::config::{Entry, Synonym};
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::ConfigResource;
use crate::security::Operation;

/// A few bytes of request buy kilobytes of reply, so repeats of one resource are limited.
const MAX_REPEATS: usize = 1000;
/// So are groups, which need not exist to be described.
const MAX_GROUPS: usize = 10_000;
const GROUP: i8 = 32;

pub async fn handle(cx: &Context, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut seen = BTreeSet::new();
    let mut results = Vec::new();
    let mut groups = 0;
    for resource in &request.resources {
        seen.insert((resource.resource_type, &resource.resource_name));
        groups += usize::from(resource.resource_type == GROUP);
        let outcome = if resource.resource_type == GROUP && groups > MAX_GROUPS {
            Err(invalid(format!("The request names more than {MAX_GROUPS} groups")))
        } else if results.len() >= seen.len() + MAX_REPEATS {
            Err(invalid(format!("The request repeats resources more than {MAX_REPEATS} times")))
        } else {
            describe(cx, resource)
        };
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message());
        let entries = outcome.into_iter().flatten().map(|entry| translate(entry, &request));
        results.push(result.with_configs(entries.collect()));
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn describe(cx: &Context, asked: &DescribeConfigsResource) -> Result<Vec<Entry>, ApiError> {
    let resource =
        resolve(cx, Operation::DescribeConfigs, asked.resource_type, &asked.resource_name)?;
    let (image, config) = (cx.image(), cx.node.config.get());
    let mut entries = match &resource {
        ConfigResource::Topic(name) => {
            let topic = image.topic(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            let factor = topic.partition(0).map_or(0, |p| p.replicas.len() - p.adding.len());
            config.describe_topic(&topic.configs, factor)
        }
        ConfigResource::Group(_) => config.describe_group(image.configs(&resource)),
        ConfigResource::Broker(_) => config.describe_broker(image.brokers.len()),
        ConfigResource::Cluster => config.describe_cluster_defaults(),
    };
    if let Some(keys) = asked.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
        let keys: BTreeSet<&str> = keys.iter().map(StrBytes::as_str).collect();
        entries.retain(|entry| keys.contains(entry.name.as_str()));
    }
    Ok(entries)
}

fn translate(entry: Entry, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonym = |synonym: Synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(synonym.value.map(Into::into))
            .with_source(synonym.source as i8)
    };
    let synonyms = entry.synonyms.into_iter().filter(|_| request.include_synonyms).map(synonym);
    let documentation = entry.documentation.filter(|_| request.include_documentation);
    DescribeConfigsResourceResult::default()
        .with_name(entry.name.into())
        .with_value(entry.value.map(Into::into))
        .with_config_source(entry.source as i8)
        .with_config_type(entry.kind.map_or(0, |kind| kind as i8))
        .with_is_sensitive(entry.sensitive)
        .with_read_only(entry.read_only)
        .with_synonyms(synonyms.collect())
        .with_documentation(documentation.map(StrBytes::from_static_str))
}
