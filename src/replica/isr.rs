//! What replicas tell the controller: ISR changes (KIP-497), and logs that have failed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::partition::Role;
use super::{Partition, Replicas, Shared};
use crate::error::ErrorCode;
use crate::metadata::IsrChange;

const MAX_BATCH: usize = 10_000;
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Sends reports in batches, and repeats each until the metadata shows an outcome.
pub(super) async fn report(
    shared: Arc<Shared>,
    mut inbox: mpsc::UnboundedReceiver<Arc<Partition>>,
) {
    let mut batch = Vec::new();
    while inbox.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let (failed, proposing): (Vec<_>, Vec<_>) = batch.drain(..).partition(|p| p.must_resign());
        let mut retry = Vec::new();

        let resignations: Vec<_> = failed.iter().map(|p| (p.topic_id, p.index)).collect();
        if !failed.is_empty() && shared.metadata.resign(resignations).await.is_err() {
            retry = failed;
        }

        let (partitions, changes): (Vec<_>, Vec<_>) =
            proposing.into_iter().filter_map(|p| p.isr_change().map(|change| (p, change))).unzip();
        let epochs: Vec<_> = changes.iter().map(|change| change.partition_epoch).collect();
        if !changes.is_empty() {
            let results = shared.metadata.alter_partitions(changes).await.unwrap_or_default();
            for (at, partition) in partitions.into_iter().enumerate() {
                if partition.is_still_proposing(epochs[at], results.get(at).and_then(|r| r.err())) {
                    retry.push(partition);
                }
            }
        }

        if !retry.is_empty() {
            sleep(RETRY_DELAY).await;
            retry.iter().for_each(|partition| partition.report());
        }
    }
}

pub(super) async fn drop_lagging_followers(replicas: Arc<Replicas>) {
    loop {
        let max_lag_ms = replicas.shared.config.get().replica_lag_time_max_ms as u64;
        sleep(Duration::from_millis((max_lag_ms / 2).max(10))).await;
        replicas.partitions().iter().for_each(|partition| partition.review());
    }
}

impl Partition {
    fn must_resign(&self) -> bool {
        let state = self.state.lock();
        matches!(state.role, Role::Offline) && state.assignment.isr.contains(&self.shared.node_id)
    }

    fn isr_change(&self) -> Option<IsrChange> {
        let state = self.state.lock();
        let Role::Leader(leader) = &state.role else { return None };
        let proposal = leader.proposal.as_ref()?;
        // Only a joining replica has to prove that it is the process that caught up (KIP-903).
        let broker_epoch = |id: i32| {
            proposal.joining.filter(|&(joining, _)| joining == id).map_or(-1, |(_, epoch)| epoch)
        };
        Some(IsrChange {
            topic_id: self.topic_id,
            partition: self.index,
            leader_epoch: state.assignment.leader_epoch,
            partition_epoch: state.assignment.partition_epoch,
            isr: proposal.isr.iter().map(|&id| (id, broker_epoch(id))).collect(),
        })
    }

    /// After a refusal an earlier attempt may still be on its way, so the proposal is not dropped.
    /// It turns into the current ISR, whose commit moves the partition epoch past any such attempt.
    fn is_still_proposing(&self, partition_epoch: i32, refusal: Option<ErrorCode>) -> bool {
        let state = &mut *self.state.lock();
        let Role::Leader(leader) = &mut state.role else { return false };
        let Some(proposal) = &mut leader.proposal else { return false };
        if state.assignment.partition_epoch != partition_epoch {
            return false;
        }
        if refusal.is_some() {
            proposal.isr = state.assignment.isr.clone();
        }
        true
    }
}
