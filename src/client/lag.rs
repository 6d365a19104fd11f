//! How far a group is behind, and moving it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{Client, Group, NoSuchGroup, Offsets, Position, TopicPartition};

#[derive(Serialize)]
pub struct Lag {
    #[serde(flatten)]
    pub group: Group,
    /// Unknown while the end of any partition with a commit is: a part would pass for progress.
    pub lag: Option<i64>,
    pub partitions: Vec<PartitionLag>,
}

#[derive(Serialize)]
pub struct PartitionLag {
    #[serde(flatten)]
    pub id: TopicPartition,
    pub committed: Option<i64>,
    /// Unknown for a partition without a leader.
    pub end: Option<i64>,
    pub lag: Option<i64>,
    pub client: Option<String>,
    pub host: Option<String>,
}

/// One partition of a reset.
#[derive(Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub id: TopicPartition,
    pub from: Option<i64>,
    pub to: i64,
}

impl Lag {
    /// Covers the partitions that the group has offsets for or is assigned.
    pub fn new(group: Group, committed: &Offsets, ends: &Offsets) -> Self {
        let owners: BTreeMap<_, _> = (group.members.iter())
            .flat_map(|member| member.partitions.iter().map(move |id| (id, member)))
            .collect();
        let partitions = partitions_of(&group, committed).into_iter().map(|id| {
            let (committed, end) = (committed.get(id).copied(), ends.get(id).copied());
            PartitionLag {
                id: id.clone(),
                committed,
                end,
                lag: end.zip(committed).map(|(end, at)| end.saturating_sub(at).max(0)),
                client: owners.get(id).map(|member| member.client_id.clone()),
                host: owners.get(id).map(|member| member.host.clone()),
            }
        });
        let partitions: Vec<_> = partitions.collect();
        let lag = total(partitions.iter().filter(|p| p.committed.is_some()).map(|p| p.lag));
        Self { lag, partitions, group }
    }
}

/// Known only if every part is.
pub fn total(parts: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    parts.into_iter().try_fold(0, |sum: i64, part| Some(sum.saturating_add(part?)))
}

fn partitions_of<'a>(group: &'a Group, committed: &'a Offsets) -> BTreeSet<&'a TopicPartition> {
    committed.keys().chain(group.members.iter().flat_map(|member| &member.partitions)).collect()
}

impl Client {
    pub async fn lag(&self, name: &str) -> Result<Lag> {
        let (group, committed, layout) =
            tokio::try_join!(self.group(name), self.committed(name), self.whole_layout())?;
        let mut led: Vec<_> = partitions_of(&group, &committed).into_iter().cloned().collect();
        led.retain(|id| layout.partition(id).is_ok_and(|partition| partition.leader.is_some()));
        let ends = self.offsets(&led, Position::End, false).await?;
        Ok(Lag::new(group, &committed, &ends))
    }

    /// Moves a group without members to `to`. No `topics` means all that it has offsets for, and
    /// no `numbers` every partition of them.
    pub async fn reset(
        &self,
        name: &str,
        topics: &[String],
        numbers: &[i32],
        to: Position,
        dry_run: bool,
    ) -> Result<Vec<Move>> {
        let committed = self.committed(name).await?;
        let mut partitions: Vec<_> = if topics.is_empty() {
            committed.keys().cloned().collect()
        } else {
            self.layout(topics).await?.partitions().map(|(id, _)| id).collect()
        };
        ensure!(!partitions.is_empty(), "the group {name:?} has no offsets. Name its topics");
        partitions.retain(|id| numbers.is_empty() || numbers.contains(&id.partition));
        for wanted in numbers {
            let exists = partitions.iter().any(|id| id.partition == *wanted);
            ensure!(exists, "there is no partition {wanted}");
        }
        let offsets = self.offsets(&partitions, to, false).await?;
        if !dry_run {
            let members = match self.group(name).await {
                Err(error) if error.is::<NoSuchGroup>() => 0,
                group => group?.members.len(),
            };
            let plural = if members == 1 { "" } else { "s" };
            ensure!(
                members == 0,
                "the group {name:?} has {members} member{plural}. Stop its consumers first"
            );
            self.commit(name, &offsets).await.with_context(|| format!("cannot reset {name:?}"))?;
        }
        let moves =
            offsets.into_iter().map(|(id, to)| Move { from: committed.get(&id).copied(), id, to });
        Ok(moves.collect())
    }
}
