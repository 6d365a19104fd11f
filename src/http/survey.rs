//! One look at the whole cluster, which the metrics and the console's overview are made from.
//!
//! It matters most during an outage, so it keeps what the other nodes say when one is silent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use crate::client::{
    Bounds, Client, Group, GroupSummary, Lag, Layout, NoSuchGroup, Offsets, code_of,
};
use crate::error::ErrorCode;

/// Each takes a connection of its own to the group's coordinator.
const GROUPS_AT_ONCE: usize = 4;

pub struct Survey {
    pub layout: Layout,
    pub bounds: Bounds,
    pub groups: Vec<(GroupSummary, Lag)>,
    /// Set if a node did not answer, so that offsets or groups are missing.
    pub problem: Option<String>,
}

impl Survey {
    pub async fn take(client: &Client) -> Result<Self> {
        let layout = client.whole_layout().await?;
        let (mut listed, mut silent, mut problem) = (BTreeMap::new(), BTreeSet::new(), None);
        let addresses: Vec<_> = layout.brokers.values().map(|broker| &broker.address).collect();
        let calls: Vec<_> = addresses.iter().map(|address| client.groups_on(address)).collect();
        for (address, answer) in addresses.iter().zip(join_all(calls).await) {
            match answer {
                Ok(groups) => listed.extend(groups.into_iter().map(|g| (g.group.clone(), g))),
                Err(error) => {
                    silent.extend(error.is::<std::io::Error>().then(|| (*address).clone()));
                    problem.get_or_insert(error);
                }
            }
        }
        // Commits before ends, or a group could seem ahead of its partition.
        let looks = listed.into_values().map(|summary| look_at(client, summary));
        let looks: Vec<_> = stream::iter(looks).buffered(GROUPS_AT_ONCE).collect().await;
        let mut bounds = client.bounds(&layout, &silent).await?;
        let mut groups = Vec::new();
        for look in looks {
            match look {
                Ok((summary, group, offsets)) => {
                    groups.push((summary, Lag::new(group, &offsets, &bounds.ends)));
                }
                // The group has been deleted since, or the user may only list it.
                Err(error) if error.is::<NoSuchGroup>() => {}
                Err(error) if code_of(&error) == Some(ErrorCode::GroupAuthorizationFailed) => {}
                Err(error) => _ = problem.get_or_insert(error),
            }
        }
        let problem = problem.or(bounds.problem.take()).map(|error| format!("{error:#}"));
        Ok(Self { layout, bounds, groups, problem })
    }

    /// A partition without a leader has no end, and if it is a coordinator's, hides its groups.
    pub fn is_complete(&self) -> bool {
        self.problem.is_none() && self.bounds.ends.len() == self.layout.partitions().count()
    }
}

async fn look_at(client: &Client, summary: GroupSummary) -> Result<(GroupSummary, Group, Offsets)> {
    let group = client.group(&summary.group).await?;
    let offsets = client.committed(&summary.group).await?;
    Ok((summary, group, offsets))
}
