//! Moving replicas and leaderships, and the quorum that decides on them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeQuorumRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};
use serde::Serialize;

use super::{Client, Plan, TopicPartition, by_topic, check, only, text};
use crate::error::ErrorCode;

/// Kafka's controller takes at most 10,000 changes at once.
const PARTITIONS_PER_REQUEST: usize = 5000;

#[derive(Clone, Debug, Serialize)]
pub struct Quorum {
    pub leader: i32,
    pub voters: Vec<i32>,
}

impl Client {
    /// Starts the moves. The cluster finishes them by itself.
    pub async fn reassign(&self, plan: &Plan) -> Result<()> {
        for moves in Vec::from_iter(plan).chunks(PARTITIONS_PER_REQUEST) {
            let partitions = moves.iter().map(|&(id, replicas)| {
                let replicas = replicas.iter().copied().map(BrokerId).collect();
                let partition = ReassignablePartition::default().with_partition_index(id.partition);
                (id, partition.with_replicas(Some(replicas)))
            });
            let topics = by_topic(partitions).map(|(name, moves)| {
                ReassignableTopic::default().with_name(name).with_partitions(moves)
            });
            let request = AlterPartitionReassignmentsRequest::default()
                .with_timeout_ms(self.broker_timeout_ms())
                .with_topics(topics.collect());
            let response = self.call_any(&request, 0).await?;
            check(response.error_code, response.error_message.as_ref())?;
            for topic in response.responses {
                for answer in topic.partitions {
                    check(answer.error_code, answer.error_message.as_ref()).with_context(|| {
                        TopicPartition::new(&topic.name, answer.partition_index)
                    })?;
                }
            }
        }
        Ok(())
    }

    /// The partitions whose replicas are on the move.
    pub async fn reassigning(&self) -> Result<BTreeSet<TopicPartition>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_timeout_ms(self.broker_timeout_ms())
            .with_topics(None);
        self.retry(|| async {
            let response = self.call_any(&request, 0).await?;
            check(response.error_code, response.error_message.as_ref())?;
            let moving = response.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|p| TopicPartition::new(&topic.name, p.partition_index))
            });
            Ok(moving.collect())
        })
        .await
    }

    /// Hands each partition to its preferred replica, where that one is in sync.
    pub async fn elect_preferred(&self, partitions: &[TopicPartition]) -> Result<()> {
        let harmless = [ErrorCode::ElectionNotNeeded, ErrorCode::PreferredLeaderNotAvailable];
        for partitions in partitions.chunks(PARTITIONS_PER_REQUEST) {
            let topics =
                by_topic(partitions.iter().map(|id| (id, id.partition))).map(|(name, ids)| {
                    TopicPartitions::default().with_topic(name).with_partitions(ids)
                });
            let request = ElectLeadersRequest::default()
                .with_timeout_ms(self.broker_timeout_ms())
                .with_topic_partitions(Some(topics.collect()));
            let response = self.call_any(&request, 2).await?;
            check(response.error_code, None)?;
            for answer in response.replica_election_results.iter().flat_map(|t| &t.partition_result)
            {
                if !harmless.iter().any(|code| code.code() == answer.error_code) {
                    check(answer.error_code, answer.error_message.as_ref())?;
                }
            }
        }
        Ok(())
    }

    pub async fn quorum(&self) -> Result<Quorum> {
        let topic = TopicData::default()
            .with_topic_name(text("__cluster_metadata").into())
            .with_partitions(vec![PartitionData::default()]);
        let response =
            self.call_any(&DescribeQuorumRequest::default().with_topics(vec![topic]), 1).await?;
        check(response.error_code, None)?;
        let quorum = only(only(response.topics)?.partitions)?;
        check(quorum.error_code, None)?;
        let voters = quorum.current_voters.iter().map(|voter| voter.replica_id.0).collect();
        Ok(Quorum { leader: quorum.leader_id.0, voters })
    }
}
