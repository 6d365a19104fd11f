//! Membership of a classic consumer group with the range assignor, which every client offers.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::{Client, Offsets, Patience, TopicPartition, by_topic, check, code_of, text};
use crate::error::ErrorCode;
use crate::wire;

const SESSION_TIMEOUT_MS: i32 = 30_000;

/// A join waits for the slowest member, and Java's may take five minutes.
const JOIN_TIMEOUT: Duration = Duration::from_secs(330);

pub struct Member<'a> {
    client: &'a Client,
    group: &'a str,
    topics: &'a [String],
    id: StrBytes,
    generation: i32,
    /// The partition count of each topic that this member has shared out, if it leads.
    assigned: BTreeMap<String, usize>,
}

impl<'a> Member<'a> {
    pub fn new(client: &'a Client, group: &'a str, topics: &'a [String]) -> Self {
        Self {
            client,
            group,
            topics,
            id: StrBytes::default(),
            generation: -1,
            assigned: BTreeMap::new(),
        }
    }

    /// Takes part in a rebalance, and returns this member's share.
    pub async fn join(&mut self) -> Result<Vec<TopicPartition>> {
        let mut patience = Patience::new(self.client.timeout);
        loop {
            let error = match self.try_join().await {
                Ok(partitions) => return Ok(partitions),
                Err(error) => error,
            };
            match code_of(&error) {
                Some(ErrorCode::UnknownMemberId) => self.id = StrBytes::default(),
                Some(code) if code == ErrorCode::MemberIdRequired || needs_rejoin(code) => {}
                _ => patience.bear(error).await?,
            }
        }
    }

    async fn try_join(&mut self) -> Result<Vec<TopicPartition>> {
        let client = self.client;
        let topics = self.topics.iter().map(|topic| text(topic)).collect();
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(
            versioned(&ConsumerProtocolSubscription::default().with_topics(topics))?,
        );
        let request = JoinGroupRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        let coordinator = client.coordinator(self.group).await?;
        let joined = client.call_within(JOIN_TIMEOUT, &coordinator, &request, 5).await?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id;
        }
        check(joined.error_code, None)?;
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(self.assign(joined.members).await?);
        let synced = client.call_within(JOIN_TIMEOUT, &coordinator, &request, 3).await?;
        check(synced.error_code, None)?;
        Ok(read_assignment(synced.assignment).unwrap_or_default())
    }

    /// Gives each subscriber of a topic a run of its partitions. Only the leader is sent members.
    async fn assign(
        &mut self,
        members: Vec<JoinGroupResponseMember>,
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        self.assigned.clear();
        if members.is_empty() {
            return Ok(Vec::new());
        }
        let layout = self.client.whole_layout().await?;
        let mut subscribers: BTreeMap<StrBytes, Vec<StrBytes>> = BTreeMap::new();
        let mut shares: BTreeMap<StrBytes, Vec<TopicPartition>> = BTreeMap::new();
        for member in members {
            let subscription: Option<ConsumerProtocolSubscription> = unversioned(member.metadata);
            for topic in subscription.into_iter().flat_map(|subscription| subscription.topics) {
                subscribers.entry(topic).or_default().push(member.member_id.clone());
            }
            shares.insert(member.member_id, Vec::new());
        }
        for (name, mut members) in subscribers {
            self.assigned.insert(name.to_string(), layout.partition_count(&name));
            let Some(topic) = layout.topics.get(name.as_str()) else { continue };
            members.sort();
            for (rank, &partition) in topic.partitions.keys().enumerate() {
                let owner = members[rank * members.len() / topic.partitions.len()].clone();
                shares.entry(owner).or_default().push(TopicPartition::new(&name, partition));
            }
        }
        let assignment = |(member_id, share): (StrBytes, Vec<TopicPartition>)| {
            let topics = by_topic(share.iter().map(|id| (id, id.partition)))
                .map(|(name, ids)| AssignedTopic::default().with_topic(name).with_partitions(ids));
            let share =
                ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
            let assignment = SyncGroupRequestAssignment::default().with_member_id(member_id);
            Ok(assignment.with_assignment(versioned(&share)?))
        };
        shares.into_iter().map(assignment).collect()
    }

    /// False when the member must join again.
    pub async fn heartbeat(&self) -> Result<bool> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        let beat = || async {
            Ok(check(
                self.client.call_coordinator(self.group, &request, 3).await?.error_code,
                None,
            )?)
        };
        still_member(self.client.retry(beat).await)
    }

    /// In the classic protocol only the leader notices that a topic has grown, and joins again.
    pub async fn misses_partitions(&self) -> Result<bool> {
        if self.assigned.is_empty() {
            return Ok(false);
        }
        // Naming the topics would fail on one that another member awaits.
        let layout = self.client.whole_layout().await?;
        Ok(self.assigned.iter().any(|(name, count)| layout.partition_count(name) > *count))
    }

    /// False when a rebalance came first, and the offsets were not stored.
    pub async fn commit(&self, offsets: &Offsets) -> Result<bool> {
        still_member(self.client.commit_as(self.group, &self.id, self.generation, offsets).await)
    }

    /// Spares the others a wait for this member's session to end. Failure costs only that wait.
    pub async fn leave(self) {
        let request = LeaveGroupRequest::default().with_group_id(text(self.group).into());
        _ = self.client.call_coordinator(self.group, &request.with_member_id(self.id), 2).await;
    }
}

fn needs_rejoin(code: ErrorCode) -> bool {
    use ErrorCode::{IllegalGeneration, RebalanceInProgress, UnknownMemberId};
    matches!(code, RebalanceInProgress | IllegalGeneration | UnknownMemberId)
}

fn still_member(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if code_of(&error).is_some_and(needs_rejoin) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The partitions in a classic member's assignment, if it is in the consumers' format.
pub(super) fn read_assignment(bytes: Bytes) -> Option<Vec<TopicPartition>> {
    let topics = unversioned::<ConsumerProtocolAssignment>(bytes)?.assigned_partitions;
    Some(
        topics
            .iter()
            .flat_map(|t| t.partitions.iter().map(|&p| TopicPartition::new(&t.topic, p)))
            .collect(),
    )
}

fn versioned(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0)?;
    Ok(bytes.into())
}

/// Later versions only append fields, so version 0 reads them all.
fn unversioned<T: Decodable>(mut bytes: Bytes) -> Option<T> {
    bytes.try_get_i16().ok()?;
    wire::decode(&mut bytes, 0).ok()
}
