//! A `read_committed` consumer of one partition.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::caller::{Caller, is_retried, topic_name};
use super::history::{Entry, Place};
use crate::error::ErrorCode;
use crate::record::{ControlType, batches};

const FETCH_VERSION: i16 = 12;
/// Kafka's replica id for tools that read from a follower.
const DEBUGGING_REPLICA: i32 = -2;

pub struct Reader {
    place: Place,
    next_offset: i64,
    pub entries: Vec<Entry>,
}

impl Reader {
    pub fn new(place: Place) -> Self {
        Self { place, next_offset: 0, entries: Vec::new() }
    }

    /// One try at a fetch from the leader.
    pub async fn poll(&mut self, caller: &mut Caller) -> Result<()> {
        let code = |response: &FetchResponse| response.responses[0].partitions[0].error_code;
        match caller.attempt(&self.request(), FETCH_VERSION, code).await {
            Ok(mut response) => self.take(response.responses.remove(0).partitions.remove(0)),
            // A replaced leader lacks the latest offsets. Real clients avoid it by its epoch.
            Err(error) if is_retried(error) || error == ErrorCode::OffsetOutOfRange => Ok(()),
            Err(error) => bail!("a fetch from {} was refused: {error}", self.place),
        }
    }

    /// One fetch from a replica, whatever its role, aborted records too. Returns whether it answered.
    pub async fn poll_replica(&mut self, caller: &mut Caller, node: i32) -> Result<bool> {
        let request = self.request().with_replica_id(DEBUGGING_REPLICA.into());
        let response = caller.ask(node, &request, FETCH_VERSION).await;
        match response.map(|mut response| response.responses.remove(0).partitions.remove(0)) {
            Some(data) if data.error_code == 0 => self.take(data).map(|()| true),
            _ => Ok(false),
        }
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    fn request(&self) -> FetchRequest {
        let partition = FetchPartition::default()
            .with_partition(self.place.partition)
            .with_fetch_offset(self.next_offset)
            .with_partition_max_bytes(256 << 10);
        let topic = FetchTopic::default()
            .with_topic(topic_name(self.place.topic))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default().with_min_bytes(1).with_max_wait_ms(300);
        request.with_isolation_level(1).with_topics(vec![topic])
    }

    /// Drops aborted records the way Kafka's clients do, by the list that comes with the fetch.
    fn take(&mut self, data: PartitionData) -> Result<()> {
        let mut aborts = data.aborted_transactions.unwrap_or_default();
        aborts.sort_by_key(|abort| std::cmp::Reverse(abort.first_offset));
        let mut aborting = BTreeSet::new();
        for batch in batches(&data.records.unwrap_or_default()) {
            let batch = batch?;
            batch.check_crc()?;
            let (place, from) = (self.place, self.next_offset);
            ensure!(batch.next_offset() > from, "{place} went back to before offset {from}");
            while let Some(abort) = aborts.pop_if(|abort| abort.first_offset <= batch.last_offset())
            {
                aborting.insert(abort.producer_id.0);
            }
            if batch.control_type() == Some(ControlType::Abort) {
                aborting.remove(&batch.producer_id());
            }
            if !batch.is_control() && !aborting.contains(&batch.producer_id()) {
                batch.for_each_record(|record| {
                    self.entries.extend((record.offset >= from).then(|| Entry::of(&record)));
                })?;
            }
            self.next_offset = batch.next_offset();
        }
        Ok(())
    }
}
