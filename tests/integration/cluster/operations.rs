use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::add_raft_voter_request::Listener;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;

use super::*;
use crate::support::{Batch, text, versions};

fn reassign(client: &mut Client, target: Option<&[i32]>, version: i16) -> i16 {
    let partition = ReassignablePartition::default().with_replicas(target.map(broker_ids));
    let topic =
        ReassignableTopic::default().with_name(topic_name("t")).with_partitions(vec![partition]);
    let response = client
        .call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]), version);
    response.responses[0].partitions[0].error_code
}

/// The replicas being added, for each partition that is moving.
fn moving(client: &mut Client) -> Vec<Vec<i32>> {
    let topics = client.call(&ListPartitionReassignmentsRequest::default(), 0).topics;
    topics.iter().flat_map(|topic| &topic.partitions).map(|p| sorted(&p.adding_replicas)).collect()
}

fn elect(client: &mut Client, election_type: i8, version: i16) -> i16 {
    let partitions =
        TopicPartitions::default().with_topic(topic_name("t")).with_partitions(vec![0]);
    let request = ElectLeadersRequest::default()
        .with_election_type(election_type)
        .with_topic_partitions(Some(vec![partitions]));
    client.call(&request, version).replica_election_results[0].partition_result[0].error_code
}

#[test]
fn a_reassignment_moves_the_records_and_can_be_cancelled() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut admin = client(&cluster, 2);
    create_on(&mut admin, "t", &[1]);
    admin.leader("t", 0).produce("t", 0, Batch::of(&["a", "b"]));
    cluster.stop(3).unwrap();
    assert_eq!(reassign(&mut admin, Some(&[3]), 0), 0);
    assert_eq!(moving(&mut admin), [[3]]);
    assert_eq!(reassign(&mut admin, None, 1), 0);
    assert_eq!(reassign(&mut admin, None, 1), Error::NoReassignmentInProgress.code());

    assert_eq!(reassign(&mut admin, Some(&[3, 2]), 1), 0);
    start(&mut cluster, &[3]);
    wait_until("the move", || moving(&mut admin).is_empty());
    assert_eq!(admin.topic("t").partitions[0].replica_nodes, broker_ids(&[3, 2]));
    assert_eq!(records(&mut admin, "t"), 2);
}

#[test]
fn an_operator_can_elect_preferred_and_unclean_leaders() {
    let mut cluster =
        Cluster::builder().nodes(3).set("auto.leader.rebalance.enable", false).start().unwrap();
    let mut admin = client(&cluster, 3);
    create_on(&mut admin, "t", &[1, 2]);
    cluster.stop(1).unwrap();
    for version in versions::<ElectLeadersRequest>() {
        assert_eq!(elect(&mut admin, 0, version), Error::PreferredLeaderNotAvailable.code());
    }
    start(&mut cluster, &[1]);
    await_isr(&mut admin, "t", &[1, 2]);
    let all = admin.call(&ElectLeadersRequest::default().with_topic_partitions(None), 2);
    assert_eq!(all.replica_election_results[0].partition_result[0].error_code, 0);
    assert_eq!(admin.topic("t").partitions[0].leader_id, 1);

    cluster.stop(2).unwrap();
    cluster.stop(1).unwrap();
    start(&mut cluster, &[2]);
    await_leader(&mut admin, "t", -1);
    assert_eq!(elect(&mut admin, 1, 2), 0);
    assert_eq!(admin.topic("t").partitions[0].leader_id, 2);
}

#[test]
fn a_removed_voter_observes_until_it_is_added_again() {
    let mut cluster = Cluster::start(3).unwrap();
    let leader = quorum(&mut client(&cluster, 1)).leader_id.0;
    let mut admin = client(&cluster, leader % 3 + 1);
    let directory = quorum(&mut admin).current_voters[leader as usize - 1].replica_directory_id;
    let others: Vec<_> = cluster.ids().filter(|&id| id != leader).collect();
    let remove =
        RemoveRaftVoterRequest::default().with_voter_id(leader).with_voter_directory_id(directory);
    assert_eq!(
        admin.call(&remove.clone().with_cluster_id(Some(text("x"))), 0).error_code,
        Error::InconsistentClusterId.code()
    );
    let remove = remove.with_cluster_id(None);
    assert_eq!(admin.call(&remove, 0).error_code, 0);
    assert_eq!(admin.call(&remove, 0).error_code, Error::VoterNotFound.code());
    wait_until("a new leader", || quorum(&mut admin).leader_id != leader);

    cluster.restart(leader).unwrap();
    client(&cluster, leader).create_topic("still-a-broker", 1);
    let described = quorum(&mut admin);
    assert_eq!(
        (replica_ids(&described.current_voters), replica_ids(&described.observers)),
        (others, vec![leader])
    );

    let add = AddRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_voter_id(leader)
        .with_voter_directory_id(directory)
        .with_listeners(vec![Listener::default().with_name(text("CONTROLLER"))]);
    assert_eq!(admin.call(&add, 0).error_code, 0);
    assert_eq!(admin.call(&add, 1).error_code, 0);
    let other_disk = add.with_voter_directory_id(uuid::Uuid::max());
    assert_eq!(admin.call(&other_disk, 1).error_code, Error::DuplicateVoter.code());
    assert_eq!(replica_ids(&quorum(&mut admin).current_voters), [1, 2, 3]);
}

#[test]
fn a_dead_node_is_listed_as_fenced_until_it_is_unregistered() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut admin = client(&cluster, 1);
    cluster.stop(3).unwrap();
    let listed = |admin: &mut Client| {
        let brokers = admin
            .call(&DescribeClusterRequest::default().with_include_fenced_brokers(true), 2)
            .brokers;
        brokers.iter().map(|broker| (broker.broker_id.0, broker.is_fenced)).collect::<Vec<_>>()
    };
    assert_eq!(listed(&mut admin), [(1, false), (2, false), (3, true)]);
    let broker = UnregisterBrokerRequest::default().with_broker_id(BrokerId(3));
    assert_eq!(admin.call(&broker, 0).error_code, 0);
    assert_eq!(admin.call(&broker, 0).error_code, Error::BrokerIdNotRegistered.code());
    assert_eq!(listed(&mut admin), [(1, false), (2, false)]);

    let controller = UnregisterControllerRequest::default().with_controller_id(3);
    assert_eq!(admin.call(&controller, 0).error_code, Error::InvalidRequest.code());
    let voters = quorum(&mut admin).current_voters;
    let remove = |id: i32| {
        let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id);
        request.with_voter_directory_id(voters[id as usize - 1].replica_directory_id)
    };
    assert_eq!(admin.call(&remove(3), 0).error_code, 0);
    wait_until("the controller to be forgotten", || admin.call(&controller, 0).error_code == 0);
    assert_eq!(admin.call(&controller, 0).error_code, Error::ControllerIdNotRegistered.code());
    assert_eq!(admin.call(&remove(2), 0).error_code, 0);
    assert_eq!(admin.call(&remove(1), 0).error_code, Error::InvalidRequest.code());
}

#[test]
fn brokers_and_controllers_describe_the_cluster_at_every_version() {
    let cluster = Cluster::start(3).unwrap();
    let controllers = controller_addresses(&cluster);
    let (mut broker, mut controller) = (client(&cluster, 2), Client::connect(&controllers[1]));
    let leader = quorum(&mut controller).leader_id;
    for version in versions::<DescribeQuorumRequest>() {
        assert_eq!(
            broker.call(&quorum_request(), version).topics[0].partitions[0].leader_id,
            leader
        );
    }
    for version in versions::<DescribeClusterRequest>() {
        assert_eq!(broker.call(&DescribeClusterRequest::default(), version).brokers.len(), 3);
    }
    let of_controllers = DescribeClusterRequest::default().with_endpoint_type(2);
    assert_eq!(broker.call(&of_controllers, 1).error_code, Error::MismatchedEndpointType.code());
    let described = controller.call(&of_controllers, 1);
    let addresses: Vec<_> =
        described.brokers.iter().map(|node| format!("{}:{}", node.host, node.port)).collect();
    assert_eq!((described.controller_id, addresses), (leader, controllers));
    controller.create_topic("through-a-controller", 1);
}
