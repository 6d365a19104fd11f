//! Carries a decided transaction's markers to its partitions, wherever their leaders move.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{TopicName, WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::courier::{Errand, Verdicts, verdict};
use super::shard::Ending;
use super::{TopicPartition, TxnCoordinator, TxnMarker, by_topic};
use crate::error::ErrorCode;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(5);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);

impl TxnCoordinator {
    /// Never gives up while this node coordinates the transaction.
    pub(super) async fn finish(self: Arc<Self>, mut ending: Ending) {
        let mut delay = FIRST_RETRY_DELAY;
        while !ending.is_abandoned() {
            let partitions = std::mem::take(&mut ending.partitions);
            ending.partitions = self.send_markers(ending.marker, partitions).await;
            if ending.partitions.is_empty() && self.complete(&ending).await.is_ok() {
                return;
            }
            tokio::time::sleep(delay).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }

    async fn complete(&self, ending: &Ending) -> Result<(), ErrorCode> {
        let mut fresh_id = None;
        if ending.needs_producer_id {
            fresh_id = Some(self.producer_ids.next(&self.metadata).await?);
        }
        // If the record is lost, the next coordinator repeats the markers, which does no harm: a
        // later transaction starts with a record of its own, and that one is synced.
        let id = &ending.transactional_id;
        self.runtime.write_lazily(id, |shard, now| shard.complete(ending, fresh_id, now));
        Ok(())
    }

    /// One round, to all leaders at once. Returns the partitions that need another.
    async fn send_markers(
        &self,
        marker: TxnMarker,
        partitions: Vec<TopicPartition>,
    ) -> Vec<TopicPartition> {
        let mut unfinished = Vec::new();
        let mut by_leader = BTreeMap::<i32, Vec<TopicPartition>>::new();
        let image = self.metadata.image();
        for (topic, index) in partitions {
            match image.topic(&topic).and_then(|topic| topic.partition(index)).map(|p| p.leader) {
                Some(Some(leader)) => by_leader.entry(leader).or_default().push((topic, index)),
                Some(None) => unfinished.push((topic, index)),
                None => {} // The topic was deleted.
            }
        }
        let node_id = self.config.get().node_id;
        let sent = by_leader.iter().map(|(&leader, partitions)| {
            if leader == node_id {
                Either::Left(self.write_markers(marker, partitions))
            } else {
                let errand = WriteMarker { marker, partitions: partitions.clone() };
                Either::Right(self.remote_markers.send(leader, errand))
            }
        });
        let verdicts = join_all(sent).await;
        for (partition, verdict) in by_leader.into_values().flatten().zip(verdicts.concat()) {
            match verdict {
                // A partition that has seen a later epoch has seen this transaction end.
                Ok(()) | Err(ErrorCode::InvalidProducerEpoch) => {}
                Err(error) => {
                    tracing::debug!("retrying the marker of {marker:?} for {partition:?}: {error}");
                    unfinished.push(partition);
                }
            }
        }
        unfinished
    }
}

pub struct WriteMarker {
    marker: TxnMarker,
    partitions: Vec<TopicPartition>,
}

impl Errand for WriteMarker {
    type Request = WriteTxnMarkersRequest;
    const VERSION: i16 = 2;

    fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    fn add_to(&self, request: &mut WriteTxnMarkersRequest) {
        let topics = by_topic(&self.partitions).into_iter().map(|(topic, partitions)| {
            WritableTxnMarkerTopic::default()
                .with_name(TopicName(topic.to_owned().into()))
                .with_partition_indexes(partitions)
        });
        let marker = WritableTxnMarker::default()
            .with_producer_id(self.marker.producer.id.into())
            .with_producer_epoch(self.marker.producer.epoch)
            .with_transaction_result(self.marker.commit)
            .with_coordinator_epoch(self.marker.coordinator_epoch)
            .with_transaction_version(self.marker.version as i8)
            .with_topics(topics.collect());
        request.markers.push(marker);
    }

    fn verdicts(response: WriteTxnMarkersResponse) -> Vec<Verdicts> {
        let markers = response.markers.iter().map(|marker| {
            let partitions = marker.topics.iter().flat_map(|topic| &topic.partitions);
            partitions.map(|partition| verdict(partition.error_code)).collect()
        });
        markers.collect()
    }
}
