//! Writes transaction markers to the partitions that this node leads.

use bytes::Bytes;
use tokio::time::Instant;

use super::coordinator::COMMIT_TIMEOUT;
use super::{Producer, TxnCoordinator, Version};
use crate::coordinator::Position;
use crate::error::ErrorCode;
use crate::metadata::OFFSETS_TOPIC;
use crate::record::end_txn_marker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnMarker {
    pub producer: Producer,
    pub commit: bool,
    pub coordinator_epoch: i32,
    pub version: Version,
}

impl TxnCoordinator {
    /// Appends the markers within this call, so that many calls share a sync. The future gives a
    /// result for each partition, once all have committed or failed.
    pub fn write_markers<T: AsRef<str>>(
        &self,
        marker: TxnMarker,
        partitions: &[(T, i32)],
    ) -> impl Future<Output = Vec<Result<(), ErrorCode>>> + Send + use<T> {
        let TxnMarker { producer, commit, coordinator_epoch, version } = marker;
        let now_ms = self.host.now_ms();
        let batch = end_txn_marker(producer.id, producer.epoch, commit, coordinator_epoch, now_ms);
        let mut stripe = self.gate.lock(producer.id);
        // In the second protocol the marker's epoch fences late writes, and the writes in flight
        // belong to the next transaction.
        if version == Version::V1 {
            stripe.note_marker(producer.id);
        }
        let appended = partitions.iter().map(|(topic, index)| {
            self.append_marker(&marker, &batch, topic.as_ref(), *index, now_ms)
        });
        all_committed(appended.collect())
    }

    fn append_marker(
        &self,
        marker: &TxnMarker,
        batch: &Bytes,
        topic: &str,
        index: i32,
        now_ms: i64,
    ) -> Result<Position, ErrorCode> {
        let Producer { id, epoch } = marker.producer;
        let partition = self.replicas.leader(topic, index)?;
        // Such a marker ends the epoch before its own. A late copy must not end the next (KIP-1228).
        if marker.version == Version::V2 && partition.log().has_ongoing_transaction(id, epoch) {
            return Err(ErrorCode::InvalidProducerEpoch);
        }
        if topic == OFFSETS_TOPIC {
            return self.offsets.write_marker(index, batch, id, marker.commit);
        }
        let leader_epoch = partition.leader_epoch().ok_or(ErrorCode::NotLeaderOrFollower)?;
        let mut position = Position { partition, leader_epoch, end_offset: 0 };
        position.append(batch, now_ms).map_err(|error| error.code)?;
        Ok(position)
    }
}

async fn all_committed(appended: Vec<Result<Position, ErrorCode>>) -> Vec<Result<(), ErrorCode>> {
    let deadline = Instant::now() + COMMIT_TIMEOUT;
    let mut results = Vec::with_capacity(appended.len());
    for position in appended {
        results.push(match position {
            Ok(position) => position.committed(deadline - Instant::now()).await,
            Err(error) => Err(error),
        });
    }
    results
}
