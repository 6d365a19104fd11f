//! Where partitions start and end, as far as their leaders say at the first asking.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::future::join_all;

use super::offsets::{EARLIEST, LATEST};
use super::{Client, Layout, Offsets, TopicPartition};

#[derive(Default)]
pub struct Bounds {
    pub starts: Offsets,
    pub ends: Offsets,
    /// The first reason why a partition that has a leader is missing.
    pub problem: Option<anyhow::Error>,
}

impl Client {
    /// For monitoring, where one leader's silence must not hide what the others know. Those at
    /// the `silent` addresses are not asked.
    pub async fn bounds(&self, layout: &Layout, silent: &BTreeSet<String>) -> Result<Bounds> {
        let leaders = layout.leaders_of(&layout.led())?;
        let asked = leaders.iter().filter(|(address, _)| !silent.contains(*address));
        let calls: Vec<_> = asked.map(|(address, led)| self.bounds_on(address, led)).collect();
        let mut bounds = Bounds::default();
        for answer in join_all(calls).await {
            for found in answer.unwrap_or_else(|error| vec![Err(error)]) {
                match found {
                    Ok((id, start, end)) => {
                        bounds.starts.insert(id.clone(), start);
                        bounds.ends.insert(id, end);
                    }
                    Err(error) => _ = bounds.problem.get_or_insert(error),
                }
            }
        }
        Ok(bounds)
    }

    async fn bounds_on(
        &self,
        address: &str,
        led: &[TopicPartition],
    ) -> Result<Vec<Result<(TopicPartition, i64, i64)>>> {
        let starts = self.list_offsets_on(address, led, EARLIEST, false).await?;
        let starts: Offsets = starts.into_iter().flatten().collect();
        let ends = self.list_offsets_on(address, led, LATEST, false).await?;
        let both = ends.into_iter().map(|end| {
            let (id, end) = end?;
            let start = starts.get(&id).ok_or_else(|| anyhow::anyhow!("{id} has just moved"))?;
            Ok((id, *start, end))
        });
        Ok(both.collect())
    }
}
