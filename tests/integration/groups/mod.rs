//! Groups and committed offsets, over the wire. Their timing is tested on a fake clock, in the
//! library.

mod librdkafka;
mod membership;
mod offsets;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use klamm::Cluster;

use crate::support::*;

/// One node with the topic "t" of four partitions, and a connection to it.
fn start() -> (Cluster, Client) {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 4);
    let client = client.coordinator(0, "g");
    (cluster, client)
}

fn join_request(group: &str) -> JoinGroupRequest {
    let protocol =
        JoinGroupRequestProtocol::default().with_name(text("p")).with_metadata("metadata".into());
    JoinGroupRequest::default()
        .with_group_id(group_id(group))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("connect"))
        .with_protocols(vec![protocol])
}

/// The first heartbeat of a KIP-848 member that subscribes to "t".
fn subscribe_request(group: &str, member_id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id(group))
        .with_member_id(text(member_id))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![topic_name("t")]))
        .with_topic_partitions(Some(Vec::new()))
}

/// Commits partition 0 of "t" from outside the group.
fn commit_request(group: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic_name("t"))
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(group_id(group)).with_topics(vec![topic])
}

#[track_caller]
fn commit(client: &mut Client, group: &str, offset: i64) {
    let response = client.call(&commit_request(group, offset), 8);
    assert_eq!(response.topics[0].partitions[0].error_code, 0);
}
