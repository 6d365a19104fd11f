//! Moving replicas between brokers (KIP-455).
//!
//! While it lasts, a partition has both its old and its new replicas. It finishes with the ISR
//! change that brings in the last new one.

use serde::{Deserialize, Serialize};

use super::partitions::Slot;
use super::placement::invalid_assignment;
use super::{Draft, Election};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::{Nodes, Partition};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reassignment {
    pub topic: String,
    pub partition: i32,
    /// `None` cancels the one in progress.
    pub target: Option<Nodes>,
}

impl Draft {
    pub(super) fn reassign(
        &mut self,
        reassignment: Reassignment,
        allow_factor_change: bool,
    ) -> Result<(), ApiError> {
        let slot = self.named_slot(&reassignment.topic, reassignment.partition)?;
        let Some(target) = reassignment.target else { return self.cancel(&slot) };
        self.check_replicas(&target)?;
        let (from, to) = (slot.partition.target_replicas().len(), target.len());
        if from != to && !allow_factor_change {
            let message = format!("The replication factor would change from {from} to {to}.");
            return Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message));
        }
        self.change(&slot, Election::Needed, |partition| partition.move_to(target));
        Ok(())
    }

    /// Adds a new broker to the partitions of an internal topic that were created while the
    /// cluster was too small for them.
    pub(super) fn widen(&mut self, name: &str, factor: Option<i16>, broker: i32) {
        let factor = factor.map_or(self.default_factor(), |factor| factor as usize);
        let mut index = 0;
        while let Ok(slot) = self.named_slot(name, index) {
            let mut target = slot.partition.target_replicas();
            if target.len() < factor && !target.contains(&broker) {
                // Taking the lead of its share spreads the coordinators too.
                let leads = index as usize % (target.len() + 1) == target.len();
                target.insert(if leads { 0 } else { target.len() }, broker);
                self.change(&slot, Election::Needed, |partition| partition.move_to(target));
            }
            index += 1;
        }
    }

    fn cancel(&mut self, slot: &Slot) -> Result<(), ApiError> {
        let old = &slot.partition;
        if !old.is_reassigning() {
            let message = "The partition is not being reassigned.";
            return Err(ApiError::new(ErrorCode::NoReassignmentInProgress, message));
        }
        let complete = if old.isr.is_empty() { &old.elr } else { &old.isr };
        let only_new = !complete.is_empty() && complete.iter().all(|id| old.adding.contains(id));
        if only_new && !self.allows_unclean_election(&slot.configs) {
            let message =
                "Cancelling would need an unclean election: only new replicas are in sync.";
            return Err(invalid_assignment(message));
        }
        self.change(slot, Election::Needed, |partition| {
            partition.replicas.retain(|id| !old.adding.contains(id));
            partition.adding.clear();
            partition.removing.clear();
        });
        Ok(())
    }
}

impl Partition {
    /// A replica that an earlier target added and this one drops is both adding and removing. It
    /// may be the leader by now, so it stays until the end, and a cancel drops it too.
    fn move_to(&mut self, target: Nodes) {
        self.removing = self.replicas.iter().copied().filter(|id| !target.contains(id)).collect();
        self.adding.extend(target.iter().copied().filter(|id| !self.replicas.contains(id)));
        self.replicas = target;
        self.replicas.extend_from_slice(&self.removing);
    }

    pub(super) fn finish_reassignment(&mut self) {
        if !self.is_reassigning() {
            return;
        }
        let target = self.target_replicas();
        // A smaller factor has no margin for a replica that lags.
        let shrinks = target.len() + self.adding.len() < self.replicas.len();
        let mut awaited = target.iter().filter(|id| shrinks || self.adding.contains(id));
        if awaited.all(|id| self.isr.contains(id)) && target.iter().any(|id| self.isr.contains(id))
        {
            self.replicas = target;
            self.adding.clear();
            self.removing.clear();
        }
    }
}
