//! The memory budget, made small. `compat/run memory` tries the default one under a cap.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{DescribeGroupsRequest, JoinGroupRequest};
use klamm::Cluster;
use serde_json::json;

use crate::support::http::post;
use crate::support::{Batch, Client, group_id, text, wait_for, wait_until};

/// A node with the topic `t`. Its requests share `bytes`, and what is parked half as much.
fn with_room_for(bytes: usize) -> (Cluster, Client) {
    let cluster = Cluster::builder()
        .set("socket.request.max.bytes", bytes)
        .set("message.max.bytes", bytes)
        .set("queued.max.request.bytes", 0)
        .start()
        .unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    (cluster, client)
}

fn of_size(bytes: usize) -> Batch {
    Batch::of(&[vec![7; bytes]])
}

#[test]
fn half_sent_frames_that_fill_the_budget_give_way_to_whole_ones() {
    let (cluster, mut client) = with_room_for(1 << 20);
    let stalled = [(); 2].map(|()| {
        let mut stalled = Client::connect(cluster.address(1));
        let frame = stalled.frame(&Client::produce_request("t", 0, of_size(900_000)), 9);
        stalled.send_bytes(&frame[..500_000]);
        stalled
    });
    assert_eq!(client.produce("t", 0, Batch::of(&["small"])), 0);
    assert_eq!(client.produce("t", 0, of_size(900_000)), 1);
    drop(stalled);
}

#[test]
fn large_frames_that_each_hold_half_do_not_wait_for_each_other() {
    let (cluster, _) = with_room_for(8 << 20);
    let write = || Client::connect(cluster.address(1)).produce("t", 0, of_size(4_000_000));
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(write))));
    assert_eq!(write(), 8);
}

#[test]
fn a_large_parked_request_gives_way_and_a_small_one_stays() {
    let (cluster, mut client) = with_room_for(1 << 20);
    let join = |bytes| {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
        let request = JoinGroupRequest::default().with_group_id(group_id("g"));
        (request.with_session_timeout_ms(600_000).with_rebalance_timeout_ms(600_000))
            .with_protocol_type(text("test"))
            .with_protocols(vec![protocol.with_metadata(vec![0; bytes].into())])
    };
    // The others wait for this first member to join again.
    let mut first = client.coordinator(0, "g");
    let member_id = wait_for("the group", || {
        Some(first.call(&join(1), 3)).filter(|joined| joined.error_code == 0)
    })
    .member_id;
    let [mut small, mut large] = [1, 900_000].map(|bytes| {
        let mut member = Client::connect(cluster.address(1));
        member.send(&join(bytes), 3);
        member
    });
    let describe = DescribeGroupsRequest::default().with_groups(vec![group_id("g")]);
    wait_until("the members", || client.call(&describe, 0).groups[0].members.len() == 3);

    assert_eq!(client.produce("t", 0, of_size(900_000)), 0);
    assert!(large.is_closed());
    first.send(&join(1).with_member_id(member_id), 3);
    assert_eq!(small.receive::<JoinGroupRequest>(3).1.error_code, 0);
}

#[test]
fn a_fetch_without_room_to_wait_in_is_answered_and_gets_no_session() {
    let (_cluster, mut client) = with_room_for(1 << 20);
    let narrow = Client::fetch_request("t", 0, 0).with_session_epoch(0);
    assert_ne!(client.call(&narrow, 12).session_id, 0);

    client.create_topic("wide", 2000);
    let partition = |index| narrow.topics[0].partitions[0].clone().with_partition(index);
    let mut wide = Client::fetch_request("wide", 0, 0).with_session_epoch(0);
    wide.topics[0].partitions = (0..2000).map(partition).collect();
    let reply = client.call(&wide.with_min_bytes(1).with_max_wait_ms(i32::MAX), 12);
    assert!(reply.responses[0].partitions.iter().all(|partition| partition.error_code == 0));
    assert_eq!(reply.session_id, 0);
}

#[test]
fn http_is_refused_what_the_budget_cannot_spare() {
    let (cluster, _) = with_room_for(1 << 20);
    let send = json!({ "topic": "t", "record": { "value": "x".repeat(100_000) } });
    post(&cluster.address(1), "/api/send", &[], send).json();
    let browse = json!({ "topic": "t", "from": "start" });
    let page = post(&cluster.address(1), "/api/browse", &[], browse);
    assert_eq!((page.status, page.body.contains("queued.max.request.bytes")), (503, true));
}
