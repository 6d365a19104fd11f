//! DeleteRecords (key 21), v0-2. It answers once every live replica has moved its start (KIP-107).

use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tokio::time::Instant;

use super::Context;
use super::side_by_side::side_by_side;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::is_internal_topic;
use crate::security::{Operation, Resource};

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(cx: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let mut topics = Vec::new();
    for topic in &request.topics {
        topics.push(delete_from_topic(cx, topic, deadline).await);
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

async fn delete_from_topic(
    cx: &Context,
    topic: &DeleteRecordsTopic,
    deadline: Instant,
) -> DeleteRecordsTopicResult {
    let partitions = side_by_side(&topic.partitions, |asked| async move {
        let result = delete(cx, &topic.name, asked, deadline).await;
        DeleteRecordsPartitionResult::default()
            .with_partition_index(asked.partition_index)
            .with_error_code(result.error_code())
            .with_low_watermark(result.unwrap_or(-1))
    });
    DeleteRecordsTopicResult::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.await)
}

async fn delete(
    cx: &Context,
    topic: &str,
    asked: &DeleteRecordsPartition,
    deadline: Instant,
) -> Result<i64, ApiError> {
    cx.authorize(Operation::Delete, Resource::Topic(topic))?;
    let partition = cx.node.replicas.partition(topic, asked.partition_index)?;
    if is_internal_topic(topic) {
        return Err(ErrorCode::InvalidTopicException.into());
    }
    partition
        .delete_records((asked.offset != HIGH_WATERMARK).then_some(asked.offset), deadline)
        .await
}
