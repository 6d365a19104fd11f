//! What this node's metadata tasks share, and how it reaches the active controller.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::controller::{Answer, Command, Process};
use super::elections::Signs;
use super::leader::Leader;
use super::messages::{Fault, Message};
use super::peers::{PROBE_TIMEOUT, Peers};
use super::quorum::{self, Listener, Machine, Member, Raft, Store, View, decode};
use crate::config::LiveConfig;
use crate::error::{ApiError, ErrorCode};
use crate::host::Host;
use crate::log::DataDirs;
use crate::wire::Dialer;

/// How long a request looks for a controller. It outlasts an election, and ends well before
/// clients give up, so that users see the cause.
pub const QUORUM_PATIENCE: Duration = Duration::from_secs(5);

/// How long a controller that has a request may take over it.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Node {
    pub host: Host,
    pub config: LiveConfig,
    pub dirs: Arc<DataDirs>,
    pub me: Member,
    pub process: Process,
    pub peers: Peers,
    pub store: Store,
    pub machine: Machine,
    /// With the controller role.
    pub raft: Option<Raft>,
    pub view: watch::Sender<View>,
    /// Where requests go: the leader according to Raft, or to the latest search.
    pub leader: watch::Sender<Option<Member>>,
    /// Whether the leader answered the latest heartbeat.
    pub in_touch: watch::Sender<bool>,
    /// Set while this node is the active controller.
    pub leading: watch::Sender<Option<Arc<Leader>>>,
    pub signs: Signs,
    pub failure: watch::Sender<Option<String>>,
    pub stop: CancellationToken,
}

impl Node {
    /// Loads what is stored. The node answers from then on, but does nothing of its own accord.
    pub async fn open(
        host: Host,
        config: LiveConfig,
        dirs: Arc<DataDirs>,
        dialer: Dialer,
        listener: Listener,
    ) -> anyhow::Result<Arc<Self>> {
        let settings = config.get();
        let me = Member { id: settings.node_id, directory_id: dirs.directory_id() };
        let process = Process { id: me.id, incarnation: host.uuid() };
        let path = Store::path_in(dirs.metadata_dir());
        let unreadable = || {
            format!(
                "Cannot use {path:?}. Restore it, or empty the data directories of a node whose \
                 peers can refill it"
            )
        };
        let store = Store::open(host.clone(), dirs.metadata_dir().to_owned()).await;
        let store = store.with_context(unreadable)?;
        match dirs.cluster_id() {
            None if settings.is_controller() => store.disown_if_empty(),
            None => {}
            Some(id) if !store.existed() => {
                bail!(
                    "{}: it is missing, though the node is of cluster {id}. If `klamm import` was interrupted, run it again",
                    unreadable()
                )
            }
            Some(id) if !store.adopt(&id) => {
                bail!("{}: it is not of this node's cluster, {id}", unreadable())
            }
            Some(_) => {}
        }

        let machine =
            Machine::new(host.clone(), store.clone(), process).with_context(unreadable)?;
        let peers = Peers::new(host.clone(), dialer, store.clone());
        let mut raft = None;
        if settings.is_controller() {
            let patience = millis(settings.controller_quorum_fetch_timeout_ms);
            let started =
                quorum::start(me, patience, peers.clone(), store.clone(), machine.clone());
            raft = Some(started.await.with_context(unreadable)?);
        }
        machine.listen(listener);
        let node = Arc::new(Self {
            host,
            config,
            dirs,
            me,
            process,
            peers,
            store,
            machine,
            raft,
            view: watch::Sender::default(),
            leader: watch::Sender::default(),
            in_touch: watch::Sender::default(),
            leading: watch::Sender::default(),
            signs: Signs::default(),
            failure: watch::Sender::default(),
            stop: CancellationToken::new(),
        });
        if let Some(raft) = &node.raft {
            // Raft publishes its state only once it has taken up a first message.
            raft.is_initialized().await?;
            node.set_view(View::of(&raft.metrics().borrow_watched()));
            node.spawn(node.clone().follow_raft(raft.clone()));
        }
        Ok(node)
    }

    /// Runs `task` until the node shuts down.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = task => {}
            }
        });
    }

    /// Asks the broker to exit with this message.
    pub fn fail(&self, message: String) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(message));
    }

    pub fn set_view(&self, view: View) {
        let old = self.view.borrow().clone();
        if view == old {
            return;
        }
        view.membership.nodes().for_each(|(member, seat)| self.peers.note_seat(*member, seat));
        if let Some(raft) = &self.raft {
            // With no one to send heartbeats to, an idle node needs no timer.
            raft.runtime_config().tick(!view.is_only(self.me));
        }
        let leader = view.leader.filter(|_| view.leader != old.leader);
        self.view.send_replace(view);
        leader.into_iter().for_each(|leader| self.set_leader(leader));
    }

    pub fn set_leader(&self, leader: Member) {
        self.leader.send_if_modified(|known| known.replace(leader) != Some(leader));
    }

    /// Has the controller decide `command`, and waits until our image shows the outcome.
    pub async fn decide(&self, command: Command) -> Result<Answer, ApiError> {
        let decided = self.ask(command, QUORUM_PATIENCE).await?;
        self.store.settle().await.map_err(|_| ErrorCode::KafkaStorageError)?;
        timeout(CALL_TIMEOUT, self.machine.reached(decided.offset)).await.map_err(|_| {
            ApiError::new(ErrorCode::RequestTimedOut, "This node lags behind the metadata quorum.")
        })?;
        decided.answer
    }

    /// Sends `message` to the active controller, again if that changes before it replies.
    pub async fn ask<M: Message + Clone>(
        &self,
        message: M,
        patience: Duration,
    ) -> Result<M::Reply, ApiError> {
        let deadline = Instant::now() + patience;
        let (mut leaders, mut leading) = (self.leader.subscribe(), self.leading.subscribe());
        let mut cause = "no leader is known".to_owned();
        while Instant::now() < deadline && !self.stop.is_cancelled() {
            let leader = *leaders.borrow_and_update();
            leading.mark_unchanged();
            if let Some(leader) = leader {
                tokio::select! {
                    biased;
                    reply = self.call(leader, message.clone(), CALL_TIMEOUT) => match reply {
                        Ok(reply) => return Ok(reply),
                        Err(fault) => cause = format!("{leader} was its leader, and {fault}"),
                    },
                    _ = leaders.changed() => continue,
                    _ = timeout(CALL_TIMEOUT, self.out_of_touch_after(deadline)) => {
                        cause = format!("{leader} was its leader, and it does not answer");
                    }
                }
            }
            tokio::select! {
                biased;
                _ = leaders.changed() => {}
                _ = leading.changed() => {}
                () = sleep(RETRY_PAUSE) => {}
            }
        }
        let voters: Vec<_> = self.view.borrow().voters().iter().map(|voter| voter.id).collect();
        let message = format!(
            "The metadata quorum is not available: {cause}. It needs a majority of voters {voters:?}."
        );
        Err(ApiError::new(ErrorCode::RequestTimedOut, message))
    }

    /// A slow controller is worth waiting for, and a silent one is not.
    async fn out_of_touch_after(&self, deadline: Instant) {
        sleep_until(deadline.max(Instant::now() + PROBE_TIMEOUT * 4)).await;
        let _ = self.in_touch.subscribe().wait_for(|in_touch| !in_touch).await;
    }

    /// Calls a node, which may be this one.
    pub async fn call<M: Message>(
        &self,
        target: Member,
        message: M,
        limit: Duration,
    ) -> Result<M::Reply, Fault> {
        if target != self.me {
            return self.peers.call(target, message, limit).await;
        }
        let reply = self.lead(message.into()).await?;
        decode(&reply).map_err(|error| Fault::Unreachable(error.to_string()))?
    }

    async fn follow_raft(self: Arc<Self>, raft: Raft) {
        let mut metrics = raft.metrics();
        let fatal = loop {
            let (view, state) = {
                let metrics = metrics.borrow_watched();
                (View::of(&metrics), metrics.running_state.clone())
            };
            if let Err(fatal) = state {
                break fatal.to_string();
            }
            self.set_view(view);
            if self.machine.wants_snapshot() {
                let _ = raft.trigger().snapshot().await;
            }
            if metrics.changed().await.is_err() {
                break "Raft has stopped".to_owned();
            }
        };
        let path = Store::path_in(self.dirs.metadata_dir());
        self.fail(format!(
            "Cannot keep the metadata log {path:?}: {fatal}. Check the disk, then restart"
        ));
    }
}

/// A duration from the config, which has checked that it is positive.
pub fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.unsigned_abs().into())
}
