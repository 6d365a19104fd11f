//! A member of a consumer group: what it asked for, and what it holds.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::group::embedded::Protocols;
use crate::group::turn::NEVER;

pub const JOIN_EPOCH: i32 = 0;
pub const LEAVE_EPOCH: i32 = -1;
/// A static member that will come back keeps its partitions until its session ends.
pub const STATIC_LEAVE_EPOCH: i32 = -2;

pub type TopicIdPartition = (Uuid, i32);
pub type Partitions = BTreeSet<TopicIdPartition>;
/// Each partition with the epoch at which the member got it (KIP-1251).
pub type Held = BTreeMap<TopicIdPartition, i32>;

pub struct Member {
    pub profile: Profile,
    pub assignment: Assignment,
    pub session_deadline_ms: i64,
    /// By when it must have revoked partitions or, if classic, have joined or synced.
    pub rebalance_deadline_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<StrBytes>,
    pub rack_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub topics: BTreeSet<StrBytes>,
    pub regex: Option<StrBytes>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<StrBytes>,
    /// Set for a member that speaks JoinGroup and SyncGroup.
    pub classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicProfile {
    pub session_timeout_ms: i32,
    pub protocols: Protocols,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Held,
    pub revoking: Held,
}

/// How far a member is on the way to its target. The numbers are those of the records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Stable = 0,
    /// It has to give up partitions before it moves to the next epoch.
    Unrevoked = 1,
    /// It waits for others to give up partitions.
    Unreleased = 2,
}

impl Default for Member {
    fn default() -> Member {
        Member {
            profile: Profile { rebalance_timeout_ms: -1, ..Default::default() },
            assignment: Assignment { previous_epoch: -1, ..Default::default() },
            session_deadline_ms: NEVER,
            rebalance_deadline_ms: NEVER,
        }
    }
}

impl Member {
    pub fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    pub fn deadline_ms(&self) -> i64 {
        self.session_deadline_ms.min(self.rebalance_deadline_ms)
    }
}

impl Assignment {
    pub fn is_reconciled_to(&self, target_epoch: i32) -> bool {
        self.progress == Progress::Stable && self.epoch == target_epoch
    }

    /// The partitions that nobody else may be given yet.
    pub fn held(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

/// Groups sorted partitions by topic, as requests and records list them.
pub fn by_topic<T>(partitions: impl Iterator<Item = (Uuid, T)>) -> Vec<(Uuid, Vec<T>)> {
    let mut topics: Vec<(Uuid, Vec<T>)> = Vec::new();
    for (id, partition) in partitions {
        match topics.last_mut() {
            Some((last, partitions)) if *last == id => partitions.push(partition),
            _ => topics.push((id, vec![partition])),
        }
    }
    topics
}
