//! Three nodes inside this process. rdkafka writes to them while one is killed, and reads it all back.

use std::time::Duration;

use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut cluster = klamm::Cluster::builder().nodes(3).set("create.topics", "orders").start()?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());

    let producer: FutureProducer = config.clone().set("enable.idempotence", "true").create()?;
    for id in cluster.ids() {
        cluster.kill(id);
        let text = format!("written without node {id}");
        let record = FutureRecord::to("orders").key("ada").payload(&text);
        producer.send(record, Duration::ZERO).await.map_err(|(error, _)| error)?;
        cluster.restart(id)?;
    }

    config.set("group.id", "billing").set("auto.offset.reset", "earliest");
    let consumer: StreamConsumer = config.create()?;
    consumer.subscribe(&["orders"])?;
    for _ in cluster.ids() {
        let record = consumer.recv().await?;
        println!("{}", String::from_utf8_lossy(record.payload().unwrap_or_default()));
    }
    Ok(())
}
