use super::*;
use crate::support::Batch;

#[test]
fn founders_form_one_cluster_in_any_order() {
    let Machines { mut cluster, .. } = Machines::new(3);
    for order in [[3, 2, 1], [2, 1, 3]] {
        start(&mut cluster, &order);
        let ids: Vec<_> =
            cluster.ids().map(|id| client(&cluster, id).metadata(&[]).cluster_id).collect();
        assert!(
            ids[0].as_ref().is_some_and(|id| id.len() == 22) && ids.iter().all(|id| *id == ids[0])
        );
        assert_eq!(replica_ids(&quorum(&mut client(&cluster, 3)).current_voters), [1, 2, 3]);
        cluster.ids().for_each(|id| wipe(&mut cluster, id));
    }
}

#[test]
fn bootstrap_addresses_found_a_cluster_that_a_later_controller_joins() {
    let Machines { mut cluster, controllers } = Machines::new(4);
    for id in cluster.ids() {
        cluster.set(id, VOTERS, "");
        cluster.set(id, "controller.quorum.bootstrap.servers", controllers[..3].join(","));
    }
    start(&mut cluster, &[4, 3, 2, 1]);
    await_voters(&mut client(&cluster, 4), &[1, 2, 3, 4]);
}

#[test]
fn brokers_follow_separate_controllers_through_a_failover() {
    let mut machines = Machines::new(5);
    machines.list(&[1, 2, 3, 4, 5], &[1, 2, 3]);
    (1..=3).for_each(|id| machines.make_controller_only(id));
    (4..=5).for_each(|id| machines.make_broker_only(id));
    let Machines { mut cluster, .. } = machines;
    start(&mut cluster, &[5, 4, 3, 2, 1]);
    let mut admin = client(&cluster, 4);
    admin.create_topic("before", 1);
    assert_eq!(sorted(&admin.topic("before").partitions[0].replica_nodes), [4, 5]);
    assert_eq!(replica_ids(&quorum(&mut admin).observers), [4, 5]);

    cluster.kill(quorum(&mut admin).leader_id.0);
    create_on(&mut admin, "after", &[5, 4]);
    admin.leader("after", 0).produce("after", 0, Batch::of(&["kept"]));
    wipe(&mut cluster, 5);
    await_leader(&mut admin, "after", 4);
    start(&mut cluster, &[5]);
    await_isr(&mut admin, "after", &[4, 5]);
    assert_eq!(records(&mut admin, "after"), 1);
}

#[test]
fn a_lone_node_grows_to_three_and_its_internal_topics_gain_replicas() {
    let mut machines = Machines::new(3);
    machines.cluster.set(1, VOTERS, "");
    start(&mut machines.cluster, &[1]);
    let mut admin = client(&machines.cluster, 1);
    admin.create_topic("t", 1);
    admin.produce("t", 0, Batch::of(&["from the start"]));
    admin.coordinator(0, "group");

    machines.list(&[1], &[1, 2, 3]);
    let Machines { mut cluster, .. } = machines;
    start(&mut cluster, &[1, 2, 3]);
    let mut admin = client(&cluster, 1);
    await_voters(&mut admin, &[1, 2, 3]);
    await_isr(&mut admin, "__consumer_offsets", &[1, 2, 3]);
    assert_eq!(records(&mut admin, "t"), 1);
    cluster.kill(1);
    client(&cluster, 3).create_topic("without-the-founder", 1);
}

#[test]
fn each_node_in_turn_refills_from_an_empty_disk() {
    let mut cluster = Cluster::start(3).unwrap();
    client(&cluster, 1).create_topic("t", 1);
    client(&cluster, 1).leader("t", 0).produce("t", 0, Batch::of(&["a", "b"]));
    for id in cluster.ids() {
        let mut admin = client(&cluster, id % 3 + 1);
        let old = quorum(&mut admin).current_voters[id as usize - 1].replica_directory_id;
        wipe(&mut cluster, id);
        start(&mut cluster, &[id]);
        wait_until("the new disk to vote", || {
            let voters = quorum(&mut admin).current_voters;
            voters.len() == 3 && voters.iter().all(|voter| voter.replica_directory_id != old)
        });
        await_isr(&mut admin, "t", &[1, 2, 3]);
    }
    assert_eq!(records(&mut client(&cluster, 1), "t"), 2);
}

#[test]
fn nodes_that_missed_a_purged_log_catch_up_from_a_snapshot() {
    let mut machines = Machines::new(4);
    machines.list(&[1, 2, 3, 4], &[1, 2, 3]);
    machines.make_broker_only(4);
    let Machines { mut cluster, .. } = machines;
    start(&mut cluster, &[1, 2, 3, 4]);
    cluster.stop(3).unwrap();
    let mut admin = client(&cluster, 1);
    admin.create_topic("t", 1);
    // Each change stores the whole setting again, over 2 MB in all.
    for round in 0..100 {
        let throttled = vec![format!("{round}:1"); 5000].join(",");
        admin.set_configs(2, "t", &[("leader.replication.throttled.replicas", &throttled)]);
    }
    admin.create_topic("last", 1);
    assert!(fs::metadata(cluster.data_dir(1).join(QUORUM_LOG)).unwrap().len() < 1_500_000);
    start(&mut cluster, &[3]);
    cluster.ids().for_each(|id| cluster.kill(id));
    start(&mut cluster, &[2, 3, 4]);
    for id in 2..=4 {
        assert_eq!(client(&cluster, id).topic("last").partitions.len(), 1);
    }
}
