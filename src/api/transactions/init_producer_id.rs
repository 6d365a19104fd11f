//! InitProducerId (key 22), v0-5. From v3 a producer may name its current epoch (KIP-360).
//!
//! Where Kafka answers CONCURRENT_TRANSACTIONS while it aborts the open transaction, Klamm waits.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::for_client;
use crate::api::Context;
use crate::error::{ErrorCode, Outcome};
use crate::security::{Operation, Resource};
use crate::txn::Producer;

pub async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let result = init(cx, &request).await.map_err(|error| for_client(error, cx.version >= 4));
    let producer = result.unwrap_or(Producer::NONE);
    InitProducerIdResponse::default()
        .with_error_code(result.error_code())
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
}

async fn init(cx: &Context, request: &InitProducerIdRequest) -> Result<Producer, ErrorCode> {
    match &request.transactional_id {
        Some(id) => cx.authorize(Operation::Write, Resource::TransactionalId(id))?,
        None => authorize_idempotence(cx)?,
    }
    let claimed = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let expected = match (claimed.id == Producer::NONE.id, claimed.epoch == Producer::NONE.epoch) {
        (true, true) => None,
        (false, false) => Some(claimed),
        _ => return Err(ErrorCode::InvalidRequest),
    };
    let transactions = &cx.node.transactions;
    match &request.transactional_id {
        Some(id) => transactions.init_producer(id, expected, request.transaction_timeout_ms).await,
        None => transactions.new_producer().await,
    }
}

/// Whoever may write to some topic may do so idempotently (KIP-679).
fn authorize_idempotence(cx: &Context) -> Result<(), ErrorCode> {
    if cx.allows(Operation::IdempotentWrite, Resource::Cluster) {
        return Ok(());
    }
    cx.node.security.authorize_any_topic(
        cx.session.login.principal(),
        cx.session.peer.ip(),
        Operation::Write,
    )
}
