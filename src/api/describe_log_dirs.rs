//! DescribeLogDirs (key 35), v1-5. The size of each volume from v4 (KIP-827).

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::Context;
use crate::error::ErrorCode;
use crate::log::DirDescription;
use crate::security::{Operation, Resource};

/// `None` asks for everything.
type Wanted<'a> = Option<BTreeSet<(&'a str, i32)>>;

pub async fn handle(cx: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(error) = cx.authorize(Operation::Describe, Resource::Cluster) {
        return DescribeLogDirsResponse::default().with_error_code(error.code());
    }
    let wanted: Wanted<'_> = request.topics.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic.as_str(), index)))
            .collect()
    });
    let store = cx.node.replicas.store().clone();
    let dirs = cx.node.host.blocking(move || store.describe()).await;
    DescribeLogDirsResponse::default()
        .with_results(dirs.iter().map(|dir| describe(dir, &wanted)).collect())
}

fn describe(dir: &DirDescription, wanted: &Wanted<'_>) -> DescribeLogDirsResult {
    let mut topics: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for described in &dir.logs {
        let (topic, index): (&str, _) = (described.log.topic(), described.log.partition());
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&(topic, index))) {
            let partition = DescribeLogDirsPartition::default()
                .with_partition_index(index)
                .with_partition_size(described.size as i64)
                .with_offset_lag(described.offset_lag)
                .with_is_future_key(described.is_future);
            topics.entry(topic).or_default().push(partition);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(TopicName(name.to_owned().into()))
            .with_partitions(partitions)
    });
    let path = std::path::absolute(&dir.path).unwrap_or_else(|_| dir.path.clone());
    DescribeLogDirsResult::default()
        .with_error_code(dir.error.as_ref().map_or(0, |_| ErrorCode::KafkaStorageError.code()))
        .with_log_dir(path.display().to_string().into())
        .with_topics(topics.collect())
        .with_total_bytes(dir.space.map_or(-1, |space| space.total_bytes as i64))
        .with_usable_bytes(dir.space.map_or(-1, |space| space.usable_bytes as i64))
}
