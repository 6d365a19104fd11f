//! `klamm topic`.

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

use super::connection::Connection;
use super::output::{Format, counted, printable, table};
use super::{key_value, moves};
use crate::client::{Client, Offsets, Plan, Position};

#[derive(Args)]
pub struct Topic {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Create topics
    Create {
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        #[command(flatten)]
        shape: Shape,
    },
    /// List topics
    List {
        /// Include internal topics
        #[arg(short, long)]
        all: bool,
    },
    /// Show a topic's partitions and settings
    Describe {
        topic: String,
        /// Include the settings that it inherits
        #[arg(short, long)]
        all: bool,
    },
    /// Change the settings, partition count or replication factor of topics
    #[command(group = ArgGroup::new("change").required(true).multiple(true)
        .args(["partitions", "replication_factor", "configs", "unset"]))]
    Alter {
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        #[command(flatten)]
        shape: Shape,
        /// A setting to return to its default. May be repeated
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Delete topics and their records
    Delete {
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
    },
}

#[derive(Args)]
struct Shape {
    /// The number of partitions
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// The number of copies of each partition
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A topic setting, such as retention.ms=86400000. May be repeated
    #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = key_value)]
    configs: Vec<(String, String)>,
}

impl Topic {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (&self.connection.open().await?, self.format);
        match self.command {
            Command::Create { topics, shape } => create(client, format, &topics, &shape).await,
            Command::List { all } => list(client, format, all).await,
            Command::Describe { topic, all } => describe(client, format, topic, all).await,
            Command::Alter { topics, shape, unset } => {
                client.layout(&topics).await?;
                for topic in topics {
                    let altered = alter(client, &topic, &shape, &unset).await;
                    altered.with_context(|| format!("cannot alter {topic:?}"))?;
                    format.print(&json!({ "topic": topic }), || format!("Altered {topic}"))?;
                }
                Ok(())
            }
            Command::Delete { topics } => {
                for topic in topics {
                    client
                        .delete_topic(&topic)
                        .await
                        .with_context(|| format!("cannot delete {topic:?}"))?;
                    format.print(&json!({ "topic": topic }), || format!("Deleted {topic}"))?;
                }
                Ok(())
            }
        }
    }
}

async fn create(client: &Client, format: Format, topics: &[String], shape: &Shape) -> Result<()> {
    for topic in topics {
        let created =
            client.create_topic(topic, shape.partitions, shape.replication_factor, &shape.configs);
        let (partitions, factor) =
            created.await.with_context(|| format!("cannot create {topic:?}"))?;
        let facts =
            json!({ "topic": topic, "partitions": partitions, "replication_factor": factor });
        format.print(&facts, || {
            let (partitions, replicas) =
                (counted(partitions, "partition"), counted(factor, "replica"));
            format!("Created {topic}: {partitions}, {replicas} each")
        })?;
    }
    Ok(())
}

async fn list(client: &Client, format: Format, all: bool) -> Result<()> {
    let layout = client.whole_layout().await?;
    let rows = layout.topics.iter().filter(|(_, topic)| all || !topic.internal).map(|(name, topic)| {
        let partitions = || topic.partitions.values();
        json!({
            "topic": name,
            "partitions": partitions().len(),
            "replication_factor": partitions().map(|partition| partition.replicas.len()).min(),
            "under_replicated": partitions().filter(|partition| partition.is_under_replicated()).count(),
        })
    });
    let rows: Vec<_> = rows.collect();
    format.print(&rows, || {
        table(&rows, &["topic", "partitions", "replication_factor", "under_replicated"])
    })
}

async fn describe(client: &Client, format: Format, topic: String, all: bool) -> Result<()> {
    let layout = client.layout(std::slice::from_ref(&topic)).await?;
    let led = layout.led();
    let (starts, ends, configs): (Offsets, Offsets, _) = tokio::try_join!(
        client.offsets(&led, Position::Start, false),
        client.offsets(&led, Position::End, false),
        client.topic_configs(&topic, all),
    )?;
    let rows = layout.partitions().map(|(id, partition)| {
        json!({
            "partition": id.partition,
            "leader": partition.leader,
            "replicas": partition.replicas,
            "in_sync": partition.isr,
            "start": starts.get(&id),
            "end": ends.get(&id),
        })
    });
    let rows: Vec<Value> = rows.collect();
    format.print(&json!({ "topic": topic, "partitions": rows, "configs": configs }), || {
        let partitions =
            table(&rows, &["partition", "leader", "replicas", "in_sync", "start", "end"]);
        let configs = configs.iter().map(|(key, value)| format!("\n{key}={}", printable(value)));
        partitions + &configs.collect::<String>()
    })
}

/// These are three requests, so whatever can be refused beforehand is, before the first.
async fn alter(client: &Client, topic: &str, shape: &Shape, unset: &[String]) -> Result<()> {
    let present = client.layout(&[topic.to_owned()]).await?.partition_count(topic);
    let count = shape.partitions.filter(|&count| count as usize != present);
    ensure!(
        count.is_none_or(|count| count as usize > present),
        "it has {present} partitions, and cannot lose any"
    );
    // A broker takes the removal of a misspelt key for done.
    if !unset.is_empty()
        && let Ok(known) = client.topic_configs(topic, true).await
        && let Some(key) = unset.iter().find(|key| !known.contains_key(*key))
    {
        bail!("it has no setting {key:?}");
    }
    let mut plan = Plan::new();
    if let Some(factor) = shape.replication_factor {
        plan = moves::settled_layout(client).await?.plan_factor(topic, factor as usize)?;
    }
    let set = shape.configs.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
    let changes: Vec<_> = set.chain(unset.iter().map(|key| (key.as_str(), None))).collect();
    if !changes.is_empty() {
        client.configure_topic(topic, &changes).await?;
    }
    // New partitions copy the factor of the existing ones, so the factor changes first.
    let rest = async {
        if !plan.is_empty() {
            moves::carry_out(client, &plan).await?;
        }
        match count {
            Some(count) => client.grow_topic(topic, count).await,
            None => Ok(()),
        }
    };
    if changes.is_empty() {
        rest.await
    } else {
        rest.await.context("its settings were changed, but then")
    }
}
