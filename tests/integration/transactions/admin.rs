//! What `kafka-transactions` sees and does.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use super::producer::{Producer, Protocol};
use super::{fetch_committed, settled, start};
use crate::support::{Client, now_ms, outcome, text, topic_name, versions};

fn abort_marker(producer: &Producer, coordinator_epoch: i32) -> WritableTxnMarker {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic_name("t"))
        .with_partition_indexes(vec![0]);
    WritableTxnMarker::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
        .with_coordinator_epoch(coordinator_epoch)
        .with_topics(vec![topic])
}

fn write(
    client: &mut Client,
    marker: WritableTxnMarker,
    version: i16,
) -> Result<(), ResponseError> {
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    outcome(client.call(&request, version).markers[0].topics[0].partitions[0].error_code)
}

#[test]
fn an_open_transaction_is_described_by_its_coordinator_and_its_partition() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V2);
    let before = now_ms();
    for partition in [1, 0, 0] {
        producer.send(partition, "a").unwrap();
    }
    let described = producer.describe();
    assert_eq!(described.transaction_state.as_str(), "Ongoing");
    assert_eq!((described.producer_id.0, described.producer_epoch), (producer.id, 0));
    assert_eq!(described.transaction_timeout_ms, producer.timeout_ms);
    assert!((before..=now_ms()).contains(&described.transaction_start_time_ms));
    assert_eq!(described.topics[0].partitions, [0, 1]);

    let topic =
        TopicRequest::default().with_name(topic_name("t")).with_partition_indexes(vec![0, 2, 0]);
    let response = client.call(&DescribeProducersRequest::default().with_topics(vec![topic]), 0);
    let [known, unknown, repeat] = &response.topics[0].partitions[..] else {
        panic!("{response:?}")
    };
    let state = &known.active_producers[0];
    assert_eq!((state.producer_id.0, state.last_sequence), (producer.id, 1));
    assert_eq!(state.current_txn_start_offset, 0);
    assert_eq!(outcome(unknown.error_code), Err(UnknownTopicOrPartition));
    assert_eq!(outcome(repeat.error_code), Err(InvalidRequest));
}

#[test]
fn transactions_are_listed_through_each_filter() {
    let (cluster, mut client) = start(&[]);
    let idle = Producer::start(cluster.address(1), "idle", Protocol::V2);
    Producer::start(cluster.address(1), "busy", Protocol::V2).send(0, "a").unwrap();
    let all = ListTransactionsRequest::default;
    let states = all().with_state_filters(vec![text("Ongoing"), text("Odd")]);
    assert_eq!(client.call(&states, 0).unknown_state_filters, [text("Odd")]);
    let pattern = |pattern| all().with_transactional_id_pattern(Some(text(pattern)));
    assert_eq!(outcome(client.call(&pattern("a)(b"), 2).error_code), Err(InvalidRegularExpression));

    let mut list = |request: ListTransactionsRequest, version| {
        let states = client.call(&request, version).transaction_states.into_iter();
        let mut ids: Vec<_> = states.map(|state| state.transactional_id.to_string()).collect();
        ids.sort();
        ids
    };
    for version in versions::<ListTransactionsRequest>() {
        assert_eq!(list(all(), version), ["busy", "idle"]);
    }
    assert_eq!(list(states, 0), ["busy"]);
    assert_eq!(list(all().with_producer_id_filters(vec![idle.id.into()]), 0), ["idle"]);
    assert!(!list(all().with_duration_filter(3_600_000), 1).contains(&"busy".to_owned()));
    assert_eq!(list(pattern("id|b.*"), 2), ["busy"]);
}

#[test]
fn markers_may_repeat_but_not_come_from_an_older_coordinator() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V1);
    producer.send(0, "a").unwrap();
    for version in versions::<WriteTxnMarkersRequest>() {
        assert_eq!(write(&mut client, abort_marker(&producer, 5), version), Ok(()));
    }
    assert_eq!(
        write(&mut client, abort_marker(&producer, 4), 1),
        Err(TransactionCoordinatorFenced)
    );
    assert_eq!(settled(&mut client, 0, 3), ["a", "abort 0", "abort 0"]);
}

#[test]
fn a_late_marker_of_the_second_protocol_cannot_end_the_next_transaction() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V2);
    producer.send(0, "a").unwrap();
    producer.abort().unwrap();
    producer.send(0, "b").unwrap();
    let late = abort_marker(&producer, i32::MAX).with_transaction_version(2);
    assert_eq!(write(&mut client, late, 2), Err(InvalidProducerEpoch));
    assert_eq!(fetch_committed(&mut client, 0, 0).last_stable_offset, 2);
}
