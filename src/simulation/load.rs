//! The writers, committers and consumers that run while the faults do.

use std::cell::{Cell, RefCell, RefMut};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    InitProducerIdRequest, OffsetCommitRequest, ProduceRequest, ProduceResponse,
};

use super::caller::{Caller, is_retried, text, topic_name};
use super::cluster;
use super::history::{COMPACTED, Entry, History, PLAIN, Place};
use super::network::SimulatedNetwork;
use super::reader::Reader;
use crate::host::{Host, MemoryDisk};
use crate::record::BatchBuilder;
use crate::wire::Dialer;

/// Past the size at which a batch skips the journal.
const LARGE_VALUE_LEN: usize = 70 << 10;

/// Opens the keys of records that may be lost or doubled.
pub const LOOSE: &str = "loose";

pub struct Load {
    pub host: Host,
    pub dialer: Dialer,
    /// Each client then sees its request through, and ends.
    pub stopping: Cell<bool>,
    pub history: RefCell<History>,
}

impl Load {
    pub fn new(seed: u64) -> Self {
        let host = cluster::host(MemoryDisk::new(0), SimulatedNetwork::default(), seed << 16);
        let dialer = Dialer::new(host.clone(), None);
        Self { host, dialer, stopping: Cell::new(false), history: RefCell::default() }
    }

    pub fn caller(&self) -> Caller {
        Caller::new(&self.dialer)
    }

    pub fn random(&self, below: u64) -> u64 {
        self.host.random() % below
    }

    /// Waits a random while, and returns whether to go on.
    pub async fn pace(&self, max_ms: u64) -> bool {
        tokio::time::sleep(Duration::from_millis(self.random(max_ms))).await;
        !self.stopping.get()
    }

    pub fn note(&self) -> RefMut<'_, History> {
        let mut history = self.history.borrow_mut();
        history.times.push(turmoil::elapsed());
        history
    }

    pub fn batch(&self, mut batch: BatchBuilder, entries: &[Entry], value_len: usize) -> Bytes {
        for entry in entries {
            let value = entry.number.map(|number| {
                let mut value = vec![0; value_len];
                value[..8].copy_from_slice(&number.to_be_bytes());
                value
            });
            batch.push(self.host.now_ms(), Some(entry.key.as_bytes()), value.as_deref());
        }
        batch.finish()
    }

    /// An idempotent producer with `acks=all`, which repeats each batch until it is acknowledged.
    pub async fn write(&self, name: &str, place: Place) -> Result<()> {
        let mut caller = self.caller();
        let init = InitProducerIdRequest::default().with_transactional_id(None);
        let producer_id = caller.insist(&init, 5, |reply| reply.error_code).await?.producer_id.0;
        let mut sent = 0;
        while self.pace(200).await {
            let numbers = sent..sent + 1 + self.random(3);
            let mut entries: Vec<_> = numbers.map(|n| self.entry(name, place, n)).collect();
            let large = place != COMPACTED && entries.len() == 1 && self.random(6) == 0;
            let batch = BatchBuilder::new().producer(producer_id, 0, sent as i32);
            let batch = self.batch(batch, &entries, if large { LARGE_VALUE_LEN } else { 100 });
            let reply = caller.insist(&produce(place, -1, batch), 11, produce_code).await?;
            for (entry, offset) in entries.iter_mut().zip(base_offset(&reply)..) {
                entry.offset = offset;
            }
            sent += entries.len() as u64;
            self.note().acknowledged.entry(place).or_default().extend(entries);
        }
        Ok(())
    }

    fn entry(&self, writer: &str, place: Place, number: u64) -> Entry {
        if place == COMPACTED {
            let number = (self.random(5) > 0).then_some(number);
            return Entry { offset: -1, key: self.random(12).to_string(), number };
        }
        Entry { offset: -1, key: writer.into(), number: Some(number) }
    }

    /// Sends each record once with `acks=1`. A leader that is cut off takes them, and so grows a
    /// tail that it has to give up later. Strays may land late, so each record has its own key.
    pub async fn write_loosely(&self, place: Place) -> Result<()> {
        let mut caller = self.caller();
        let mut number = 0;
        while self.pace(200).await {
            number += 1;
            let entry =
                Entry { offset: -1, key: format!("{LOOSE}-{number}"), number: Some(number) };
            // After a batch of this size, the next skips the journal.
            let len = if self.random(8) == 0 { LARGE_VALUE_LEN / 2 } else { 100 };
            let request = produce(place, 1, self.batch(BatchBuilder::new(), &[entry], len));
            match caller.attempt(&request, 11, produce_code).await {
                Err(error) if !is_retried(error) => bail!("a write was refused: {error}"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the offset after one more record, which follows all that was acknowledged.
    pub async fn write_last(&self, caller: &mut Caller, place: Place) -> Result<i64> {
        let entry = Entry { offset: -1, key: LOOSE.into(), number: Some(0) };
        let request = produce(place, -1, self.batch(BatchBuilder::new(), &[entry], 100));
        Ok(base_offset(&caller.insist(&request, 11, produce_code).await?) + 1)
    }

    /// Commits growing numbers. They go in the metadata, which no recovery may lower.
    pub async fn commit(&self) -> Result<()> {
        let mut caller = self.caller();
        let (mut group, mut number) = (0, 0);
        while self.pace(200).await {
            number += 1;
            let name = format!("group-{group}");
            let request = commit_request(&name, number);
            caller.insist(&request, 8, |reply| reply.topics[0].partitions[0].error_code).await?;
            self.note().commits.insert(name, number);
            // A stray could rightly overwrite a later commit. And a group that is left alone
            // shows a loss that the next commit would cover up.
            if std::mem::take(&mut caller.left_a_stray) || self.random(4) == 0 {
                group += 1;
            }
        }
        Ok(())
    }

    pub async fn consume(&self, place: Place) -> Result<()> {
        let (mut caller, mut reader) = (self.caller(), Reader::new(place));
        while self.pace(200).await {
            reader.poll(&mut caller).await?;
        }
        self.note().consumed.insert(place, reader.entries);
        Ok(())
    }
}

pub fn commit_request(group: &str, number: u64) -> OffsetCommitRequest {
    let partition =
        OffsetCommitRequestPartition::default().with_committed_metadata(Some(text(number)));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic_name(PLAIN[0].topic))
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group).into()).with_topics(vec![topic])
}

pub fn produce(place: Place, acks: i16, batch: Bytes) -> ProduceRequest {
    let partition =
        PartitionProduceData::default().with_index(place.partition).with_records(Some(batch));
    let topic = TopicProduceData::default()
        .with_name(topic_name(place.topic))
        .with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(1000).with_topic_data(vec![topic])
}

pub fn produce_code(reply: &ProduceResponse) -> i16 {
    reply.responses[0].partition_responses[0].error_code
}

fn base_offset(reply: &ProduceResponse) -> i64 {
    reply.responses[0].partition_responses[0].base_offset
}
