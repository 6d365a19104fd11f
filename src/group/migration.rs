//! Converting a group with members between the classic and the consumer protocol.
//!
//! The first KIP-848 member to join upgrades a classic group. The group is downgraded as soon as
//! only classic members are left. `group.consumer.migration.policy` can forbid either.

use super::classic::{self, ClassicGroup};
use super::consumer::{Assignment, ClassicProfile, ConsumerGroup, Epoch, Profile, TargetEpoch};
use super::embedded;
use super::membership::{Group, Membership};
use super::records::ConsumerChange;
use super::turn::Turn;
use crate::error::{ApiError, ErrorCode};

fn policy_is(turn: &Turn, policies: &[&str]) -> bool {
    let policy = &turn.config.group_consumer_migration_policy;
    policies.iter().any(|named| named.eq_ignore_ascii_case(policy))
}

/// Whether a classic member may join a consumer group that has members.
pub fn admit_classic(turn: &Turn) -> Result<(), ErrorCode> {
    if policy_is(turn, &["disabled"]) { Err(ErrorCode::InconsistentGroupProtocol) } else { Ok(()) }
}

/// The consumer group that would take over from `classic`, and the records that describe it.
pub fn upgrade(
    turn: &Turn,
    classic: &ClassicGroup,
) -> Result<(ConsumerGroup, Vec<ConsumerChange>), ApiError> {
    let refusal = |cause: &str| {
        let message = format!("This classic group cannot become a consumer group: {cause}.");
        ApiError::new(ErrorCode::GroupIdNotFound, message)
    };
    if !policy_is(turn, &["upgrade", "bidirectional"]) {
        return Err(refusal("group.consumer.migration.policy forbids it"));
    }
    if !classic.has_consumers() {
        return Err(refusal("its members are not consumers"));
    }
    if classic.members().len() > turn.config.group_consumer_max_size.try_into().unwrap_or(0) {
        return Err(refusal("it is larger than group.consumer.max.size"));
    }

    let epoch = classic.generation();
    let mut changes = Vec::new();
    for (id, member) in classic.members() {
        let (subscription, assignment) = embedded::subscription(classic.metadata(member))
            .zip(embedded::assignment(member.assignment.clone()))
            .ok_or_else(|| refusal("a member's subscription or assignment is malformed"))?;
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return Err(refusal("the user data of its custom assignor would be lost"));
        }
        let named = assignment.assigned_partitions.iter().map(|t| (&**t.topic, &*t.partitions));
        let target = embedded::with_topic_ids(named, turn.image);
        let assigned = target.iter().map(|&partition| (partition, epoch)).collect();
        let assignment =
            Assignment { epoch, previous_epoch: epoch, assigned, ..Default::default() };
        let profile = Profile {
            instance_id: member.instance_id.clone(),
            rack_id: subscription.rack_id.filter(|rack| !rack.is_empty()),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            topics: subscription.topics.into_iter().collect(),
            regex: None,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicProfile {
                session_timeout_ms: member.session_timeout_ms,
                protocols: member.protocols.clone(),
            }),
        };
        changes.extend([
            ConsumerChange::Member(id.clone(), Some(profile.into())),
            ConsumerChange::Target(id.clone(), Some(target)),
            ConsumerChange::Assignment(id.clone(), Some(assignment)),
        ]);
    }
    changes.push(ConsumerChange::TargetEpoch(Some(TargetEpoch { number: epoch, timestamp_ms: 0 })));
    let mut group = ConsumerGroup::default();
    changes.iter().for_each(|change| group.apply(change));
    let topics_hash = group.topics_hash(turn.image);
    let last = ConsumerChange::Epoch(Some(Epoch { number: epoch, topics_hash }));
    group.apply(&last);
    changes.push(last);
    Ok((group, changes))
}

impl Group {
    /// Runs after every decision.
    pub fn downgrade_if_due(&mut self, turn: &mut Turn) {
        let Membership::Consumer(consumer) = &self.membership else { return };
        if !consumer.has_only_classic_members()
            || !policy_is(turn, &["downgrade", "bidirectional"])
            || consumer.members().len() > turn.config.group_max_size.try_into().unwrap_or(0)
        {
            return;
        }
        let members: Vec<_> = (consumer.members().iter())
            .filter_map(|(id, member)| {
                let classic = member.profile.classic.as_ref()?;
                let partitions = member.assignment.assigned.keys().copied();
                let metadata = classic.protocols.metadata(None);
                let assignment = embedded::encode_assignment(partitions, &metadata, turn.image);
                Some((id.clone(), classic::Member::adopted(&member.profile, classic, assignment)))
            })
            .collect();
        // Members that have kept up are at the target's epoch, and so stay in the generation.
        let (generation, is_stable) = (consumer.target_epoch(), consumer.is_stable());

        self.delete_membership(turn);
        let mut group = ClassicGroup::adopt(turn, generation, members.into_iter());
        if !is_stable {
            group.rebalance(turn);
        }
        self.membership = Membership::Classic(group.into());
    }
}
