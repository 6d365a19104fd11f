//! Leader elections that no failure forces: those an operator asks for, and rebalancing.

use super::{Draft, Election};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::Partition;

impl Draft {
    pub(super) fn elect(
        &mut self,
        election: Election,
        topic: &str,
        index: i32,
    ) -> Result<(), ApiError> {
        let slot = self.named_slot(topic, index)?;
        if !slot.partition.needs(election) {
            let message = "The partition has the leader that this election would give it.";
            return Err(ApiError::new(ErrorCode::ElectionNotNeeded, message));
        }
        if self.change(&slot, election, |_| {}) {
            Ok(())
        } else if election == Election::Preferred {
            let message = "The preferred replica is down or not in sync.";
            Err(ApiError::new(ErrorCode::PreferredLeaderNotAvailable, message))
        } else {
            Err(ApiError::new(ErrorCode::EligibleLeadersNotAvailable, "Every replica is down."))
        }
    }

    pub(super) fn rebalance(&mut self) {
        for slot in self.slots(|partition| partition.needs(Election::Preferred)) {
            self.change(&slot, Election::Preferred, |_| {});
        }
    }
}

impl Partition {
    /// Whether this kind of election could improve on the current leader.
    pub fn needs(&self, election: Election) -> bool {
        match election {
            Election::Preferred => self.leader != self.replicas.first().copied(),
            Election::Needed | Election::Unclean => self.leader.is_none(),
        }
    }
}
