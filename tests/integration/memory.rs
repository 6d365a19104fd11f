//! The memory budget, made small. `compat/run memory` tries the default one under a cap.

use std::time::Instant;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{
    DescribeGroupsRequest, FetchRequest, JoinGroupRequest, ProduceRequest, RequestHeader,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use klamm::{Cluster, ClusterBuilder};
use serde_json::json;

use crate::support::http::post;
use crate::support::{Batch, Client, group_id, text, wait_for, wait_until};

/// Requests share `bytes`, and what is parked half as much.
pub fn room_for(builder: ClusterBuilder, bytes: usize) -> ClusterBuilder {
    builder
        .set("socket.request.max.bytes", bytes)
        .set("message.max.bytes", bytes)
        .set("queued.max.request.bytes", 0)
        .set("socket.send.buffer.bytes", 64 << 10)
}

/// A node with the topic `t`.
fn with_room_for(bytes: usize) -> (Cluster, Client) {
    let cluster = room_for(Cluster::builder(), bytes).start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    (cluster, client)
}

pub fn of_size(bytes: usize) -> Batch {
    Batch::of(&[vec![7; bytes]])
}

fn join(bytes: usize) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
    let request = JoinGroupRequest::default().with_group_id(group_id("g"));
    (request.with_session_timeout_ms(600_000).with_rebalance_timeout_ms(600_000))
        .with_protocol_type(text("test"))
        .with_protocols(vec![protocol.with_metadata(vec![0; bytes].into())])
}

/// With its id. Later joins stay parked until it joins again.
fn first_member(client: &mut Client) -> (Client, StrBytes) {
    let mut first = client.coordinator(0, "g");
    let joined = wait_for("the group", || {
        Some(first.call(&join(1), 3)).filter(|joined| joined.error_code == 0)
    });
    (first, joined.member_id)
}

fn wait_for_members(client: &mut Client, count: usize) {
    let describe = DescribeGroupsRequest::default().with_groups(vec![group_id("g")]);
    wait_until("the members", || client.call(&describe, 0).groups[0].members.len() == count);
}

/// More than sockets buffer, so the node has read most of such a frame once it is sent.
const ROOM: usize = 16 << 20;

/// A write to `t` whose frame takes nearly all of [`ROOM`].
fn filling_frame(client: &mut Client) -> Vec<u8> {
    client.frame(&Client::produce_request("t", 0, of_size(ROOM - 1000)), 9)
}

/// Restarts the node with `bytes` in the first partition of `cold`, so that they are only in a file.
/// Returns a fetch of both partitions that waits for more.
fn cold_fetch(cluster: &mut Cluster, client: &mut Client, bytes: usize) -> FetchRequest {
    client.create_topic("cold", 2);
    (0..bytes / 500_000).for_each(|_| _ = client.produce("cold", 0, of_size(500_000)));
    cluster.restart(1).unwrap();
    *client = Client::connect(cluster.address(1));
    let mut fetch = Client::fetch_request("cold", 0, 0).with_max_bytes(i32::MAX);
    let partitions = &mut fetch.topics[0].partitions;
    partitions[0].partition_max_bytes = i32::MAX;
    partitions.push(partitions[0].clone().with_partition(1));
    fetch.with_min_bytes(bytes as i32 + 10_000).with_max_wait_ms(i32::MAX)
}

#[test]
fn a_frame_behind_an_unread_reply_gives_way() {
    let (mut cluster, mut client) = with_room_for(ROOM);
    let fetch = cold_fetch(&mut cluster, &mut client, 4_000_000);
    let mut stalled = Client::connect(cluster.address(1));
    stalled.send(&fetch, 12);
    let frame = filling_frame(&mut stalled);
    stalled.send_bytes(&frame[..frame.len() - 1]);
    client.produce("cold", 1, of_size(20_000));
    assert!(!stalled.is_closed(), "the reply begins");
    assert_eq!(client.produce("t", 0, of_size(900_000)), 0);
}

#[test]
fn a_whole_frame_behind_a_parked_request_gives_way_even_if_its_client_has_left() {
    let (cluster, mut client) = with_room_for(ROOM);
    let _first = first_member(&mut client);
    for (offset, leaves) in [(0, false), (1, true)] {
        let mut parked = Client::connect(cluster.address(1));
        parked.send(&join(1), 3);
        let frame = filling_frame(&mut parked);
        parked.send_bytes(&frame);
        let _open = (!leaves).then_some(parked);
        assert_eq!(client.produce("t", 0, of_size(900_000)), offset);
    }
}

#[test]
fn a_parked_request_cannot_keep_its_frame_by_tagged_fields() {
    let (cluster, mut client) = with_room_for(ROOM);
    let padding = || [(99, vec![0; ROOM - 1000].into())].into();
    let fetch = Client::fetch_request("t", 0, 0).with_min_bytes(i32::MAX).with_max_bytes(i32::MAX);
    let mut fetcher = Client::connect(cluster.address(1));
    fetcher.send(&fetch.with_max_wait_ms(i32::MAX).with_unknown_tagged_fields(padding()), 12);
    assert_eq!(client.produce("t", 0, of_size(900_000)), 0);

    let _first = first_member(&mut client);
    let mut member = Client::connect(cluster.address(1));
    let request = join(1).with_member_id(member.call(&join(1), 6).member_id);
    let header = RequestHeader::default().with_request_api_key(11).with_request_api_version(6);
    let mut frame = Vec::new();
    header.with_unknown_tagged_fields(padding()).encode(&mut frame, 2).unwrap();
    request.encode(&mut frame, 6).unwrap();
    member.send_bytes(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat());
    wait_for_members(&mut client, 2);
    assert_eq!(client.produce("t", 0, of_size(900_000)), 1);
}

#[test]
fn a_whole_frame_may_wait_behind_a_write_for_as_long_as_that_takes() {
    let builder = room_for(Cluster::builder().nodes(3), ROOM);
    let builder = builder.set("broker.session.timeout.ms", 600_000);
    let mut cluster = builder.set("replica.lag.time.max.ms", 600_000).start().unwrap();
    let mut admin = Client::connect(cluster.address(1));
    admin.create_topic_with("t", 1, 3, &[]);
    let leader = *admin.topic("t").partitions[0].leader_id;
    let [mut patient, mut other] = [(); 2].map(|()| Client::connect(cluster.address(leader)));
    patient.produce("t", 0, of_size(1));
    // Without a quorum, the followers stay in the ISR.
    cluster.ids().filter(|&id| id != leader).for_each(|id| cluster.kill(id));

    // The first is enough to hold back the second, and ends only by its timeout.
    let write = |bytes| Client::produce_request("t", 0, of_size(bytes));
    patient.send(&write(5 << 20).with_timeout_ms(7000), 9);
    patient.send(&write(ROOM - 1000).with_acks(1), 9);
    other.call(&write(900_000).with_acks(1), 9);
    let mut error_code =
        || patient.receive::<ProduceRequest>(9).1.responses[0].partition_responses[0].error_code;
    assert_eq!([error_code(), error_code()], [7, 0]);
}

#[test]
fn a_parked_fetch_is_not_charged_for_ranges_of_files() {
    let (mut cluster, mut client) = with_room_for(1 << 20);
    let fetch = cold_fetch(&mut cluster, &mut client, 1_000_000).with_max_wait_ms(500);
    let started = Instant::now();
    let found = client.call(&fetch, 12).responses.remove(0).partitions.remove(0).records;
    assert!(found.unwrap().len() > 1_000_000);
    assert!(started.elapsed().as_millis() >= 500, "it had no room to wait in");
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
    let (mut first, member_id) = first_member(&mut client);
    let [mut small, mut large] = [1, 900_000].map(|bytes| {
        let mut member = Client::connect(cluster.address(1));
        member.send(&join(bytes), 3);
        member
    });
    wait_for_members(&mut client, 3);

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
