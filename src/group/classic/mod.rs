//! Classic groups: members join, their leader assigns, and everyone syncs.
//!
//! Only a completed rebalance is durable. After a failover the group is stable at its last
//! generation, and members that were in the middle of the next one start it again.

mod join;
mod rebalance;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

pub use self::join::{Join, join_error};
pub use self::sync::sync_error;
use super::consumer::{ClassicProfile, Profile};
use super::counts::Counts;
use super::embedded::{self, Protocols};
use super::offsets::Committer;
use super::records::{Change, Generation, GenerationMember};
use super::turn::{NEVER, Parked, Turn};
use crate::error::ErrorCode;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Empty,
    /// Waiting for the members to join.
    PreparingRebalance,
    /// Waiting for the leader's assignment.
    CompletingRebalance,
    Stable,
}

#[derive(Default)]
pub struct ClassicGroup {
    state: State,
    state_since_ms: Option<i64>,
    generation: i32,
    /// Empty for a group that only stores offsets.
    protocol_type: StrBytes,
    protocol: Option<StrBytes>,
    leader: Option<StrBytes>,
    members: BTreeMap<StrBytes, Member>,
    /// Member ids by instance id (KIP-345).
    static_members: BTreeMap<StrBytes, StrBytes>,
    /// Ids that were handed out with MEMBER_ID_REQUIRED, and when they lapse.
    pending: BTreeMap<StrBytes, i64>,
    /// How many members offer each protocol.
    offered: Counts<StrBytes>,
    /// How many members have a JoinGroup parked.
    joined: usize,
    /// When to stop waiting for joins, or for syncs.
    phase_deadline_ms: Option<i64>,
    initial_delay: Option<rebalance::InitialDelay>,
}

#[derive(Default)]
pub struct Member {
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub protocols: Protocols,
    pub assignment: Bytes,
    expires_at_ms: i64,
    /// Has not been part of a generation yet.
    is_new: bool,
    owes_sync: bool,
    join: Option<Parked<JoinGroupResponse>>,
    sync: Option<Parked<SyncGroupResponse>>,
}

impl ClassicGroup {
    pub fn new(now_ms: i64) -> ClassicGroup {
        ClassicGroup { state_since_ms: Some(now_ms), ..Default::default() }
    }

    /// The group that a record describes. Sessions start with [`Self::resume`].
    pub fn restore(generation: &Generation) -> ClassicGroup {
        let mut group = ClassicGroup {
            state: if generation.members.is_empty() { State::Empty } else { State::Stable },
            state_since_ms: generation.state_since_ms,
            generation: generation.id,
            protocol_type: generation.protocol_type.clone(),
            protocol: generation.protocol.clone(),
            leader: generation.leader.clone(),
            ..Default::default()
        };
        for stored in &generation.members {
            let protocol = generation.protocol.clone().unwrap_or_default();
            let member = Member {
                instance_id: stored.instance_id.clone(),
                client_id: stored.client_id.clone(),
                client_host: stored.client_host.clone(),
                rebalance_timeout_ms: stored.rebalance_timeout_ms,
                session_timeout_ms: stored.session_timeout_ms,
                protocols: Protocols(vec![(protocol, stored.subscription.clone())]),
                assignment: stored.assignment.clone(),
                ..Default::default()
            };
            group.insert(stored.id.clone(), member);
        }
        group
    }

    /// Starts a stable generation of consumers that were part of a consumer group until now.
    pub fn adopt(
        turn: &mut Turn,
        generation: i32,
        members: impl Iterator<Item = (StrBytes, Member)>,
    ) -> ClassicGroup {
        let mut group = ClassicGroup::new(turn.now_ms);
        group.state = State::Stable;
        group.generation = generation;
        group.protocol_type = embedded::CONSUMER.into();
        members.for_each(|(id, member)| group.insert(id, member));
        group.protocol = group.elect_protocol();
        group.store(turn);
        group.resume(turn);
        group
    }

    /// Gives every member a full session to find this coordinator.
    pub fn resume(&mut self, turn: &mut Turn) {
        self.members.values_mut().for_each(|member| member.touch(turn));
        if self.members.len() > max_size(turn) {
            self.rebalance(turn);
        }
    }

    /// Logs the current generation.
    pub fn store(&self, turn: &mut Turn) {
        let members = self.members.iter().map(|(id, member)| GenerationMember {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: self.metadata(member),
            assignment: member.assignment.clone(),
        });
        turn.record(&Change::Classic(Some(Generation {
            id: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_since_ms: self.state_since_ms,
            members: members.collect(),
        })));
    }

    pub fn heartbeat(
        &mut self,
        turn: &mut Turn,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.current_member(member_id, instance_id, generation)?.touch(turn);
        match self.state {
            State::PreparingRebalance => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// A commit counts as a heartbeat.
    pub fn admit_commit(&mut self, turn: &mut Turn, by: &Committer) -> Result<(), ErrorCode> {
        let transactional = by.producer.is_some();
        if by.epoch < 0 && self.is_empty() || transactional && by.is_anonymous() {
            return Ok(());
        }
        let awaits_assignment = self.state == State::CompletingRebalance;
        let member = self.current_member(by.member_id, by.instance_id, by.epoch)?;
        match (transactional, awaits_assignment) {
            (true, _) => {}
            (false, true) => return Err(ErrorCode::RebalanceInProgress),
            (false, false) => member.touch(turn),
        }
        Ok(())
    }

    pub fn describe(&self) -> DescribedGroup {
        let stable = self.state == State::Stable;
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_client_host(member.client_host.clone())
                .with_member_metadata(if stable { self.metadata(member) } else { Bytes::new() })
                .with_member_assignment(member.assignment.clone())
        });
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(self.protocol.clone().filter(|_| stable).unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::PreparingRebalance => "PreparingRebalance",
            State::CompletingRebalance => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn is_stable(&self) -> bool {
        self.state == State::Stable
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &StrBytes {
        &self.protocol_type
    }

    pub fn has_consumers(&self) -> bool {
        *self.protocol_type == *embedded::CONSUMER
    }

    /// When the last member left, unless the group never had one.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.state_since_ms.filter(|_| self.is_empty() && !self.protocol_type.is_empty())
    }

    pub fn members(&self) -> &BTreeMap<StrBytes, Member> {
        &self.members
    }

    /// What the member sent for the group's protocol.
    pub fn metadata(&self, member: &Member) -> Bytes {
        member.protocols.metadata(self.protocol.as_ref())
    }

    /// The topics that the members read, if their metadata tells.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<StrBytes>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let metadata = self.has_consumers().then(|| self.metadata(member))?;
            topics.extend(embedded::subscribed_topics(metadata)?);
        }
        Some(topics)
    }

    fn member(
        &mut self,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<&mut Member, ErrorCode> {
        match instance_id.map(|instance_id| self.static_members.get(instance_id)) {
            Some(None) => Err(ErrorCode::UnknownMemberId),
            Some(Some(holder)) if holder != member_id => Err(ErrorCode::FencedInstanceId),
            _ => self.members.get_mut(member_id).ok_or(ErrorCode::UnknownMemberId),
        }
    }

    fn current_member(
        &mut self,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<&mut Member, ErrorCode> {
        let is_current = generation == self.generation;
        let member = self.member(member_id, instance_id)?;
        if is_current { Ok(member) } else { Err(ErrorCode::IllegalGeneration) }
    }

    /// With [`Self::take`], the one place that keeps the indexes in step with `members`.
    fn insert(&mut self, id: StrBytes, member: Member) {
        self.take(&id);
        self.pending.remove(&id);
        self.leader.get_or_insert_with(|| id.clone());
        self.offered.add(member.protocols.names());
        self.joined += usize::from(member.join.is_some());
        if let Some(instance_id) = &member.instance_id {
            self.static_members.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    fn take(&mut self, id: &StrBytes) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.offered.remove(member.protocols.names());
        self.joined -= usize::from(member.join.is_some());
        if let Some(instance_id) = &member.instance_id {
            self.static_members.remove(instance_id);
        }
        Some(member)
    }

    fn enter(&mut self, state: State, turn: &Turn) {
        self.state = state;
        self.state_since_ms = Some(turn.now_ms);
    }
}

impl Member {
    /// A member that moves over from a consumer group.
    pub fn adopted(profile: &Profile, classic: &ClassicProfile, assignment: Bytes) -> Member {
        Member {
            instance_id: profile.instance_id.clone(),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            rebalance_timeout_ms: profile.rebalance_timeout_ms,
            session_timeout_ms: classic.session_timeout_ms,
            protocols: classic.protocols.clone(),
            assignment,
            ..Default::default()
        }
    }

    fn touch(&mut self, turn: &mut Turn) {
        self.expires_at_ms = turn.deadline(self.session_timeout_ms);
    }

    /// A member cannot heartbeat while its request is parked. A new one expires all the same:
    /// its client may have given up and joined again under another id.
    fn expiry_ms(&self) -> i64 {
        let parked = self.join.is_some() || self.sync.is_some();
        if parked && !self.is_new { NEVER } else { self.expires_at_ms }
    }

    /// Fails the member's parked requests.
    fn dismiss(&mut self, turn: &mut Turn, member_id: &StrBytes, error: ErrorCode) {
        if let Some(join) = self.join.take() {
            turn.answer(join, join_error(member_id, error));
        }
        if let Some(sync) = self.sync.take() {
            turn.answer(sync, sync_error(error));
        }
    }
}

fn max_size(turn: &Turn) -> usize {
    turn.config.group_max_size.try_into().unwrap_or(0)
}
