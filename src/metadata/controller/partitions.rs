//! The one path by which a partition changes, which keeps its invariants.
//!
//! A decision edits the replicas or the ISR. [`Draft::change`] then finishes any reassignment
//! that it can, tracks the eligible leader replicas (KIP-966), finds a leader and bumps the epochs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Draft, no_such_topic};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::{Configs, Nodes, Partition};
use crate::metadata::records::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// Keep the leader if it can go on, and otherwise take any replica that is complete.
    Needed,
    /// Take the first replica if it is complete.
    Preferred,
    /// Take an incomplete replica if no complete one is left.
    Unclean,
}

/// A partition as it stands, and what deciding about it takes. It does not hold on to the topic,
/// whose partitions would then be copied for each change.
pub(super) struct Slot {
    pub topic_id: Uuid,
    pub index: i32,
    pub configs: Arc<Configs>,
    pub partition: Arc<Partition>,
}

impl Draft {
    pub(super) fn slot(&self, topic_id: Uuid, index: i32) -> Result<Slot, ErrorCode> {
        let topic = self.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?;
        let partition = usize::try_from(index).ok().and_then(|index| topic.partitions.get(index));
        let partition = partition.ok_or(ErrorCode::UnknownTopicOrPartition)?.clone();
        Ok(Slot { topic_id, index, configs: topic.configs.clone(), partition })
    }

    pub(super) fn named_slot(&self, name: &str, index: i32) -> Result<Slot, ApiError> {
        let topic = self.image.topic(name).ok_or_else(|| no_such_topic(name))?;
        self.slot(topic.id, index).map_err(|code| {
            ApiError::new(code, format!("Topic {name:?} has no partition {index}."))
        })
    }

    pub(super) fn slots(&self, wanted: impl Fn(&Partition) -> bool) -> Vec<Slot> {
        let mut slots = Vec::new();
        for topic in self.image.topics() {
            let partitions =
                (0..).zip(&topic.partitions).filter(|(_, partition)| wanted(partition));
            slots.extend(partitions.map(|(index, partition)| Slot {
                topic_id: topic.id,
                index,
                configs: topic.configs.clone(),
                partition: partition.clone(),
            }));
        }
        slots
    }

    /// Returns whether the partition changed. An `edit` may bump either epoch to force that.
    pub(super) fn change(
        &mut self,
        slot: &Slot,
        election: Election,
        edit: impl FnOnce(&mut Partition),
    ) -> bool {
        let old = &*slot.partition;
        let mut new = old.clone();
        edit(&mut new);
        new.finish_reassignment();
        new.isr.retain(|id| new.replicas.contains(id));
        new.elr.retain(|id| new.replicas.contains(id));
        new.failed.retain(|id| new.replicas.contains(id) && !new.isr.contains(id));

        let min_isr = self.min_isr(&slot.configs, &new);
        new.prune_elr(min_isr);
        self.find_leader(&mut new, election, &slot.configs);
        new.prune_elr(min_isr);

        if new == *old {
            return false;
        }
        // A removed replica must not go on fetching under the epoch that it knows.
        let shrank = old.replicas.iter().any(|id| !new.replicas.contains(id));
        if new.leader != old.leader || shrank {
            new.leader_epoch = old.leader_epoch + 1;
        }
        new.partition_epoch = old.partition_epoch + 1;
        let Slot { topic_id, index, .. } = *slot;
        self.push(Record::Partition { topic_id, index, partition: Arc::new(new) });
        true
    }

    fn find_leader(&self, partition: &mut Partition, election: Election, configs: &Configs) {
        let Partition { replicas, isr, elr, failed, .. } = &*partition;
        let able =
            |id: &i32| replicas.contains(id) && self.image.is_active(*id) && !failed.contains(id);
        let complete = |id: &i32| able(id) && if isr.is_empty() { elr } else { isr }.contains(id);
        let last = partition.leader.or(partition.last_leader);
        let preferred = replicas.first().copied().filter(|_| election == Election::Preferred);
        let mut candidates = preferred.into_iter().chain(partition.leader).chain(replicas.clone());

        if let Some(leader) = candidates.find(complete) {
            if partition.isr.is_empty() {
                partition.isr.push(leader);
            }
            (partition.leader, partition.last_leader) = (Some(leader), None);
            return;
        }
        // When every complete replica has crashed with syncs off, the last leader has the most.
        let fallback =
            last.filter(|id| able(id) && isr.is_empty() && elr.is_empty()).or_else(|| {
                let allowed =
                    election == Election::Unclean || self.allows_unclean_election(configs);
                replicas.iter().copied().find(|id| allowed && able(id))
            });
        partition.leader = fallback;
        partition.last_leader = last.filter(|_| fallback.is_none());
        if let Some(leader) = fallback {
            partition.isr = Nodes::from_slice(&[leader]);
            partition.elr.clear();
        }
    }
}

impl Partition {
    /// Takes a replica out of the ISR. It stays eligible for as long as the ISR is too small for
    /// the high watermark to move past what it holds.
    pub(super) fn leave_isr(&mut self, id: i32) {
        if self.isr.contains(&id) {
            self.isr.retain(|member| *member != id);
            self.elr.push(id);
        }
    }

    /// Stops counting a replica as complete.
    pub(super) fn distrust(&mut self, id: i32) {
        self.isr.retain(|member| *member != id);
        self.elr.retain(|member| *member != id);
    }

    fn prune_elr(&mut self, min_isr: usize) {
        let frozen = self.isr.len() < min_isr;
        self.elr.retain(|id| frozen && !self.isr.contains(id));
    }
}
