//! CreateTopics (key 19), v2-7. Each topic succeeds or fails alone. From v5 the reply has the
//! resolved counts and configs (KIP-525), also under `validate_only`.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::{distinct, nodes, submit};
use crate::api::Context;
use crate::api::cluster::METADATA_TOPIC;
use crate::config::{self, Config};
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::{
    Configs, Layout, NewTopic, Outcomes, Shape, check_partition_budget, check_topic_name,
};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let config = cx.node.config.get();
    let topics = distinct(request.topics, |topic| topic.name.clone());
    let partitions = |topic: &CreatableTopic| match topic.num_partitions {
        _ if !topic.assignments.is_empty() => topic.assignments.len(),
        -1 => config.num_partitions as usize,
        count => usize::try_from(count).unwrap_or(0),
    };
    let budget = check_partition_budget(topics.iter().map(|(topic, _)| partitions(topic)));
    let checked: Outcomes<NewTopic> = (topics.iter())
        .map(|(topic, unique)| {
            budget.clone().and(unique.clone())?;
            let new = check(cx, &config, topic)?;
            if !request.validate_only && cx.image().topic(&new.name).is_none() {
                cx.charge_mutations(partitions(topic), cx.version >= 6)?;
            }
            Ok(new)
        })
        .collect();
    let create = |valid| cx.node.metadata.create_topics(valid, request.validate_only);
    let outcomes = submit(checked.clone(), create).await;

    let results =
        topics.into_iter().zip(checked).zip(outcomes).map(|(((topic, _), new), outcome)| {
            let result = CreatableTopicResult::default()
                .with_name(topic.name)
                .with_error_code(outcome.error_code())
                .with_error_message(outcome.error_message());
            match (new, outcome) {
                (Ok(new), Ok(shape)) if cx.version >= 5 => {
                    describe(cx, &config, result, &new, shape)
                }
                _ => result,
            }
        });
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// Leave to create on the cluster covers every topic.
pub(super) fn authorize(cx: &Context, name: &str) -> Result<(), ApiError> {
    if !cx.allows(Operation::Create, Resource::Cluster) {
        cx.authorize(Operation::Create, Resource::Topic(name))?;
    }
    if name == METADATA_TOPIC {
        let message = format!("The name {METADATA_TOPIC} is reserved.");
        return Err(ApiError::new(ErrorCode::InvalidRequest, message));
    }
    Ok(())
}

fn check(cx: &Context, config: &Config, topic: &CreatableTopic) -> Result<NewTopic, ApiError> {
    authorize(cx, &topic.name)?;
    check_topic_name(&topic.name)?;
    let (name, id) = (topic.name.to_string(), cx.node.host.uuid());
    match check_settings(config, topic) {
        Ok((layout, configs)) => Ok(NewTopic { name, id, layout, configs }),
        // Tools that create if absent rely on this error coming before all others.
        Err(_) if cx.image().topic(&name).is_some() => Err(ApiError::new(
            ErrorCode::TopicAlreadyExists,
            format!("Topic '{name}' already exists."),
        )),
        Err(error) => Err(error),
    }
}

fn check_settings(config: &Config, topic: &CreatableTopic) -> Result<(Layout, Configs), ApiError> {
    let invalid = |message: String| ApiError::new(ErrorCode::InvalidConfig, message);
    let mut configs = Configs::new();
    for entry in &topic.configs {
        let key = entry.name.to_string();
        let value = entry
            .value
            .as_ref()
            .ok_or_else(|| invalid(format!("Setting {key:?} has a null value.")))?;
        configs.insert(key, value.to_string());
    }
    config::validate_topic(config, &configs).map_err(|error| invalid(error.to_string()))?;

    let (partitions, factor) = (topic.num_partitions, topic.replication_factor);
    let layout = if topic.assignments.is_empty() {
        Layout::Counts {
            partitions: if partitions == -1 { config.num_partitions } else { partitions },
            factor: if factor == -1 { config.default_replication_factor } else { Some(factor) },
        }
    } else if (partitions, factor) == (-1, -1) {
        let assigned = topic.assignments.iter().map(|a| (a.partition_index, nodes(&a.broker_ids)));
        Layout::Assigned(assigned.collect())
    } else {
        let message =
            "With an assignment, the partition count and the replication factor must be -1.";
        return Err(ApiError::new(ErrorCode::InvalidRequest, message));
    };
    Ok((layout, configs))
}

fn describe(
    cx: &Context,
    config: &Config,
    result: CreatableTopicResult,
    topic: &NewTopic,
    shape: Shape,
) -> CreatableTopicResult {
    let result = result.with_topic_id(topic.id);
    if !cx.allows(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
        return result.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let entries = config.describe_topic(&topic.configs, shape.factor as usize);
    let configs = entries.into_iter().map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name.into())
            .with_value(entry.value.map(Into::into))
            .with_read_only(entry.read_only)
            .with_config_source(entry.source as i8)
            .with_is_sensitive(entry.sensitive)
    });
    result
        .with_num_partitions(shape.partitions)
        .with_replication_factor(shape.factor)
        .with_configs(Some(configs.collect()))
}
