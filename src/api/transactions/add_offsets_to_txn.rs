//! AddOffsetsToTxn (key 25), v0-4. Adds a group's partition of `__consumer_offsets` to a
//! transaction. Only the first protocol uses it.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::for_client;
use crate::api::Context;
use crate::coordinator::partition_for;
use crate::error::{ErrorCode, Outcome};
use crate::metadata::OFFSETS_TOPIC;
use crate::security::{Operation, Resource};
use crate::txn::{Producer, Version};

pub async fn handle(cx: &Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let result = add(cx, &request).await.map_err(|error| for_client(error, cx.version >= 2));
    AddOffsetsToTxnResponse::default().with_error_code(result.error_code())
}

async fn add(cx: &Context, request: &AddOffsetsToTxnRequest) -> Result<(), ErrorCode> {
    let id = &request.transactional_id;
    cx.authorize(Operation::Write, Resource::TransactionalId(id))?;
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    // The producer's search for the group's coordinator, which comes next, may create the topic.
    let partition_count = match cx.image().topic(OFFSETS_TOPIC) {
        Some(topic) => topic.partitions.len(),
        None => cx.node.config.get().offsets_topic_num_partitions as usize,
    };
    let partition = (OFFSETS_TOPIC.into(), partition_for(&request.group_id, partition_count));
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    cx.node.transactions.add_partitions(id, producer, &[partition], Version::V1).await
}
