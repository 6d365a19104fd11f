//! Producer ids and sequences, without transactions.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::InitProducerIdRequest;
use klamm::Cluster;

use super::start;
use crate::support::{Batch, Client, outcome, versions, wait_for};

fn new_producer(client: &mut Client, version: i16) -> i64 {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response =
        wait_for("an id", || Some(client.call(&request, version)).filter(|r| r.error_code == 0));
    assert_eq!(response.producer_epoch, 0);
    response.producer_id.0
}

/// Writes two records to partition 0, and returns their base offset.
fn write(client: &mut Client, id: i64, epoch: i16, sequence: i32) -> Result<i64, ResponseError> {
    let produced = client.try_produce("t", 0, Batch::of(&["a", "b"]).producer(id, epoch, sequence));
    outcome(produced.error_code).map(|()| produced.base_offset)
}

#[test]
fn no_producer_id_is_given_twice() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut ids = BTreeSet::new();
    for node in [1, 2, 3] {
        let mut client = Client::connect(cluster.address(node));
        for version in versions::<InitProducerIdRequest>() {
            assert!(ids.insert(new_producer(&mut client, version)));
        }
    }
    cluster.kill(2);
    cluster.restart(2).unwrap();
    assert!(ids.insert(new_producer(&mut Client::connect(cluster.address(2)), 5)));
}

#[test]
fn a_retry_of_the_last_five_batches_gets_its_offset_even_after_a_crash() {
    let (mut cluster, mut client) = start(&[]);
    let id = new_producer(&mut client, 5);
    for sequence in (0..12).step_by(2) {
        assert_eq!(write(&mut client, id, 0, sequence), Ok(sequence.into()));
    }
    cluster.kill(1);
    cluster.restart(1).unwrap();
    let mut client = Client::connect(cluster.address(1)).leader("t", 0);
    for sequence in (2..12).step_by(2) {
        assert_eq!(write(&mut client, id, 0, sequence), Ok(sequence.into()));
    }
    assert_eq!(write(&mut client, id, 0, 0), Err(OutOfOrderSequenceNumber));
    assert_eq!(write(&mut client, id, 0, 14), Err(OutOfOrderSequenceNumber));
    assert_eq!(write(&mut client, id, 0, 12), Ok(12));
}

#[test]
fn a_batch_sent_to_an_earlier_leader_is_recognized_after_many_later_ones() {
    let (mut cluster, mut client) = start(&[]);
    let id = new_producer(&mut client, 5);
    assert_eq!(write(&mut client, id, 0, 0), Ok(0));
    // A restarted leader begins a new leader epoch.
    cluster.kill(1);
    cluster.restart(1).unwrap();
    let mut client = Client::connect(cluster.address(1)).leader("t", 0);
    for sequence in (2..40).step_by(2) {
        assert_eq!(write(&mut client, id, 0, sequence), Ok(sequence.into()));
    }
    assert_eq!(write(&mut client, id, 0, 0), Ok(0));
    assert_eq!(write(&mut client, id, 0, 40), Ok(40));
}

#[test]
fn an_unknown_producer_starts_anywhere_and_a_new_epoch_at_zero() {
    let (_cluster, mut client) = start(&[]);
    let id = new_producer(&mut client, 5);
    assert_eq!(write(&mut client, id, 0, 40), Ok(0));
    assert_eq!(write(&mut client, id, 1, 42), Err(OutOfOrderSequenceNumber));
    assert_eq!(write(&mut client, id, 1, 0), Ok(2));
    assert_eq!(write(&mut client, id, 0, 42), Err(InvalidProducerEpoch));
}

#[test]
fn sequences_wrap_between_batches_and_inside_one() {
    let (_cluster, mut client) = start(&[]);
    for (first, second) in [(i32::MAX - 1, 0), (i32::MAX, 1)] {
        let id = new_producer(&mut client, 5);
        let offset = write(&mut client, id, 0, first).unwrap();
        assert_eq!(write(&mut client, id, 0, second), Ok(offset + 2));
        assert_eq!(write(&mut client, id, 0, first), Ok(offset));
    }
}
