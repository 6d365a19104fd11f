//! The active controller: what the quorum's leader does for as long as a majority follows it.
//!
//! It keeps nothing durable of its own. A successor starts from the image and from fresh sessions.

mod decisions;
mod sessions;
mod voters;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use openraft::{LogIdOptionExt, ReadPolicy};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use self::decisions::Proposal;
use self::sessions::Session;
use super::controller::{Command, Process};
use super::messages::{
    ChangeVoter, DescribeQuorum, Fault, Heartbeat, Join, Request, Suspect, Unseat,
};
use super::node::Node;
use super::quorum::{Raft, Vote};
use super::serve::reply;
use super::stopwatch::TICK;

const QUEUED_COMMANDS: usize = 1024;

pub struct Leader {
    raft: Raft,
    vote: Vote,
    proposals: mpsc::Sender<Proposal>,
    sessions: Mutex<BTreeMap<Process, Session>>,
    /// Changes with each heartbeat.
    heard: watch::Sender<()>,
    /// Raft takes one change of membership at a time.
    changing_voters: tokio::sync::Mutex<()>,
}

/// Takes office each time that this node is elected.
pub async fn run(node: Arc<Node>, raft: Raft) {
    let _office = Office(&node);
    let mut views = node.view.subscribe();
    loop {
        let elected =
            views.wait_for(|view| view.leader == Some(node.me)).await.map(|view| view.vote);
        let Ok(Some(vote)) = elected else { return };
        tokio::select! {
            biased;
            _ = views.wait_for(|view| view.vote != Some(vote) || view.leader != Some(node.me)) => {}
            () = hold_office(&node, &raft, vote) => {}
        }
    }
}

/// Requests stop being served when it is dropped.
struct Office<'a>(&'a Node);

impl Drop for Office<'_> {
    fn drop(&mut self) {
        self.0.leading.send_if_modified(|leading| leading.take().is_some());
    }
}

/// Returns when the majority has been silent for too long.
async fn hold_office(node: &Node, raft: &Raft, vote: Vote) {
    // Decisions must build on every entry in the log, one whose fate was open included.
    if raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
        return sleep(TICK / 5).await;
    }
    let last = raft.with_raft_state(|state| state.log_ids.last().copied()).await;
    node.machine.reached(last.unwrap_or_default().next_index()).await;

    let (proposals, queue) = mpsc::channel(QUEUED_COMMANDS);
    let leader = Arc::new(Leader {
        raft: raft.clone(),
        vote,
        proposals,
        sessions: Mutex::default(),
        heard: watch::Sender::default(),
        changing_voters: tokio::sync::Mutex::default(),
    });
    if !node.view.borrow().is_only(node.me) {
        tracing::info!("Leading the metadata quorum in epoch {}", vote.leader_id.term);
    }
    let _office = Office(node);
    node.leading.send_replace(Some(leader.clone()));
    node.set_leader(node.me);
    tokio::select! {
        biased;
        () = leader.decide_queued(node, queue) => {}
        () = leader.watch_majority(node) => {
            tracing::warn!("Most voters are silent: cluster metadata cannot change until they return");
        }
        () = leader.expire_sessions(node) => {}
        () = leader.probe_silent(node) => {}
        () = leader.tend_voters(node) => {}
        () = leader.rebalance(node) => {}
    }
}

impl Leader {
    pub async fn answer(&self, node: &Node, request: Request) -> Result<Bytes, Fault> {
        Ok(match request {
            Request::Join(join) => reply::<Join>(self.admit(node, join).await?),
            Request::Heartbeat(beat) => reply::<Heartbeat>(self.heartbeat(node, beat).await?),
            Request::Decide(command) => reply::<Command>(self.decide(node, command).await?),
            Request::Suspect(Suspect(id)) => {
                self.probe(node, id).await;
                reply::<Suspect>(())
            }
            Request::DescribeQuorum(_) => reply::<DescribeQuorum>(self.describe(node)),
            Request::ChangeVoter(change) => {
                reply::<ChangeVoter>(self.change_voter(node, change).await?)
            }
            Request::Unseat(Unseat(id)) => reply::<Unseat>(self.unseat(node, id).await?),
            _ => return Err(Fault::Stranger),
        })
    }

    /// Sleeps for a tick, and on a node that is all of its cluster for as long as that lasts.
    async fn tick(&self, node: &Node) {
        let (mut views, mut images) = (node.view.subscribe(), node.machine.subscribe());
        while views.borrow_and_update().is_only(node.me)
            && images.borrow_and_update().brokers.keys().all(|&id| id == node.me.id)
        {
            tokio::select! {
                biased;
                _ = views.changed() => {}
                _ = images.changed() => {}
            }
        }
        sleep(TICK).await;
    }
}
