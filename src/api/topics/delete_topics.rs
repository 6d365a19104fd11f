//! DeleteTopics (key 20), v1-6. By name, or from v6 by id. Each topic succeeds or fails alone.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use std::collections::BTreeSet;
use uuid::Uuid;

use super::{distinct, submit, topic_name};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::{Image, no_such_topic};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut topics =
        distinct(named.chain(request.topics), |topic| (topic.name.clone(), topic.topic_id));
    let image = if cx.node.config.get().delete_topic_enable {
        cx.node.metadata.current_image().await
    } else {
        let code = if cx.version < 3 {
            ErrorCode::InvalidRequest
        } else {
            ErrorCode::TopicDeletionDisabled
        };
        Err(ApiError::new(code, "Topics cannot be deleted while delete.topic.enable is false."))
    };

    let ids: BTreeSet<_> =
        topics.iter().filter(|(t, _)| t.name.is_none()).map(|(t, _)| t.topic_id).collect();
    let checked = (topics.iter_mut())
        .map(|(topic, unique)| {
            let image = image.as_ref().map_err(ApiError::clone)?;
            unique.clone().and_then(|()| resolve(cx, image, &ids, topic))
        })
        .collect();
    let outcomes = submit(checked, |ids| cx.node.metadata.delete_topics(ids)).await;

    let results = topics.into_iter().zip(outcomes).map(|((topic, _), outcome)| {
        DeletableTopicResult::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// Finds the topic's id, and fills in as much of `topic` as the client may know.
fn resolve(
    cx: &Context,
    image: &Image,
    requested_ids: &BTreeSet<Uuid>,
    topic: &mut DeleteTopicState,
) -> Result<Uuid, ApiError> {
    let invalid = |message| Err(ApiError::new(ErrorCode::InvalidRequest, message));
    let authorize = |operation, name: &str| match cx.allows(Operation::Delete, Resource::Cluster) {
        true => Ok(()),
        false => cx.authorize(operation, Resource::Topic(name)),
    };
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => {
            authorize(Operation::Describe, name)?;
            let found = image.topic(name).ok_or_else(|| no_such_topic(name))?;
            authorize(Operation::Delete, name)?;
            topic.topic_id = found.id;
            if requested_ids.contains(&found.id) {
                return invalid("The request names this topic by its id too.");
            }
        }
        (None, false) => {
            let found = image
                .topic_by_id(topic.topic_id)
                .ok_or_else(|| ApiError::new(ErrorCode::UnknownTopicId, "No topic has this id."))?;
            authorize(Operation::Describe, &found.name)?;
            topic.name = Some(topic_name(&found.name));
            authorize(Operation::Delete, &found.name)?;
        }
        _ => return invalid("Give either a topic's name or its id."),
    }
    let partitions = image.topic_by_id(topic.topic_id).map_or(0, |topic| topic.partitions.len());
    cx.charge_mutations(partitions, cx.version >= 5)?;
    Ok(topic.topic_id)
}
