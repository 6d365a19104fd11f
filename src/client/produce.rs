//! An idempotent producer for one topic: a retry never writes a record twice.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::try_join_all;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::{Client, Layout, Patience, TopicPartition, by_topic, check};
use crate::record::{BatchBuilder, Compression, sequence_after};

const PENDING_MAX_BYTES: usize = 512 << 10;
/// For a user who may not read the topic's settings. It is the batch size of Java's producer.
const CAUTIOUS_BYTES: usize = 16 << 10;

/// Room for a record's offset and time, and for the length of each field.
const RECORD_OVERHEAD: usize = 24;
const FIELD_OVERHEAD: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct NewRecord {
    /// `None` chooses by the key, as Java's producer does.
    pub partition: Option<i32>,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

pub struct Producer<'a> {
    client: &'a Client,
    topic: [String; 1],
    layout: Layout,
    compression: Compression,
    id: (i64, i16),
    /// The next sequence number of each partition.
    sequences: Vec<i32>,
    pending: BTreeMap<i32, BatchBuilder>,
    pending_bytes: usize,
    /// Asked for once a second record is queued.
    room: Option<usize>,
    /// Records without a key go to one partition until the next flush.
    turn: u32,
    acknowledged: u64,
}

impl<'a> Producer<'a> {
    /// Creates the topic if it is missing and the broker allows that.
    pub async fn new(
        client: &'a Client,
        topic: &str,
        compression: Compression,
        turn: u32,
    ) -> Result<Self> {
        let topic = [topic.to_owned()];
        let layout = client.find_or_create(&topic).await?;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let id = client.retry(|| async {
            let response = client.call_any(&request, 4).await?;
            check(response.error_code, None)?;
            Ok((response.producer_id.0, response.producer_epoch))
        });
        let id = id.await?;
        let sequences = vec![0; layout.partitions().count()];
        anyhow::ensure!(!sequences.is_empty(), "the topic has no partitions");
        let pending = BTreeMap::new();
        Ok(Self {
            client,
            topic,
            layout,
            compression,
            id,
            sequences,
            pending,
            pending_bytes: 0,
            room: None,
            turn,
            acknowledged: 0,
        })
    }

    /// How many records the brokers have acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Queues a record, after flushing if there is no room for it.
    pub async fn send(&mut self, record: &NewRecord) -> Result<()> {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let fields = record
            .headers
            .iter()
            .flat_map(|(name, value)| [Some(name.as_bytes()), value.as_deref()]);
        let sizes =
            fields.chain([key, value]).map(|field| FIELD_OVERHEAD + field.map_or(0, <[u8]>::len));
        let size = RECORD_OVERHEAD + sizes.sum::<usize>();
        if self.pending_bytes > 0 && self.pending_bytes + size > self.room().await {
            self.flush().await?;
        }
        let spread = key.map_or(self.turn, |key| murmur2(key) & 0x7fff_ffff);
        let partition = record.partition.unwrap_or((spread % self.sequences.len() as u32) as i32);
        let &sequence = self.sequences.get(partition as usize).with_context(|| {
            format!("the topic {:?} has no partition {partition}", self.topic[0])
        })?;
        let batch = self.pending.entry(partition).or_insert_with(|| {
            BatchBuilder::new()
                .producer(self.id.0, self.id.1, sequence)
                .compression(self.compression, None)
        });
        batch.push_with_headers(record.timestamp, key, value, &record.headers);
        self.pending_bytes += size;
        Ok(())
    }

    /// Half of the topic's limit, which leaves enough for a batch's header and for any codec.
    async fn room(&mut self) -> usize {
        if let Some(room) = self.room {
            return room;
        }
        let configs = self.client.topic_configs(&self.topic[0], true).await.unwrap_or_default();
        let limit = configs.get("max.message.bytes").and_then(|bytes| bytes.parse::<usize>().ok());
        *self.room.insert(limit.map_or(CAUTIOUS_BYTES, |limit| PENDING_MAX_BYTES.min(limit / 2)))
    }

    /// Returns once every in-sync replica has what was queued.
    pub async fn flush(&mut self) -> Result<()> {
        let mut unsent = BTreeMap::new();
        for (partition, batch) in std::mem::take(&mut self.pending) {
            let sequence = &mut self.sequences[partition as usize];
            *sequence = sequence_after(*sequence, batch.record_count());
            let id = TopicPartition::new(&self.topic[0], partition);
            unsent.insert(id, (batch.record_count(), batch.finish()));
        }
        self.pending_bytes = 0;
        self.turn = self.turn.wrapping_add(1);
        let mut patience = Patience::new(self.client.timeout);
        while let Err(error) = self.deliver(&mut unsent).await {
            patience.bear(error).await?;
            self.layout = self.client.layout(&self.topic).await?;
        }
        Ok(())
    }

    /// Sends each batch once, and removes those that were acknowledged.
    async fn deliver(&mut self, unsent: &mut BTreeMap<TopicPartition, (i32, Bytes)>) -> Result<()> {
        let client = self.client;
        let data = unsent.iter().map(|(id, (_, batch))| {
            (
                id,
                PartitionProduceData::default()
                    .with_index(id.partition)
                    .with_records(Some(batch.clone())),
            )
        });
        let calls = self.layout.by_leader(data)?.into_iter().map(|(address, data)| {
            let topics = by_topic(data).map(|(name, data)| {
                TopicProduceData::default().with_name(name).with_partition_data(data)
            });
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(client.broker_timeout_ms())
                .with_topic_data(topics.collect());
            async move {
                client.check_produce_quota(&address).await?;
                let response = client.call(&address, &request, 11).await?;
                _ = client.heed(&address, response.throttle_time_ms);
                anyhow::Ok(response)
            }
        });
        let mut outcome = Ok(());
        for topic in try_join_all(calls).await?.into_iter().flat_map(|response| response.responses)
        {
            for answer in topic.partition_responses {
                let id = TopicPartition::new(&topic.name, answer.index);
                match check(answer.error_code, answer.error_message.as_ref()) {
                    Ok(()) => {
                        self.acknowledged += unsent.remove(&id).map_or(0, |(count, _)| count as u64)
                    }
                    Err(error) => outcome = Err(error).context(id),
                }
            }
        }
        anyhow::ensure!(
            outcome.is_err() || unsent.is_empty(),
            "the broker's reply leaves out a partition"
        );
        outcome
    }
}

/// MurmurHash2 with the seed of Java's producer, so that a key lands where Java would put it.
fn murmur2(data: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = data.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ data.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}
