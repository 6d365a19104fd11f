//! Deciding commands and committing their records, one entry at a time.

use std::time::Duration;

use futures_util::StreamExt;
use openraft::ReadPolicy;
use openraft::raft::WriteOption;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::Leader;
use crate::config::Properties;
use crate::metadata::controller::{Command, Draft, Facts};
use crate::metadata::messages::{Decided, Fault};
use crate::metadata::node::Node;
use crate::metadata::quorum::{Batch, encode};

/// Commands stop being added to an entry at this many, or at this many records.
const MAX_BATCH: usize = 256;

/// How long an answer waits for a live broker that is slow to apply it.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Proposal {
    command: Command,
    reply: oneshot::Sender<Decided>,
}

impl Leader {
    /// Answers once the live brokers have the outcome, if clients will expect that.
    pub(super) async fn decide(&self, node: &Node, command: Command) -> Result<Decided, Fault> {
        let spreads = command.is_awaited_everywhere();
        let decided = self.propose(command).await?;
        if spreads {
            let _ = timeout(SPREAD_TIMEOUT, self.applied_everywhere(node, decided.offset)).await;
        }
        Ok(decided)
    }

    pub(super) async fn propose(&self, command: Command) -> Result<Decided, Fault> {
        let (reply, decided) = oneshot::channel();
        self.proposals.send(Proposal { command, reply }).await.map_err(|_| Fault::NoQuorum)?;
        decided.await.map_err(|_| Fault::NoQuorum)
    }

    /// All that queued up during one commit share the next.
    pub(super) async fn decide_queued(&self, node: &Node, mut queue: mpsc::Receiver<Proposal>) {
        let none = Properties::new();
        let file = node.config.get().with_overrides(&none, &none);
        let unclean_election = file.topic(&none).unclean_leader_election_enable;
        while let Some(first) = queue.recv().await {
            let membership = node.machine.membership();
            let combined = membership.nodes().filter(|(_, seat)| seat.broker);
            let facts = Facts {
                now_ms: node.host.now_ms(),
                unclean_election,
                combined_nodes: combined
                    .map(|(m, seat)| (m.id, seat.endpoint.host.clone()))
                    .collect(),
            };
            let mut draft = Draft::new((*node.machine.image()).clone(), facts);
            let mut answers = Vec::new();
            let mut next = Some(first);
            while let Some(Proposal { command, reply }) = next {
                answers.push((reply, draft.decide(command)));
                let room = answers.len().max(draft.records().len()) < MAX_BATCH;
                next = if room { queue.try_recv().ok() } else { None };
            }
            // A failed write has either been refused or dropped from the log. The senders retry.
            if self.commit(draft).await {
                let offset = node.machine.image().offset;
                for (reply, answer) in answers {
                    let _ = reply.send(Decided { answer, offset });
                }
            }
        }
    }

    async fn commit(&self, draft: Draft) -> bool {
        if draft.records().is_empty() {
            // Even a refusal must not come from a leader that has been replaced without knowing.
            return self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok();
        }
        let batch = Batch(encode(draft.records()));
        drop(draft);
        let option = WriteOption::expect_leader(self.vote.leader_id);
        match self.raft.client_write_many([batch], option).await {
            Ok(mut results) => matches!(results.next().await, Some(Ok(Ok(_)))),
            Err(_) => false,
        }
    }

    /// Returns leadership to preferred replicas, when something has changed since the last look.
    pub(super) async fn rebalance(&self, node: &Node) {
        let mut images = node.machine.subscribe();
        loop {
            self.tick(node).await;
            let config = node.config.get();
            sleep(Duration::from_secs(
                config.leader_imbalance_check_interval_seconds.unsigned_abs(),
            ))
            .await;
            images.mark_unchanged();
            if !config.auto_leader_rebalance_enable
                || self.propose(Command::Rebalance).await.is_ok()
            {
                let _ = images.changed().await;
            }
        }
    }
}
