//! AlterReplicaLogDirs (key 34), v1-2. It starts the moves; DescribeLogDirs shows them (KIP-113).

use std::path::Path;

use indexmap::IndexMap;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use super::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{Operation, Resource};

pub async fn handle(
    cx: &Context,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let authorized = cx.authorize(Operation::Alter, Resource::Cluster).map_err(ApiError::from);
    let mut topics: IndexMap<_, Vec<_>> = IndexMap::new();
    for dir in &request.dirs {
        for topic in &dir.topics {
            let results = topic.partitions.iter().map(|&index| {
                let result =
                    authorized.clone().and_then(|()| start_move(cx, &topic.name, index, &dir.path));
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(result.error_code())
            });
            topics.entry(topic.name.clone()).or_default().extend(results);
        }
    }
    let results = topics.into_iter().map(|(name, partitions)| {
        AlterReplicaLogDirTopicResult::default().with_topic_name(name).with_partitions(partitions)
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}

fn start_move(cx: &Context, topic: &str, index: i32, dir: &str) -> Result<(), ApiError> {
    let partition = cx.node.replicas.partition(topic, index).map_err(|error| match error {
        // The reassignment tool asks again until the replica has arrived.
        ErrorCode::NotLeaderOrFollower => ErrorCode::ReplicaNotAvailable,
        error => error,
    })?;
    cx.node.replicas.store().move_log(partition.log(), Path::new(dir))
}
