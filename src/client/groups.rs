//! Consumer groups seen from outside: their members and committed offsets.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::Request;
use serde::Serialize;

use super::member::read_assignment;
use super::{Client, Offsets, TopicPartition, by_topic, check, code_of, only, text};
use crate::config::join_address;
use crate::error::ErrorCode;

#[derive(Clone, Debug, Serialize)]
pub struct GroupSummary {
    pub group: String,
    /// `classic` or `consumer`.
    pub protocol: String,
    pub state: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub state: String,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupMember {
    pub member_id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Debug, thiserror::Error)]
#[error("the group {0:?} does not exist")]
pub struct NoSuchGroup(String);

impl Client {
    /// The groups of every coordinator, by name.
    pub async fn groups(&self) -> Result<Vec<GroupSummary>> {
        self.retry(|| async {
            let brokers = self.metadata(Some(&[]), false).await?.brokers;
            let calls = brokers.values().map(|broker| self.groups_on(&broker.address));
            let mut groups: Vec<_> = try_join_all(calls).await?.into_iter().flatten().collect();
            groups.sort_by(|a, b| a.group.cmp(&b.group));
            groups.dedup_by(|a, b| a.group == b.group);
            Ok(groups)
        })
        .await
    }

    /// Asks one coordinator once.
    pub async fn groups_on(&self, address: &str) -> Result<Vec<GroupSummary>> {
        let response = self.call(address, &ListGroupsRequest::default(), 5).await?;
        check(response.error_code, None)?;
        let summaries = response.groups.into_iter().map(|listed| GroupSummary {
            group: listed.group_id.to_string(),
            protocol: listed.group_type.to_lowercase(),
            state: listed.group_state.to_string(),
        });
        Ok(summaries.collect())
    }

    /// A group of either protocol.
    pub async fn group(&self, group: &str) -> Result<Group> {
        let is_other_kind = |error: &anyhow::Error| {
            matches!(
                code_of(error),
                Some(ErrorCode::GroupIdNotFound | ErrorCode::UnsupportedVersion)
            )
        };
        let found = match self.retry(|| self.consumer_group(group)).await {
            Err(error) if is_other_kind(&error) => self.retry(|| self.classic_group(group)).await?,
            found => found?,
        };
        anyhow::ensure!(found.state != "Dead", NoSuchGroup(group.to_owned()));
        Ok(found)
    }

    async fn consumer_group(&self, group: &str) -> Result<Group> {
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group).into()]);
        let found = only(self.call_coordinator(group, &request, 1).await?.groups)?;
        check(found.error_code, found.error_message.as_ref())?;
        let members = found.members.into_iter().map(|member| GroupMember {
            member_id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: (member.assignment.topic_partitions.iter())
                .flat_map(|t| t.partitions.iter().map(|&p| TopicPartition::new(&t.topic_name, p)))
                .collect(),
        });
        Ok(Group { state: found.group_state.to_string(), members: members.collect() })
    }

    async fn classic_group(&self, group: &str) -> Result<Group> {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group).into()]);
        let found = only(self.call_coordinator(group, &request, 5).await?.groups)?;
        check(found.error_code, None)?;
        let consumers = found.protocol_type.as_str() == "consumer";
        let members = found.members.into_iter().map(|member| GroupMember {
            member_id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: read_assignment(member.member_assignment)
                .filter(|_| consumers)
                .unwrap_or_default(),
        });
        Ok(Group { state: found.group_state.to_string(), members: members.collect() })
    }

    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group).into()]);
        self.retry(|| async {
            let deleted = only(self.call_coordinator(group, &request, 2).await?.results)?;
            Ok(check(deleted.error_code, None)?)
        })
        .await
    }

    pub async fn committed(&self, group: &str) -> Result<Offsets> {
        let request =
            OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(None);
        self.retry(|| async {
            let response = self.call_coordinator(group, &request, 7).await?;
            check(response.error_code, None)?;
            let mut offsets = Offsets::new();
            for topic in response.topics {
                for partition in topic.partitions {
                    let id = TopicPartition::new(&topic.name, partition.partition_index);
                    check(partition.error_code, None).with_context(|| id.to_string())?;
                    offsets.insert(id, partition.committed_offset);
                }
            }
            offsets.retain(|_, offset| *offset >= 0);
            Ok(offsets)
        })
        .await
    }

    /// Commits for a group that has no members.
    pub async fn commit(&self, group: &str, offsets: &Offsets) -> Result<()> {
        self.commit_as(group, "", -1, offsets).await
    }

    pub(super) async fn commit_as(
        &self,
        group: &str,
        member_id: &str,
        generation: i32,
        offsets: &Offsets,
    ) -> Result<()> {
        let partitions = offsets.iter().map(|(id, &offset)| {
            let partition =
                OffsetCommitRequestPartition::default().with_partition_index(id.partition);
            (id, partition.with_committed_offset(offset))
        });
        let topics = by_topic(partitions).map(|(name, partitions)| {
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(member_id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(topics.collect());
        self.retry(|| async {
            let topics = self.call_coordinator(group, &request, 8).await?.topics;
            let mut answers = topics.iter().flat_map(|topic| &topic.partitions);
            Ok(answers.try_for_each(|answer| check(answer.error_code, None))?)
        })
        .await
    }

    pub(super) async fn coordinator(&self, group: &str) -> Result<String> {
        let found =
            self.call_any(&FindCoordinatorRequest::default().with_key(text(group)), 3).await?;
        check(found.error_code, found.error_message.as_ref())?;
        Ok(join_address(&found.host, found.port as u16))
    }

    pub(super) async fn call_coordinator<R: Request>(
        &self,
        group: &str,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        self.call(&self.coordinator(group).await?, request, version).await
    }
}
