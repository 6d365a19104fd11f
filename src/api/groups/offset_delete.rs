//! OffsetDelete (key 47), v0. Offsets of a topic that the group reads are kept (KIP-496).

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{readable_topic, with_partition};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let outcome = delete(cx, &request).await;
    OffsetDeleteResponse::default()
        .with_error_code(outcome.error_code())
        .with_topics(outcome.unwrap_or_default())
}

async fn delete(
    cx: &Context,
    request: &OffsetDeleteRequest,
) -> Result<Vec<OffsetDeleteResponseTopic>, ApiError> {
    cx.authorize(Operation::Delete, Resource::Group(&request.group_id))?;
    let image = cx.image();
    let mut selected = Vec::new();
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in &request.topics {
        let topic = readable_topic(cx, &image, &asked.name, None);
        let partitions = asked.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            let found = with_partition(topic, index).map(|topic| selected.push((topic, index)));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(found.error_code())
        });
        let answer = OffsetDeleteResponseTopic::default().with_name(asked.name.clone());
        topics.push(answer.with_partitions(partitions.collect()));
    }

    let outcomes = cx.node.groups.delete_offsets(&request.group_id, &selected).await?;
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    for (partition, outcome) in partitions.filter(|p| p.error_code == 0).zip(outcomes) {
        partition.error_code = outcome.error_code();
    }
    Ok(topics)
}
