//! DescribeTransactions (key 65), v0. Topics that the caller may not describe are left out.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName,
};

use crate::api::Context;
use crate::error::ErrorCode;
use crate::security::{Operation, Resource};
use crate::txn::by_topic;

pub async fn handle(
    cx: &Context,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    let mut seen = BTreeSet::new();
    for id in request.transactional_ids {
        // Or a few bytes of request would buy any amount of reply.
        let first = seen.insert(id.clone());
        let state = if first { describe(cx, &id).await } else { Err(ErrorCode::InvalidRequest) };
        let state =
            state.unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn describe(cx: &Context, id: &str) -> Result<TransactionState, ErrorCode> {
    cx.authorize(Operation::Describe, Resource::TransactionalId(id))?;
    let transaction = cx.node.transactions.describe(id).await?;
    let topics = by_topic(&transaction.partitions)
        .into_iter()
        .filter(|(topic, _)| cx.allows(Operation::Describe, Resource::Topic(topic)))
        .map(|(topic, partitions)| {
            let topic = TopicName(topic.to_owned().into());
            TopicData::default().with_topic(topic).with_partitions(partitions)
        });
    Ok(TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect()))
}
