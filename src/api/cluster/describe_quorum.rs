//! DescribeQuorum (key 55), v0-2. Offsets count the entries that a node has applied, and times are
//! those of its heartbeats. Directory ids and endpoints come with v2 (KIP-853).

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, DescribeQuorumResponse, TopicName,
};
use uuid::Uuid;

use super::METADATA_TOPIC;
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::Progress;
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let described = describe(cx, request).await;
    let (code, message) = (described.error_code(), described.error_message());
    described.unwrap_or_else(|_| {
        DescribeQuorumResponse::default().with_error_code(code).with_error_message(message)
    })
}

async fn describe(
    cx: &Context,
    request: DescribeQuorumRequest,
) -> Result<DescribeQuorumResponse, ApiError> {
    cx.authorize(Operation::Describe, Resource::Cluster)?;
    let is_the_log = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == METADATA_TOPIC
        && topic.partitions.iter().map(|partition| partition.partition_index).eq([0]));
    if !is_the_log {
        return Ok(unknown(request));
    }
    let quorum = cx.node.metadata.describe_quorum().await?;
    let state = |progress: &Progress| {
        let directory_id = if cx.version >= 2 { progress.member.directory_id } else { Uuid::nil() };
        ReplicaState::default()
            .with_replica_id(BrokerId(progress.member.id))
            .with_replica_directory_id(directory_id)
            .with_log_end_offset(progress.offset)
            .with_last_fetch_timestamp(progress.heard_ms)
            .with_last_caught_up_timestamp(progress.caught_up_ms)
    };
    let partition = PartitionData::default()
        .with_leader_id(BrokerId(quorum.leader))
        .with_leader_epoch(quorum.epoch)
        .with_high_watermark(quorum.high_watermark)
        .with_current_voters(quorum.voters.iter().map(|(progress, _)| state(progress)).collect())
        .with_observers(quorum.observers.iter().map(state).collect());
    let nodes =
        quorum.voters.into_iter().filter(|_| cx.version >= 2).map(|(progress, endpoint)| {
            let listener = Listener::default()
                .with_name(endpoint.listener.into())
                .with_host(endpoint.host.into())
                .with_port(endpoint.port);
            // A node that runs alone may have no controller listener.
            let listeners = Vec::from_iter(Some(listener).filter(|listener| listener.port != 0));
            Node::default().with_node_id(BrokerId(progress.member.id)).with_listeners(listeners)
        });
    let topic = TopicData::default()
        .with_topic_name(TopicName(METADATA_TOPIC.into()))
        .with_partitions(vec![partition]);
    Ok(DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes.collect()))
}

fn unknown(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            PartitionData::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(ErrorCode::UnknownTopicOrPartition.code())
                .with_error_message(Some(
                    "The quorum has only partition 0 of __cluster_metadata.".into(),
                ))
        });
        TopicData::default().with_topic_name(topic.topic_name).with_partitions(partitions.collect())
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}
