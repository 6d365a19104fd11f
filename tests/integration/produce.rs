//! Produce: acknowledgements, errors, and what survives a crash.

use std::fs;
use std::io::Write;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use klamm::Cluster;

use crate::support::{Batch, Client, versions, wait_until};

#[test]
fn every_version_appends() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    let topic_id = client.create_topic("t", 1);
    for (offset, version) in (0..).zip(versions::<ProduceRequest>()) {
        let mut request = Client::produce_request("t", 0, Batch::of(&["v"]));
        request.topic_data[0].topic_id = topic_id;
        let response = client.call(&request, version);
        let produced = &response.responses[0].partition_responses[0];
        assert_eq!(
            (produced.error_code, produced.base_offset, produced.log_append_time_ms),
            (0, offset, -1)
        );
        assert_eq!(produced.log_start_offset, if version >= 5 { 0 } else { -1 });
    }
}

#[test]
fn each_partition_fails_alone_and_absent_offsets_are_minus_one() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 2);
    let mut corrupt = Batch::of(&["v"]).encode();
    *corrupt.last_mut().unwrap() ^= 1;
    let good = || Batch::of(&["v"]).encode();
    let writes = [("t", 0, corrupt), ("t", 1, good()), ("t", 2, good()), ("missing", 0, good())];
    let topics = writes.map(|(topic, index, batch)| {
        Client::produce_request(topic, index, batch).topic_data.remove(0)
    });
    let response =
        client.call(&ProduceRequest::default().with_acks(-1).with_topic_data(topics.into()), 12);

    let results = response.responses.iter().map(|topic| &topic.partition_responses[0]);
    let results: Vec<_> =
        results.map(|p| (ResponseError::try_from_code(p.error_code), p.base_offset)).collect();
    let unknown = (Some(ResponseError::UnknownTopicOrPartition), -1);
    assert_eq!(results, [(Some(ResponseError::CorruptMessage), -1), (None, 0), unknown, unknown]);
    assert!(client.read_all("t", 0).is_empty());
}

#[test]
fn unknown_acks_and_internal_topics_are_refused() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    let response = client.call(&Client::produce_request("t", 0, Batch::of(&["v"])).with_acks(2), 9);
    assert_eq!(
        response.responses[0].partition_responses[0].error_code,
        ResponseError::InvalidRequiredAcks.code()
    );
    client.coordinator(0, "g");
    let refused = client.try_produce("__consumer_offsets", 0, Batch::keyed(&[("k", Some("v"))]));
    assert_eq!(refused.error_code, ResponseError::InvalidTopicException.code());
}

#[test]
fn acks_0_gets_no_reply_and_a_failure_closes_the_connection() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    client.send(&Client::produce_request("t", 0, Batch::of(&["unanswered"])).with_acks(0), 9);
    assert_eq!(client.produce("t", 0, Batch::of(&["answered"])), 1);
    client.send(&Client::produce_request("t", 7, Batch::of(&["v"])).with_acks(0), 9);
    assert!(client.is_closed());
}

#[test]
fn acks_0_writes_are_kept_when_the_client_leaves_at_once() {
    let cluster = Cluster::start(1).unwrap();
    let mut reader = Client::connect(cluster.address(1));
    reader.create_topic("t", 1);
    let mut writer = Client::connect(cluster.address(1));
    for _ in 0..1000 {
        writer.send(&Client::produce_request("t", 0, Batch::of(&["v"])).with_acks(0), 9);
    }
    drop(writer);
    wait_until("every write", || reader.list_offset("t", 0, -1).offset == 1000);
}

#[test]
fn acknowledged_writes_of_every_size_survive_kills() {
    let mut cluster = Cluster::start(1).unwrap();
    Client::connect(cluster.address(1)).create_topic_with(
        "t",
        1,
        1,
        &[("segment.bytes", "1048576")],
    );
    let mut written = Vec::new();
    for acks in [1, -1, 1] {
        let mut client = Client::connect(cluster.address(1));
        for size in [10, 700_000, 20, 30_000, 500_000, 5] {
            let value = vec![written.len() as u8; size];
            let response = client
                .call(&Client::produce_request("t", 0, Batch::of(&[&value])).with_acks(acks), 9);
            assert_eq!(
                response.responses[0].partition_responses[0].base_offset,
                written.len() as i64
            );
            written.push(Some(value.into()));
        }
        cluster.kill(1);
        cluster.restart(1).unwrap();
        let stored = Client::connect(cluster.address(1)).read_all("t", 0);
        assert!(stored.into_iter().map(|record| record.value).eq(written.iter().cloned()));
    }
}

#[test]
fn a_torn_tail_is_cut_and_writing_goes_on() {
    let mut cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    client.produce("t", 0, Batch::of(&["a", "b"]));
    cluster.restart(1).unwrap();
    cluster.kill(1);
    let segment = cluster.data_dir(1).join("t-0/00000000000000000000.log");
    let torn = &Batch::of(&["torn"]).encode()[..65];
    fs::File::options().append(true).open(segment).unwrap().write_all(torn).unwrap();

    cluster.restart(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    assert_eq!(client.produce("t", 0, Batch::of(&["c"])), 2);
    let values: Vec<_> =
        client.read_all("t", 0).into_iter().map(|record| record.value.unwrap()).collect();
    assert_eq!(values, ["a", "b", "c"]);
}

#[test]
fn retention_empties_an_idle_log_and_keeps_its_end_offset() {
    let mut cluster =
        Cluster::builder().set("log.retention.check.interval.ms", 50).start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic_with("t", 1, 1, &[("retention.ms", "100")]);
    client.produce("t", 0, Batch::of(&["a", "b", "c"]));
    wait_until("the records to expire", || client.list_offset("t", 0, -2).offset == 3);
    assert_eq!(client.fetch("t", 0, 0).error_code, ResponseError::OffsetOutOfRange.code());
    cluster.kill(1);
    cluster.restart(1).unwrap();
    assert_eq!(Client::connect(cluster.address(1)).produce("t", 0, Batch::of(&["d"])), 3);
}
