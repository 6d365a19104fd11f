//! A group of either kind, and the routing of each request to the kind that it is.

use std::collections::BTreeSet;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupResponse, SyncGroupRequest,
    SyncGroupResponse, consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::classic::{ClassicGroup, Join, join_error, sync_error};
use super::consumer::{ConsumerGroup, Heartbeat, JOIN_EPOCH};
use super::migration;
use super::offsets::Offsets;
use super::records::{Change, ConsumerChange};
use super::turn::{Parked, Turn};
use crate::error::{ApiError, ErrorCode};

/// Offsets outlive a change of the group's kind.
#[derive(Default)]
pub struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
}

#[derive(Default)]
pub enum Membership {
    /// There is no such group.
    #[default]
    None,
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

impl Group {
    /// Applies a record of the log. `transaction` is the producer id of a transactional one.
    pub fn apply(&mut self, change: Change, transaction: Option<i64>) {
        match (change, &mut self.membership) {
            (Change::Offset { topic, partition, offset }, _) => {
                self.offsets.apply(&topic, partition, offset, transaction);
            }
            (Change::Classic(Some(generation)), membership) => {
                *membership = Membership::Classic(ClassicGroup::restore(&generation).into());
            }
            (Change::Classic(None), Membership::Classic(_))
            | (Change::Consumer(ConsumerChange::Epoch(None)), Membership::Consumer(_)) => {
                self.membership = Membership::None;
            }
            (Change::Consumer(change), Membership::Consumer(group)) => group.apply(&change),
            (Change::Consumer(change), membership) if !change.is_tombstone() => {
                let mut group = Box::<ConsumerGroup>::default();
                group.apply(&change);
                *membership = Membership::Consumer(group);
            }
            // Compaction has removed what this tombstone was for.
            _ => {}
        }
        // A group that only stores offsets has no record of its own.
        if !self.exists() && !self.offsets.is_empty() {
            self.membership = Membership::Classic(Box::default());
        }
    }

    pub fn write(&mut self, turn: &mut Turn, change: Change) {
        turn.record(&change);
        self.apply(change, None);
    }

    pub fn join(&mut self, turn: &mut Turn, join: &Join, reply: Parked<JoinGroupResponse>) {
        let member_id = &join.request.member_id;
        match &mut self.membership {
            Membership::Classic(group) => group.join(turn, join, reply),
            Membership::Consumer(group) if !group.is_empty() => {
                let joined =
                    migration::admit_classic(turn).and_then(|()| group.classic_join(turn, join));
                turn.answer(reply, joined.unwrap_or_else(|e| join_error(&StrBytes::new(), e)));
            }
            _ if !member_id.is_empty() => {
                turn.answer(reply, join_error(member_id, ErrorCode::UnknownMemberId));
            }
            _ => {
                self.delete_membership(turn);
                let mut group = ClassicGroup::new(turn.now_ms);
                group.store(turn);
                group.join(turn, join, reply);
                self.membership = Membership::Classic(group.into());
            }
        }
    }

    pub fn sync(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
        reply: Parked<SyncGroupResponse>,
    ) {
        let response = match &mut self.membership {
            Membership::Classic(group) => return group.sync(turn, request, reply),
            Membership::Consumer(group) => group.classic_sync(turn, request),
            Membership::None => Err(ErrorCode::UnknownMemberId),
        };
        turn.answer(reply, response.unwrap_or_else(sync_error));
    }

    pub fn heartbeat(
        &mut self,
        turn: &mut Turn,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        let HeartbeatRequest { member_id, generation_id, .. } = request;
        let instance_id = request.group_instance_id.as_ref();
        match &mut self.membership {
            Membership::Classic(group) => {
                group.heartbeat(turn, member_id, instance_id, *generation_id)
            }
            Membership::Consumer(group) => {
                group.classic_heartbeat(turn, member_id, instance_id, *generation_id)
            }
            Membership::None => Err(ErrorCode::UnknownMemberId),
        }
    }

    pub fn leave(
        &mut self,
        turn: &mut Turn,
        leavers: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        match &mut self.membership {
            Membership::Classic(group) => group.leave(turn, leavers),
            Membership::Consumer(group) => group.classic_leave(turn, leavers),
            Membership::None => vec![Err(ErrorCode::UnknownMemberId); leavers.len()],
        }
    }

    pub fn consumer_heartbeat(
        &mut self,
        turn: &mut Turn,
        heartbeat: &Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        if let Membership::Consumer(group) = &mut self.membership {
            group.admit(turn, heartbeat)?;
            return Ok(group.heartbeat(turn, heartbeat));
        }
        if heartbeat.request.member_epoch != JOIN_EPOCH {
            return Err(self.not_a("consumer", turn.group_id));
        }
        let (mut group, changes) = match &self.membership {
            Membership::Classic(classic) if !classic.is_empty() => {
                migration::upgrade(turn, classic)?
            }
            _ => Default::default(),
        };
        group.admit(turn, heartbeat)?;

        self.delete_membership(turn);
        changes.into_iter().for_each(|change| turn.record(&Change::Consumer(change)));
        group.resume(turn);
        let response = group.heartbeat(turn, heartbeat);
        self.membership = Membership::Consumer(group.into());
        Ok(response)
    }

    /// Starts the deadlines of a group that was just loaded.
    pub fn resume(&mut self, turn: &mut Turn) {
        match &mut self.membership {
            Membership::Classic(group) => group.resume(turn),
            Membership::Consumer(group) => group.resume(turn),
            Membership::None => {}
        }
    }

    pub fn expire(&mut self, turn: &mut Turn) {
        match &mut self.membership {
            Membership::Classic(group) => group.expire(turn),
            Membership::Consumer(group) => group.expire(turn),
            Membership::None => {}
        }
    }

    /// DeleteGroups.
    pub fn delete(&mut self, turn: &mut Turn) -> Result<(), ErrorCode> {
        if !self.exists() {
            return Err(ErrorCode::GroupIdNotFound);
        }
        if !self.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        self.delete_offsets_where(turn, |_, _| true);
        self.delete_membership(turn);
        Ok(())
    }

    /// If there are offsets, the caller has to put another membership in its place.
    pub fn delete_membership(&mut self, turn: &mut Turn) {
        match std::mem::take(&mut self.membership) {
            Membership::Classic(mut group) => {
                group.dismiss_all(turn);
                turn.record(&Change::Classic(None));
            }
            Membership::Consumer(mut group) => group.delete(turn),
            Membership::None => {}
        }
    }

    pub fn describe_classic(
        &self,
        id: &str,
    ) -> Result<describe_groups_response::DescribedGroup, ApiError> {
        match &self.membership {
            Membership::Classic(group) => Ok(group.describe()),
            _ => Err(self.not_a("classic", id)),
        }
    }

    pub fn describe_consumer(
        &self,
        turn: &Turn,
    ) -> Result<consumer_group_describe_response::DescribedGroup, ApiError> {
        match &self.membership {
            Membership::Consumer(group) => Ok(group.describe(turn.config, turn.image)),
            _ => Err(self.not_a("consumer", turn.group_id)),
        }
    }

    pub fn listing(&self, id: &StrBytes) -> Option<ListedGroup> {
        let (kind, protocol_type, state) = match &self.membership {
            Membership::Classic(group) => {
                ("classic", group.protocol_type().clone(), group.state_name())
            }
            Membership::Consumer(group) => ("consumer", "consumer".into(), group.state_name()),
            Membership::None => return None,
        };
        let listing = ListedGroup::default().with_group_id(id.clone().into());
        Some(
            listing
                .with_group_type(kind.into())
                .with_protocol_type(protocol_type)
                .with_group_state(state.into()),
        )
    }

    pub fn exists(&self) -> bool {
        !matches!(self.membership, Membership::None)
    }

    pub fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => group.is_empty(),
            Membership::Consumer(group) => group.is_empty(),
            Membership::None => true,
        }
    }

    /// The topics that the members read, if that is known.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<StrBytes>> {
        match &self.membership {
            Membership::Classic(group) => group.subscribed_topics(),
            Membership::Consumer(group) => Some(group.subscribed_topics()),
            Membership::None => Some(BTreeSet::new()),
        }
    }

    /// Worded as in Kafka, since its tools show the text.
    fn not_a(&self, kind: &str, id: &str) -> ApiError {
        let id = &id[..id.floor_char_boundary(1024)];
        let message = match self.membership {
            Membership::None => format!("Group {id} not found."),
            _ => format!("Group {id} is not a {kind} group."),
        };
        ApiError::new(ErrorCode::GroupIdNotFound, message)
    }
}
