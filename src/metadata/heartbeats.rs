//! Each node's standing call to the active controller, and the search for one when it fails.
//!
//! A node without the controller role runs no Raft and has no listener that a leader could call.
//! It follows the log as Kafka's brokers do, by fetching: the replies carry its entries.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::messages::{Fault, Heartbeat, Pulse, Update};
use super::node::{Node, millis};
use super::peers::PROBE_TIMEOUT;
use super::quorum::{Member, View};

const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);

pub async fn run(node: Arc<Node>) {
    let mut leaders = node.leader.subscribe();
    let mut follower = Follower { node: node.clone(), announced: None, applying: None };
    let mut pause = MIN_PAUSE;
    loop {
        let leader = *leaders.borrow_and_update();
        let round = async {
            // A node that has not been admitted yet only needs to know where to apply.
            if let Some(leader) = leader.filter(|_| node.store.cluster_id().is_some()) {
                let outcome = follower.beat(leader).await;
                node.in_touch.send_replace(outcome.is_ok());
                match outcome {
                    Ok(()) => return pause = MIN_PAUSE,
                    Err(Fault::Refused | Fault::Stranger | Fault::NotLeader) => {
                        node.signs.gone(leader)
                    }
                    Err(Fault::Unreachable(_) | Fault::NoQuorum) => {}
                }
            }
            if let Some(found) = search(&node).await {
                node.set_leader(found);
            }
            sleep(pause).await;
            pause = (pause * 2).min(MAX_PAUSE);
        };
        tokio::select! {
            biased;
            _ = leaders.changed() => pause = MIN_PAUSE,
            () = round => {}
        }
    }
}

struct Follower {
    node: Arc<Node>,
    /// The leader's offset in its latest reply.
    announced: Option<u64>,
    /// Applying a large update must not hold up the heartbeats.
    applying: Option<JoinHandle<()>>,
}

impl Follower {
    async fn beat(&mut self, leader: Member) -> Result<(), Fault> {
        let node = &self.node;
        let interval = millis(node.config.get().broker_heartbeat_interval_ms);
        let idle = self.applying.as_ref().is_none_or(JoinHandle::is_finished);
        let offset = node.machine.image().offset;
        let heartbeat = Heartbeat {
            member: node.me,
            process: node.process,
            broker_epoch: node.machine.broker_epoch(),
            offset,
            caught_up: self.announced.is_some_and(|announced| offset >= announced),
            wants_update: node.raft.is_none() && idle,
            wait_ms: interval.as_millis() as u64,
        };
        // The first update is the whole image.
        let allowance = if offset == 0 { PROBE_TIMEOUT * 20 } else { PROBE_TIMEOUT * 2 };
        let Pulse { offset, update, displaced } =
            node.call(leader, heartbeat, interval + allowance).await?;
        if node.view.borrow().leader == Some(leader) {
            node.signs.heard();
        }
        if displaced {
            let id = node.me.id;
            node.fail(format!(
                "Broker {id} has been unregistered, or another node has taken node.id={id}. \
                 Restart it to join again, with an id of its own"
            ));
        }
        self.announced = Some(offset);
        if let Some(update) = update {
            self.applying = Some(tokio::spawn(apply(node.clone(), update)));
        }
        let applied = async {
            match &mut self.applying {
                Some(task) => {
                    let _ = task.await;
                    self.applying = None;
                }
                None if node.raft.is_some() => node.machine.reached(offset).await,
                None => {}
            }
        };
        let _ = timeout(interval, applied).await;
        Ok(())
    }
}

async fn apply(node: Arc<Node>, update: Update) {
    let applied = match update {
        Update::Entries(entries) => node.machine.advance(entries),
        Update::Snapshot(snapshot) => node.machine.restore(&snapshot),
    };
    match applied {
        Ok(()) => node.set_view(View { membership: node.machine.membership(), ..View::default() }),
        Err(error) => node.fail(format!(
            "Cannot read the controller's metadata: {error}. Run the same version of Klamm on all nodes"
        )),
    }
}

/// Asks every known controller, and whoever they point to, for one that is active.
async fn search(node: &Node) -> Option<Member> {
    let config = node.config.get();
    let view = node.view.borrow().clone();
    if view.is_only(node.me) {
        return None;
    }
    let listed = config.voters.iter().filter(|voter| voter.id != Some(node.me.id));
    let stored = view.voters().into_iter().filter(|&voter| voter != node.me);
    let addresses: BTreeSet<String> = (listed.map(|voter| voter.address.clone()))
        .chain(stored.filter_map(|voter| node.peers.address(voter)))
        .collect();
    let (addresses, ours) = (&addresses, &node.store.cluster_id());
    let mut answers: FuturesUnordered<_> = (addresses.iter())
        .map(|address| async move {
            let mut status = node.peers.discover(address).await.ok()?;
            if let Some(other) =
                status.leader_address.take().filter(|a| !status.leads && !addresses.contains(a))
            {
                status = node.peers.discover(&other).await.ok()?;
            }
            (status.leads && (ours.is_none() || *ours == status.cluster_id))
                .then_some(status.member)
        })
        .collect();
    while let Some(answer) = answers.next().await {
        if answer.is_some() {
            return answer;
        }
    }
    None
}
