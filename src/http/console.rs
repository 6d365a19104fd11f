//! What the console's pages show and what its forms do, as JSON.

use std::collections::BTreeMap;

use anyhow::anyhow;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Refusal, Response, json};
use super::survey::Survey;
use super::visitor::Visitor;
use crate::client::{Bounds, Offsets, Producer, TopicPartition, position, record_json, total};
use crate::record::Compression;

/// Sums only, so that its size does not grow with the number of partitions.
pub async fn overview(visitor: &Visitor) -> Result<Response, Refusal> {
    let survey = Survey::take(&visitor.client).await?;
    let in_touch = visitor.node.metadata.is_in_touch().await;
    let topics = survey.layout.topics.iter().map(|(name, topic)| {
        let partitions = || topic.partitions.values();
        let sum = |offsets: &Offsets| {
            let led = topic.partitions.iter().filter(|(_, p)| p.leader.is_some());
            total(led.map(|(&index, _)| offsets.get(&TopicPartition::new(name, index)).copied()))
        };
        json!({
            "name": name,
            "internal": topic.internal,
            "partitions": topic.partitions.len(),
            "replicas": partitions().map(|p| p.replicas.len()).max(),
            "under_replicated": partitions().filter(|p| p.is_under_replicated()).count(),
            "offline": partitions().filter(|p| p.leader.is_none()).count(),
            "start": sum(&survey.bounds.starts),
            "end": sum(&survey.bounds.ends),
        })
    });
    let groups = survey.groups.iter().map(|(summary, lag)| {
        let mut topics: Vec<_> = lag.partitions.iter().map(|p| &p.id.topic).collect();
        topics.dedup();
        json!({
            "name": summary.group,
            "protocol": summary.protocol,
            "state": lag.group.state,
            "members": lag.group.members.len(),
            "topics": topics,
            "lag": lag.lag,
        })
    });
    Ok(json(json!({
        "cluster_id": survey.layout.cluster_id,
        "version": env!("CARGO_PKG_VERSION"),
        "node_id": visitor.node.config.get().node_id,
        "user": visitor.principal.name(),
        "time": visitor.node.host.now_ms(),
        "problem": survey.problem,
        "in_touch": in_touch,
        "nodes": nodes(visitor, &survey),
        "topics": Vec::from_iter(topics),
        "groups": Vec::from_iter(groups),
    })))
}

/// Kafka's replies leave out brokers that are down, so those come from the image.
fn nodes(visitor: &Visitor, survey: &Survey) -> Vec<Value> {
    let partitions = || survey.layout.topics.values().flat_map(|topic| topic.partitions.values());
    let sees_all = visitor.may_describe_cluster();
    let image = visitor.node.metadata.image();
    let nodes = image.brokers.values().filter(|broker| sees_all || !broker.fenced).map(|broker| {
        let state = match (broker.fenced, broker.shutting_down) {
            (true, _) => "Down",
            (false, true) => "Stopping",
            (false, false) => "Up",
        };
        json!({
            "id": broker.id,
            "address": visitor.address_of(broker.id),
            "rack": broker.rack,
            "state": state,
            "leaders": partitions().filter(|p| p.leader == Some(broker.id)).count(),
            "replicas": partitions().filter(|p| p.replicas.contains(&broker.id)).count(),
        })
    });
    nodes.collect()
}

pub async fn topic(visitor: &Visitor, name: String) -> Result<Response, Refusal> {
    let client = &visitor.client;
    let layout = client.layout(std::slice::from_ref(&name)).await?;
    // Leaders and ISRs matter most when a leader is silent, and settings take their own right.
    let Bounds { starts, ends, .. } =
        client.bounds(&layout, &Default::default()).await.unwrap_or_default();
    let settings = client.topic_configs(&name, false).await.ok();
    let partitions = layout.partitions().map(|(id, partition): (TopicPartition, _)| {
        json!({
            "partition": id.partition,
            "leader": partition.leader,
            "replicas": partition.replicas,
            "isr": partition.isr,
            "start": starts.get(&id),
            "end": ends.get(&id),
        })
    });
    Ok(json(json!({ "partitions": Vec::from_iter(partitions), "settings": settings })))
}

pub async fn group(visitor: &Visitor, name: String) -> Result<Response, Refusal> {
    Ok(json(json!(visitor.client.lag(&name).await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Create {
    name: String,
    partitions: Option<i32>,
    replicas: Option<i16>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

pub async fn create(visitor: &Visitor, topic: Create) -> Result<Response, Refusal> {
    let Create { name, partitions, replicas, settings } = topic;
    let settings = Vec::from_iter(settings);
    let created = visitor.client.create_topic(&name, partitions, replicas, &settings).await?;
    Ok(json(json!({ "partitions": created.0, "replicas": created.1 })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Send {
    topic: String,
    /// As `klamm produce --json` reads it.
    record: Value,
}

pub async fn send(visitor: &Visitor, Send { topic, record }: Send) -> Result<Response, Refusal> {
    let (client, host) = (&visitor.client, &visitor.node.host);
    let line = record.to_string();
    // A JSON value takes many times the memory of its text, so it must not outlast an await.
    drop(record);
    let record = record_json::read(line.as_bytes(), host.now_ms())?;
    // A producer would create a topic that is missing.
    client.layout(std::slice::from_ref(&topic)).await?;
    let mut producer =
        Producer::new(client, &topic, Compression::None, host.random() as u32).await?;
    producer.send(&record).await?;
    producer.flush().await?;
    Ok(json(json!({ "sent": producer.acknowledged() })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    group: String,
    to: String,
    #[serde(default)]
    topics: Vec<String>,
    #[serde(default)]
    dry_run: bool,
}

pub async fn reset(visitor: &Visitor, reset: Reset) -> Result<Response, Refusal> {
    let to = position::parse(&reset.to).map_err(|expected| anyhow!(expected))?;
    let moves = visitor.client.reset(&reset.group, &reset.topics, &[], to, reset.dry_run).await?;
    Ok(json(json!(moves)))
}
