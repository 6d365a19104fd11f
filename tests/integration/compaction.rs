//! Compaction in a running cluster.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use klamm::Cluster;

use crate::support::{Batch, Client, group_id, now_ms, text, topic_name, wait_for, wait_until};

#[test]
fn the_offsets_topic_stays_small_under_many_commits_and_still_loads() {
    let mut cluster = Cluster::builder()
        .set("offsets.topic.num.partitions", 1)
        .set("offsets.topic.segment.bytes", 1 << 20)
        .set("log.cleaner.backoff.ms", 20)
        .start()
        .unwrap();
    let mut admin = Client::connect(cluster.address(1));
    admin.create_topic("t", 1);
    admin.produce("t", 0, Batch::of(&["v"; 2000]));
    let mut coordinator = admin.coordinator(0, "g");
    for offset in 1..=2000 {
        let partition = OffsetCommitRequestPartition::default()
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text(&"m".repeat(4000))));
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name("t"))
            .with_partitions(vec![partition]);
        let request =
            OffsetCommitRequest::default().with_group_id(group_id("g")).with_topics(vec![topic]);
        wait_until("a commit", || {
            coordinator.call(&request, 8).topics[0].partitions[0].error_code == 0
        });
    }
    // The active segment holds about 250 of them.
    wait_until("compaction", || admin.read_all("__consumer_offsets", 0).len() < 600);

    cluster.kill(1);
    cluster.restart(1).unwrap();
    let mut coordinator = Client::connect(cluster.address(1));
    let request = OffsetFetchRequest::default().with_group_id(group_id("g")).with_topics(None);
    let fetched = wait_for("the offsets", || {
        Some(coordinator.call(&request, 7)).filter(|fetched| fetched.error_code == 0)
    });
    assert_eq!(fetched.topics[0].partitions[0].committed_offset, 2000);
}

#[test]
fn a_tombstone_is_kept_until_an_absent_replica_has_it() {
    let mut cluster =
        Cluster::builder().nodes(3).set("log.cleaner.backoff.ms", 20).start().unwrap();
    let mut admin = Client::connect(cluster.address(1));
    let configs = [
        ("cleanup.policy", "compact,delete"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ];
    admin.create_topic_with("t", 1, 3, &configs);
    let absent = *admin.topic("t").partitions[0].replica_nodes[2];
    let mut leader = admin.leader("t", 0);
    // Records far enough apart in time that each begins a segment.
    let mut time = now_ms() - 1_000_000;
    let mut write = |leader: &mut Client, key: &str, value: Option<&[u8]>| {
        time += 10;
        leader.produce("t", 0, Batch::new().record(time, Some(key.as_bytes()), value))
    };
    let mut clean_round = |leader: &mut Client, first: Option<Option<&[u8]>>| {
        if let Some(value) = first {
            write(leader, "key", value);
        }
        let replaced = write(leader, "filler", Some(b"v"));
        (0..2).for_each(|_| _ = write(leader, "filler", Some(b"v")));
        wait_until("a round of compaction", || {
            leader.read_all("t", 0).iter().all(|record| record.offset != replaced)
        });
        let of_key = leader
            .read_all("t", 0)
            .into_iter()
            .filter(|record| record.key.as_deref() == Some(b"key"));
        of_key.map(|record| record.value.is_some()).collect::<Vec<_>>()
    };

    assert_eq!(clean_round(&mut leader, Some(Some(b"v"))), [true]);
    cluster.stop(absent).unwrap();
    clean_round(&mut leader, Some(None));
    for _ in 0..3 {
        assert_eq!(clean_round(&mut leader, None), [false]);
    }
    cluster.restart(absent).unwrap();
    wait_until("the tombstone to go", || clean_round(&mut leader, None).is_empty());
}
