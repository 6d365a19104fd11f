//! One step of a member towards its target.
//!
//! A member first gives up what it should not have, at its old epoch. Only then does it move to
//! the target's epoch, and it gets each new partition once the former owner has let go.

use kafka_protocol::protocol::StrBytes;

use super::ConsumerGroup;
use super::member::*;
use crate::group::records::ConsumerChange;
use crate::group::turn::Turn;

impl ConsumerGroup {
    /// `owned` is what the member says it has, if it said. Returns the assignment that was
    /// replaced, if any.
    pub(super) fn reconcile(
        &mut self,
        turn: &mut Turn,
        id: &StrBytes,
        owned: Option<&Partitions>,
        resubscribed: bool,
    ) -> Option<Assignment> {
        let Member { profile, assignment: current, .. } = self.members.get(id)?;
        let still_owns = |partitions: &Held| {
            partitions.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        // The target may be older than the subscription.
        let matched = self.matched(profile);
        let is_subscribed = |&(topic_id, _): &TopicIdPartition| {
            turn.image.topic_by_id(topic_id).is_some_and(|topic| {
                let name = topic.name.as_bytes();
                profile.topics.contains(name) || matched.is_some_and(|m| m.contains(name))
            })
        };

        let stays_at_epoch = current.is_reconciled_to(self.target_epoch.number)
            || current.progress == Progress::Unrevoked && still_owns(&current.revoking);
        let next = if !stays_at_epoch {
            let target = self.target(id).iter().copied().filter(is_subscribed).collect();
            self.advance(current, &target, still_owns)
        } else if resubscribed && !current.assigned.keys().all(is_subscribed) {
            unsubscribe(current, is_subscribed, still_owns)
        } else {
            return None;
        };
        if next == *current {
            return None;
        }
        let before = current.clone();
        self.write(turn, ConsumerChange::Assignment(id.clone(), Some(next)));
        Some(before)
    }

    fn advance(
        &self,
        current: &Assignment,
        target: &Partitions,
        still_owns: impl Fn(&Held) -> bool,
    ) -> Assignment {
        let (mut assigned, revoking) = split(&current.assigned, |p| target.contains(p));
        if still_owns(&revoking) {
            return revoke(current, assigned, revoking);
        }
        let epoch = self.target_epoch.number;
        let mut progress = Progress::Stable;
        for partition in target.iter().filter(|p| !current.assigned.contains_key(p)) {
            if self.index.held.get(partition) == 0 || current.revoking.contains_key(partition) {
                assigned.insert(*partition, epoch);
            } else {
                progress = Progress::Unreleased;
            }
        }
        Assignment {
            epoch,
            previous_epoch: current.epoch,
            progress,
            assigned,
            revoking: Held::new(),
        }
    }

    /// Whether a partition that the member waits for is still held by another.
    pub(super) fn is_blocked(&self, id: &StrBytes, assignment: &Assignment) -> bool {
        let mut missing = self.target(id).iter().filter(|p| !assignment.assigned.contains_key(p));
        missing.any(|partition| self.index.held.get(partition) > 0)
    }
}

/// Takes away the topics that the member left, without waiting for a new target.
fn unsubscribe(
    current: &Assignment,
    is_subscribed: impl Fn(&TopicIdPartition) -> bool,
    still_owns: impl Fn(&Held) -> bool,
) -> Assignment {
    let (assigned, mut revoking) = split(&current.assigned, is_subscribed);
    revoking.extend(&current.revoking);
    if still_owns(&revoking) {
        revoke(current, assigned, revoking)
    } else {
        Assignment { previous_epoch: current.epoch, assigned, ..current.clone() }
    }
}

fn revoke(current: &Assignment, assigned: Held, revoking: Held) -> Assignment {
    let epoch = current.epoch;
    Assignment { epoch, previous_epoch: epoch, progress: Progress::Unrevoked, assigned, revoking }
}

/// The partitions to keep, and the rest.
fn split(held: &Held, keep: impl Fn(&TopicIdPartition) -> bool) -> (Held, Held) {
    held.iter().map(|(&partition, &epoch)| (partition, epoch)).partition(|(p, _)| keep(p))
}
