//! Transactions that span brokers, and outlive some of them.

use kafka_protocol::messages::FindCoordinatorRequest;
use klamm::Cluster;

use super::producer::{PROTOCOLS, Producer, Protocol};
use super::settled;
use crate::support::{Client, text};

const PARTITIONS: [i32; 3] = [0, 1, 2];

/// Three brokers that each lead a partition of `t`.
fn start(replication_factor: i16) -> (Cluster, Client) {
    let builder = Cluster::builder().nodes(3).set("transaction.state.log.num.partitions", "3");
    let cluster = builder.set("offsets.topic.num.partitions", "3").start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic_with("t", 3, replication_factor, &[]);
    (cluster, client)
}

fn coordinator_id(client: &mut Client, transactional_id: &str) -> i32 {
    let request =
        FindCoordinatorRequest::default().with_key_type(1).with_key(text(transactional_id));
    client.call(&request, 3).node_id.0
}

#[test]
fn an_open_transaction_survives_its_coordinator() {
    for (protocol, commit) in PROTOCOLS.into_iter().zip(["commit 0", "commit 1"]) {
        let (mut cluster, mut client) = start(3);
        let mut producer = Producer::start(cluster.address(1), "p", protocol);
        for partition in PARTITIONS {
            producer.send(partition, "before").unwrap();
        }
        producer.send_offset("g", 1).unwrap();
        let coordinator = coordinator_id(&mut client, "p");
        let survivor = cluster.address(coordinator % 3 + 1);
        cluster.kill(coordinator);
        producer.bootstrap_from(survivor.clone());
        for partition in PARTITIONS {
            producer.send(partition, "after").unwrap();
        }
        producer.commit().unwrap();
        producer.wait_for_state("CompleteCommit");
        for partition in PARTITIONS {
            let records = settled(&mut Client::connect(&survivor), partition, 3);
            assert_eq!(records[..3], ["before", "after", commit]);
        }
    }
}

#[test]
fn a_prepared_transaction_is_finished_by_the_next_coordinator() {
    let (mut cluster, mut client) = start(1);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V2);
    for partition in PARTITIONS {
        producer.send(partition, "a").unwrap();
    }
    // The only replica of one partition is away, so the transaction stays prepared.
    let coordinator = coordinator_id(&mut client, "p");
    let away = coordinator % 3 + 1;
    let bystander = cluster.address(away % 3 + 1);
    producer.bootstrap_from(bystander.clone());
    cluster.stop(away).unwrap();
    producer.commit().unwrap();
    assert_eq!(producer.describe().transaction_state.as_str(), "PrepareCommit");
    cluster.kill(coordinator);
    cluster.restart(away).unwrap();
    cluster.restart(coordinator).unwrap();

    producer.wait_for_state("CompleteCommit");
    for partition in PARTITIONS {
        let mut records = settled(&mut Client::connect(&bystander), partition, 2);
        records.dedup();
        assert_eq!(records, ["a", "commit 1"]);
    }
}
