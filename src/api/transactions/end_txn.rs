//! EndTxn (key 26), v0-5. Answered once the outcome is durable, before its markers are written.
//!
//! v5 is the second protocol (KIP-890): it bumps the epoch, and returns the next one.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::for_client;
use crate::api::Context;
use crate::error::{ErrorCode, Outcome};
use crate::security::{Operation, Resource};
use crate::txn::{Producer, Version};

pub async fn handle(cx: &Context, request: EndTxnRequest) -> EndTxnResponse {
    let result = end(cx, &request).await.map_err(|error| for_client(error, cx.version >= 2));
    let next = result.unwrap_or(Producer::NONE);
    EndTxnResponse::default()
        .with_error_code(result.error_code())
        .with_producer_id(next.id.into())
        .with_producer_epoch(next.epoch)
}

async fn end(cx: &Context, request: &EndTxnRequest) -> Result<Producer, ErrorCode> {
    let id = &request.transactional_id;
    cx.authorize(Operation::Write, Resource::TransactionalId(id))?;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let version = if cx.version >= 5 { Version::V2 } else { Version::V1 };
    cx.node.transactions.end(id, producer, request.committed, version).await
}
