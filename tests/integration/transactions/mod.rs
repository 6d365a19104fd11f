//! Idempotent and transactional producers, in both transaction protocols.

mod admin;
mod failover;
mod idempotence;
mod librdkafka;
mod producer;
mod protocol;

use kafka_protocol::messages::fetch_response::PartitionData;
use klamm::Cluster;

use crate::support::{Client, decode_records, wait_until};

/// One broker with the topic `t`, of two partitions.
fn start(settings: &[(&str, &str)]) -> (Cluster, Client) {
    let builder = Cluster::builder()
        .set("transaction.state.log.num.partitions", "3")
        .set("offsets.topic.num.partitions", "3");
    let builder = settings.iter().fold(builder, |builder, (key, value)| builder.set(key, *value));
    let cluster = builder.start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 2);
    (cluster, client)
}

fn fetch_committed(client: &mut Client, partition: i32, offset: i64) -> PartitionData {
    let request = Client::fetch_request("t", partition, offset).with_isolation_level(1);
    client.call(&request, 12).responses.remove(0).partitions.remove(0)
}

/// A partition of `t` in words, once no transaction is open in it and it has `len` records.
fn settled(client: &mut Client, partition: i32, len: i64) -> Vec<String> {
    let mut leader = client.leader("t", partition);
    wait_until("markers", || {
        let fetched = fetch_committed(&mut leader, partition, 0);
        fetched.last_stable_offset >= len && fetched.last_stable_offset == fetched.high_watermark
    });
    let records = leader.read_all("t", partition).into_iter();
    let words = records.map(|record| match (record.control, record.key.as_deref()) {
        (true, Some([0, 0, 0, 1])) => format!("commit {}", record.producer_epoch),
        (true, _) => format!("abort {}", record.producer_epoch),
        (false, _) => String::from_utf8(record.value.unwrap().into()).unwrap(),
    });
    words.collect()
}

fn offsets(fetched: &PartitionData) -> Vec<i64> {
    let (records, _) = decode_records(fetched.records.as_ref().unwrap());
    records.iter().map(|record| record.offset).collect()
}
