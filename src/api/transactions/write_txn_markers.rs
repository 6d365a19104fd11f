//! WriteTxnMarkers (key 27), v1-2. Sent by transaction coordinators, and by
//! `kafka-transactions abort`. v2 names the transaction protocol (KIP-1228).

use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::api::Context;
use crate::api::side_by_side::side_by_side;
use crate::error::{ErrorCode, Outcome};
use crate::security::{Operation, Resource};
use crate::txn::{Producer, TxnMarker, Version};

pub async fn handle(cx: &Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let results = match authorize(cx) {
        Ok(()) => side_by_side(&request.markers, |marker| write(cx, marker)).await,
        Err(error) => {
            let refuse = |marker| result(marker, std::iter::repeat(Err(error)));
            request.markers.iter().map(refuse).collect()
        }
    };
    WriteTxnMarkersResponse::default().with_markers(results)
}

fn authorize(cx: &Context) -> Result<(), ErrorCode> {
    if !cx.allows(Operation::Alter, Resource::Cluster) {
        cx.authorize(Operation::ClusterAction, Resource::Cluster)?;
    }
    cx.exempt_as_node();
    Ok(())
}

async fn write(cx: &Context, requested: &WritableTxnMarker) -> WritableTxnMarkerResult {
    let marker = TxnMarker {
        producer: Producer { id: requested.producer_id.0, epoch: requested.producer_epoch },
        commit: requested.transaction_result,
        coordinator_epoch: requested.coordinator_epoch,
        version: Version::from_level(requested.transaction_version.into()),
    };
    let mut partitions = Vec::new();
    for topic in &requested.topics {
        partitions
            .extend(topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index)));
    }
    result(requested, cx.node.transactions.write_markers(marker, &partitions).await)
}

/// `verdicts` follow the order of the request.
fn result(
    marker: &WritableTxnMarker,
    verdicts: impl IntoIterator<Item = Result<(), ErrorCode>>,
) -> WritableTxnMarkerResult {
    let mut verdicts = verdicts.into_iter();
    let topics = marker.topics.iter().map(|topic| {
        let partitions =
            topic.partition_indexes.iter().zip(&mut verdicts).map(|(&index, verdict)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(verdict.error_code())
            });
        WritableTxnMarkerTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    WritableTxnMarkerResult::default()
        .with_producer_id(marker.producer_id)
        .with_topics(topics.collect())
}
