//! `klamm group`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::connection::Connection;
use super::output::{Format, counted, printable, table};
use super::position;
use crate::client::{Client, Position, TopicPartition};

#[derive(Args)]
pub struct Group {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List groups
    List,
    /// Show how far a group is behind in each partition, and who reads it
    #[command(visible_alias = "describe")]
    Lag { group: String },
    /// Move the offsets of a group that has no members
    Reset(Reset),
    /// Delete groups that have no members, and their offsets
    Delete {
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
    },
}

#[derive(Args)]
struct Reset {
    group: String,
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = position::parse,
          help = format!("Where to: {}", position::HELP))]
    to: Position,
    /// The topics to reset [default: all that the group has offsets for]
    #[arg(short, long = "topic", value_name = "TOPIC,..", value_delimiter = ',')]
    topics: Vec<String>,
    /// Reset only these partitions
    #[arg(short, long = "partition", value_name = "N,..", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Show the new offsets without committing them
    #[arg(long)]
    dry_run: bool,
}

impl Group {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (&self.connection.open().await?, self.format);
        match self.command {
            Command::List => {
                let rows: Vec<_> =
                    client.groups().await?.iter().map(|group| json!(group)).collect();
                format.print(&rows, || table(&rows, &["group", "protocol", "state"]))
            }
            Command::Lag { group } => lag(client, format, &group).await,
            Command::Reset(reset) => reset.run(client, format).await,
            Command::Delete { groups } => {
                for group in groups {
                    client
                        .delete_group(&group)
                        .await
                        .with_context(|| format!("cannot delete {group:?}"))?;
                    format.print(&json!({ "group": group }), || format!("Deleted {group}"))?;
                }
                Ok(())
            }
        }
    }
}

async fn lag(client: &Client, format: Format, name: &str) -> Result<()> {
    let (group, committed, layout) =
        tokio::try_join!(client.group(name), client.committed(name), client.whole_layout())?;
    let owners: BTreeMap<_, _> = (group.members.iter())
        .flat_map(|member| member.partitions.iter().map(move |id| (id, member)))
        .collect();
    let partitions: BTreeSet<_> = committed.keys().chain(owners.keys().copied()).collect();
    let is_led = |id: &&TopicPartition| layout.partition(id).is_ok_and(|p| p.leader.is_some());
    let led: Vec<_> = partitions.iter().copied().filter(is_led).cloned().collect();
    let ends = client.offsets(&led, Position::End, false).await?;
    let behind = |id| Some(ends.get(id)?.saturating_sub(*committed.get(id)?).max(0));
    let rows = partitions.iter().map(|&id| {
        json!({
            "topic": id.topic,
            "partition": id.partition,
            "committed": committed.get(id),
            "end": ends.get(id),
            "lag": behind(id),
            "client": owners.get(id).map(|member| &member.client_id),
            "host": owners.get(id).map(|member| &member.host),
        })
    });
    let rows: Vec<_> = rows.collect();
    let total: i64 = partitions.iter().filter_map(|id| behind(id)).sum();
    let facts = json!({ "group": name, "state": group.state, "members": group.members, "lag": total, "partitions": rows });
    format.print(&facts, || {
        format!(
            "Group {}: {}, {}, lag {total}\n\n{}",
            printable(name),
            group.state,
            counted(group.members.len(), "member"),
            table(&rows, &["topic", "partition", "committed", "end", "lag", "client", "host"]),
        )
    })
}

impl Reset {
    async fn run(self, client: &Client, format: Format) -> Result<()> {
        let name = &self.group;
        let committed = client.committed(name).await?;
        let mut partitions: Vec<_> = if self.topics.is_empty() {
            committed.keys().cloned().collect()
        } else {
            client.layout(&self.topics).await?.partitions().map(|(id, _)| id).collect()
        };
        ensure!(
            !partitions.is_empty(),
            "the group {name:?} has no offsets. Name its topics with --topic"
        );
        partitions
            .retain(|id| self.partitions.is_empty() || self.partitions.contains(&id.partition));
        for wanted in &self.partitions {
            ensure!(
                partitions.iter().any(|id| id.partition == *wanted),
                "there is no partition {wanted}"
            );
        }
        let offsets = client.offsets(&partitions, self.to, false).await?;
        if !self.dry_run {
            let members = client.group(name).await.map_or(0, |group| group.members.len());
            ensure!(
                members == 0,
                "the group {name:?} has {}. Stop its consumers first",
                counted(members, "member")
            );
            client
                .commit(name, &offsets)
                .await
                .with_context(|| format!("cannot reset {name:?}"))?;
        }
        let rows = offsets.iter().map(|(id, to)| {
            json!({ "topic": id.topic, "partition": id.partition, "from": committed.get(id), "to": to })
        });
        let rows: Vec<_> = rows.collect();
        format.print(&rows, || table(&rows, &["topic", "partition", "from", "to"]))
    }
}
