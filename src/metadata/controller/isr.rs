//! ISR changes that brokers ask for (KIP-497, 841, 903).

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Draft, Election, Process};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::Nodes;

/// A leader's proposal, valid only for the epochs that it saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub topic_id: Uuid,
    pub partition: i32,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    /// Each member with the broker epoch under which it fetched.
    pub isr: Vec<(i32, i64)>,
}

impl Draft {
    pub(super) fn alter_isr(&mut self, sender: i32, change: IsrChange) -> Result<(), ApiError> {
        let slot = self.slot(change.topic_id, change.partition)?;
        let old = &slot.partition;
        if change.leader_epoch != old.leader_epoch {
            return Err(ErrorCode::FencedLeaderEpoch.into());
        }
        if change.partition_epoch != old.partition_epoch {
            return Err(ErrorCode::InvalidUpdateVersion.into());
        }
        let proposed = |id: &i32| change.isr.iter().any(|member| member.0 == *id);
        let isr: Nodes = old.replicas.iter().copied().filter(proposed).collect();
        if old.leader != Some(sender) || !isr.contains(&sender) || isr.len() != change.isr.len() {
            return Err(ErrorCode::InvalidRequest.into());
        }
        // What an earlier run of a broker had fetched may be gone with its disk.
        let current = |&(id, epoch): &(i32, i64)| {
            self.image.is_active(id)
                && self.image.brokers.get(&id).is_some_and(|b| b.epoch == epoch)
        };
        if !change.isr.iter().all(|member| old.isr.contains(&member.0) || current(member)) {
            return Err(ErrorCode::IneligibleReplica.into());
        }
        self.change(&slot, Election::Needed, |partition| {
            old.isr.iter().filter(|id| !isr.contains(id)).for_each(|&id| partition.leave_isr(id));
            partition.isr = isr;
            // Also when nothing else changes: a leader cancels a proposal in doubt this way.
            partition.partition_epoch += 1;
        });
        Ok(())
    }

    /// Takes replicas whose logs have failed out of service.
    pub(super) fn resign(
        &mut self,
        process: Process,
        partitions: &[(Uuid, i32)],
    ) -> Result<(), ApiError> {
        self.registered(process)?;
        for &(topic_id, index) in partitions {
            let Ok(slot) = self.slot(topic_id, index) else { continue };
            self.change(&slot, Election::Needed, |partition| {
                partition.leave_isr(process.id);
                if !partition.failed.contains(&process.id) {
                    partition.failed.push(process.id);
                }
            });
        }
        Ok(())
    }
}
