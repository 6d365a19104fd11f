//! ListOffsets (key 2), v1-11. The largest timestamp from v7 (KIP-734). The queries of tiered
//! storage (v8-11) are answered as by a broker that has none.

use foldhash::HashMap;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::Context;
use crate::error::{ErrorCode, Outcome};
use crate::log::TimestampOffset;
use crate::replica::{OffsetQuery, Reader};
use crate::security::{Operation, Resource};

pub async fn handle(cx: &Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let reader = Reader::new(*request.replica_id, -1, request.isolation_level);
    let mut times_asked = HashMap::default();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *times_asked.entry((&topic.name, partition.partition_index)).or_insert(0) += 1;
        }
    }

    let mut topics = Vec::new();
    for topic in &request.topics {
        let authorized = cx.authorize(Operation::Describe, Resource::Topic(&topic.name));
        let mut partitions = Vec::new();
        for partition in &topic.partitions {
            let result = match authorized {
                Err(error) => Err(error),
                Ok(()) if times_asked[&(&topic.name, partition.partition_index)] > 1 => {
                    Err(ErrorCode::InvalidRequest)
                }
                Ok(()) => look_up(cx, &topic.name, partition, reader).await,
            };
            let mut response = ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(result.error_code());
            if let Ok(Some(found)) = result {
                (response.timestamp, response.offset) = (found.timestamp, found.offset);
                response.leader_epoch = if cx.version >= 4 { found.leader_epoch } else { -1 };
            }
            partitions.push(response);
        }
        topics.push(
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn look_up(
    cx: &Context,
    topic: &str,
    asked: &ListOffsetsPartition,
    reader: Reader,
) -> Result<Option<TimestampOffset>, ErrorCode> {
    let query = match (asked.timestamp, cx.version) {
        (time @ 0.., _) => OffsetQuery::Timestamp(time),
        (-1, _) => OffsetQuery::Latest,
        (-2, _) | (-4, 8..) => OffsetQuery::Earliest,
        (-3, 7..) => OffsetQuery::MaxTimestamp,
        (-5, 9..) | (-6, 11..) => OffsetQuery::Tiered,
        _ => return Err(ErrorCode::UnsupportedVersion),
    };
    let partition = cx.node.replicas.partition(topic, asked.partition_index)?;
    let found = partition.list_offset(query, reader, asked.current_leader_epoch).await;
    found.map_err(|error| match error.code {
        ErrorCode::OffsetNotAvailable if cx.version < 5 => ErrorCode::LeaderNotAvailable,
        code => code,
    })
}
