//! Forming, healing and operating a cluster.

mod damage;
mod failover;
mod forming;
mod mistakes;
mod operations;

use std::fs;

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::{PartitionData as Quorum, ReplicaState};
use kafka_protocol::messages::*;
use klamm::Cluster;

use crate::support::{Client, topic_name, wait_until};

const VOTERS: &str = "controller.quorum.voters";
const QUORUM_LOG: &str = "quorum.log";

/// Stopped nodes with empty disks, and the address of each one's controller listener.
struct Machines {
    cluster: Cluster,
    controllers: Vec<String>,
}

impl Machines {
    fn new(count: usize) -> Self {
        let mut cluster = Cluster::start(count).unwrap();
        let controllers = controller_addresses(&cluster);
        cluster.ids().for_each(|id| wipe(&mut cluster, id));
        Self { cluster, controllers }
    }

    fn controller(&self, id: i32) -> &str {
        &self.controllers[id as usize - 1]
    }

    /// Makes `nodes` list `voters`.
    fn list(&mut self, nodes: &[i32], voters: &[i32]) {
        let list: Vec<_> =
            voters.iter().map(|&id| format!("{id}@{}", self.controller(id))).collect();
        nodes.iter().for_each(|&id| self.cluster.set(id, VOTERS, list.join(",")));
    }

    fn make_broker_only(&mut self, id: i32) {
        self.cluster.set(id, "process.roles", "broker");
        self.cluster.set(id, "listeners", format!("PLAINTEXT://{}", self.cluster.address(id)));
    }

    fn make_controller_only(&mut self, id: i32) {
        self.cluster.set(id, "process.roles", "controller");
        self.cluster.set(id, "listeners", format!("CONTROLLER://{}", self.controller(id)));
    }
}

fn start(cluster: &mut Cluster, ids: &[i32]) {
    ids.iter().for_each(|&id| cluster.spawn(id).unwrap());
    ids.iter().for_each(|&id| cluster.wait_ready(id).unwrap());
}

fn wipe(cluster: &mut Cluster, id: i32) {
    cluster.kill(id);
    fs::remove_dir_all(cluster.data_dir(id)).unwrap();
}

fn client(cluster: &Cluster, id: i32) -> Client {
    Client::connect(cluster.address(id))
}

pub fn quorum_request() -> DescribeQuorumRequest {
    let topic = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
    DescribeQuorumRequest::default()
        .with_topics(vec![topic.with_partitions(vec![PartitionData::default()])])
}

fn quorum(client: &mut Client) -> Quorum {
    let mut response = client.call(&quorum_request(), 2);
    assert_eq!(response.error_code, 0, "{:?}", response.error_message);
    response.topics.remove(0).partitions.remove(0)
}

fn controller_addresses(cluster: &Cluster) -> Vec<String> {
    let nodes = client(cluster, 1).call(&quorum_request(), 2).nodes;
    nodes
        .iter()
        .map(|node| format!("{}:{}", node.listeners[0].host, node.listeners[0].port))
        .collect()
}

fn replica_ids(states: &[ReplicaState]) -> Vec<i32> {
    states.iter().map(|state| state.replica_id.0).collect()
}

fn sorted(ids: &[BrokerId]) -> Vec<i32> {
    let mut ids: Vec<_> = ids.iter().map(|id| id.0).collect();
    ids.sort_unstable();
    ids
}

fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().map(|&id| BrokerId(id)).collect()
}

/// Creates a topic with one partition on these replicas.
fn create_on(client: &mut Client, name: &str, replicas: &[i32]) {
    let topic = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(vec![
            CreatableReplicaAssignment::default().with_broker_ids(broker_ids(replicas)),
        ]);
    let created =
        client.call(&CreateTopicsRequest::default().with_topics(vec![topic]), 7).topics.remove(0);
    assert_eq!(created.error_code, 0, "{:?}", created.error_message);
}

#[track_caller]
fn await_voters(client: &mut Client, voters: &[i32]) {
    wait_until("the voters", || replica_ids(&quorum(client).current_voters) == voters);
}

#[track_caller]
fn await_isr(client: &mut Client, topic: &str, isr: &[i32]) {
    wait_until("the ISR", || {
        client.topic(topic).partitions.iter().all(|p| sorted(&p.isr_nodes) == isr)
    });
}

#[track_caller]
fn await_leader(client: &mut Client, topic: &str, leader: i32) {
    wait_until("the leader", || client.topic(topic).partitions[0].leader_id == leader);
}

/// How many records the leader of the topic's first partition has.
fn records(client: &mut Client, topic: &str) -> usize {
    client.leader(topic, 0).read_all(topic, 0).len()
}
