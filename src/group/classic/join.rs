//! JoinGroup: who may join, and whether the join needs a rebalance.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{ClassicGroup, Member, State, max_size};
use crate::config::Config;
use crate::error::ErrorCode;
use crate::group::embedded::Protocols;
use crate::group::records::MAX_STRING_BYTES;
use crate::group::turn::{Client, Parked, Turn, keep};

/// How long a new member may wait for its first generation.
const NEW_MEMBER_TIMEOUT_MS: i32 = 5 * 60 * 1000;

/// How much of a client or instance id goes into a member id, which has to fit in a record.
const MAX_ID_PREFIX_BYTES: usize = 1024;

pub struct Join<'a> {
    pub request: &'a JoinGroupRequest,
    pub version: i16,
    pub client: Client<'a>,
}

impl Join<'_> {
    /// The checks that need no group.
    pub fn validate(&self, config: &Config) -> Result<(), ErrorCode> {
        let request = self.request;
        let session_timeouts =
            config.group_min_session_timeout_ms..=config.group_max_session_timeout_ms;
        let mut stored = (request.protocols.iter().map(|protocol| &protocol.name))
            .chain([&request.protocol_type, &request.member_id])
            .chain(&request.group_instance_id);
        if !(1..=MAX_STRING_BYTES).contains(&request.group_id.len()) {
            Err(ErrorCode::InvalidGroupId)
        } else if !session_timeouts.contains(&request.session_timeout_ms) {
            Err(ErrorCode::InvalidSessionTimeout)
        } else if stored.any(|text| text.len() > MAX_STRING_BYTES) {
            Err(ErrorCode::InvalidRequest)
        } else {
            Ok(())
        }
    }

    /// From v4 a dynamic member first fetches an id, so that its retries do not pile up members.
    pub fn must_fetch_id(&self) -> bool {
        let request = self.request;
        self.version >= 4 && request.member_id.is_empty() && request.group_instance_id.is_none()
    }

    pub fn rebalance_timeout_ms(&self) -> i32 {
        let request = self.request;
        if self.version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms }
    }

    fn new_member_id(&self) -> StrBytes {
        let prefix = self.request.group_instance_id.as_deref().unwrap_or(self.client.id);
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
        format!("{prefix}-{}", self.client.fresh_id).into()
    }

    fn update(&self, member: &mut Member, protocols: Protocols) {
        member.client_id = keep(self.client.id);
        member.client_host = keep(&self.client.host);
        member.rebalance_timeout_ms = self.rebalance_timeout_ms();
        member.session_timeout_ms = self.request.session_timeout_ms;
        member.protocols = protocols;
    }
}

pub fn join_error(member_id: &StrBytes, error: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default().with_member_id(member_id.clone()).with_error_code(error.code())
}

impl ClassicGroup {
    pub fn join(&mut self, turn: &mut Turn, join: &Join, reply: Parked<JoinGroupResponse>) {
        let JoinGroupRequest { member_id, group_instance_id, .. } = join.request;
        let protocols = Protocols::from_request(&join.request.protocols);

        if !self.has_room_for(turn, member_id) {
            turn.answer(reply, join_error(&StrBytes::new(), ErrorCode::GroupMaxSizeReached));
            if self.evict(turn, member_id) {
                self.rebalance(turn);
            }
        } else if !self.accepts(&join.request.protocol_type, &protocols) {
            turn.answer(reply, join_error(member_id, ErrorCode::InconsistentGroupProtocol));
        } else if join.must_fetch_id() {
            let id = join.new_member_id();
            self.pending.insert(id.clone(), turn.deadline(join.request.session_timeout_ms));
            turn.answer(reply, join_error(&id, ErrorCode::MemberIdRequired));
        } else if member_id.is_empty() {
            match group_instance_id.as_ref().and_then(|id| self.static_members.get(id)).cloned() {
                Some(old_id) => self.replace_static(turn, join, &old_id, protocols, reply),
                None => self.add(turn, join, join.new_member_id(), protocols, reply),
            }
        } else if self.pending.contains_key(member_id) && group_instance_id.is_none() {
            self.add(turn, join, keep(member_id), protocols, reply);
        } else {
            self.rejoin(turn, join, protocols, reply);
        }
    }

    fn has_room_for(&self, turn: &Turn, member_id: &StrBytes) -> bool {
        let member = self.members.get(member_id);
        match self.state {
            State::Empty => true,
            // Counting only those that joined lets a group shrink to a lowered limit.
            State::PreparingRebalance => {
                member.is_some_and(|member| member.join.is_some()) || self.joined < max_size(turn)
            }
            _ => member.is_some() || self.members.len() < max_size(turn),
        }
    }

    fn accepts(&self, protocol_type: &StrBytes, protocols: &Protocols) -> bool {
        let type_fits = match self.state {
            State::Empty => !protocol_type.is_empty(),
            _ => *protocol_type == self.protocol_type,
        };
        type_fits && protocols.names().any(|name| self.all_offer(name))
    }

    fn add(
        &mut self,
        turn: &mut Turn,
        join: &Join,
        id: StrBytes,
        protocols: Protocols,
        reply: Parked<JoinGroupResponse>,
    ) {
        let mut member = Member {
            instance_id: join.request.group_instance_id.as_deref().map(keep),
            expires_at_ms: turn.deadline(NEW_MEMBER_TIMEOUT_MS),
            is_new: true,
            join: Some(reply),
            ..Default::default()
        };
        join.update(&mut member, protocols);
        if self.members.is_empty() {
            self.protocol_type = keep(&join.request.protocol_type);
        }
        if let Some(delay) = &mut self.initial_delay {
            delay.saw_new_member = true;
        }
        self.insert(id, member);
        self.rebalance(turn);
    }

    fn rejoin(
        &mut self,
        turn: &mut Turn,
        join: &Join,
        protocols: Protocols,
        reply: Parked<JoinGroupResponse>,
    ) {
        let id = &join.request.member_id;
        let unchanged = match self.member(id, join.request.group_instance_id.as_ref()) {
            Ok(member) => member.protocols == protocols,
            Err(error) => return turn.answer(reply, join_error(id, error)),
        };
        // An unchanged member only missed the response. But a leader that joins a stable group
        // has seen a reason to assign again, such as new partitions.
        let repeats = match self.state {
            State::CompletingRebalance => unchanged,
            State::Stable => unchanged && !self.is_leader(id),
            State::Empty | State::PreparingRebalance => false,
        };
        if repeats {
            return turn.answer(reply, self.join_response(id));
        }
        let Some(mut member) = self.take(id) else { return };
        member.dismiss(turn, id, ErrorCode::RebalanceInProgress);
        join.update(&mut member, protocols);
        member.join = Some(reply);
        self.insert(keep(id), member);
        self.rebalance(turn);
    }

    /// A static member restarted: it gets a new id and keeps its assignment.
    fn replace_static(
        &mut self,
        turn: &mut Turn,
        join: &Join,
        old_id: &StrBytes,
        protocols: Protocols,
        reply: Parked<JoinGroupResponse>,
    ) {
        let Some(mut member) = self.take(old_id) else { return };
        member.dismiss(turn, old_id, ErrorCode::FencedInstanceId);
        join.update(&mut member, protocols);
        member.touch(turn);
        member.is_new = false;
        member.owes_sync = false;
        let id = join.new_member_id();
        let was_leader = self.is_leader(old_id);
        if was_leader {
            self.leader = Some(id.clone());
        }
        self.insert(id.clone(), member);

        // While an assignment is awaited, the leader is making it for the old id.
        if self.state != State::Stable || self.elect_protocol() != self.protocol {
            if let Some(member) = self.members.get_mut(&id) {
                member.join = Some(reply);
                self.joined += 1;
            }
            return self.rebalance(turn);
        }
        self.store(turn);
        let mut response = self.join_response(&id);
        if was_leader && join.version >= 9 {
            response.skip_assignment = true;
        } else if was_leader {
            // Before KIP-814, the only way to keep it from assigning is to hide that it leads.
            response.leader = old_id.clone();
            response.members.clear();
        }
        turn.answer(reply, response);
    }

    pub(super) fn join_response(&self, id: &StrBytes) -> JoinGroupResponse {
        let mut response = JoinGroupResponse::default()
            .with_member_id(id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone().unwrap_or_default());
        if self.is_leader(id) {
            response.members.extend(self.members.iter().map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(id.clone())
                    .with_group_instance_id(member.instance_id.clone())
                    .with_metadata(self.metadata(member))
            }));
        }
        response
    }
}
