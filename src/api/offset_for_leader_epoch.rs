//! OffsetForLeaderEpoch (key 23), v2-4. Consumers use it to notice truncation (KIP-320).

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Context;
use crate::error::Outcome;
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let is_broker = cx.allows(Operation::ClusterAction, Resource::Cluster);
    let topics = request.topics.into_iter().map(|topic| {
        let authorized = if is_broker {
            Ok(())
        } else {
            cx.authorize(Operation::Describe, Resource::Topic(&topic.topic))
        };
        let partitions = topic.partitions.iter().map(|asked| {
            let result = authorized.and_then(|()| {
                let partition = cx.node.replicas.partition(&topic.topic, asked.partition)?;
                partition.end_offset_for_epoch(asked.leader_epoch, asked.current_leader_epoch)
            });
            let (leader_epoch, end_offset) = result.ok().flatten().unwrap_or((-1, -1));
            EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(result.error_code())
                .with_leader_epoch(leader_epoch)
                .with_end_offset(end_offset)
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
