//! Producers and consumers of librdkafka, an independent client, as blocking calls.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::PATIENCE;

pub fn config(bootstrap: impl ToString, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap.to_string());
    config.set("reconnect.backoff.max.ms", "200");
    for &(key, value) in settings {
        config.set(key, value);
    }
    config
}

pub fn producer(bootstrap: impl ToString, settings: &[(&str, &str)]) -> FutureProducer {
    let timeout = PATIENCE.as_millis().to_string();
    let settings = [&[("message.timeout.ms", timeout.as_str())], settings].concat();
    config(bootstrap, &settings).create().unwrap()
}

/// Sends keys and values, and returns the partition and offset that each was acknowledged at.
#[track_caller]
pub fn send(
    producer: &FutureProducer,
    topic: &str,
    records: &[(impl AsRef<str>, impl AsRef<str>)],
) -> Vec<(i32, i64)> {
    let queued = records.iter().map(|(key, value)| {
        let record = FutureRecord::to(topic).key(key.as_ref()).payload(value.as_ref());
        producer.send_result(record).map_err(|(error, _)| error).expect("queueing")
    });
    let outcomes = block_on(futures_util::future::join_all(queued));
    let delivered = outcomes.into_iter().map(|outcome| outcome.unwrap().expect("delivery"));
    delivered.map(|delivery| (delivery.partition, delivery.offset)).collect()
}

/// A member of `group` that starts at the earliest offset and commits only when told to.
pub fn consumer(
    bootstrap: impl ToString,
    group: &str,
    topics: &[&str],
    settings: &[(&str, &str)],
) -> BaseConsumer {
    let defaults = [
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("fetch.wait.max.ms", "50"),
    ];
    let consumer: BaseConsumer =
        config(bootstrap, &[&defaults, settings].concat()).create().unwrap();
    consumer.subscribe(topics).unwrap();
    consumer
}

/// The next `count` records. Errors are passed over, since librdkafka recovers from most.
#[track_caller]
pub fn receive(consumer: &BaseConsumer, count: usize) -> Vec<OwnedMessage> {
    let deadline = Instant::now() + PATIENCE;
    let (mut records, mut last_error) = (Vec::new(), None);
    while records.len() < count {
        let got = records.len();
        assert!(Instant::now() < deadline, "got {got} of {count} records; error: {last_error:?}");
        match consumer.poll(Duration::from_millis(50)) {
            Some(Ok(record)) => records.push(record.detach()),
            Some(Err(error)) => last_error = Some(error),
            None => {}
        }
    }
    records
}

/// Runs one of rdkafka's futures from a plain test.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}
