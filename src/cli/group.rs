//! `klamm group`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;

use super::connection::Connection;
use super::output::{Format, counted, printable, table};
use crate::client::{Client, Position, position};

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
    let lag = client.lag(name).await?;
    let rows: Vec<_> = lag.partitions.iter().map(|partition| json!(partition)).collect();
    let mut facts = json!(lag);
    facts["group"] = name.into();
    format.print(&facts, || {
        format!(
            "Group {}: {}, {}, lag {}\n\n{}",
            printable(name),
            lag.group.state,
            counted(lag.group.members.len(), "member"),
            lag.lag.map_or("unknown, since a partition has no leader".to_owned(), |lag| lag
                .to_string()),
            table(&rows, &["topic", "partition", "committed", "end", "lag", "client", "host"]),
        )
    })
}

impl Reset {
    async fn run(self, client: &Client, format: Format) -> Result<()> {
        let Self { group, to, topics, partitions, dry_run } = self;
        let moves = client.reset(&group, &topics, &partitions, to, dry_run).await?;
        let rows: Vec<_> = moves.iter().map(|moved| json!(moved)).collect();
        format.print(&rows, || table(&rows, &["topic", "partition", "from", "to"]))
    }
}
