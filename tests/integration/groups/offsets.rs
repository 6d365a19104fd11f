use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use uuid::Uuid;

use super::*;

/// Partition, offset, leader epoch, metadata and error code.
type Fetched = (i32, i64, i32, Option<String>, i16);

/// The given partitions of "t" in the group "g", or all that have offsets.
fn fetch(client: &mut Client, version: i16, id: Uuid, asked: Option<Vec<i32>>) -> Vec<Fetched> {
    macro_rules! rows {
        ($topics:expr) => {
            Vec::from_iter($topics.iter().flat_map(|topic| &topic.partitions).map(|p| {
                let metadata = p.metadata.as_ref().map(|text| text.to_string());
                (
                    p.partition_index,
                    p.committed_offset,
                    p.committed_leader_epoch,
                    metadata,
                    p.error_code,
                )
            }))
        };
    }
    if version < 8 {
        let topic = OffsetFetchRequestTopic::default().with_name(topic_name("t"));
        let topics = asked.map(|asked| vec![topic.with_partition_indexes(asked)]);
        let request =
            OffsetFetchRequest::default().with_group_id(group_id("g")).with_topics(topics);
        return rows!(client.call(&request, version).topics);
    }
    let topic = OffsetFetchRequestTopics::default().with_name(topic_name("t")).with_topic_id(id);
    let topics = asked.map(|asked| vec![topic.with_partition_indexes(asked)]);
    let group = OffsetFetchRequestGroup::default().with_group_id(group_id("g")).with_topics(topics);
    let response = client.call(&OffsetFetchRequest::default().with_groups(vec![group]), version);
    let topic = &response.groups[0].topics[0];
    assert!(if version < 10 { topic.name == topic_name("t") } else { topic.topic_id == id });
    rows!(response.groups[0].topics)
}

#[test]
fn an_offset_round_trips_between_all_versions() {
    let (_cluster, mut client) = start();
    let id = client.topic("t").topic_id;
    for committed_at in versions::<OffsetCommitRequest>() {
        let mut request = commit_request("g", committed_at.into());
        request.topics[0].topic_id = id;
        request.topics[0].partitions[0].committed_leader_epoch = 3;
        request.topics[0].partitions[0].committed_metadata = Some(text("笔记"));
        assert_eq!(client.call(&request, committed_at).topics[0].partitions[0].error_code, 0);

        for version in versions::<OffsetFetchRequest>() {
            let epoch = if committed_at >= 6 && version >= 5 { 3 } else { -1 };
            let stored = (0, committed_at.into(), epoch, Some("笔记".to_owned()), 0);
            let absent = |partition| (partition, -1, -1, Some(String::new()), 0);
            let fetched = fetch(&mut client, version, id, Some(vec![0, 1, 99]));
            assert_eq!(fetched, [stored.clone(), absent(1), absent(99)], "v{version}");
            if version >= 2 {
                assert_eq!(fetch(&mut client, version, id, None), [stored], "v{version}");
            }
        }
    }
}

#[test]
fn each_partition_of_a_commit_has_its_own_answer() {
    let (_cluster, mut client) = start();
    let mut request = commit_request("g", 5);
    let good = request.topics[0].partitions[0].clone();
    request.topics.push(request.topics[0].clone().with_name(topic_name("missing")));
    request.topics[0].partitions.extend([
        good.clone().with_partition_index(1).with_committed_metadata(Some(text(&"x".repeat(4097)))),
        good.with_partition_index(4),
    ]);
    let mut errors = |request: &OffsetCommitRequest, version| {
        let partitions =
            client.call(request, version).topics.into_iter().flat_map(|t| t.partitions);
        Vec::from_iter(partitions.map(|p| ResponseError::try_from_code(p.error_code)))
    };
    let unknown = Some(UnknownTopicOrPartition);
    let stranger = request.clone().with_generation_id_or_member_epoch(1);
    assert_eq!(
        errors(&stranger, 8),
        [Some(IllegalGeneration), Some(IllegalGeneration), unknown, unknown]
    );
    assert_eq!(errors(&stranger, 9)[0], Some(GroupIdNotFound));
    assert_eq!(errors(&request, 10), [Some(UnknownTopicId); 4]);
    assert_eq!(errors(&request, 9), [None, Some(OffsetMetadataTooLarge), unknown, unknown]);
    assert_eq!(client.committed("g", "t", 0), Ok(5));
}

#[test]
fn pipelined_commits_apply_in_order_and_survive_a_crash() {
    let (mut cluster, mut client) = start();
    // A commit past the log's end is lowered where a crash cannot be told from a power loss.
    client.produce("t", 0, Batch::of(&["v"; 200]));
    let sent: Vec<_> =
        (1..=200).map(|offset| client.send(&commit_request("g", offset), 8)).collect();
    for expected in sent {
        let (correlation_id, response) = client.receive::<OffsetCommitRequest>(8);
        assert_eq!((correlation_id, response.topics[0].partitions[0].error_code), (expected, 0));
    }
    cluster.kill(1);
    cluster.restart(1).unwrap();
    // Whatever it says while it loads, it must not be "no offset".
    let mut client = Client::connect(cluster.address(1));
    assert_eq!(wait_for("the offsets to load", || client.committed("g", "t", 0).ok()), 200);
}

#[test]
fn offsets_move_with_their_coordinator() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    let mut coordinator = client.coordinator(0, "g");
    wait_until("the coordinator to load", || coordinator.committed("g", "t", 0).is_ok());
    commit(&mut coordinator, "g", 7);

    let first = client.call(&FindCoordinatorRequest::default().with_key(text("g")), 3).node_id.0;
    let mut other = Client::connect(cluster.address(first % 3 + 1));
    assert_eq!(other.committed("g", "t", 0), Err(NotCoordinator));
    cluster.kill(first);
    assert_eq!(wait_for("a failover", || other.coordinator(0, "g").committed("g", "t", 0).ok()), 7);
}

#[test]
fn deletions_outlast_a_crash() {
    let (mut cluster, mut client) = start();
    client.produce("t", 0, Batch::of(&["v"; 5]));
    for group in ["kept", "deleted", "trimmed"] {
        commit(&mut client, group, 5);
    }
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group_id("deleted")]);
    assert_eq!(client.call(&delete, 2).results[0].error_code, 0);
    let partitions =
        [0, 9].map(|i| OffsetDeleteRequestPartition::default().with_partition_index(i));
    let topic = OffsetDeleteRequestTopic::default().with_name(topic_name("t"));
    let trim =
        OffsetDeleteRequest::default().with_topics(vec![topic.with_partitions(partitions.into())]);
    let trimmed = client.call(&trim.clone().with_group_id(group_id("trimmed")), 0);
    let errors = trimmed.topics[0].partitions.iter().map(|partition| partition.error_code);
    assert_eq!(Vec::from_iter(errors), [0, UnknownTopicOrPartition.code()]);
    assert_eq!(
        client.call(&trim.with_group_id(group_id("deleted")), 0).error_code,
        GroupIdNotFound.code()
    );

    cluster.kill(1);
    cluster.restart(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    for (group, offset) in [("kept", 5), ("deleted", -1), ("trimmed", -1)] {
        assert_eq!(
            wait_for("the offsets to load", || client.committed(group, "t", 0).ok()),
            offset
        );
    }

    let delete = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]);
    assert_eq!(client.call(&delete.with_timeout_ms(30_000), 5).responses[0].error_code, 0);
    client.create_topic("t", 1);
    assert_eq!(client.committed("kept", "t", 0), Ok(-1));
}

#[test]
fn a_transactional_offset_is_unstable_until_its_transaction_ends() {
    let (_cluster, mut client) = start();
    let topic_id = client.topic("t").topic_id;
    client.coordinator(1, "txn");
    let transactional_id = TransactionalId(text("txn"));
    let mut stable = -1;
    for version in versions::<TxnOffsetCommitRequest>() {
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id.clone()))
            .with_transaction_timeout_ms(60_000);
        let producer =
            wait_for("a producer id", || Some(client.call(&init, 4)).filter(|r| r.error_code == 0));
        let partition =
            TxnOffsetCommitRequestPartition::default().with_committed_offset(version.into());
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name("t"))
            .with_topic_id(topic_id)
            .with_partitions(vec![partition]);
        let stage = TxnOffsetCommitRequest::default()
            .with_transactional_id(transactional_id.clone())
            .with_group_id(group_id("g"))
            .with_producer_id(producer.producer_id)
            .with_producer_epoch(producer.producer_epoch)
            .with_topics(vec![topic]);
        // From v5 the commit itself adds the group to the transaction.
        if version < 5 {
            assert_ne!(client.call(&stage, version).topics[0].partitions[0].error_code, 0);
            let add = AddOffsetsToTxnRequest::default()
                .with_transactional_id(transactional_id.clone())
                .with_group_id(group_id("g"))
                .with_producer_id(producer.producer_id)
                .with_producer_epoch(producer.producer_epoch);
            assert_eq!(client.call(&add, 3).error_code, 0);
        }
        assert_eq!(
            client.call(&stage, version).topics[0].partitions[0].error_code,
            0,
            "v{version}"
        );
        assert_eq!(client.committed("g", "t", 0), Err(UnstableOffsetCommit));
        assert_eq!(fetch(&mut client, 7, topic_id, Some(vec![0]))[0].1, stable);

        let commits = version % 3 != 1;
        let end = EndTxnRequest::default()
            .with_transactional_id(transactional_id.clone())
            .with_producer_id(producer.producer_id)
            .with_producer_epoch(producer.producer_epoch)
            .with_committed(commits);
        assert_eq!(client.call(&end, if version < 5 { 3 } else { 5 }).error_code, 0);
        if commits {
            stable = version.into();
        }
        assert_eq!(wait_for("the marker", || client.committed("g", "t", 0).ok()), stable);
    }
}

#[test]
fn what_is_named_twice_is_answered_once() {
    let (_cluster, mut client) = start();
    commit(&mut client, "g", 5);
    assert_eq!(fetch(&mut client, 9, Uuid::nil(), Some(vec![0, 1, 0])).len(), 2);
    let all = OffsetFetchRequestGroup::default().with_group_id(group_id("g")).with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![all; 2]);
    assert_eq!(client.call(&request, 9).groups.len(), 1);
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id("g"); 2]);
    assert_eq!(client.call(&request, 6).groups.len(), 1);
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id("g"); 2]);
    assert_eq!(client.call(&request, 1).groups.len(), 1);
}
