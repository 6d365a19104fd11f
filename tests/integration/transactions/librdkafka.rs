//! Transactions as librdkafka drives them.

use klamm::Cluster;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::start;
use crate::support::librdkafka::{consumer, producer, receive, send};
use crate::support::{Client, PATIENCE};

fn transactional(cluster: &Cluster) -> FutureProducer {
    let producer = producer(cluster.bootstrap_servers(), &[("transactional.id", "p")]);
    producer.init_transactions(PATIENCE).unwrap();
    producer
}

#[test]
fn only_committed_records_and_offsets_are_seen() {
    let cluster = Cluster::start(3).unwrap();
    Client::connect(cluster.address(1)).create_topic("t", 3);
    let producer = transactional(&cluster);
    let consumer = consumer(cluster.bootstrap_servers(), "g", &["t"], &[]);
    let commit = |round: i64| round % 2 == 1;
    for round in 0..10 {
        producer.begin_transaction().unwrap();
        let records: Vec<_> = (0..6).map(|key| (key.to_string(), round.to_string())).collect();
        send(&producer, "t", &records);
        if commit(round) {
            producer.commit_transaction(PATIENCE).unwrap();
        } else {
            producer.abort_transaction(PATIENCE).unwrap();
        }
    }
    for record in receive(&consumer, 30) {
        let round = record.payload_view::<str>().unwrap().unwrap().parse().unwrap();
        assert!(commit(round), "a record of the aborted round {round}");
    }

    let offsets = |offset| {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("t", 0, Offset::Offset(offset)).unwrap();
        offsets
    };
    let group = consumer.group_metadata().unwrap();
    producer.begin_transaction().unwrap();
    producer.send_offsets_to_transaction(&offsets(1), &group, PATIENCE).unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send_offsets_to_transaction(&offsets(2), &group, PATIENCE).unwrap();
    producer.abort_transaction(PATIENCE).unwrap();
    let committed = consumer.committed_offsets(offsets(0), PATIENCE).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(1));
}

#[test]
fn a_replaced_producer_is_fenced() {
    let (cluster, _) = start(&[]);
    let old = transactional(&cluster);
    old.begin_transaction().unwrap();
    send(&old, "t", &[("k", "v")]);
    let _new = transactional(&cluster);
    match old.commit_transaction(PATIENCE) {
        Err(KafkaError::Transaction(error)) => assert_eq!(error.code(), RDKafkaErrorCode::Fenced),
        other => panic!("{other:?}"),
    }
}
