//! OffsetFetch (key 9), v1-10.
//!
//! v1 has no error of its own and repeats it for each partition. v2 may ask for all offsets, v7
//! for stable ones (KIP-447), and v8 about several groups. v10 gives topics by id.
//! A group or a partition that is named twice is answered once, which bounds the reply.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use crate::api::Context;
use crate::error::{ErrorCode, Outcome};
use crate::group::no_offset;
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version < 8 {
        return single_group(cx, request).await;
    }
    let mut groups = Vec::with_capacity(request.groups.len());
    let mut seen = BTreeSet::new();
    for group in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let id = group.group_id.clone();
        let outcome = fetch(cx, group, request.require_stable).await;
        groups.push(
            OffsetFetchResponseGroup::default()
                .with_group_id(id)
                .with_error_code(outcome.error_code())
                .with_topics(outcome.unwrap_or_default()),
        );
    }
    OffsetFetchResponse::default().with_groups(groups)
}

async fn fetch(
    cx: &Context,
    mut group: OffsetFetchRequestGroup,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    cx.authorize(Operation::Describe, Resource::Group(&group.group_id))?;
    let mut refused = Vec::new();
    if let Some(topics) = &mut group.topics {
        topics.retain_mut(|topic| {
            admit(cx, topic).map_err(|error| refused.push(failed(topic, error))).is_ok()
        });
        let mut seen = BTreeSet::new();
        for OffsetFetchRequestTopics { name, partition_indexes, .. } in topics {
            partition_indexes.retain(|index| seen.insert((&*name, *index)));
        }
    }
    let fetched = cx.node.groups.fetch_offsets(&group, require_stable).await;
    let mut topics = fetched.map_err(|error| error.code)?;
    if group.topics.is_none() {
        let image = cx.image();
        topics.retain_mut(|topic| {
            let Some(known) = image.topic(&topic.name) else { return false };
            topic.topic_id = known.id;
            cx.allows(Operation::Describe, Resource::Topic(&topic.name))
        });
    }
    topics.append(&mut refused);
    Ok(topics)
}

/// Fills in the name of a topic that was given by id.
fn admit(cx: &Context, topic: &mut OffsetFetchRequestTopics) -> Result<(), ErrorCode> {
    if cx.version >= 10 {
        let image = cx.image();
        let known = image.topic_by_id(topic.topic_id).ok_or(ErrorCode::UnknownTopicId)?;
        topic.name = TopicName(known.name.to_string().into());
    }
    cx.authorize(Operation::Describe, Resource::Topic(&topic.name))
}

fn failed(topic: &OffsetFetchRequestTopics, error: ErrorCode) -> OffsetFetchResponseTopics {
    let partitions = topic.partition_indexes.iter().map(|&index| no_offset(index, Some(error)));
    OffsetFetchResponseTopics::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(partitions.collect())
}

/// Before v8 the same fields sit at the top of the request and the response.
async fn single_group(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let asked = request.topics.map(|topics| {
        Vec::from_iter(topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        }))
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(request.group_id);
    let outcome = match fetch(cx, group.with_topics(asked.clone()), request.require_stable).await {
        Err(error) if cx.version < 2 => {
            Ok(asked.iter().flatten().map(|t| failed(t, error)).collect())
        }
        outcome => outcome,
    };
    let response = OffsetFetchResponse::default().with_error_code(outcome.error_code());
    let topics = outcome.into_iter().flatten().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    response.with_topics(topics.collect())
}
