//! OffsetCommit (key 8), v2-10. Answered once the offsets are synced on every in-sync replica.
//!
//! Pipelined: a connection's commits are applied in order and share their syncs. v2-4 may ask for
//! a retention, v9 carries a KIP-848 member epoch, and v10 gives topics by id.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::commit::{Selection, settle};
use super::readable_topic;
use crate::api::Context;
use crate::group::Committer;
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: OffsetCommitRequest,
) -> impl Future<Output = OffsetCommitResponse> + Send + use<> {
    let image = cx.image();
    let allowed = cx.authorize(Operation::Read, Resource::Group(&request.group_id));
    let mut selection = Selection::new(cx);
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in &request.topics {
        let id = (cx.version >= 10).then_some(asked.topic_id);
        let topic = allowed.and_then(|()| readable_topic(cx, &image, &asked.name, id));
        let partitions = asked.partitions.iter().map(|p| {
            let (index, metadata) = (p.partition_index, p.committed_metadata.as_deref());
            let code =
                selection.add(topic, index, p.committed_offset, p.committed_leader_epoch, metadata);
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        topics.push(
            OffsetCommitResponseTopic::default()
                .with_name(asked.name.clone())
                .with_topic_id(asked.topic_id)
                .with_partitions(partitions.collect()),
        );
    }

    let mut commit = None;
    if selection.needs_group {
        let by = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            epoch: request.generation_id_or_member_epoch,
            producer: None,
            knows_member_epochs: cx.version >= 9,
            retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
        };
        let (groups, id) = (&cx.node.groups, &request.group_id);
        commit = Some(groups.ready(id).await.map(|_| groups.commit(id, &by, &selection.offsets)));
    }
    async move {
        let outcome = match commit {
            Some(Ok(commit)) => commit.await,
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        settle(partitions.map(|partition| &mut partition.error_code), outcome);
        OffsetCommitResponse::default().with_topics(topics)
    }
}
