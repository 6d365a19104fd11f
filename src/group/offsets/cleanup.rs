//! Offsets that have to go or to move: expired ones, those of deleted topics, and those past a loss.

use super::Offset;
use crate::group::membership::{Group, Membership};
use crate::group::records::Change;
use crate::group::turn::Turn;
use crate::metadata::Image;

impl Group {
    /// Deletes offsets that nobody has used for the retention time, and then an empty group.
    pub fn expire_offsets(&mut self, turn: &mut Turn) {
        let (may_expire, empty_since_ms) = match &self.membership {
            // During a rebalance it is not known what the group reads.
            Membership::Classic(group) => {
                (group.is_empty() || group.is_stable(), group.empty_since_ms())
            }
            _ => (true, None),
        };
        let Some(subscribed) = self.subscribed_topics().filter(|_| may_expire) else { return };
        let retention_ms = i64::from(turn.config.offsets_retention_minutes) * 60_000;
        let is_due = |offset: &Offset| {
            // A commit to a group that is already empty gets its full time too.
            let used_at_ms = offset.committed_at_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            offset.expires_at_ms.unwrap_or(used_at_ms.saturating_add(retention_ms)) <= turn.now_ms
        };
        let expired: Vec<_> = (self.offsets.committed())
            .filter(|(topic, _, offset)| is_due(offset) && !subscribed.contains(topic.as_bytes()))
            .filter(|(topic, partition, _)| !self.offsets.is_staged(topic, *partition))
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect();
        for (topic, partition) in expired {
            self.delete_offset(turn, topic, partition);
        }
        if self.offsets.is_empty() && self.is_empty() {
            self.delete_membership(turn);
        }
    }

    /// Deletes offsets of topics that are gone, and lowers those that point past lost records.
    pub fn follow_topics(&mut self, turn: &mut Turn) {
        let image = turn.image;
        self.delete_offsets_where(turn, |topic, offset| {
            image.topic(topic).is_none_or(|topic| offset.topic_id.is_some_and(|id| id != topic.id))
        });
        let changes: Vec<_> = (self.offsets.committed())
            .filter_map(|(topic, partition, offset)| {
                let offset = Some(lowered(image, topic, partition, offset)?);
                Some(Change::Offset { topic: topic.clone(), partition, offset })
            })
            .collect();
        if !changes.is_empty() {
            let (group, count) = (turn.group_id, changes.len());
            tracing::warn!(?group, count, "lowered committed offsets that were past lost records");
        }
        changes.into_iter().for_each(|change| self.write(turn, change));
        // Only its producer can add to a transaction, so these are lowered again by each load.
        for (topic, partition, offset) in self.offsets.staged_mut() {
            if let Some(lowered) = lowered(image, topic, partition, offset) {
                *offset = lowered;
            }
        }
    }

    pub fn delete_offsets_where(
        &mut self,
        turn: &mut Turn,
        doomed: impl Fn(&str, &Offset) -> bool,
    ) {
        let partitions: Vec<_> = (self.offsets.committed().chain(self.offsets.staged()))
            .filter(|(topic, _, offset)| doomed(topic, offset))
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect();
        for (topic, partition) in partitions {
            self.delete_offset(turn, topic, partition);
        }
    }
}

/// Offsets from a loss on are given to new records, which an earlier commit would skip.
fn lowered(image: &Image, topic: &str, partition: i32, offset: &Offset) -> Option<Offset> {
    let loss = image.topic(topic)?.partition(partition)?.lost_from?;
    let skips_records = offset.committed_at_ms < loss.timestamp_ms && offset.offset > loss.offset;
    skips_records.then(|| Offset { offset: loss.offset, leader_epoch: -1, ..offset.clone() })
}
