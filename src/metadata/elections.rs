//! When a voter campaigns.
//!
//! Raft decides who wins; this only decides when to ask. Every campaign opens with a pre-vote, so
//! a wrong guess disturbs no one, and that is what allows for haste when the leader's port refuses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::node::{Node, millis};
use super::quorum::{Member, Raft, View};
use super::stopwatch::{Stopwatch, TICK};

/// Between one voter's turn to campaign and the next one's.
const STAGGER: Duration = Duration::from_millis(60);
/// The pause after a failed pre-vote, which doubles. At first the other voters are usually just
/// about to notice the same.
const MIN_RETRY: Duration = Duration::from_millis(4);
const MAX_RETRY: Duration = Duration::from_millis(200);
/// The time that an election gets to finish. It doubles, for disks that are slow to store votes.
const MIN_ROUND: Duration = Duration::from_millis(120);

/// What other tasks have noticed about the leader.
#[derive(Default)]
pub struct Signs {
    heard: AtomicBool,
    gone: Mutex<Option<Member>>,
    wake: Notify,
    /// The leader that the latest campaign was against, and how long it had been silent.
    deposed: Mutex<Option<(i32, Duration)>>,
}

impl Signs {
    pub fn heard(&self) {
        self.heard.store(true, Relaxed);
    }

    /// `leader` has certainly stopped leading: its port refuses, or it has said so.
    pub fn gone(&self, leader: Member) {
        *self.gone.lock() = Some(leader);
        self.wake.notify_one();
    }

    pub fn take_deposed(&self) -> Option<(i32, Duration)> {
        self.deposed.lock().take()
    }
}

pub async fn run(node: Arc<Node>, raft: Raft) {
    let patience = millis(node.config.get().controller_quorum_fetch_timeout_ms);
    let mut views = node.view.subscribe();
    let mut view = views.borrow_and_update().clone();
    // The stored leader may be long gone, and a live one will turn down the pre-vote.
    drop_lease(&raft, &view).await;
    let (mut remaining, mut retry, mut round) = (turn(&node, &view), MIN_RETRY, MIN_ROUND);
    let (mut last_leader, mut silence) = (view.leader, Duration::ZERO);
    let mut stopwatch = Stopwatch::start();
    loop {
        let known_vote = view.vote;
        view = views.borrow_and_update().clone();
        let (heard, voted) = (node.signs.heard.swap(false, Relaxed), view.vote != known_vote);
        if view.leader.is_some() && (heard || voted) {
            (remaining, retry, round) = (patience + turn(&node, &view), MIN_RETRY, MIN_ROUND);
            if view.leader != Some(node.me) {
                node.signs.take_deposed();
            }
            (last_leader, silence) = (view.leader, Duration::ZERO);
        } else if voted {
            remaining = round + turn(&node, &view);
            round = (round * 2).min(patience);
        }
        if view.leader == Some(node.me) || !view.voters().contains(&node.me) {
            let _ = views.changed().await;
            continue;
        }
        let gone = node.signs.gone.lock().take();
        if gone.is_some() && gone == view.leader {
            drop_lease(&raft, &view).await;
            if remaining > MAX_RETRY * 2 {
                remaining = turn(&node, &view);
            }
        }
        if remaining.is_zero() {
            *node.signs.deposed.lock() = last_leader.map(|leader| (leader.id, silence));
            campaign(&raft, &view).await;
            remaining = retry + retry.mul_f64((node.host.random() % 100) as f64 / 100.0);
            retry = (retry * 2).min(MAX_RETRY);
        }
        stopwatch.lap();
        tokio::select! {
            biased;
            _ = views.changed() => {}
            () = node.signs.wake.notified() => {}
            () = sleep(remaining.min(TICK)) => {}
        }
        let lap = stopwatch.lap();
        (remaining, silence) = (remaining.saturating_sub(lap), silence + lap);
    }
}

/// The highest member goes first, because it would also win a tie.
fn turn(node: &Node, view: &View) -> Duration {
    let ahead = view.voters().into_iter().filter(|&m| m > node.me && Some(m) != view.leader);
    STAGGER * ahead.count() as u32
}

/// Stops turning down candidates for the leader's sake. A transfer does just that on each node
/// but its target. Nothing here reads under a lease, so no safety depends on it.
async fn drop_lease(raft: &Raft, view: &View) {
    if let (Some(vote), Some(leader)) = (view.vote, view.leader)
        && leader != *raft.node_id()
    {
        let _ = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
    }
}

async fn campaign(raft: &Raft, view: &View) {
    // The view lags while a vote is being synced, and that election must be left to finish.
    let voted_for = raft.with_raft_state(|state| state.vote_ref().leader_id).await;
    if voted_for.ok() == view.vote.map(|vote| vote.leader_id) {
        let _ = raft.trigger().elect(true).await;
    }
}
