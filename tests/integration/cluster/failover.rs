use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Error;

use super::*;
use crate::support::Batch;

/// Timeouts that outlast a test's patience, so that only the fast paths can pass it.
fn without_timeouts() -> Cluster {
    let builder = Cluster::builder().nodes(3).set("broker.session.timeout.ms", 600_000);
    builder.set("controller.quorum.fetch.timeout.ms", 600_000).start().unwrap()
}

/// Topic `t` has one record, and the returned node leads both it and the quorum.
fn lead_everything(cluster: &Cluster) -> (i32, Client) {
    let leader = quorum(&mut client(cluster, 1)).leader_id.0;
    let (next, last) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    let mut admin = client(cluster, next);
    create_on(&mut admin, "t", &[leader, next, last]);
    admin.leader("t", 0).produce("t", 0, Batch::of(&["before"]));
    (leader, admin)
}

#[test]
fn a_killed_leader_is_replaced_without_waiting_for_any_timeout() {
    let mut cluster = without_timeouts();
    let (lost, mut admin) = lead_everything(&cluster);
    cluster.kill(lost);
    await_leader(&mut admin, "t", lost % 3 + 1);
    assert_eq!(admin.produce("t", 0, Batch::of(&["after"])), 1);
    let metadata = admin.metadata(&[]);
    assert!(
        metadata.brokers.len() == 2
            && metadata.brokers.iter().any(|b| b.node_id == metadata.controller_id)
    );
}

#[test]
fn a_stopping_leader_has_handed_over_by_the_time_it_exits() {
    let mut cluster = without_timeouts();
    let (lost, mut admin) = lead_everything(&cluster);
    cluster.stop(lost).unwrap();
    assert_eq!(admin.produce("t", 0, Batch::of(&["after"])), 1);
    assert_ne!(quorum(&mut admin).leader_id, lost);
}

#[test]
fn leadership_returns_to_the_preferred_replica() {
    let mut cluster = Cluster::builder()
        .nodes(3)
        .set("leader.imbalance.check.interval.seconds", 1)
        .start()
        .unwrap();
    let (lost, mut admin) = lead_everything(&cluster);
    cluster.restart(lost).unwrap();
    await_leader(&mut admin, "t", lost);
    assert_eq!(records(&mut admin, "t"), 1);
}

#[test]
fn a_partition_without_a_leader_keeps_its_true_epoch() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut admin = client(&cluster, 1);
    create_on(&mut admin, "t", &[3]);
    cluster.restart(3).unwrap();
    cluster.stop(3).unwrap();
    let partition = admin.topic("t").partitions.remove(0);
    assert_eq!(
        (partition.error_code, partition.leader_id.0),
        (Error::LeaderNotAvailable.code(), -1)
    );
    assert_eq!((partition.leader_epoch, partition.offline_replicas), (3, broker_ids(&[3])));
}

#[test]
fn any_two_nodes_recover_from_a_blackout() {
    let mut cluster = Cluster::start(3).unwrap();
    let (lost, _) = lead_everything(&cluster);
    cluster.ids().for_each(|id| cluster.kill(id));
    let survivors: Vec<_> = cluster.ids().filter(|&id| id != lost).collect();
    start(&mut cluster, &survivors);
    let mut admin = client(&cluster, survivors[0]);
    await_isr(&mut admin, "t", &survivors);
    assert_eq!(admin.leader("t", 0).produce("t", 0, Batch::of(&["after"])), 1);
}

#[test]
fn without_a_quorum_changes_fail_with_the_cause_and_work_again_after() {
    let mut cluster = Cluster::start(3).unwrap();
    let leader = quorum(&mut client(&cluster, 1)).leader_id.0;
    let others: Vec<_> = cluster.ids().filter(|&id| id != leader).collect();
    others.iter().for_each(|&id| cluster.kill(id));
    let mut admin = client(&cluster, leader);
    let topic = CreatableTopic::default()
        .with_name(topic_name("t"))
        .with_num_partitions(1)
        .with_replication_factor(1);
    let refused =
        admin.call(&CreateTopicsRequest::default().with_topics(vec![topic]), 7).topics.remove(0);
    assert_eq!(refused.error_code, Error::RequestTimedOut.code());
    assert!(refused.error_message.unwrap().contains("majority of voters [1, 2, 3]"));
    start(&mut cluster, &others[..1]);
    admin.create_topic("u", 1);
}

#[test]
fn a_loaded_healthy_cluster_has_no_elections() {
    let cluster = Cluster::start(3).unwrap();
    let mut admin = client(&cluster, 1);
    admin.create_topic("t", 6);
    let epochs = |admin: &mut Client| {
        let partitions = admin.topic("t").partitions;
        (quorum(admin).leader_epoch, partitions.iter().map(|p| p.leader_epoch).collect::<Vec<_>>())
    };
    let before = epochs(&mut admin);
    // Long enough for every timeout to run out twice.
    let until = Instant::now() + Duration::from_secs(4);
    thread::scope(|scope| {
        for partition in 0..6 {
            let mut leader = admin.leader("t", partition);
            scope.spawn(move || {
                while Instant::now() < until {
                    leader.produce("t", partition, Batch::of(&[[0; 4096]]));
                }
            });
        }
    });
    assert_eq!(epochs(&mut admin), before);
}
