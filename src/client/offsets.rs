//! Places in a partition, and the offsets that they stand for.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest};

use super::{Client, TopicPartition, by_topic, check};

pub type Offsets = BTreeMap<TopicPartition, i64>;

pub(super) const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    /// This offset, or the nearest that the partition has.
    Offset(i64),
    /// This many offsets before the end.
    BeforeEnd(i64),
    /// The first record at or after this time in milliseconds, or else the end.
    Time(i64),
}

impl Client {
    /// With `committed`, a partition ends where its first open transaction starts.
    pub async fn offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
        committed: bool,
    ) -> Result<Offsets> {
        let at =
            |timestamp| self.retry(move || self.list_offsets(partitions, timestamp, committed));
        let mut offsets = at(if position == Position::Start { EARLIEST } else { LATEST }).await?;
        let others = match position {
            Position::Start | Position::End => return Ok(offsets),
            Position::Offset(_) | Position::BeforeEnd(_) => at(EARLIEST).await?,
            Position::Time(time) => at(time.max(0)).await?,
        };
        for (id, end) in &mut offsets {
            let Some(&other) = others.get(id).filter(|offset| **offset >= 0) else { continue };
            *end = match position {
                Position::Offset(offset) => offset.min(*end).max(other),
                Position::BeforeEnd(count) => end.saturating_sub(count).max(other),
                _ => other,
            };
        }
        Ok(offsets)
    }

    async fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        timestamp: i64,
        committed: bool,
    ) -> Result<Offsets> {
        let layout = self.metadata(Some(&TopicPartition::topics(partitions)), false).await?;
        let leaders = layout.leaders_of(partitions)?;
        let calls = (leaders.iter())
            .map(|(address, led)| self.list_offsets_on(address, led, timestamp, committed));
        try_join_all(calls).await?.into_iter().flatten().collect()
    }

    /// Asks one leader once. Each partition succeeds or fails alone.
    pub(super) async fn list_offsets_on(
        &self,
        address: &str,
        partitions: &[TopicPartition],
        timestamp: i64,
        committed: bool,
    ) -> Result<Vec<Result<(TopicPartition, i64)>>> {
        let asked = partitions.iter().map(|id| {
            let partition = ListOffsetsPartition::default().with_partition_index(id.partition);
            (id, partition.with_timestamp(timestamp))
        });
        let topics = by_topic(asked).map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(committed.into())
            .with_topics(topics.collect());
        let mut offsets = Vec::new();
        for topic in self.call(address, &request, 7).await?.topics {
            offsets.extend(topic.partitions.into_iter().map(|answer| {
                let id = TopicPartition::new(&topic.name, answer.partition_index);
                check(answer.error_code, None).with_context(|| id.to_string())?;
                Ok((id, answer.offset))
            }));
        }
        Ok(offsets)
    }
}
