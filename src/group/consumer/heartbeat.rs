//! ConsumerGroupHeartbeat: joining, staying and leaving, all in one request.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::consumer_group_heartbeat_response as response;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::assignor::Assignor;
use super::member::*;
use super::{ConsumerGroup, group_config, regex};
use crate::config::Config;
use crate::error::{ApiError, ErrorCode};
use crate::group::records::{ConsumerChange, MAX_STRING_BYTES};
use crate::group::turn::{Client, NEVER, Turn, keep};

pub struct Heartbeat<'a> {
    pub request: &'a ConsumerGroupHeartbeatRequest,
    pub version: i16,
    pub client: Client<'a>,
    /// Whether the client may know of a topic. Regular expressions match no others.
    pub may_describe: &'a (dyn Fn(&str) -> bool + Sync),
}

impl Heartbeat<'_> {
    /// The checks that need no group.
    pub fn validate(&self, config: &Config) -> Result<(), ApiError> {
        if let Some(flaw) = self.flaw() {
            return Err(ApiError::new(ErrorCode::InvalidRequest, flaw));
        }
        match &self.request.server_assignor {
            Some(name) if !Assignor::enabled(config).any(|enabled| **name == *enabled.name()) => {
                let names: Vec<_> = Assignor::enabled(config).map(Assignor::name).collect();
                let message = format!(
                    "ServerAssignor {name} is not supported. Supported assignors: {}.",
                    names.join(", ")
                );
                Err(ApiError::new(ErrorCode::UnsupportedAssignor, message))
            }
            _ => Ok(()),
        }
    }

    fn flaw(&self) -> Option<&'static str> {
        let request = self.request;
        let epoch = request.member_epoch;
        let blank = |text: Option<&str>| text.is_some_and(|text| text.trim().is_empty());
        let needs_id = self.version >= 1 || epoch > JOIN_EPOCH || epoch == LEAVE_EPOCH;
        let joins = epoch == JOIN_EPOCH;
        let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
        let regex = request.subscribed_topic_regex.as_ref();
        let keyed = [Some(&*request.group_id), Some(&request.member_id), regex];
        let flaws = [
            (needs_id && blank(Some(&request.member_id)), "MemberId is empty."),
            (blank(Some(&request.group_id)), "GroupId is empty."),
            (blank(request.instance_id.as_deref()), "InstanceId is empty."),
            (blank(request.rack_id.as_deref()), "RackId is empty."),
            (joins && request.rebalance_timeout_ms == -1, "A join needs RebalanceTimeoutMs."),
            (joins && !owns_nothing, "A join needs TopicPartitions to be an empty list."),
            (joins && !self.subscribes(), "A join needs topic names or a regular expression."),
            (epoch == STATIC_LEAVE_EPOCH && request.instance_id.is_none(), "InstanceId is null."),
            (epoch < STATIC_LEAVE_EPOCH, "MemberEpoch is below -2."),
            (
                (keyed.into_iter().chain([request.instance_id.as_ref()]).flatten())
                    .any(|text| text.len() > MAX_STRING_BYTES),
                "An id or the regular expression is longer than 32767 bytes.",
            ),
        ];
        flaws.into_iter().find_map(|(found, flaw)| found.then_some(flaw))
    }

    fn subscribes(&self) -> bool {
        let request = self.request;
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
    }

    /// Clients send every field after an error, and then expect the assignment again.
    fn is_full(&self) -> bool {
        let request = self.request;
        request.rebalance_timeout_ms != -1
            && self.subscribes()
            && request.topic_partitions.is_some()
    }

    fn owned(&self) -> Option<Partitions> {
        let topics = self.request.topic_partitions.as_ref()?.iter();
        Some(topics.flat_map(|t| t.partitions.iter().map(|&index| (t.topic_id, index))).collect())
    }

    /// The member's profile after this request, unless the request is a bare sign of life.
    fn update(&self, old: &Profile) -> Option<Profile> {
        let (request, client) = (self.request, &self.client);
        let is_bare = !self.subscribes()
            && request.rebalance_timeout_ms == -1
            && request.server_assignor.is_none()
            && (request.rack_id.is_none() || request.rack_id == old.rack_id)
            && *old.client_id == *client.id
            && *old.client_host == *client.host
            && old.classic.is_none();
        if is_bare {
            return None;
        }
        let sent_or = |sent: &Option<StrBytes>, old: &Option<StrBytes>| {
            sent.as_deref().map(keep).or_else(|| old.clone())
        };
        Some(Profile {
            instance_id: sent_or(&request.instance_id, &old.instance_id),
            rack_id: sent_or(&request.rack_id, &old.rack_id),
            client_id: keep(client.id),
            client_host: keep(&client.host),
            topics: match &request.subscribed_topic_names {
                Some(names) => names.iter().map(|name| keep(name)).collect(),
                None => old.topics.clone(),
            },
            regex: sent_or(&request.subscribed_topic_regex, &old.regex).filter(|r| !r.is_empty()),
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                -1 => old.rebalance_timeout_ms,
                timeout_ms => timeout_ms,
            },
            assignor: sent_or(&request.server_assignor, &old.assignor),
            classic: None,
        })
    }
}

/// The id that a member sent, or a new one in the form of Kafka's UUIDs.
pub(super) fn member_id(sent: &str, client: &Client) -> StrBytes {
    if sent.is_empty() { URL_SAFE_NO_PAD.encode(client.fresh_id).into() } else { keep(sent) }
}

impl ConsumerGroup {
    /// Every reason to refuse a heartbeat, so that a refused one changes nothing.
    pub fn admit(&self, turn: &Turn, heartbeat: &Heartbeat) -> Result<(), ApiError> {
        let request = heartbeat.request;
        let (id, instance_id) = (&request.member_id, request.instance_id.as_ref());
        if request.member_epoch < JOIN_EPOCH {
            return self.member(id, instance_id).map(drop);
        }
        self.check_room(turn, id, instance_id)?;
        if request.member_epoch > JOIN_EPOCH {
            check_epoch(&self.member(id, instance_id)?.assignment, heartbeat)?;
        } else if let Some(holder_id) = self.static_member_id(instance_id)
            && let Some(holder) = self.members.get(holder_id)
            // Classic members have no way to announce that they will be back.
            && !(holder.is_classic() || holder.assignment.epoch == STATIC_LEAVE_EPOCH)
        {
            let message = format!("Member {holder_id:?} has this instance id and has not left.");
            return Err(ApiError::new(ErrorCode::UnreleasedInstanceId, message));
        }
        match &request.subscribed_topic_regex {
            Some(new) if !new.is_empty() && self.index.regexes.get(new) == 0 => {
                regex::compile(new).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Acts on a heartbeat that [`Self::admit`] accepted.
    pub fn heartbeat(
        &mut self,
        turn: &mut Turn,
        heartbeat: &Heartbeat,
    ) -> ConsumerGroupHeartbeatResponse {
        let request = heartbeat.request;
        let id = member_id(&request.member_id, &heartbeat.client);
        let mut response = ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(id.clone()))
            .with_member_epoch(request.member_epoch);
        match request.member_epoch {
            LEAVE_EPOCH => self.fence(turn, &[id]),
            STATIC_LEAVE_EPOCH => self.step_out(turn, id),
            _ => self.stay(turn, heartbeat, &id, &mut response),
        }
        response
    }

    fn stay(
        &mut self,
        turn: &mut Turn,
        heartbeat: &Heartbeat,
        id: &StrBytes,
        response: &mut ConsumerGroupHeartbeatResponse,
    ) {
        let request = heartbeat.request;
        if request.member_epoch == JOIN_EPOCH
            && let Some(old_id) = self.static_member_id(request.instance_id.as_ref()).cloned()
        {
            self.replace_member(turn, &old_id, id);
        }
        let assignor = self.assignor(turn.config);
        let profile = heartbeat.update(&self.members.entry(id.clone()).or_default().profile);
        let resubscribed = profile.is_some_and(|profile| self.update_profile(turn, id, profile));
        // Kafka resolves a regex only after replying, and librdkafka's suite counts on a member
        // getting the topics that it names one heartbeat before those that it matches.
        let named_first = resubscribed && !self.members[id].profile.topics.is_empty();
        let rematched = !named_first && self.resolve_regexes(turn, heartbeat.may_describe);
        self.update_epoch(
            turn,
            resubscribed || rematched || assignor != self.assignor(turn.config),
        );

        let config = group_config(turn);
        self.update_target(turn, config.consumer_assignment_interval_ms);
        let before = self.reconcile(turn, id, heartbeat.owned().as_ref(), resubscribed);

        let Some(member) = self.members.get_mut(id) else { return };
        member.session_deadline_ms = turn.deadline(config.consumer_session_timeout_ms);
        if member.assignment.progress != Progress::Unrevoked {
            member.rebalance_deadline_ms = NEVER;
        } else if before.is_some() {
            member.rebalance_deadline_ms = turn.deadline(member.profile.rebalance_timeout_ms);
        }

        let assigned = &member.assignment.assigned;
        response.member_epoch = member.assignment.epoch;
        response.heartbeat_interval_ms = config.consumer_heartbeat_interval_ms;
        if heartbeat.is_full() || before.is_some_and(|before| before.assigned != *assigned) {
            let topics = by_topic(assigned.keys().copied()).into_iter().map(|(id, partitions)| {
                response::TopicPartitions::default().with_topic_id(id).with_partitions(partitions)
            });
            response.assignment =
                Some(response::Assignment::default().with_topic_partitions(topics.collect()));
        }
    }

    /// Returns whether the member's subscription changed.
    pub(super) fn update_profile(&mut self, turn: &mut Turn, id: &StrBytes, new: Profile) -> bool {
        let old = &self.members.entry(id.clone()).or_default().profile;
        let resubscribed = old.topics != new.topics || old.regex != new.regex;
        if *old != new {
            self.write(turn, ConsumerChange::Member(id.clone(), Some(Box::new(new))));
            self.drop_unused_resolutions(turn);
        }
        resubscribed
    }

    /// A static member leaves for a restart.
    fn step_out(&mut self, turn: &mut Turn, id: StrBytes) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.rebalance_deadline_ms = NEVER;
        let assignment = Assignment {
            epoch: STATIC_LEAVE_EPOCH,
            // The next incarnation starts at epoch 0, and must be able to commit for these.
            assigned: member.assignment.assigned.keys().map(|&partition| (partition, 0)).collect(),
            revoking: Held::new(),
            ..member.assignment
        };
        self.write(turn, ConsumerChange::Assignment(id, Some(assignment)));
    }
}

fn check_epoch(assignment: &Assignment, heartbeat: &Heartbeat) -> Result<(), ApiError> {
    let sent = heartbeat.request.member_epoch;
    // The response that raised the epoch may have been lost. That is harmless as long as the
    // member reads no partition that it should not.
    let missed_response = || {
        sent == assignment.previous_epoch
            && sent < assignment.epoch
            && (heartbeat.owned())
                .is_some_and(|owned| owned.iter().all(|p| assignment.assigned.contains_key(p)))
    };
    if sent == assignment.epoch || missed_response() {
        return Ok(());
    }
    let message = format!(
        "The member sent epoch {sent} but is at epoch {}. It must drop its partitions and rejoin.",
        assignment.epoch
    );
    Err(ApiError::new(ErrorCode::FencedMemberEpoch, message))
}
