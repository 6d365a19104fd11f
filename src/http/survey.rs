//! One look at the whole cluster, which the metrics and the console's overview are made from.

use anyhow::Result;
use futures_util::{StreamExt, stream};

use crate::client::{Client, Group, GroupSummary, Lag, Layout, Offsets, Position, TopicPartition};

/// Each takes a connection of its own to the group's coordinator.
const GROUPS_AT_ONCE: usize = 4;

pub struct Survey {
    pub layout: Layout,
    pub bounds: Bounds,
    pub groups: Vec<(GroupSummary, Lag)>,
    /// Set if a node did not answer, so that offsets or groups are missing.
    pub problem: Option<String>,
}

/// The first and the next offset of each partition that has a leader.
#[derive(Default)]
pub struct Bounds {
    pub starts: Offsets,
    pub ends: Offsets,
}

impl Survey {
    pub async fn take(client: &Client) -> Result<Self> {
        let layout = client.whole_layout().await?;
        // Commits before ends, or a group could seem ahead of its partition.
        let (groups, mut problem) = or_problem(committed(client).await);
        let (bounds, other_problem) = or_problem(Bounds::of(client, &layout).await);
        problem = problem.or(other_problem);
        let lag = |(summary, group, offsets)| (summary, Lag::new(group, &offsets, &bounds.ends));
        Ok(Self { groups: groups.into_iter().map(lag).collect(), layout, bounds, problem })
    }
}

impl Bounds {
    pub async fn of(client: &Client, layout: &Layout) -> Result<Self> {
        let led = layout.partitions().filter(|(_, partition)| partition.leader.is_some());
        let led: Vec<TopicPartition> = led.map(|(id, _)| id).collect();
        let starts = client.offsets(&led, Position::Start, false).await?;
        Ok(Self { starts, ends: client.offsets(&led, Position::End, false).await? })
    }
}

async fn committed(client: &Client) -> Result<Vec<(GroupSummary, Group, Offsets)>> {
    let looks = client.groups().await?.into_iter().map(|summary| async move {
        // The group may have been deleted since, or be one that the user may only list.
        let group = client.group(&summary.group).await.ok()?;
        let offsets = client.committed(&summary.group).await.ok()?;
        Some((summary, group, offsets))
    });
    let looks: Vec<_> = stream::iter(looks).buffered(GROUPS_AT_ONCE).collect().await;
    Ok(looks.into_iter().flatten().collect())
}

fn or_problem<T: Default>(outcome: Result<T>) -> (T, Option<String>) {
    outcome.map_or_else(|error| (T::default(), Some(format!("{error:#}"))), |value| (value, None))
}
