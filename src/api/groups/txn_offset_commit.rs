//! TxnOffsetCommit (key 28), v0-6. The offsets count once their transaction commits.
//!
//! v3 names the member, so that the group can fence it (KIP-447). From v5 the request also adds
//! the group's partition to the transaction (KIP-890). v6 gives topics by id.

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::commit::{Selection, settle};
use super::readable_topic;
use crate::api::Context;
use crate::error::ErrorCode;
use crate::group::{Committer, NewOffset};
use crate::metadata::OFFSETS_TOPIC;
use crate::security::{Operation, Resource};
use crate::txn::{Producer, Protocol};

pub async fn handle(cx: &Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let image = cx.image();
    let allowed = cx
        .authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id))
        .and_then(|()| cx.authorize(Operation::Read, Resource::Group(&request.group_id)));
    let mut selection = Selection::new(cx);
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in &request.topics {
        let id = (cx.version >= 6).then_some(asked.topic_id);
        let topic = allowed.and_then(|()| readable_topic(cx, &image, &asked.name, id));
        let partitions = asked.partitions.iter().map(|p| {
            let (index, metadata) = (p.partition_index, p.committed_metadata.as_deref());
            let code =
                selection.add(topic, index, p.committed_offset, p.committed_leader_epoch, metadata);
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        topics.push(
            TxnOffsetCommitResponseTopic::default()
                .with_name(asked.name.clone())
                .with_topic_id(asked.topic_id)
                .with_partitions(partitions.collect()),
        );
    }

    if selection.needs_group {
        let outcome = match commit(cx, &request, &selection.offsets).await {
            // Producers of that time take it for fatal.
            Err(ErrorCode::CoordinatorLoadInProgress) if cx.version < 2 => {
                Err(ErrorCode::CoordinatorNotAvailable)
            }
            outcome => outcome,
        };
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        settle(partitions.map(|partition| &mut partition.error_code), outcome);
    }
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit(
    cx: &Context,
    request: &TxnOffsetCommitRequest,
    offsets: &[NewOffset<'_>],
) -> Result<(), ErrorCode> {
    let (groups, id) = (&cx.node.groups, &request.group_id);
    if id.is_empty() {
        return Err(ErrorCode::InvalidGroupId);
    }
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let by = Committer {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_ref(),
        epoch: request.generation_id_or_member_epoch,
        producer: Some((producer.id, producer.epoch)),
        knows_member_epochs: cx.version >= 6,
        retention_ms: None,
    };
    let partitions = [(OFFSETS_TOPIC, groups.ready(id).await?)];
    let protocol = Protocol::of_offset_commit(cx.version);
    let admission = cx
        .node
        .transactions
        .admit(&request.transactional_id, producer, protocol, &partitions)
        .await;
    let commit = admission.commit_offsets(|| groups.commit(id, &by, offsets));
    commit.map_err(|error| error.code)?.await
}
