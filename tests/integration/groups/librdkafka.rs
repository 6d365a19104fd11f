use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use super::*;
use crate::support::librdkafka::{consumer, receive};

type Settings = &'static [(&'static str, &'static str)];

const EAGER: Settings = &[("heartbeat.interval.ms", "50")];
const COOPERATIVE: Settings =
    &[("heartbeat.interval.ms", "50"), ("partition.assignment.strategy", "cooperative-sticky")];
const KIP_848: Settings = &[("group.protocol", "consumer")];

fn start_brisk() -> (Cluster, Client) {
    let cluster = Cluster::builder()
        .set("group.consumer.min.heartbeat.interval.ms", "50")
        .set("group.consumer.heartbeat.interval.ms", "50")
        .set("group.consumer.assignment.interval.ms", "0")
        .start()
        .unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 4);
    (cluster, client)
}

/// Polls the members until each has `share` partitions, all different.
#[track_caller]
fn settle(members: &[&BaseConsumer], share: usize) {
    wait_until("the group to settle", || {
        let mut all = std::collections::BTreeSet::new();
        let mut even = true;
        for member in members {
            member.poll(Duration::from_millis(10));
            let assignment = member.assignment().unwrap();
            even &= assignment.count() == share;
            all.extend(assignment.elements().iter().map(|p| (p.topic().to_owned(), p.partition())));
        }
        even && all.len() == share * members.len()
    });
}

/// A second member joins and takes half, the first leaves, and the second resumes its work.
fn hand_over(first: Settings, second: Settings) {
    let (cluster, mut client) = start_brisk();
    let first = consumer(cluster.address(1), "g", &["t"], first);
    (0..4).for_each(|partition| _ = client.produce("t", partition, Batch::of(&["old"])));
    receive(&first, 4);
    first.commit_consumer_state(CommitMode::Sync).unwrap();

    let second = consumer(cluster.address(1), "g", &["t"], second);
    settle(&[&first, &second], 2);
    drop(first);
    settle(&[&second], 4);
    (0..4).for_each(|partition| _ = client.produce("t", partition, Batch::of(&["new"])));
    assert!(receive(&second, 4).iter().all(|record| record.payload() == Some(b"new")));
    second.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(client.committed("g", "t", 0), Ok(2));
}

#[test]
fn eager_members_hand_over() {
    hand_over(EAGER, EAGER);
}

#[test]
fn cooperative_members_hand_over() {
    hand_over(COOPERATIVE, COOPERATIVE);
}

#[test]
fn kip_848_members_hand_over() {
    hand_over(KIP_848, KIP_848);
}

#[test]
fn a_running_group_upgrades() {
    hand_over(EAGER, KIP_848);
}

#[test]
fn a_running_group_downgrades() {
    hand_over(KIP_848, EAGER);
}

#[test]
fn a_pattern_picks_up_a_new_topic() {
    let (cluster, mut client) = start_brisk();
    let member = consumer(cluster.address(1), "g", &["^t.*"], KIP_848);
    settle(&[&member], 4);
    client.create_topic("two", 2);
    settle(&[&member], 6);
}
