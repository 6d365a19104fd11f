//! `klamm cluster`: status, drain and balance of a running cluster, or else a new local one.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::connection::Connection;
use super::local_cluster::LocalCluster;
use super::moves;
use super::output::{Format, counted, table};
use crate::client::{Client, Layout, Plan};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Cluster {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    local: LocalCluster,
}

#[derive(Subcommand)]
enum Command {
    /// Show the brokers, the quorum and any partitions in trouble
    Status {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        connection: Connection,
    },
    /// Move every replica off some brokers, so that they can be retired
    Drain {
        #[arg(required = true, value_name = "BROKER_ID")]
        ids: Vec<i32>,
        #[command(flatten)]
        options: Moving,
    },
    /// Spread replicas and leaders evenly over the live brokers
    Balance(Moving),
}

#[derive(Args)]
struct Moving {
    /// Show the moves without making them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Cluster {
    pub async fn run(self) -> Result<()> {
        match self.command {
            None => self.local.run().await,
            Some(Command::Status { format, connection }) => {
                status(&connection.open().await?, format).await
            }
            Some(Command::Drain { ids, options }) => {
                options.run(|layout| drain(layout, &ids)).await
            }
            Some(Command::Balance(options)) => {
                options.run(|layout| Ok(layout.plan_balance())).await
            }
        }
    }
}

fn drain(layout: &Layout, ids: &[i32]) -> Result<Plan> {
    for id in ids {
        let holds = layout.partitions().any(|(_, partition)| partition.replicas.contains(id));
        ensure!(holds || layout.brokers.contains_key(id), "there is no broker {id}");
    }
    layout.plan_drain(ids)
}

impl Moving {
    async fn run(self, plan: impl FnOnce(&Layout) -> Result<Plan>) -> Result<()> {
        let client = self.connection.open().await?;
        let layout = moves::settled_layout(&client).await?;
        let plan = plan(&layout)?;
        let mut rows = Vec::new();
        for (id, to) in &plan {
            let from = &layout.partition(id)?.replicas;
            rows.push(
                json!({ "topic": id.topic, "partition": id.partition, "from": from, "to": to }),
            );
        }
        if self.dry_run {
            return self.format.print(&rows, || match rows.len() {
                0 => "Nothing to move".to_owned(),
                _ => table(&rows, &["topic", "partition", "from", "to"]),
            });
        }
        moves::carry_out(&client, &plan).await?;
        let layout = client.whole_layout().await?;
        let displaced =
            layout.partitions().filter(|(_, now)| now.leader != now.replicas.first().copied());
        client.elect_preferred(&displaced.map(|(id, _)| id).collect::<Vec<_>>()).await?;
        self.format.print(&rows, || format!("Moved {}", counted(rows.len(), "partition")))
    }
}

async fn status(client: &Client, format: Format) -> Result<()> {
    let (layout, quorum) = tokio::join!(client.whole_layout(), client.quorum());
    let layout = layout?;
    // Replicas and leaderships, also of brokers that are down.
    let mut loads: BTreeMap<i32, (usize, usize)> =
        layout.brokers.keys().map(|&id| (id, (0, 0))).collect();
    let (mut partitions, mut under_replicated, mut offline) = (0, 0, 0);
    for (_, partition) in layout.partitions() {
        partitions += 1;
        under_replicated += usize::from(partition.is_under_replicated());
        offline += usize::from(partition.leader.is_none());
        for &replica in &partition.replicas {
            let load = loads.entry(replica).or_default();
            *load = (load.0 + 1, load.1 + usize::from(partition.leader == Some(replica)));
        }
    }
    let brokers = loads.iter().map(|(id, (replicas, leaders))| {
        let live = layout.brokers.get(id);
        json!({
            "broker": id,
            "live": live.is_some(),
            "address": live.map(|broker| &broker.address),
            "rack": live.map(|broker| &broker.rack),
            "replicas": replicas,
            "leaders": leaders,
        })
    });
    let brokers: Vec<_> = brokers.collect();
    let facts = json!({
        "cluster_id": layout.cluster_id,
        "quorum": quorum.as_ref().ok(),
        "brokers": brokers,
        "topics": layout.topics.len(),
        "partitions": partitions,
        "under_replicated": under_replicated,
        "offline": offline,
    });
    format.print(&facts, || {
        let quorum = match &quorum {
            Ok(quorum) => format!("led by node {}, voters {:?}", quorum.leader, quorum.voters),
            Err(error) => format!("unknown, so the rest may be out of date: {error:#}"),
        };
        format!(
            "Cluster {}\nQuorum {quorum}\n{}, {}: {under_replicated} under-replicated, {offline} offline\n\n{}",
            layout.cluster_id.as_deref().unwrap_or("-"),
            counted(layout.topics.len(), "topic"),
            counted(partitions, "partition"),
            table(&brokers, &["broker", "live", "address", "rack", "replicas", "leaders"]),
        )
    })
}
