//! The rules of transactions on one broker.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::producer::{PROTOCOLS, Producer, Protocol};
use super::{fetch_committed, offsets, settled, start};
use crate::support::{Client, outcome, text, topic_name, versions, wait_for, wait_until};

#[test]
fn each_partition_gets_the_outcome_and_only_the_second_protocol_bumps_the_epoch() {
    for (protocol, [commit, abort]) in
        [(Protocol::V1, ["commit 0", "abort 0"]), (Protocol::V2, ["commit 1", "abort 2"])]
    {
        let (cluster, mut client) = start(&[]);
        let mut producer = Producer::start(cluster.address(1), "p", protocol);
        producer.send(0, "a").unwrap();
        producer.send(1, "b").unwrap();
        producer.send(0, "c").unwrap();
        producer.commit().unwrap();
        producer.send(0, "d").unwrap();
        producer.abort().unwrap();
        assert_eq!(settled(&mut client, 0, 5), ["a", "c", commit, "d", abort]);
        assert_eq!(settled(&mut client, 1, 2), ["b", commit]);
    }
}

#[test]
fn read_committed_stops_at_the_oldest_open_transaction_and_lists_aborts() {
    let (mut cluster, mut client) = start(&[]);
    let mut aborter = Producer::start(cluster.address(1), "aborter", Protocol::V2);
    let mut open = Producer::start(cluster.address(1), "open", Protocol::V1);
    for _ in 0..2 {
        aborter.send(0, "aborted").unwrap();
        aborter.abort().unwrap();
    }
    settled(&mut client, 0, 4);
    open.send(0, "open").unwrap();
    aborter.send(0, "committed").unwrap();
    aborter.commit().unwrap();
    aborter.wait_for_state("CompleteCommit");
    cluster.kill(1);
    cluster.restart(1).unwrap();

    let mut client = Client::connect(cluster.address(1)).leader("t", 0);
    let aborts = |fetched: &fetch_response::PartitionData| {
        let aborts = fetched.aborted_transactions.iter().flatten();
        aborts.map(|abort| (abort.producer_id.0, abort.first_offset)).collect::<Vec<_>>()
    };
    let fetched = fetch_committed(&mut client, 0, 0);
    assert_eq!((fetched.last_stable_offset, offsets(&fetched)), (4, vec![0, 1, 2, 3]));
    assert_eq!(aborts(&fetched), [(aborter.id, 0), (aborter.id, 2)]);
    assert_eq!(aborts(&fetch_committed(&mut client, 0, 3)), [(aborter.id, 2)]);
    assert_eq!(client.fetch("t", 0, 0).aborted_transactions, None);
    open.commit().unwrap();
    assert_eq!(settled(&mut client, 0, 8).last().unwrap(), "commit 0");
}

#[test]
fn a_write_outside_the_open_transaction_is_refused() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V1);
    producer.send(0, "a").unwrap();
    assert_eq!(producer.produce(1, "not added", 10), Err(InvalidTxnState));
    assert_eq!(producer.produce(1, "not added", 11), Err(TransactionAbortable));
    assert_eq!(producer.commit_offset("g", 1, 3), Err(InvalidTxnState));
    assert_eq!(producer.commit_offset("g", 1, 4), Err(TransactionAbortable));
    producer.commit().unwrap();
    producer.wait_for_state("CompleteCommit");
    assert_eq!(producer.produce(0, "late", 10), Err(InvalidTxnState));
    assert_eq!(settled(&mut client, 0, 2), ["a", "commit 0"]);
    assert!(settled(&mut client, 1, 0).is_empty());
}

#[test]
fn a_write_that_races_its_transactions_end_leaves_nothing_open() {
    let (cluster, mut client) = start(&[]);
    for protocol in PROTOCOLS {
        let mut producer = Producer::start(cluster.address(1), "p", protocol);
        let version = if protocol == Protocol::V1 { 10 } else { 12 };
        for _ in 0..25 {
            producer.init().unwrap();
            producer.add(0).unwrap();
            client.send(&producer.produce_request(0, "racing", 0), version);
            producer.abort().unwrap();
            client.receive::<ProduceRequest>(version);
            producer.wait_for_state("CompleteAbort");
            assert!(settled(&mut client, 0, 1).last().unwrap().starts_with("abort"));
        }
    }
}

#[test]
fn delayed_requests_of_the_second_protocol_cannot_touch_the_next_transaction() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V2);
    producer.send(0, "a").unwrap();
    let mut delayed = producer.clone();
    producer.commit().unwrap();
    let mut retry = delayed.clone();
    assert_eq!((retry.commit(), retry.epoch), (Ok(()), producer.epoch));
    producer.send(0, "b").unwrap();
    assert_eq!(delayed.commit(), Err(ProducerFenced));
    assert_eq!(delayed.send(0, "late"), Err(InvalidProducerEpoch));
    assert_eq!(delayed.send(1, "late"), Err(InvalidProducerEpoch));
    producer.abort().unwrap();
    assert_eq!(settled(&mut client, 0, 4), ["a", "commit 1", "b", "abort 2"]);
}

#[test]
fn the_second_protocol_starts_each_partition_at_sequence_zero() {
    let (cluster, mut client) = start(&[]);
    let producer = Producer::start(cluster.address(1), "p", Protocol::V2);
    let response = client.call(&producer.produce_request(0, "a", 5), 12);
    let code = response.responses[0].partition_responses[0].error_code;
    assert_eq!(outcome(code), Err(OutOfOrderSequenceNumber));
}

#[test]
fn a_new_producer_aborts_the_old_ones_transaction_and_fences_it_at_every_version() {
    let (cluster, mut client) = start(&[]);
    let mut old = Producer::start(cluster.address(1), "p", Protocol::V1);
    old.send(0, "a").unwrap();
    let new = Producer::start(cluster.address(1), "p", Protocol::V1);
    assert_eq!((new.id, new.epoch), (old.id, 2));
    assert_eq!(old.produce(0, "b", 10), Err(InvalidProducerEpoch));
    assert_eq!(settled(&mut client, 0, 2), ["a", "abort 1"]);

    let fenced = |known: bool| if known { ProducerFenced } else { InvalidProducerEpoch }.code();
    for version in 3..=5 {
        assert_eq!(client.call(&old.init_request(), version).error_code, fenced(version >= 4));
    }
    for version in 0..=3 {
        let response = client.call(&old.add_request("t", &[0]), version);
        let result = &response.results_by_topic_v3_and_below[0].results_by_partition[0];
        assert_eq!(result.partition_error_code, fenced(version >= 2));
    }
    for version in versions::<AddOffsetsToTxnRequest>() {
        let response = client.call(&old.add_offsets_request("g"), version);
        assert_eq!(response.error_code, fenced(version >= 2));
    }
    for version in versions::<EndTxnRequest>() {
        let response = client.call(&old.end_request(true), version);
        assert_eq!((response.error_code, response.producer_id.0), (fenced(version >= 2), -1));
    }
}

#[test]
fn invalid_requests_get_kafkas_codes() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V1);
    let init = producer.init_request();
    for (request, expected) in [
        (init.clone().with_transaction_timeout_ms(0), InvalidTransactionTimeout),
        (init.clone().with_transaction_timeout_ms(900_001), InvalidTransactionTimeout),
        (init.clone().with_transactional_id(Some(text("").into())), InvalidRequest),
        (init.clone().with_producer_epoch(-1), InvalidRequest),
        (init.with_producer_id((producer.id + 1).into()), ProducerFenced),
    ] {
        assert_eq!(outcome(client.call(&request, 5).error_code), Err(expected));
    }
    let mut add = |topic, partitions: &[i32]| {
        let mut response = client.call(&producer.add_request(topic, partitions), 3);
        let results = response.results_by_topic_v3_and_below.remove(0).results_by_partition;
        Vec::from_iter(results.iter().map(|result| outcome(result.partition_error_code)))
    };
    assert_eq!(add("t", &[0, 2]), [Err(OperationNotAttempted), Err(UnknownTopicOrPartition)]);
    assert_eq!(add("__transaction_state", &[0]), [Err(TopicAuthorizationFailed)]);
    assert_eq!(producer.commit(), Err(InvalidTxnState));
    producer.id += 1;
    assert_eq!(producer.add(0), Err(InvalidProducerIdMapping));
}

#[test]
fn offsets_are_unstable_until_their_transaction_ends() {
    let (cluster, mut client) = start(&[]);
    for (protocol, group) in PROTOCOLS.into_iter().zip(["g1", "g2"]) {
        let mut producer = Producer::start(cluster.address(1), "p", protocol);
        producer.send_offset(group, 7).unwrap();
        assert_eq!(client.committed(group, "t", 0), Err(UnstableOffsetCommit));
        producer.commit().unwrap();
        assert_eq!(wait_for("the commit", || client.committed(group, "t", 0).ok()), 7);
        producer.send_offset(group, 9).unwrap();
        producer.abort().unwrap();
        assert_eq!(wait_for("the abort", || client.committed(group, "t", 0).ok()), 7);
    }
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_can_go_on() {
    let (cluster, mut client) = start(&[]);
    client.coordinator(0, "g");
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V1);
    producer.timeout_ms = 3000;
    producer.init().unwrap();
    producer.send(0, "a").unwrap();
    producer.send_offset("g", 7).unwrap();
    assert_eq!(settled(&mut client, 0, 2), ["a", "abort 2"]);
    assert_eq!(wait_for("the abort", || client.committed("g", "t", 0).ok()), -1);
    assert_eq!(producer.commit(), Err(ProducerFenced));
    producer.timeout_ms = 600_000;
    producer.init().unwrap();
    producer.send(0, "b").unwrap();
    producer.commit().unwrap();
    assert_eq!(settled(&mut client, 0, 4), ["a", "abort 2", "b", "commit 2"]);
}

#[test]
fn an_unused_transactional_id_expires() {
    let (cluster, _) = start(&[("transactional.id.expiration.ms", "50")]);
    let producer = Producer::start(cluster.address(1), "p", Protocol::V1);
    wait_until("expiry", || producer.describe().error_code == TransactionalIdNotFound.code());
    assert_eq!(producer.add(0), Err(InvalidProducerIdMapping));
}

#[test]
fn a_transaction_ends_even_if_its_topic_was_deleted() {
    let (cluster, mut client) = start(&[]);
    let mut producer = Producer::start(cluster.address(1), "p", Protocol::V2);
    producer.send(0, "a").unwrap();
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]);
    assert_eq!(client.call(&delete.with_timeout_ms(30_000), 5).responses[0].error_code, 0);
    producer.commit().unwrap();
    producer.wait_for_state("CompleteCommit");
}
