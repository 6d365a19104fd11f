//! Classic members inside a consumer group, while an application migrates.
//!
//! JoinGroup stands in for a heartbeat that reports what the member owns, and SyncGroup delivers
//! its result. The generation is the member's epoch, and nobody is told that it leads.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::heartbeat::member_id;
use super::member::*;
use super::{ConsumerGroup, group_config};
use crate::error::ErrorCode;
use crate::group::classic::{Join, join_error};
use crate::group::embedded::{self, CONSUMER, Protocols};
use crate::group::turn::{NEVER, Turn, keep};

impl ConsumerGroup {
    pub fn classic_join(
        &mut self,
        turn: &mut Turn,
        join: &Join,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let request = join.request;
        let instance_id = request.group_instance_id.as_ref();
        let id = member_id(&request.member_id, &join.client);
        self.check_room(turn, &id, instance_id).map_err(|error| error.code)?;
        let protocols = Protocols::from_request(&request.protocols);
        let is_shared = |name| self.index.classic_protocols.get(name) == self.index.classic_members;
        if *request.protocol_type != *CONSUMER || !protocols.names().any(is_shared) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if join.must_fetch_id() {
            return Ok(join_error(&id, ErrorCode::MemberIdRequired));
        }
        if instance_id.is_some() && !request.member_id.is_empty() {
            self.member(&id, instance_id).map_err(|error| error.code)?;
        }
        let subscription = embedded::subscription(protocols.metadata(None))
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;

        if request.member_id.is_empty()
            && let Some(old_id) = self.static_member_id(instance_id).cloned()
        {
            self.replace_member(turn, &old_id, &id);
        }
        let protocol = protocols.names().next().cloned();
        let session_timeout_ms = request.session_timeout_ms;
        let old = &self.members.entry(id.clone()).or_default().profile;
        let profile = Profile {
            instance_id: instance_id.map(|id| keep(id)).or(old.instance_id.clone()),
            rack_id: subscription.rack_id.filter(|rack| !rack.is_empty()).or(old.rack_id.clone()),
            client_id: keep(join.client.id),
            client_host: keep(&join.client.host),
            topics: subscription.topics.into_iter().collect(),
            regex: None,
            rebalance_timeout_ms: join.rebalance_timeout_ms(),
            assignor: old.assignor.clone(),
            classic: Some(ClassicProfile { session_timeout_ms, protocols }),
        };
        let resubscribed = self.update_profile(turn, &id, profile);
        self.update_epoch(turn, resubscribed);
        self.update_target(turn, group_config(turn).consumer_assignment_interval_ms);
        let owned = subscription.owned_partitions.iter().map(|t| (&**t.topic, &*t.partitions));
        let owned = embedded::with_topic_ids(owned, turn.image);
        self.reconcile(turn, &id, Some(&owned), resubscribed);

        let member = self.members.get_mut(&id).ok_or(ErrorCode::UnknownMemberId)?;
        member.session_deadline_ms = turn.deadline(session_timeout_ms);
        member.rebalance_deadline_ms = turn.deadline(join.rebalance_timeout_ms());
        Ok(JoinGroupResponse::default()
            .with_generation_id(member.assignment.epoch)
            .with_member_id(id)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(protocol))
    }

    pub fn classic_sync(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let (id, instance_id) = (&request.member_id, request.group_instance_id.as_ref());
        let (assignment, classic) = self.classic_member(id, instance_id, request.generation_id)?;
        let protocol = classic.protocols.names().next();
        if request.protocol_type.as_deref().is_some_and(|sent| sent != CONSUMER)
            || request.protocol_name.as_ref().is_some_and(|sent| Some(sent) != protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // A member that has to revoke stays at its epoch, and learns here what to revoke.
        if assignment.epoch < self.target_epoch.number && assignment.progress != Progress::Unrevoked
        {
            return Err(self.recall(turn, id));
        }
        let partitions = assignment.assigned.keys().copied();
        let bytes =
            embedded::encode_assignment(partitions, &classic.protocols.metadata(None), turn.image);
        let session_timeout_ms = classic.session_timeout_ms;
        let member = self.members.get_mut(id).ok_or(ErrorCode::UnknownMemberId)?;
        member.session_deadline_ms = turn.deadline(session_timeout_ms);
        member.rebalance_deadline_ms = NEVER;
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(bytes))
    }

    pub fn classic_heartbeat(
        &mut self,
        turn: &mut Turn,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.classic_member(id, instance_id, generation)?;
        // Where the group may not be downgraded, no other request would renew the target.
        if self.has_only_classic_members() {
            self.update_epoch(turn, false);
            self.update_target(turn, group_config(turn).consumer_assignment_interval_ms);
        }
        let (assignment, classic) = self.classic_member(id, instance_id, generation)?;
        let can_advance = assignment.epoch < self.target_epoch.number
            || match assignment.progress {
                Progress::Stable => false,
                Progress::Unrevoked => true,
                Progress::Unreleased => !self.is_blocked(id, assignment),
            };
        let deadline_ms = turn.deadline(classic.session_timeout_ms);
        self.members.entry(id.clone()).and_modify(|m| m.session_deadline_ms = deadline_ms);
        if can_advance { Err(self.recall(turn, id)) } else { Ok(()) }
    }

    /// LeaveGroup, which administrators also use to remove members of either kind.
    pub fn classic_leave(
        &mut self,
        turn: &mut Turn,
        leavers: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let mut ids = Vec::new();
        let mut identify = |leaver: &MemberIdentity| {
            let instance_id = leaver.group_instance_id.as_ref();
            let holder = self.static_member_id(instance_id).filter(|_| leaver.member_id.is_empty());
            let id = holder.unwrap_or(&leaver.member_id);
            self.member(id, instance_id).map_err(|error| error.code)?;
            ids.push(id.clone());
            Ok(())
        };
        let outcomes = leavers.iter().map(&mut identify).collect();
        self.fence(turn, &ids);
        outcomes
    }

    fn classic_member(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(&Assignment, &ClassicProfile), ErrorCode> {
        let member = self.member(id, instance_id).map_err(|error| error.code)?;
        let classic = member.profile.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        if generation != member.assignment.epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok((&member.assignment, classic))
    }

    /// Tells the member to join again, and starts the clock on that.
    fn recall(&mut self, turn: &mut Turn, id: &StrBytes) -> ErrorCode {
        if let Some(member) = self.members.get_mut(id)
            && member.rebalance_deadline_ms == NEVER
        {
            member.rebalance_deadline_ms = turn.deadline(member.profile.rebalance_timeout_ms);
        }
        ErrorCode::RebalanceInProgress
    }
}
