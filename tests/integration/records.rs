//! What a produced batch must look like, and what the broker makes of it.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use klamm::Cluster;
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::support::{Batch, Client, librdkafka, now_ms};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// A broker with the topic `t`.
fn start(configs: &[(&str, &str)]) -> (Cluster, Client) {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic_with("t", 1, 1, configs);
    (cluster, client)
}

/// The stored bytes from `offset` on.
fn stored(client: &mut Client, topic: &str, offset: i64) -> Bytes {
    client.fetch(topic, 0, offset).records.unwrap()
}

fn codec(batch: &[u8]) -> usize {
    usize::from(batch[22] & 7)
}

fn max_timestamp(batch: &[u8]) -> i64 {
    i64::from_be_bytes(batch[35..43].try_into().unwrap())
}

#[test]
fn librdkafka_reads_back_every_codec_whoever_compressed_it() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    let value = "更多 text ".repeat(20_000);
    // Each codec once as the producer sent it, and once recompressed from another.
    let kept = (0..5).map(|id| (format!("kept-{id}"), id, "producer", id));
    let names = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];
    let changed = (0..5).map(|id| (format!("changed-{id}"), (id + 1) % 5, names[id], id));
    let cases: Vec<_> = kept.chain(changed).collect();
    for (topic, sent, setting, expected) in &cases {
        client.create_topic_with(topic, 1, 1, &[("compression.type", setting)]);
        let settings = [("compression.type", CODECS[*sent])];
        let producer = librdkafka::producer(cluster.address(1), &settings);
        let headers = OwnedHeaders::new()
            .insert(Header { key: "a", value: Some("1") })
            .insert(Header { key: "a", value: None::<&str> });
        let record = FutureRecord::to(topic).key("").payload(&value).headers(headers);
        librdkafka::block_on(producer.send_result(record).unwrap()).unwrap().unwrap();
        assert_eq!(codec(&stored(&mut client, topic, 0)), *expected, "{topic}");
    }
    let topics: Vec<&str> = cases.iter().map(|case| case.0.as_str()).collect();
    let consumer =
        librdkafka::consumer(cluster.address(1), "g", &topics, &[("check.crcs", "true")]);
    for record in librdkafka::receive(&consumer, cases.len()) {
        assert_eq!((record.key(), record.payload()), (Some(&b""[..]), Some(value.as_bytes())));
        let headers: Vec<_> = record.headers().unwrap().iter().map(|h| (h.key, h.value)).collect();
        assert_eq!(headers, [("a", Some(&b"1"[..])), ("a", None)]);
    }
}

#[test]
fn the_broker_frames_snappy_and_lz4_as_java_does() {
    let (_cluster, mut client) = start(&[("compression.type", "snappy")]);
    client.produce("t", 0, Batch::of(&["a"]));
    assert_eq!(&stored(&mut client, "t", 0)[61..77], b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
    client.create_topic_with("lz4", 1, 1, &[("compression.type", "lz4")]);
    client.produce("lz4", 0, Batch::of(&[vec![0; 200_000]]));
    // The magic, then version 1 with independent blocks, of at most 64 KiB.
    assert_eq!(&stored(&mut client, "lz4", 0)[61..67], b"\x04\x22\x4d\x18\x60\x40");
}

#[test]
fn a_batchs_leader_epoch_is_overwritten() {
    let (_cluster, mut client) = start(&[]);
    let epoch = client.topic("t").partitions[0].leader_epoch;
    client.produce("t", 0, Batch { leader_epoch: epoch + 9, ..Batch::of(&["a"]) });
    assert_eq!(client.read_all("t", 0)[0].partition_leader_epoch, epoch);
}

#[test]
fn a_missing_max_timestamp_is_computed_from_the_records() {
    let (_cluster, mut client) = start(&[]);
    for attributes in 0..5 {
        let base = 1000 * i64::from(attributes + 1);
        let batch = [1, 9, 5].iter().fold(Batch::new(), |b, ms| b.record(base + ms, None, None));
        let offset = client.produce("t", 0, Batch { attributes, max_timestamp: -1, ..batch });
        assert_eq!(max_timestamp(&stored(&mut client, "t", offset)), base + 9);
        assert_eq!(client.list_offset("t", 0, base + 2).offset, offset + 1);
    }
    assert_eq!(client.read_all("t", 0).len(), 15);
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let (_cluster, mut client) = start(&[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    let batch = Batch::new().record(5, None, None).record(i64::MAX / 4, None, None);
    let produced = client.try_produce("t", 0, Batch { attributes: 3, ..batch });
    assert!((before..=now_ms()).contains(&produced.log_append_time_ms));
    let stored = stored(&mut client, "t", 0);
    assert_eq!((stored[22], max_timestamp(&stored)), (0x08 | 3, produced.log_append_time_ms));
    assert_eq!(client.read_all("t", 0).len(), 2);
}

#[test]
fn bad_batches_are_refused_and_leave_the_log_alone() {
    let (_cluster, mut client) = start(&[("max.message.bytes", "1000")]);
    let good = Batch::of(&["a", "b"]);
    let with = |change: fn(&mut Batch)| {
        let mut batch = good.clone();
        change(&mut batch);
        batch.encode()
    };
    let with_byte = |at: usize, byte: u8| {
        let mut bytes = good.encode();
        bytes[at] = byte;
        bytes
    };
    let cases: [(&str, Vec<u8>, ResponseError); 15] = [
        ("no batch", Vec::new(), InvalidRecord),
        ("half a batch", good.encode()[..70].to_vec(), InvalidRecord),
        ("two batches", good.encode().repeat(2), InvalidRecord),
        ("a bad checksum", with_byte(67, b'x'), CorruptMessage),
        ("an old magic", with_byte(16, 1), InvalidRecord),
        ("a base offset", with_byte(7, 1), InvalidRecord),
        ("a negative length", with_byte(8, 0xff), CorruptMessage),
        ("no records", Batch::new().encode(), InvalidRecord),
        ("a wrong delta", with(|b| b.last_offset_delta = 5), InvalidRecord),
        ("too few", with(|b| (b.record_count, b.last_offset_delta) = (3, 2)), InvalidRecord),
        ("too many", with(|b| (b.record_count, b.last_offset_delta) = (1, 0)), InvalidRecord),
        ("a control batch", with(|b| b.attributes = 0x20), InvalidRecord),
        ("an unknown codec", with(|b| b.attributes = 7), UnsupportedCompressionType),
        ("no sequence", with(|b| b.producer_id = 1), InvalidRecord),
        ("too large", Batch::of(&[[0; 1000]]).encode(), MessageTooLarge),
    ];
    for (what, batch, expected) in cases {
        let produced = client.try_produce("t", 0, batch);
        assert_eq!((produced.error_code, produced.base_offset), (expected.code(), -1), "{what}");
        assert!(produced.error_message.is_some(), "{what}");
    }
    assert_eq!(client.produce("t", 0, good), 0);
}

#[test]
fn a_batch_that_outgrows_the_limit_when_recompressed_is_refused() {
    let configs = [("max.message.bytes", "1000"), ("compression.type", "uncompressed")];
    let (_cluster, mut client) = start(&configs);
    let batch = Batch { attributes: 4, ..Batch::of(&[[0; 5000]]) };
    assert_eq!(client.try_produce("t", 0, batch).error_code, MessageTooLarge.code());
}

#[test]
fn zstd_needs_produce_version_7() {
    let (_cluster, mut client) = start(&[]);
    let request = Client::produce_request("t", 0, Batch { attributes: 4, ..Batch::of(&["a"]) });
    let codes =
        [6, 7].map(|v| client.call(&request, v).responses[0].partition_responses[0].error_code);
    assert_eq!(codes, [UnsupportedCompressionType.code(), 0]);
}

#[test]
fn a_refusal_names_the_records_at_fault() {
    let configs = [("cleanup.policy", "compact"), ("message.timestamp.before.max.ms", "600000")];
    let (_cluster, mut client) = start(&configs);
    let (now, key, hour) = (now_ms(), Some(&b"k"[..]), 3_600_000);
    let mut faults = |records: &[(i64, Option<&[u8]>)]| {
        let batch = records.iter().fold(Batch::new(), |b, &(ms, key)| b.record(ms, key, None));
        let produced = client.try_produce("t", 0, batch);
        (produced.error_code, Vec::from_iter(produced.record_errors.iter().map(|e| e.batch_index)))
    };
    assert_eq!(faults(&[(now, None), (now, key), (now, None)]), (InvalidRecord.code(), vec![0, 2]));
    assert_eq!(
        faults(&[(now, key), (now + 2 * hour, key), (now - hour, key), (now, None)]),
        (InvalidTimestamp.code(), vec![1, 2, 3])
    );
    assert_eq!(faults(&[(now + hour / 2, key), (-1, key)]), (0, vec![]));
}
