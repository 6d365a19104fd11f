//! Committing, fetching and deleting a group's offsets.

mod cleanup;
mod store;

use std::sync::Arc;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::protocol::StrBytes;

pub use self::store::{Offset, Offsets};
use super::membership::{Group, Membership};
use super::records::Change;
use super::turn::{Turn, keep};
use crate::error::ErrorCode;
use crate::metadata::Topic;

pub struct Committer<'a> {
    pub member_id: &'a StrBytes,
    pub instance_id: Option<&'a StrBytes>,
    /// The generation or the member epoch; negative from outside the group.
    pub epoch: i32,
    /// The producer's id and epoch, for a commit that is part of a transaction.
    pub producer: Option<(i64, i16)>,
    /// Whether the request's version has the error codes of KIP-848.
    pub knows_member_epochs: bool,
    pub retention_ms: Option<i64>,
}

pub struct NewOffset<'a> {
    pub topic: &'a Topic,
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: &'a str,
}

impl Committer<'_> {
    pub fn producer_id(&self) -> Option<i64> {
        self.producer.map(|(id, _)| id)
    }

    /// Producers from before KIP-447 do not say which member they commit for.
    pub fn is_anonymous(&self) -> bool {
        self.epoch < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}

/// A partition without an offset, as OffsetFetch lists it.
pub fn no_offset(partition: i32, error: Option<ErrorCode>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(partition)
        .with_committed_offset(-1)
        .with_error_code(error.map_or(0, |error| error.code()))
}

impl Group {
    pub fn commit(
        &mut self,
        turn: &mut Turn,
        by: &Committer,
        offsets: &[NewOffset],
    ) -> Result<(), ErrorCode> {
        match &mut self.membership {
            Membership::Classic(group) => group.admit_commit(turn, by)?,
            Membership::Consumer(group) => group.admit_commit(by, offsets)?,
            Membership::None if by.epoch < 0 => {}
            Membership::None if by.knows_member_epochs => return Err(ErrorCode::GroupIdNotFound),
            Membership::None => return Err(ErrorCode::IllegalGeneration),
        }
        // The shard's image is never older than the request's. A topic that is missing from it
        // has been deleted since, and the commit counts as made just before that.
        for new in offsets.iter().filter(|new| turn.image.topic_by_id(new.topic.id).is_some()) {
            let offset = Offset {
                offset: new.offset,
                leader_epoch: new.leader_epoch,
                metadata: keep(new.metadata),
                committed_at_ms: turn.now_ms,
                expires_at_ms: by.retention_ms.map(|ms| turn.now_ms.saturating_add(ms)),
                topic_id: Some(new.topic.id),
            };
            let (topic, partition) = (new.topic.name.clone(), new.partition);
            let change = Change::Offset { topic, partition, offset: Some(offset) };
            turn.record(&change);
            self.apply(change, by.producer_id());
        }
        Ok(())
    }

    /// Without topics in the request, all committed offsets.
    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        if let Membership::Consumer(group) = &self.membership {
            group.admit_fetch(request.member_id.as_ref(), request.member_epoch)?;
        }
        let entry = |topic: &str, partition, offset: Option<&Offset>| match offset {
            _ if require_stable && self.offsets.is_staged(topic, partition) => {
                no_offset(partition, Some(ErrorCode::UnstableOffsetCommit))
            }
            None => no_offset(partition, None),
            Some(offset) => no_offset(partition, None)
                .with_committed_offset(offset.offset)
                .with_committed_leader_epoch(offset.leader_epoch)
                .with_metadata(Some(offset.metadata.clone())),
        };

        let Some(asked) = &request.topics else {
            let committed: Vec<_> = self.offsets.committed().collect();
            let topics = committed.chunk_by(|a, b| a.0 == b.0).map(|offsets| {
                let partitions =
                    offsets.iter().map(|&(topic, i, offset)| entry(topic, i, Some(offset)));
                OffsetFetchResponseTopics::default()
                    .with_name(keep(offsets[0].0).into())
                    .with_partitions(partitions.collect())
            });
            return Ok(topics.collect());
        };
        let topics = asked.iter().map(|topic| {
            let partitions = topic
                .partition_indexes
                .iter()
                .map(|&index| entry(&topic.name, index, self.offsets.get(&topic.name, index)));
            OffsetFetchResponseTopics::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        });
        Ok(topics.collect())
    }

    /// Deletes the offsets of topics that the group does not read, and says so for each.
    pub fn delete_offsets(
        &mut self,
        turn: &mut Turn,
        partitions: &[(&Topic, i32)],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        match &self.membership {
            Membership::None => return Err(ErrorCode::GroupIdNotFound),
            Membership::Classic(group) if !group.is_empty() && !group.has_consumers() => {
                return Err(ErrorCode::NonEmptyGroup);
            }
            _ => {}
        }
        let subscribed = self.subscribed_topics();
        let outcomes = partitions.iter().map(|&(topic, partition)| {
            if subscribed.as_ref().is_none_or(|topics| topics.contains(topic.name.as_bytes())) {
                return Err(ErrorCode::GroupSubscribedToTopic);
            }
            self.delete_offset(turn, topic.name.clone(), partition);
            Ok(())
        });
        Ok(outcomes.collect())
    }

    /// Also takes the partition out of open transactions.
    fn delete_offset(&mut self, turn: &mut Turn, topic: Arc<str>, partition: i32) {
        if self.offsets.get(&topic, partition).is_some()
            || self.offsets.is_staged(&topic, partition)
        {
            self.write(turn, Change::Offset { topic, partition, offset: None });
        }
    }
}
