//! SyncGroup: the leader hands in the assignment, and each member gets its part.

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{ClassicGroup, State};
use crate::error::ErrorCode;
use crate::group::turn::{Parked, Turn, keep_bytes};

pub fn sync_error(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}

impl ClassicGroup {
    pub fn sync(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
        reply: Parked<SyncGroupResponse>,
    ) {
        let differs = |sent: &Option<StrBytes>, ours: Option<&StrBytes>| {
            sent.as_ref().zip(ours).is_some_and(|(sent, ours)| sent != ours)
        };
        let refusal = if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_ref())
        {
            Some(ErrorCode::InconsistentGroupProtocol)
        } else {
            (self.state == State::PreparingRebalance).then_some(ErrorCode::RebalanceInProgress)
        };
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone());
        let is_stable = self.is_stable();

        let (id, instance_id) = (&request.member_id, request.group_instance_id.as_ref());
        let member = match (self.current_member(id, instance_id, request.generation_id), refusal) {
            (Err(error), _) | (_, Some(error)) => return turn.answer(reply, sync_error(error)),
            (Ok(member), None) => member,
        };
        member.owes_sync = false;
        if is_stable {
            return turn.answer(reply, response.with_assignment(member.assignment.clone()));
        }
        member.dismiss(turn, id, ErrorCode::RebalanceInProgress);
        member.sync = Some(reply);
        if self.is_leader(id) {
            self.assign(turn, request, &response);
        }
    }

    fn assign(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
        response: &SyncGroupResponse,
    ) {
        self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
        for part in &request.assignments {
            if let Some(member) = self.members.get_mut(&part.member_id) {
                member.assignment = keep_bytes(&part.assignment);
            }
        }
        self.enter(State::Stable, turn);
        self.store(turn);
        for member in self.members.values_mut() {
            if let Some(sync) = member.sync.take() {
                turn.answer(sync, response.clone().with_assignment(member.assignment.clone()));
                member.touch(turn);
            }
        }
    }
}
