//! Consumer groups (KIP-848): the coordinator assigns, and members converge one by one.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The assignor then makes
//! a target for that epoch, and each heartbeat moves one member a step towards it. All of this is
//! durable, and changes only through [`ConsumerGroup::apply`]; deadlines are not.

mod assignor;
mod classic_members;
mod describe;
mod heartbeat;
mod member;
mod reconcile;
mod regex;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::protocol::StrBytes;

#[cfg(test)]
pub use self::assignor::{Assignor, Candidate};
pub use self::heartbeat::Heartbeat;
pub use self::member::*;
use super::counts::Counts;
use super::offsets::{Committer, NewOffset};
use super::records::{Change, ConsumerChange, Resolution};
use super::turn::Turn;
use crate::config::GroupConfig;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::ConfigResource;

#[derive(Default)]
pub struct ConsumerGroup {
    epoch: Epoch,
    target_epoch: TargetEpoch,
    members: BTreeMap<StrBytes, Member>,
    targets: BTreeMap<StrBytes, Partitions>,
    resolutions: BTreeMap<StrBytes, Resolution>,
    index: Index,
    /// The `topics_version` that `epoch.topics_hash` was last compared at.
    hashed_at: Option<u64>,
    /// The `topics_version` and the time at which the regular expressions were last matched.
    resolved_at: Option<(u64, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    pub number: i32,
    /// Stands for the subscribed topics and their sizes, so that a change is noticed.
    pub topics_hash: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TargetEpoch {
    pub number: i32,
    /// When the assignor ran, or 0.
    pub timestamp_ms: i64,
}

/// Epoch 0 means "joining", so groups start at 1.
impl Default for Epoch {
    fn default() -> Epoch {
        Epoch { number: 1, topics_hash: 0 }
    }
}

impl Default for TargetEpoch {
    fn default() -> TargetEpoch {
        TargetEpoch { number: 1, timestamp_ms: 0 }
    }
}

/// Sums over the members, so that a heartbeat does not have to visit them all.
#[derive(Default)]
struct Index {
    /// Member ids by instance id.
    static_members: BTreeMap<StrBytes, StrBytes>,
    /// Subscribed by name or through a regular expression.
    topics: Counts<StrBytes>,
    regexes: Counts<StrBytes>,
    assignors: Counts<StrBytes>,
    classic_members: usize,
    classic_protocols: Counts<StrBytes>,
    held: Counts<TopicIdPartition>,
}

impl ConsumerGroup {
    /// Also runs for each record when the partition loads. Compaction may have removed any of a
    /// group's earlier records, so no order between keys is assumed.
    pub fn apply(&mut self, change: &ConsumerChange) {
        match change {
            ConsumerChange::Epoch(epoch) => self.epoch = epoch.unwrap_or_default(),
            ConsumerChange::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or_default(),
            ConsumerChange::Member(id, Some(profile)) => {
                let member = self.members.entry(id.clone()).or_default();
                self.index.remove(id, &member.profile);
                self.index.add(id, profile);
                member.profile = Profile::clone(profile);
            }
            ConsumerChange::Member(id, None) => {
                if let Some(member) = self.members.remove(id) {
                    self.index.remove(id, &member.profile);
                    self.index.held.remove(member.assignment.held());
                }
            }
            ConsumerChange::Assignment(id, None) if !self.members.contains_key(id) => {}
            ConsumerChange::Assignment(id, assignment) => {
                let member = self.members.entry(id.clone()).or_default();
                self.index.held.remove(member.assignment.held());
                member.assignment = assignment.clone().unwrap_or_default();
                self.index.held.add(member.assignment.held());
            }
            ConsumerChange::Target(id, Some(target)) => {
                self.targets.insert(id.clone(), target.clone());
            }
            ConsumerChange::Target(id, None) => drop(self.targets.remove(id)),
            ConsumerChange::Regex(regex, resolution) => {
                if let Some(old) = self.resolutions.remove(regex) {
                    self.index.topics.remove(&old.topics);
                }
                if let Some(new) = resolution {
                    self.index.topics.add(&new.topics);
                    self.resolutions.insert(regex.clone(), new.clone());
                }
            }
        }
    }

    pub fn write(&mut self, turn: &mut Turn, change: ConsumerChange) {
        self.apply(&change);
        turn.record(&Change::Consumer(change));
    }

    /// Gives every member a full session to find this coordinator.
    pub fn resume(&mut self, turn: &mut Turn) {
        let session_timeout_ms = group_config(turn).consumer_session_timeout_ms;
        for member in self.members.values_mut() {
            let classic = member.profile.classic.as_ref().map(|classic| classic.session_timeout_ms);
            member.session_deadline_ms = turn.deadline(classic.unwrap_or(session_timeout_ms));
            if !member.assignment.revoking.is_empty() {
                member.rebalance_deadline_ms = turn.deadline(member.profile.rebalance_timeout_ms);
            }
        }
    }

    /// Removes members that missed a deadline, and asks to be woken for the next.
    pub fn expire(&mut self, turn: &mut Turn) {
        let mut late = Vec::new();
        for (id, member) in &self.members {
            if member.deadline_ms() <= turn.uptime_ms {
                tracing::info!(group = ?turn.group_id, member = ?id, "group member timed out");
                late.push(id.clone());
            } else {
                turn.wake_by(member.deadline_ms());
            }
        }
        self.fence(turn, &late);
    }

    /// Logs the end of the group, in the order that Kafka expects when it loads the log.
    pub fn delete(&mut self, turn: &mut Turn) {
        let ids: Vec<_> = self.members.keys().cloned().collect();
        ids.iter().for_each(|id| self.remove_member(turn, id));
        self.drop_unused_resolutions(turn);
        self.write(turn, ConsumerChange::TargetEpoch(None));
        self.write(turn, ConsumerChange::Epoch(None));
    }

    pub fn admit_commit(&self, by: &Committer, offsets: &[NewOffset]) -> Result<(), ErrorCode> {
        let transactional = by.producer.is_some();
        if by.epoch < 0 && self.is_empty() || transactional && by.is_anonymous() {
            return Ok(());
        }
        let member = self.members.get(by.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        if !by.knows_member_epochs && !transactional && !member.is_classic() {
            return Err(ErrorCode::UnsupportedVersion);
        }
        // KIP-1251: an older epoch will do for partitions that the member has held since then.
        let Assignment { epoch, assigned, revoking, .. } = &member.assignment;
        let held_since = |offset: &NewOffset| {
            let partition = (offset.topic.id, offset.partition);
            assigned.get(&partition).or(revoking.get(&partition)).is_some_and(|e| *e <= by.epoch)
        };
        if by.epoch == *epoch || by.epoch < *epoch && offsets.iter().all(held_since) {
            Ok(())
        } else if by.knows_member_epochs && !member.is_classic() {
            Err(ErrorCode::StaleMemberEpoch)
        } else {
            Err(ErrorCode::IllegalGeneration)
        }
    }

    /// Administrators send neither a member id nor an epoch.
    pub fn admit_fetch(&self, member_id: Option<&StrBytes>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        match member_id.and_then(|id| self.members.get(id)) {
            None => Err(ErrorCode::UnknownMemberId),
            Some(member) if member.assignment.epoch == epoch => Ok(()),
            Some(member) if member.is_classic() => Err(ErrorCode::IllegalGeneration),
            Some(_) => Err(ErrorCode::StaleMemberEpoch),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_stable(&self) -> bool {
        let target_epoch = self.target_epoch.number;
        self.epoch.number <= target_epoch
            && self.members.values().all(|member| member.assignment.is_reconciled_to(target_epoch))
    }

    pub fn has_only_classic_members(&self) -> bool {
        !self.is_empty() && self.index.classic_members == self.members.len()
    }

    pub fn members(&self) -> &BTreeMap<StrBytes, Member> {
        &self.members
    }

    pub fn target_epoch(&self) -> i32 {
        self.target_epoch.number
    }

    pub fn subscribed_topics(&self) -> BTreeSet<StrBytes> {
        self.index.topics.keys().cloned().collect()
    }

    /// The member that a request speaks for.
    fn member(&self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<&Member, ApiError> {
        if let Some(instance_id) = instance_id {
            let Some(holder) = self.index.static_members.get(instance_id) else {
                let message = format!("No member has the instance id {instance_id:?}.");
                return Err(ApiError::new(ErrorCode::UnknownMemberId, message));
            };
            if holder != id {
                let message = format!("Member {holder:?} now has the instance id {instance_id:?}.");
                return Err(ApiError::new(ErrorCode::FencedInstanceId, message));
            }
        }
        self.members.get(id).ok_or_else(|| {
            ApiError::new(ErrorCode::UnknownMemberId, format!("The group has no member {id:?}."))
        })
    }

    fn static_member_id(&self, instance_id: Option<&StrBytes>) -> Option<&StrBytes> {
        self.index.static_members.get(instance_id?)
    }

    fn check_room(
        &self,
        turn: &Turn,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<(), ApiError> {
        let max_size = turn.config.group_consumer_max_size;
        let is_known =
            self.members.contains_key(id) || self.static_member_id(instance_id).is_some();
        if is_known || self.members.len() < max_size.try_into().unwrap_or(0) {
            return Ok(());
        }
        let message = format!("The group is full: group.consumer.max.size is {max_size}.");
        Err(ApiError::new(ErrorCode::GroupMaxSizeReached, message))
    }

    /// Hands all that a static member had to its next incarnation.
    fn replace_member(&mut self, turn: &mut Turn, old_id: &StrBytes, id: &StrBytes) {
        let Some(old) = self.members.get(old_id) else { return };
        let profile = Box::new(old.profile.clone());
        let assignment = Assignment { epoch: 0, previous_epoch: 0, ..old.assignment.clone() };
        let target = self.target(old_id).clone();
        self.remove_member(turn, old_id);
        self.write(turn, ConsumerChange::Member(id.clone(), Some(profile)));
        self.write(turn, ConsumerChange::Target(id.clone(), Some(target)));
        self.write(turn, ConsumerChange::Assignment(id.clone(), Some(assignment)));
    }

    /// Removes members, which frees their partitions for the rest.
    fn fence(&mut self, turn: &mut Turn, ids: &[StrBytes]) {
        if ids.is_empty() {
            return;
        }
        ids.iter().for_each(|id| self.remove_member(turn, id));
        self.drop_unused_resolutions(turn);
        self.update_epoch(turn, true);
        if self.is_empty() {
            // The next member should not have to wait out the assignment interval.
            let epoch = TargetEpoch { number: self.epoch.number, timestamp_ms: 0 };
            self.write(turn, ConsumerChange::TargetEpoch(Some(epoch)));
        }
    }

    fn remove_member(&mut self, turn: &mut Turn, id: &StrBytes) {
        self.write(turn, ConsumerChange::Assignment(id.clone(), None));
        self.write(turn, ConsumerChange::Target(id.clone(), None));
        self.write(turn, ConsumerChange::Member(id.clone(), None));
    }

    fn target(&self, id: &StrBytes) -> &Partitions {
        static NONE: Partitions = Partitions::new();
        self.targets.get(id).unwrap_or(&NONE)
    }
}

impl Index {
    fn add(&mut self, id: &StrBytes, profile: &Profile) {
        if let Some(instance_id) = &profile.instance_id {
            self.static_members.insert(instance_id.clone(), id.clone());
        }
        self.topics.add(&profile.topics);
        self.regexes.add(&profile.regex);
        self.assignors.add(&profile.assignor);
        if let Some(classic) = &profile.classic {
            self.classic_members += 1;
            self.classic_protocols.add(classic.protocols.names());
        }
    }

    fn remove(&mut self, id: &StrBytes, profile: &Profile) {
        if let Some(instance_id) = &profile.instance_id
            && self.static_members.get(instance_id) == Some(id)
        {
            self.static_members.remove(instance_id);
        }
        self.topics.remove(&profile.topics);
        self.regexes.remove(&profile.regex);
        self.assignors.remove(&profile.assignor);
        if let Some(classic) = &profile.classic {
            self.classic_members -= 1;
            self.classic_protocols.remove(classic.protocols.names());
        }
    }
}

fn group_config(turn: &Turn) -> GroupConfig {
    turn.config.group(turn.image.configs(&ConfigResource::Group(turn.group_id.to_string())))
}
