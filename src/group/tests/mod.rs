//! Groups as stories: requests to one shard on a fake clock, with its log kept for reloading.

mod assignors;
mod chaos;
mod classic;
mod consumer;
mod migration;
mod offsets;
mod records;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::membership::Group;
use super::shard::GroupShard;
use super::turn::{Turn, keep};
use super::{Client, Committer, Heartbeat, Join, NewOffset};
use crate::config::{Config, LiveConfig};
use crate::coordinator::{Now, Record, Shard, Step};
use crate::error::ErrorCode::{self, *};
use crate::metadata::{self, Image, Topic};

const GROUP: StrBytes = StrBytes::from_static_str("g");
const SESSION_MS: i32 = 45_000;
const REBALANCE_MS: i32 = 60_000;

struct Story {
    config: LiveConfig,
    image: Arc<Image>,
    shard: GroupShard,
    log: Vec<Logged>,
    now: Now,
    ids: u128,
}

enum Logged {
    Record(Record, Option<i64>),
    Marker(i64, bool),
}

/// The response to a request that may be parked.
struct Reply<T>(oneshot::Receiver<T>);

impl<T> Reply<T> {
    #[track_caller]
    fn take(mut self) -> T {
        self.0.try_recv().expect("the request is answered")
    }

    fn is_parked(&self) -> bool {
        self.0.is_empty()
    }
}

impl Story {
    /// Starts with the topic "t" of four partitions, and no wait between assignments.
    fn new(settings: &[(&str, &str)]) -> Story {
        let settings = [("group.consumer.assignment.interval.ms", "0")].iter().chain(settings);
        let settings = settings.map(|(key, value)| (key.to_string(), value.to_string()));
        let config = LiveConfig::new(Config::new(settings.collect()).unwrap());
        let mut story = Story {
            shard: GroupShard::new(config.clone()),
            config,
            image: Arc::default(),
            log: Vec::new(),
            now: Now { instant: tokio::time::Instant::now(), ms: 1_700_000_000_000 },
            ids: 0,
        };
        story.set_topic("t", 4);
        story
    }

    fn fresh_id(&mut self) -> Uuid {
        self.ids += 1;
        Uuid::from_u128(self.ids)
    }

    fn client(&mut self) -> Client<'static> {
        Client { id: "client", host: "/127.0.0.1".into(), fresh_id: self.fresh_id() }
    }

    fn topic(&self, name: &str) -> Arc<Topic> {
        self.image.topic(name).unwrap().clone()
    }

    /// Creates or grows a topic.
    fn set_topic(&mut self, name: &str, partitions: usize) {
        let id = self.image.topic(name).map(|topic| topic.id).unwrap_or_else(|| self.fresh_id());
        let partitions = vec![Arc::default(); partitions];
        let topic = Topic { name: name.into(), id, configs: Arc::default(), partitions };
        self.publish(metadata::Record::Topic(topic.into()));
    }

    fn publish(&mut self, record: metadata::Record) {
        self.publish_unseen(record);
        let step = self.shard.refresh(&self.image, self.now);
        self.run(step, None);
    }

    /// A change that happens while the shard has no leader.
    fn publish_unseen(&mut self, record: metadata::Record) {
        Arc::make_mut(&mut self.image).apply(&record);
    }

    fn run<R>(&mut self, step: Step<R>, transaction: Option<i64>) -> R {
        self.log.extend(step.records.into_iter().map(|record| Logged::Record(record, transaction)));
        step.wakeups.into_iter().for_each(|wake| wake());
        step.reply
    }

    fn decide<R>(&mut self, decide: impl FnOnce(&mut Group, &mut Turn) -> R) -> R {
        let step = self.shard.decide(&GROUP, self.now, decide);
        self.run(step, None)
    }

    fn advance(&mut self, ms: impl Into<i64>) {
        let end = self.now.instant + Duration::from_millis(ms.into() as u64);
        loop {
            let due = self.shard.next_deadline().filter(|deadline| *deadline <= end);
            let instant = due.unwrap_or(end).max(self.now.instant);
            let ms = self.now.ms + (instant - self.now.instant).as_millis() as i64;
            self.now = Now { instant, ms };
            if due.is_none() {
                return;
            }
            let step = self.shard.expire(self.now);
            self.run(step, None);
        }
    }

    /// A failover: the shard is rebuilt from its log.
    fn reload(&mut self) {
        self.shard = GroupShard::new(self.config.clone());
        for logged in &self.log {
            match logged {
                Logged::Record(Record { key, value }, transaction) => {
                    self.shard.replay(key, value.as_deref(), *transaction).unwrap();
                }
                Logged::Marker(producer_id, commit) => {
                    self.shard.apply_marker(*producer_id, *commit)
                }
            }
        }
        let step = self.shard.refresh(&self.image, self.now);
        self.run(step, None);
    }

    /// Keeps the last record of each key, for a log without transactions.
    fn compact(&mut self) {
        let mut seen = std::collections::BTreeSet::new();
        self.log.reverse();
        self.log
            .retain(|logged| matches!(logged, Logged::Record(r, _) if seen.insert(r.key.clone())));
        self.log.reverse();
    }

    /// The group's type and state, or nothing if there is no group.
    fn state(&self) -> String {
        let groups = self.shard.list().into_iter();
        groups.map(|group| format!("{} {}", group.group_type, group.group_state)).collect()
    }

    fn join_at(&mut self, version: i16, request: &JoinGroupRequest) -> Reply<JoinGroupResponse> {
        let join = Join { request, version, client: self.client() };
        let (reply, answer) = oneshot::channel();
        self.decide(|group, turn| group.join(turn, &join, reply));
        Reply(answer)
    }

    /// At v3, where a new member needs no second request.
    fn join(&mut self, member_id: &str) -> Reply<JoinGroupResponse> {
        self.join_at(3, &join_request(member_id))
    }

    fn sync(
        &mut self,
        joined: &JoinGroupResponse,
        assignments: &[(&str, Bytes)],
    ) -> Reply<SyncGroupResponse> {
        let assignments = assignments.iter().map(|(id, bytes)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(keep(id))
                .with_assignment(bytes.clone())
        });
        let request = SyncGroupRequest::default()
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let (reply, answer) = oneshot::channel();
        self.decide(|group, turn| group.sync(turn, &request, reply));
        Reply(answer)
    }

    /// A stable classic group of a leader and a follower.
    fn pair(&mut self) -> [JoinGroupResponse; 2] {
        let first = self.join("").take();
        let follower = self.join("");
        let pair = [self.join(&first.member_id).take(), follower.take()];
        for joined in &pair {
            assert_eq!(self.sync(joined, &[]).take().error_code, 0);
        }
        pair
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Result<(), ErrorCode> {
        let request = HeartbeatRequest::default()
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        self.decide(|group, turn| group.heartbeat(turn, &request))
    }

    fn leave(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        let leaver = MemberIdentity::default()
            .with_member_id(keep(member_id))
            .with_group_instance_id(instance_id.map(keep));
        self.decide(|group, turn| group.leave(turn, &[leaver]))[0]
    }

    /// Returns the member's epoch, and its partitions of each topic if they were sent.
    fn beat(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Result<Beat, ErrorCode> {
        let may_describe = &|topic: &str| !topic.contains("secret");
        let heartbeat = Heartbeat { request, version: 1, client: self.client(), may_describe };
        heartbeat.validate(&self.config.get()).map_err(|error| error.code)?;
        let response = self.decide(|group, turn| group.consumer_heartbeat(turn, &heartbeat));
        let response = response.map_err(|error| error.code)?;
        let assigned = response.assignment.map(|assignment| {
            let name = |id| self.image.topic_by_id(id).unwrap().name.to_string();
            let topics = assignment.topic_partitions.into_iter();
            let topics: BTreeMap<_, _> = topics.map(|t| (name(t.topic_id), t.partitions)).collect();
            Vec::from_iter(topics.iter().map(|(name, partitions)| format!("{name}{partitions:?}")))
        });
        Ok((response.member_epoch, assigned.map(|topics| topics.join(" "))))
    }

    /// A heartbeat that reports which partitions of "t" the member owns.
    fn beat_owning(&mut self, id: &str, epoch: i32, owned: &[i32]) -> Result<Beat, ErrorCode> {
        let owned = TopicPartitions::default()
            .with_topic_id(self.topic("t").id)
            .with_partitions(owned.to_vec());
        self.beat(&beat_request(id, epoch).with_topic_partitions(Some(vec![owned])))
    }

    fn commit_as(
        &mut self,
        by: &Committer,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let topic = &self.topic(topic);
        let offsets = [NewOffset { topic, partition, offset, leader_epoch: 7, metadata: "note" }];
        let step = self.shard.commit(&GROUP, self.now, by, &offsets);
        self.run(step, by.producer_id())
    }

    /// Commits partition 0 of "t" from outside the group.
    fn commit(&mut self, offset: i64) -> Result<(), ErrorCode> {
        self.commit_as(&committer(&StrBytes::new(), -1), "t", 0, offset)
    }

    /// The stable offset of partition 0.
    fn fetch(&mut self, topic: &str) -> Result<i64, ErrorCode> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(keep(topic).into())
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequestGroup::default().with_topics(Some(vec![topic]));
        let topics = self.decide(|group, _| group.fetch_offsets(&request, true))?;
        let partition = &topics[0].partitions[0];
        ErrorCode::try_from_code(partition.error_code).map_or(Ok(partition.committed_offset), Err)
    }
}

type Beat = (i32, Option<String>);

fn told(epoch: i32, assigned: &str) -> Result<Beat, ErrorCode> {
    Ok((epoch, Some(assigned.to_owned())))
}

fn committer(member_id: &StrBytes, epoch: i32) -> Committer<'_> {
    Committer {
        member_id,
        instance_id: None,
        epoch,
        producer: None,
        knows_member_epochs: true,
        retention_ms: None,
    }
}

fn join_request(member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_member_id(keep(member_id))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols(&["range"]))
}

/// Each with a subscription to "t".
fn protocols(names: &[&str]) -> Vec<JoinGroupRequestProtocol> {
    let metadata = embed(&ConsumerProtocolSubscription::default().with_topics(vec!["t".into()]));
    let protocol = JoinGroupRequestProtocol::default().with_metadata(metadata);
    names.iter().map(|name| protocol.clone().with_name(keep(name))).collect()
}

fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(3);
    message.encode(&mut bytes, 3).unwrap();
    bytes.freeze()
}

fn beat_request(member_id: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GROUP.into())
        .with_member_id(keep(member_id))
        .with_member_epoch(epoch)
}

/// The first heartbeat of a member that subscribes to "t".
fn subscribe(member_id: &str) -> ConsumerGroupHeartbeatRequest {
    beat_request(member_id, 0)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_subscribed_topic_names(Some(vec![keep("t").into()]))
        .with_topic_partitions(Some(Vec::new()))
}
