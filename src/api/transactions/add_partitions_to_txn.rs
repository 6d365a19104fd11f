//! AddPartitionsToTxn (key 24), v0-5.
//!
//! Producers send v0-3. From v4 it is a broker's request, to verify or add the partitions of many
//! transactions at once (KIP-890). A transaction's partitions are added together or not at all.

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::for_client;
use crate::api::Context;
use crate::api::side_by_side::side_by_side;
use crate::error::{ErrorCode, Outcome};
use crate::metadata::is_internal_topic;
use crate::security::{Operation, Resource};
use crate::txn::{Producer, TopicPartition, Version};

type Verdict = Result<(), ErrorCode>;

pub async fn handle(
    cx: &Context,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if cx.version < 4 {
        let verdicts = add_for_producer(cx, &request).await;
        let verdicts = verdicts.into_iter().map(|v| v.map_err(|e| for_client(e, cx.version >= 2)));
        let results = results(&request.v3_and_below_topics, verdicts);
        return response.with_results_by_topic_v3_and_below(results);
    }
    if let Err(error) = cx.authorize(Operation::ClusterAction, Resource::Cluster) {
        return response.with_error_code(error.code());
    }
    cx.exempt_as_node();
    // Together, so that they share a sync.
    let results =
        side_by_side(&request.transactions, |transaction| add_for_broker(cx, transaction));
    response.with_results_by_transaction(results.await)
}

async fn add_for_producer(cx: &Context, request: &AddPartitionsToTxnRequest) -> Vec<Verdict> {
    let (id, topics) = (&request.v3_and_below_transactional_id, &request.v3_and_below_topics);
    if let Err(error) = cx.authorize(Operation::Write, Resource::TransactionalId(id)) {
        return vec![Err(error); topics.iter().map(|topic| topic.partitions.len()).sum()];
    }
    let authorize = |topic: &str| {
        if is_internal_topic(topic) {
            return Err(ErrorCode::TopicAuthorizationFailed);
        }
        cx.authorize(Operation::Write, Resource::Topic(topic))
    };
    let partitions = match resolve(cx, topics, authorize) {
        Ok(partitions) => partitions,
        Err(verdicts) => return verdicts,
    };
    let producer = Producer {
        id: request.v3_and_below_producer_id.0,
        epoch: request.v3_and_below_producer_epoch,
    };
    let added = cx.node.transactions.add_partitions(id, producer, &partitions, Version::V1).await;
    vec![added; partitions.len()]
}

async fn add_for_broker(
    cx: &Context,
    transaction: &AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    let AddPartitionsToTxnTransaction { transactional_id: id, topics, verify_only, .. } =
        transaction;
    let producer = Producer { id: transaction.producer_id.0, epoch: transaction.producer_epoch };
    let verdicts = match resolve(cx, topics, |_| Ok(())) {
        Ok(partitions) => {
            cx.node.transactions.add_or_verify(id, producer, &partitions, *verify_only).await
        }
        Err(verdicts) => verdicts,
    };
    AddPartitionsToTxnResult::default()
        .with_transactional_id(id.clone())
        .with_topic_results(results(topics, verdicts))
}

/// The partitions, if all exist and are allowed. Otherwise a refusal for each.
fn resolve(
    cx: &Context,
    topics: &[AddPartitionsToTxnTopic],
    authorize: impl Fn(&str) -> Verdict,
) -> Result<Vec<TopicPartition>, Vec<Verdict>> {
    let image = cx.image();
    let mut resolved = Vec::new();
    for requested in topics {
        let topic = authorize(&requested.name).map(|()| image.topic(&requested.name));
        resolved.extend(requested.partitions.iter().map(|&index| {
            let topic = topic?.filter(|topic| topic.partition(index).is_some());
            Ok((topic.ok_or(ErrorCode::UnknownTopicOrPartition)?.name.clone(), index))
        }));
    }
    if resolved.iter().all(Result::is_ok) {
        return Ok(resolved.into_iter().flatten().collect());
    }
    Err(resolved.into_iter().map(|one| one.and(Err(ErrorCode::OperationNotAttempted))).collect())
}

/// `verdicts` follow the order of the request.
fn results(
    topics: &[AddPartitionsToTxnTopic],
    verdicts: impl IntoIterator<Item = Verdict>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut verdicts = verdicts.into_iter();
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut verdicts).map(|(&index, verdict)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(verdict.error_code())
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    results.collect()
}
