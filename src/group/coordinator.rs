//! What request handlers call: the checks that need no group, then the group's turn on its shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupResponse, SyncGroupRequest,
    SyncGroupResponse, consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;

use super::membership::Group;
use super::shard::GroupShard;
use super::turn::{Parked, Turn};
use super::{Committer, Heartbeat, Join, MAX_STRING_BYTES, NewOffset};
use crate::config::{Config, LiveConfig};
use crate::coordinator::{MarkerSink, Now, Runtime};
use crate::error::{ApiError, ErrorCode};
use crate::host::Host;
use crate::metadata::{Image, OFFSETS_TOPIC, Topic};
use crate::replica::Replicas;

/// A result for each item of a request.
type Outcomes = Vec<Result<(), ErrorCode>>;

pub struct GroupCoordinator {
    config: LiveConfig,
    runtime: Arc<Runtime<GroupShard>>,
}

/// The settings that `__consumer_offsets` is created with.
pub fn topic_configs(config: &Config) -> BTreeMap<String, String> {
    BTreeMap::from([
        ("cleanup.policy".into(), "compact".into()),
        ("compression.type".into(), "producer".into()),
        ("segment.bytes".into(), config.offsets_topic_segment_bytes.to_string()),
    ])
}

impl GroupCoordinator {
    pub fn new(host: Host, config: LiveConfig, replicas: Arc<Replicas>) -> Arc<Self> {
        let timeout = Duration::from_millis(config.get().offsets_commit_timeout_ms as u64);
        let shard_config = config.clone();
        let new_shard = move |_, _| GroupShard::new(shard_config.clone());
        let runtime = Runtime::start(host, replicas, OFFSETS_TOPIC, timeout, new_shard);
        Arc::new(Self { config, runtime })
    }

    pub fn apply_image(&self, image: &Arc<Image>) {
        self.runtime.apply_image(image);
    }

    /// Transaction markers for `__consumer_offsets` have to pass through here.
    pub fn marker_sink(&self) -> Arc<dyn MarkerSink> {
        self.runtime.clone()
    }

    pub async fn join(&self, join: &Join<'_>) -> Result<JoinGroupResponse, ApiError> {
        join.validate(&self.config.get())?;
        self.park(&join.request.group_id, |group, turn, reply| group.join(turn, join, reply)).await
    }

    pub async fn sync(&self, request: &SyncGroupRequest) -> Result<SyncGroupResponse, ApiError> {
        let id = named(&request.group_id)?;
        self.park(id, |group, turn, reply| group.sync(turn, request, reply)).await
    }

    pub async fn heartbeat(&self, request: &HeartbeatRequest) -> Result<(), ApiError> {
        let id = named(&request.group_id)?;
        Ok(self.decide(id, |group, turn| group.heartbeat(turn, request)).await??)
    }

    pub async fn leave(
        &self,
        id: &StrBytes,
        leavers: &[MemberIdentity],
    ) -> Result<Outcomes, ApiError> {
        self.decide(named(id)?, |group, turn| group.leave(turn, leavers)).await
    }

    pub async fn consumer_heartbeat(
        &self,
        heartbeat: &Heartbeat<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        heartbeat.validate(&self.config.get())?;
        let id = &heartbeat.request.group_id;
        self.decide(id, |group, turn| group.consumer_heartbeat(turn, heartbeat)).await?
    }

    /// Waits a little if the group's shard is loading, and returns the shard's partition.
    pub async fn ready(&self, id: &str) -> Result<i32, ErrorCode> {
        if id.len() > MAX_STRING_BYTES {
            return Err(ErrorCode::InvalidGroupId);
        }
        self.runtime.ready(id).await;
        self.runtime.partition_for(id).ok_or(ErrorCode::NotCoordinator)
    }

    /// Takes effect within the call, which follows [`Self::ready`]. The future resolves once the
    /// offsets are durable.
    pub fn commit(
        &self,
        id: &StrBytes,
        by: &Committer,
        offsets: &[NewOffset],
    ) -> impl Future<Output = Result<(), ErrorCode>> + Send + use<> {
        let decide = |shard: &mut GroupShard, now: Now| Ok(shard.commit(id, now, by, offsets));
        let pending = match by.producer {
            None => self.runtime.write(id, decide),
            Some((producer_id, epoch)) => {
                self.runtime.write_transactional(id, producer_id, epoch, decide)
            }
        };
        async { pending.committed().await.map_err(|error| error.code)? }
    }

    pub async fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ApiError> {
        let id = &request.group_id;
        Ok(self.decide(id, |group, _| group.fetch_offsets(request, require_stable)).await??)
    }

    pub async fn delete_offsets(
        &self,
        id: &StrBytes,
        partitions: &[(&Topic, i32)],
    ) -> Result<Outcomes, ApiError> {
        Ok(self.decide(named(id)?, |group, turn| group.delete_offsets(turn, partitions)).await??)
    }

    pub async fn delete(&self, id: &StrBytes) -> Result<(), ApiError> {
        Ok(self.decide(id, Group::delete).await??)
    }

    /// The groups that this node coordinates.
    pub async fn list(&self) -> Result<Vec<ListedGroup>, ApiError> {
        Ok(self.runtime.read_all(|shard, _| shard.list()).await?.concat())
    }

    pub async fn describe_classic(
        &self,
        id: &StrBytes,
    ) -> Result<describe_groups_response::DescribedGroup, ApiError> {
        self.decide(id, |group, _| group.describe_classic(id)).await?
    }

    pub async fn describe_consumer(
        &self,
        id: &StrBytes,
    ) -> Result<consumer_group_describe_response::DescribedGroup, ApiError> {
        self.decide(named(id)?, |group, turn| group.describe_consumer(turn)).await?
    }

    async fn decide<R: Send>(
        &self,
        id: &StrBytes,
        decide: impl FnOnce(&mut Group, &mut Turn) -> R,
    ) -> Result<R, ApiError> {
        self.runtime.ready(id).await;
        self.runtime.write(id, |shard, now| Ok(shard.decide(id, now, decide))).committed().await
    }

    /// For a request that may have to wait for other members.
    async fn park<T>(
        &self,
        id: &StrBytes,
        decide: impl FnOnce(&mut Group, &mut Turn, Parked<T>),
    ) -> Result<T, ApiError> {
        let (reply, answer) = oneshot::channel();
        self.decide(id, |group, turn| decide(group, turn, reply)).await?;
        // Unloading the shard drops what is parked in it.
        Ok(answer.await.map_err(|_| ErrorCode::NotCoordinator)?)
    }
}

/// The empty id is only good for storing offsets, as old clients did.
fn named(id: &StrBytes) -> Result<&StrBytes, ErrorCode> {
    if id.is_empty() { Err(ErrorCode::InvalidGroupId) } else { Ok(id) }
}
