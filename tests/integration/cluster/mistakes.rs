use super::*;

#[track_caller]
fn assert_refused(cluster: &mut Cluster, id: i32, cause: &str) {
    let message = format!("{:#}", cluster.restart(id).expect_err("the node started"));
    assert!(message.contains(cause), "{message}");
    cluster.kill(id);
}

#[test]
fn a_second_node_with_a_taken_id_exits_and_the_first_goes_on() {
    let mut machines = Machines::new(5);
    machines.list(&[1, 2, 3, 4, 5], &[1, 2, 3]);
    machines.make_broker_only(4);
    let Machines { mut cluster, .. } = machines;
    start(&mut cluster, &[1, 2, 3, 4]);
    let mut admin = client(&cluster, 1);
    let (brokers, voters) = (admin.metadata(&[]).brokers, quorum(&mut admin).current_voters);
    for taken in 1..=4 {
        cluster.set(5, "node.id", taken);
        assert_refused(&mut cluster, 5, &format!("node.id={taken} is a duplicate"));
        wipe(&mut cluster, 5);
    }
    assert_eq!(admin.metadata(&[]).brokers, brokers);
    let directories =
        |voters: &[ReplicaState]| voters.iter().map(|v| v.replica_directory_id).collect::<Vec<_>>();
    assert_eq!(directories(&quorum(&mut admin).current_voters), directories(&voters));
}

#[test]
fn a_directory_of_another_cluster_is_refused_and_left_alone() {
    let (mut cluster, mut other) = (Cluster::start(3).unwrap(), Cluster::start(3).unwrap());
    other.stop(3).unwrap();
    let log = other.data_dir(3).join(QUORUM_LOG);
    let before = fs::read(&log).unwrap();
    cluster.set(3, "log.dirs", other.data_dir(3).display());
    assert_refused(&mut cluster, 3, "is of cluster");
    assert_eq!(fs::read(&log).unwrap(), before);
    client(&cluster, 1).create_topic("unharmed", 1);
}

#[test]
fn the_founder_with_the_odd_list_exits_and_the_rest_wait_for_it() {
    let mut machines = Machines::new(3);
    machines.list(&[1], &[1, 2]);
    [2, 3].into_iter().for_each(|id| machines.cluster.spawn(id).unwrap());
    assert_refused(&mut machines.cluster, 1, "the same controller.quorum.voters");
    machines.list(&[1], &[1, 2, 3]);
    start(&mut machines.cluster, &[1, 2, 3]);
}

#[test]
fn a_node_with_peers_refuses_settings_that_list_only_itself() {
    let mut cluster = Cluster::start(3).unwrap();
    cluster.set(2, VOTERS, "");
    assert_refused(&mut cluster, 2, "shares a quorum with nodes [1, 3]");
}

#[test]
fn a_node_that_lost_only_its_metadata_does_not_found_anew() {
    let mut cluster = Cluster::start(1).unwrap();
    cluster.stop(1).unwrap();
    fs::remove_file(cluster.data_dir(1).join(QUORUM_LOG)).unwrap();
    assert_refused(&mut cluster, 1, "quorum.log");
}

#[test]
fn a_lone_nodes_directory_waits_for_the_listed_voters_and_then_is_refused() {
    let (mut lone, mut cluster) = (Cluster::start(1).unwrap(), Cluster::start(3).unwrap());
    lone.stop(1).unwrap();
    cluster.ids().for_each(|id| cluster.kill(id));
    cluster.set(1, "log.dirs", lone.data_dir(1).display());
    cluster.ids().for_each(|id| cluster.spawn(id).unwrap());
    let message = format!("{:#}", cluster.wait_ready(1).expect_err("the node started"));
    assert!(message.contains("is of cluster"), "{message}");
    cluster.wait_ready(2).unwrap();
}
