//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use klamm::Cluster;

use crate::support::{Batch, Client, now_ms, topic_name, versions};

fn dated(base: i64, times: &[i64]) -> Batch {
    times.iter().fold(Batch::new(), |batch, time| batch.record(base + time, None, Some(b"v")))
}

/// Offsets 0-2 in one leader epoch, and 3-5 in a later one. Returns the two epochs.
fn two_epochs(cluster: &mut Cluster, base: i64) -> (Client, [i32; 2]) {
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    client.produce("t", 0, dated(base, &[10, 30, 20]));
    let first = client.topic("t").partitions[0].leader_epoch;
    cluster.restart(1).unwrap();
    cluster.restart(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.produce("t", 0, Batch { attributes: 1, ..dated(base, &[40, 90, 90]) });
    let second = client.topic("t").partitions[0].leader_epoch;
    (client, [first, second])
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_with_its_epoch() {
    let (mut cluster, base) = (Cluster::start(1).unwrap(), now_ms());
    let (mut client, [first, second]) = two_epochs(&mut cluster, base);
    let mut find = |time| {
        let found = client.list_offset("t", 0, time);
        assert_eq!(found.error_code, 0);
        (found.offset, found.timestamp, found.leader_epoch)
    };
    assert_eq!(find(0), (0, base + 10, first));
    assert_eq!(find(base + 15), (1, base + 30, first));
    assert_eq!(find(base + 41), (4, base + 90, second));
    assert_eq!(find(base + 91), (-1, -1, -1));
    assert_eq!(find(-1), (6, -1, second));
    assert_eq!(find(-2), (0, -1, first));
    assert_eq!(find(-3), (4, base + 90, second));
}

#[test]
fn each_version_answers_the_queries_that_it_has() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    client.produce("t", 0, Batch::of(&["v"]));
    for version in versions::<ListOffsetsRequest>() {
        for (query, since, offset) in [
            (-1, 1, 1),
            (-2, 1, 0),
            (-3, 7, 0),
            (-4, 8, 0),
            (-5, 9, -1),
            (-6, 11, -1),
            (-7, 99, -1),
        ] {
            let partition = ListOffsetsPartition::default().with_timestamp(query);
            let topic = ListOffsetsTopic::default()
                .with_name(topic_name("t"))
                .with_partitions(vec![partition]);
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_topics(vec![topic]);
            let found = client.call(&request, version).topics.remove(0).partitions.remove(0);
            let expected = if version >= since {
                (0, offset)
            } else {
                (ResponseError::UnsupportedVersion.code(), -1)
            };
            assert_eq!((found.error_code, found.offset), expected, "query {query} at v{version}");
        }
    }
}

#[test]
fn an_epoch_ends_where_the_next_one_starts() {
    let mut cluster = Cluster::start(1).unwrap();
    let (mut client, [first, second]) = two_epochs(&mut cluster, now_ms());
    for version in versions::<OffsetForLeaderEpochRequest>() {
        let mut ask = |epoch, current| {
            let partition = OffsetForLeaderPartition::default()
                .with_leader_epoch(epoch)
                .with_current_leader_epoch(current);
            let topic = OffsetForLeaderTopic::default()
                .with_topic(topic_name("t"))
                .with_partitions(vec![partition]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
            let found = client.call(&request, version).topics.remove(0).partitions.remove(0);
            (found.error_code, found.leader_epoch, found.end_offset)
        };
        assert_eq!(ask(first, -1), (0, first, 3));
        assert_eq!(ask(second - 1, second), (0, first, 3));
        assert_eq!(ask(second, second), (0, second, 6));
        assert_eq!(ask(second + 1, -1), (0, -1, -1));
        assert_eq!(ask(first, first), (ResponseError::FencedLeaderEpoch.code(), -1, -1));
    }
}

#[test]
fn deleted_records_stay_deleted_on_every_replica() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut admin = Client::connect(cluster.address(1));
    admin.create_topic("t", 1);
    let leader_id = *admin.topic("t").partitions[0].leader_id;
    let mut leader = admin.leader("t", 0);
    leader.produce("t", 0, Batch::of(&["a", "b", "c"]));
    let mut delete = |offset| {
        let partition = DeleteRecordsPartition::default().with_offset(offset);
        let topic = DeleteRecordsTopic::default()
            .with_name(topic_name("t"))
            .with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        let deleted = leader.call(&request, 2).topics.remove(0).partitions.remove(0);
        (deleted.error_code, deleted.low_watermark)
    };
    assert_eq!(delete(4), (ResponseError::OffsetOutOfRange.code(), -1));
    assert_eq!(delete(2), (0, 2));
    assert_eq!(delete(1), (0, 2));

    cluster.kill(leader_id);
    let mut successor = Client::connect(cluster.address(leader_id % 3 + 1)).leader("t", 0);
    assert_eq!(successor.list_offset("t", 0, -2).offset, 2);
    assert_eq!(successor.fetch("t", 0, 1).error_code, ResponseError::OffsetOutOfRange.code());
}
