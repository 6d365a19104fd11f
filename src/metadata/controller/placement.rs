//! Which brokers get the replicas of new partitions.

use std::collections::BTreeMap;
use std::ops::Range;

use uuid::Uuid;

use super::Draft;
use crate::config::default_replication_factor;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::{Broker, Nodes};

impl Draft {
    /// Counts brokers that are down or still starting, so that the factor does not depend on when
    /// a topic happens to be created.
    pub(super) fn default_factor(&self) -> usize {
        default_replication_factor(self.image.brokers.len() + self.unregistered().count())
    }

    /// Leaders go round the live brokers from a point that the topic's id picks. Followers take
    /// racks not yet used first, and shift with each round, so that a dead broker's leaderships
    /// spread over all the others.
    pub(super) fn place(
        &self,
        topic_id: Uuid,
        partitions: Range<usize>,
        factor: usize,
    ) -> Result<Vec<Nodes>, ApiError> {
        let (live, down): (Vec<_>, Vec<_>) =
            self.image.brokers.values().partition(|broker| self.image.is_active(broker.id));
        let live = alternate_racks(live);
        let spare: Vec<i32> =
            down.iter().map(|broker| broker.id).chain(self.unregistered()).collect();
        let known = live.len() + spare.len();
        if factor > known || live.is_empty() {
            let cause = match live.len() {
                0 => "no broker is running".to_owned(),
                _ => format!("only {known} broker(s) are registered"),
            };
            let message = format!("A replication factor of {factor} cannot be reached: {cause}.");
            return Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message));
        }

        let start = usize::from(topic_id.as_u128() as u16);
        let place = |index: usize| {
            let (round, first) = ((start + index) / live.len(), (start + index) % live.len());
            let others = live.len() - 1;
            let mut candidates: Vec<&Broker> = (0..others)
                .map(|n| live[(first + 1 + (round + n) % others) % live.len()])
                .collect();
            let mut chosen = vec![live[first]];
            while chosen.len() < factor {
                let sharing =
                    |n: &usize| chosen.iter().filter(|b| b.rack == candidates[*n].rack).count();
                let Some(best) = (0..candidates.len()).min_by_key(sharing) else { break };
                chosen.push(candidates.remove(best));
            }
            let spare = spare.iter().copied().cycle().skip(index % spare.len().max(1));
            chosen.iter().map(|broker| broker.id).chain(spare).take(factor).collect()
        };
        Ok(partitions.map(place).collect())
    }

    /// Checks replicas that a user has chosen.
    pub(super) fn check_replicas(&self, replicas: &[i32]) -> Result<(), ApiError> {
        if replicas.is_empty() {
            return Err(invalid_assignment("The assignment has a partition without replicas."));
        }
        for (position, id) in replicas.iter().enumerate() {
            let fault = if !self.image.brokers.contains_key(id) {
                "which is not registered"
            } else if replicas[..position].contains(id) {
                "more than once"
            } else {
                continue;
            };
            return Err(invalid_assignment(format!("The assignment names broker {id}, {fault}.")));
        }
        Ok(())
    }

    fn unregistered(&self) -> impl Iterator<Item = i32> {
        self.facts.combined_nodes.keys().copied().filter(|id| !self.image.brokers.contains_key(id))
    }
}

pub(super) fn invalid_assignment(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::InvalidReplicaAssignment, message)
}

/// The first broker of each rack, then the second of each, and so on.
fn alternate_racks(mut brokers: Vec<&Broker>) -> Vec<&Broker> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut rounds = BTreeMap::new();
    for broker in &brokers {
        let count = seen.entry(&broker.rack).or_default();
        rounds.insert(broker.id, *count);
        *count += 1;
    }
    brokers.sort_by_key(|broker| (rounds[&broker.id], &broker.rack));
    brokers
}
