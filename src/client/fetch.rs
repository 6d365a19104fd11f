//! Reading records from partitions.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::{Client, Layout, Offsets, Patience, Position, TopicPartition, by_topic, check};
use crate::error::ErrorCode;
use crate::record::{Record, batches};

const PARTITION_MAX_BYTES: i32 = 1 << 20;
const RESPONSE_MAX_BYTES: i32 = 16 << 20;

pub struct Reader<'a> {
    client: &'a Client,
    /// The next offset to read in each partition.
    positions: Offsets,
    /// Where to stop. `None` follows the partitions for ever.
    ends: Option<Offsets>,
    committed: bool,
    /// The most to ask of each leader at a time.
    pub max_bytes: i32,
    layout: Option<Layout>,
    caught_up: bool,
}

/// What a fetch brought of one partition.
pub struct Fetched {
    id: TopicPartition,
    data: PartitionData,
}

impl<'a> Reader<'a> {
    /// With `committed`, records of open and aborted transactions are left out.
    pub fn new(
        client: &'a Client,
        starts: Offsets,
        ends: Option<Offsets>,
        committed: bool,
    ) -> Self {
        Self {
            client,
            positions: starts,
            ends,
            committed,
            max_bytes: RESPONSE_MAX_BYTES,
            layout: None,
            caught_up: false,
        }
    }

    pub fn positions(&self) -> &Offsets {
        &self.positions
    }

    pub fn is_done(&self) -> bool {
        self.ends.is_some() && self.unread().next().is_none()
    }

    fn end(&self, id: &TopicPartition) -> i64 {
        self.ends.as_ref().and_then(|ends| ends.get(id).copied()).unwrap_or(i64::MAX)
    }

    fn unread(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        self.positions
            .iter()
            .map(|(id, &next)| (id, next))
            .filter(|(id, next)| *next < self.end(id))
    }

    /// Also reads those of `partitions` that are new to it, from their start.
    pub fn add(&mut self, partitions: impl Iterator<Item = TopicPartition>) {
        for id in partitions {
            self.positions.entry(id).or_insert_with(|| {
                self.layout = None;
                0
            });
        }
    }

    /// One fetch from each leader. Returns the partitions that have something to [`Self::read`].
    pub async fn poll(&mut self) -> Result<Vec<Fetched>> {
        let mut patience = Patience::new(self.client.timeout);
        let mut fetched = loop {
            match self.fetch().await {
                Ok(fetched) => break fetched,
                Err(error) => patience.bear(error).await?,
            }
        };
        self.caught_up = fetched.is_empty();
        fetched.sort_by(|a, b| a.id.cmp(&b.id));
        self.take_turns(&mut fetched);
        Ok(fetched)
    }

    /// A record counts as read once visited, also when `visit` breaks. The rest is fetched again.
    pub fn read(
        &mut self,
        Fetched { id, data }: &Fetched,
        mut visit: impl FnMut(&TopicPartition, Record<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let end = self.end(id);
        let Some(next) = self.positions.get_mut(id) else { return Ok(()) };
        let outcome = read(data, next, end, |record| visit(id, record));
        outcome.with_context(|| format!("{id} at offset {next}"))
    }

    /// Replies and pages fill up in order, so a fixed one would starve the last partitions. The
    /// turn follows from the positions, since those are all that the console keeps between pages.
    fn take_turns<T>(&self, partitions: &mut [T]) {
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        let progress = self.positions.values().fold(0_u64, |sum, &at| sum.wrapping_add(at as u64));
        let turn = (progress.wrapping_mul(SCATTER) >> 32) as usize;
        partitions.rotate_left(turn.checked_rem(partitions.len()).unwrap_or(0));
    }

    async fn fetch(&mut self) -> Result<Vec<Fetched>> {
        let client = self.client;
        // The layout is kept only after a success, so any error refreshes it.
        let layout = match self.layout.take() {
            Some(layout) => layout,
            None => {
                client.metadata(Some(&TopicPartition::topics(self.positions.keys())), false).await?
            }
        };
        let leaders = layout.by_leader(self.unread().map(|(id, next)| {
            let partition = FetchPartition::default().with_partition(id.partition);
            (id, partition.with_fetch_offset(next).with_partition_max_bytes(PARTITION_MAX_BYTES))
        }))?;
        // A round ends with its slowest fetch, so an idle leader must not hold up a busy one.
        let wait_ms = match leaders.len() {
            0 => {
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                0
            }
            1 => 500,
            _ if self.caught_up => 100,
            _ => 0,
        };
        let calls = leaders.into_iter().map(|(address, mut asked)| {
            self.take_turns(&mut asked);
            let topics = by_topic(asked).map(|(name, partitions)| {
                FetchTopic::default().with_topic(name).with_partitions(partitions)
            });
            let mut topics: Vec<_> = topics.collect();
            self.take_turns(&mut topics);
            let request = FetchRequest::default()
                .with_max_wait_ms(wait_ms)
                .with_min_bytes(1)
                .with_max_bytes(self.max_bytes)
                .with_isolation_level(self.committed.into())
                .with_topics(topics);
            async move {
                let response = client.call(&address, &request, 12).await?;
                anyhow::Ok((client.heed(&address, response.throttle_time_ms), response))
            }
        });
        let responses = try_join_all(Vec::from_iter(calls)).await?;

        let (mut fetched, mut out_of_range, mut throttled) = (Vec::new(), Vec::new(), None);
        for (quota, response) in responses {
            throttled = throttled.or(quota.err());
            check(response.error_code, None)?;
            for topic in response.responses {
                for data in topic.partitions {
                    let id = TopicPartition::new(&topic.topic, data.partition_index);
                    if data.error_code == ErrorCode::OffsetOutOfRange.code() {
                        out_of_range.push(id);
                    } else {
                        check(data.error_code, None).with_context(|| id.to_string())?;
                        fetched.push(Fetched { id, data });
                    }
                }
            }
        }
        for id in out_of_range {
            self.move_into_range(id).await?;
        }
        self.layout = Some(layout);
        fetched.retain(|Fetched { data, .. }| data.records.as_ref().is_some_and(|r| !r.is_empty()));
        match throttled {
            Some(throttled) if fetched.is_empty() => Err(throttled.into()),
            _ => Ok(fetched),
        }
    }

    /// Retention has passed the reader, or the log was cut below it.
    async fn move_into_range(&mut self, id: TopicPartition) -> Result<()> {
        let Some(&next) = self.positions.get(&id) else { return Ok(()) };
        let nearest = self.client.offsets(&[id], Position::Offset(next), false).await?;
        for (id, offset) in nearest {
            if let Some(ends) = self.ends.as_mut().filter(|_| offset < next) {
                ends.insert(id.clone(), offset);
            }
            self.positions.insert(id, offset);
        }
        Ok(())
    }
}

/// Visits the records from `next` up to `end`, leaving out markers and aborted transactions.
fn read(
    data: &PartitionData,
    next: &mut i64,
    end: i64,
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<()> {
    let mut aborted: Vec<_> = data.aborted_transactions.iter().flatten().collect();
    aborted.sort_by_key(|transaction| -transaction.first_offset);
    let mut aborting = BTreeSet::new();
    for batch in batches(data.records.as_deref().unwrap_or_default()) {
        let batch = batch?;
        batch.check_crc()?;
        while let Some(begun) = aborted.pop_if(|txn| txn.first_offset <= batch.last_offset()) {
            aborting.insert(begun.producer_id.0);
        }
        if batch.is_control() {
            aborting.remove(&batch.producer_id());
        } else if !(batch.is_transactional() && aborting.contains(&batch.producer_id())) {
            let stopped = batch.find_record(|record| {
                if !(*next..end).contains(&record.offset) {
                    return None;
                }
                *next = record.offset + 1;
                visit(record).break_value()
            })?;
            if stopped.is_some() {
                return Ok(());
            }
        }
        *next = batch.next_offset().min(end).max(*next);
    }
    Ok(())
}
