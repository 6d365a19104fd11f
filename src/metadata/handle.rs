//! The rest of the broker's way to read and change cluster metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::controller::{
    Answer, Command, Election, IsrChange, Layout, MorePartitions, NewTopic, Reassignment, Shape,
};
use super::image::{ConfigResource, Configs, Endpoint, Image};
use super::joining::Joining;
use super::messages::{ChangeVoter, DescribeQuorum, Envelope, Quorum, Request, Suspect, Unseat};
use super::node::{Node, QUORUM_PATIENCE};
use super::quorum::{Listener, Member, decode};
use super::stopwatch::TICK;
use crate::config::LiveConfig;
use crate::error::{ApiError, ErrorCode};
use crate::host::Host;
use crate::log::DataDirs;
use crate::security::SecurityRecord;
use crate::wire::Dialer;

const HANDOVER_TIMEOUT: Duration = Duration::from_millis(500);

/// One outcome for each item asked for, in order.
pub type Outcomes<T = ()> = Vec<Result<T, ApiError>>;

/// A change returns once this node's image has the outcome, a refusal included. If clients asked
/// for it, it also waits briefly for the other live brokers. After `RequestTimedOut` the change
/// may or may not have been made.
#[derive(Clone)]
pub struct Metadata(Arc<Handle>);

struct Handle {
    node: Arc<Node>,
    suspects: Mutex<BTreeSet<i32>>,
    stamping: Mutex<Option<JoinHandle<()>>>,
}

impl Metadata {
    /// Returns once the stored state is loaded. `listener` sees that image, which may be stale,
    /// and then each new one before it is published.
    pub async fn start(
        host: Host,
        config: LiveConfig,
        dirs: Arc<DataDirs>,
        dialer: Dialer,
        listener: Listener,
    ) -> anyhow::Result<Self> {
        let node = Node::open(host, config, dirs, dialer, listener).await?;
        Ok(Self(Arc::new(Handle { node, suspects: Mutex::default(), stamping: Mutex::default() })))
    }

    /// Answers a frame of [`crate::wire::QUORUM_API_KEY`]. Peers call before [`Metadata::join`] ends.
    pub async fn serve_quorum(&self, frame: Bytes) -> Bytes {
        self.0.node.serve(frame).await
    }

    /// Whether such a frame only asks which node this is.
    pub fn only_identifies(frame: &[u8]) -> bool {
        // The sender's rights are not known yet, so nothing large is decoded.
        frame.len() <= 256
            && matches!(decode(frame), Ok(Envelope { request: Request::Identify(_), .. }))
    }

    /// Forms or joins the cluster, catches up, and registers this node if it is a broker.
    /// `losses` are the logs that may have lost unsynced records, each with its recovered end.
    pub async fn join(
        &self,
        endpoints: Vec<Endpoint>,
        losses: Vec<(Uuid, i32, i64)>,
    ) -> anyhow::Result<()> {
        let node = self.0.node.clone();
        tokio::select! {
            biased;
            failure = self.failure() => return Err(failure),
            joined = Joining::new(node.clone(), endpoints, losses).run() => joined?,
        }
        if node.dirs.cluster_id().is_none() {
            // The quorum's log names the cluster already, so the start need not wait for this.
            *self.0.stamping.lock() = Some(tokio::spawn(stamp_directories(node)));
        }
        Ok(())
    }

    /// Resolves when the node has to exit.
    pub async fn failure(&self) -> anyhow::Error {
        let mut failure = self.0.node.failure.subscribe();
        let message =
            failure.wait_for(Option::is_some).await.ok().and_then(|message| message.clone());
        anyhow!(message.unwrap_or_default())
    }

    pub fn image(&self) -> Arc<Image> {
        self.0.node.machine.image()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Image>> {
        self.0.node.machine.subscribe()
    }

    /// `None` until this process is registered. The listener already finds it set.
    pub fn broker_epoch(&self) -> Option<i64> {
        self.0.node.machine.broker_epoch()
    }

    /// The quorum's leader, as far as this node knows.
    pub fn quorum_leader(&self) -> Option<i32> {
        self.0.node.leader.borrow().map(|leader| leader.id)
    }

    /// Whether an active controller answers this node. It waits a moment, to ride out an election.
    pub async fn is_in_touch(&self) -> bool {
        const MOMENT: Duration = Duration::from_millis(500);
        let mut in_touch = self.0.node.in_touch.subscribe();
        timeout(MOMENT, in_touch.wait_for(|in_touch| *in_touch)).await.is_ok()
    }

    /// The nodes with the controller role, voters or not.
    pub fn controllers(&self) -> BTreeMap<i32, Endpoint> {
        let membership = self.0.node.view.borrow().membership.clone();
        membership.nodes().map(|(member, seat)| (member.id, seat.endpoint.clone())).collect()
    }

    /// Hands this node's leaderships to others, the quorum's last. Gives up without a quorum.
    pub async fn controlled_shutdown(&self) {
        let node = &self.0.node;
        let has_peers = self.image().brokers.keys().any(|&id| id != node.me.id);
        if has_peers
            && self.broker_epoch().is_some()
            && node.config.get().controlled_shutdown_enable
        {
            tokio::select! {
                biased;
                _ = timeout(QUORUM_PATIENCE, node.decide(Command::ShutDown(node.process))) => {}
                () = majority_gone(node) => return,
            }
        }
        let leading = node.leading.borrow().clone();
        if let (Some(raft), Some(successor)) = (&node.raft, leading.and_then(|l| l.successor(node)))
        {
            let _ = raft.trigger().transfer_leader(successor).await;
            let mut leaders = node.leader.subscribe();
            let moved = async { drop(leaders.wait_for(|leader| *leader != Some(node.me)).await) };
            tokio::select! {
                biased;
                _ = timeout(HANDOVER_TIMEOUT, moved) => {}
                () = majority_gone(node) => {}
            }
        }
    }

    pub async fn shutdown(&self) {
        let node = &self.0.node;
        node.stop.cancel();
        if let Some(raft) = &node.raft {
            let _ = raft.shutdown().await;
        }
        node.peers.close();
        // This writes only how far the log is committed, which a restart can also find out.
        let _ = timeout(QUORUM_PATIENCE, node.store.flush()).await;
        let stamping = self.0.stamping.lock().take();
        if let Some(stamping) = stamping {
            let _ = stamping.await;
        }
    }

    /// Tells the controller that a connection to this broker was refused or reset.
    pub fn suspect(&self, node_id: i32) {
        if self.image().live_broker(node_id).is_some() && self.0.suspects.lock().insert(node_id) {
            let handle = self.0.clone();
            self.0.node.spawn(async move {
                let _ = handle.node.ask(Suspect(node_id), QUORUM_PATIENCE).await;
                handle.suspects.lock().remove(&node_id);
            });
        }
    }

    /// An accepted change always bumps the partition epoch.
    pub async fn alter_partitions(
        &self,
        changes: Vec<IsrChange>,
    ) -> Result<Vec<Result<(), ErrorCode>>, ApiError> {
        let outcomes = self.each(Command::AlterPartitions(self.0.node.process, changes)).await?;
        Ok(outcomes.into_iter().map(|outcome| outcome.map_err(|error| error.code)).collect())
    }

    /// Takes this broker's replicas of failed logs out of service until it restarts.
    pub async fn resign(&self, partitions: Vec<(Uuid, i32)>) -> Result<(), ApiError> {
        self.run(Command::Resign(self.0.node.process, partitions)).await
    }

    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, ApiError> {
        match self.0.node.decide(Command::AllocateProducerIds).await? {
            Answer::ProducerIds(block) => Ok(block),
            _ => Err(ErrorCode::UnknownServerError.into()),
        }
    }

    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Result<Outcomes<Shape>, ApiError> {
        let names: Vec<_> = topics.iter().map(|topic| topic.name.clone()).collect();
        let command = Command::CreateTopics { topics, validate_only };
        let Answer::Topics(outcomes) = self.0.node.decide(command).await? else {
            return Err(ErrorCode::UnknownServerError.into());
        };
        let several = self.image().brokers.len() > 1 && !validate_only;
        for (name, outcome) in names.iter().zip(&outcomes) {
            if several && outcome.as_ref().is_ok_and(|shape| shape.factor == 1) {
                tracing::warn!(
                    "Topic {name:?} has one replica, so it is offline whenever that broker is"
                );
            }
        }
        Ok(outcomes)
    }

    /// Succeeds too if the topic exists.
    pub async fn create_internal_topic(
        &self,
        name: &str,
        partitions: i32,
        factor: Option<i16>,
        configs: Configs,
    ) -> Result<(), ApiError> {
        let layout = Layout::Counts { partitions, factor };
        let topic =
            NewTopic { name: name.to_owned(), id: self.0.node.host.uuid(), layout, configs };
        match self.create_topics(vec![topic], false).await?.pop() {
            Some(Err(error)) if error.code != ErrorCode::TopicAlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn delete_topics(&self, ids: Vec<Uuid>) -> Result<Outcomes, ApiError> {
        self.each(Command::DeleteTopics(ids)).await
    }

    pub async fn create_partitions(
        &self,
        topics: Vec<MorePartitions>,
        validate_only: bool,
    ) -> Result<Outcomes, ApiError> {
        self.each(Command::CreatePartitions { topics, validate_only }).await
    }

    pub async fn reassign(
        &self,
        partitions: Vec<Reassignment>,
        allow_factor_change: bool,
    ) -> Result<Outcomes, ApiError> {
        self.each(Command::Reassign { partitions, allow_factor_change }).await
    }

    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: Vec<(String, i32)>,
    ) -> Result<Outcomes, ApiError> {
        self.each(Command::Elect(election, partitions)).await
    }

    /// Sets each key, or removes it for `None`. The caller has checked the values.
    /// Fails with INVALID_UPDATE_VERSION if the settings are no longer those in `from`.
    pub async fn alter_configs(
        &self,
        resource: ConfigResource,
        from: Configs,
        to: Configs,
    ) -> Result<(), ApiError> {
        self.run(Command::AlterConfigs { resource, from, to }).await
    }

    pub async fn apply_security(&self, records: Vec<SecurityRecord>) -> Result<(), ApiError> {
        self.run(Command::Security(records)).await
    }

    pub async fn unregister_broker(&self, id: i32) -> Result<(), ApiError> {
        self.run(Command::Unregister(id)).await
    }

    /// Forgets a controller that has no vote.
    pub async fn unregister_controller(&self, id: i32) -> Result<(), ApiError> {
        self.0.node.ask(Unseat(id), QUORUM_PATIENCE).await?
    }

    /// An image with every change that was made before this call.
    pub async fn current_image(&self) -> Result<Arc<Image>, ApiError> {
        self.run(Command::Barrier).await.map(|()| self.image())
    }

    pub async fn describe_quorum(&self) -> Result<Quorum, ApiError> {
        self.0.node.ask(DescribeQuorum, QUORUM_PATIENCE).await
    }

    /// Gives a vote to a controller that follows the quorum, or takes a voter's away.
    pub async fn set_voter(&self, member: Member, votes: bool) -> Result<(), ApiError> {
        self.0.node.ask(ChangeVoter { member, votes }, QUORUM_PATIENCE).await?
    }

    async fn run(&self, command: Command) -> Result<(), ApiError> {
        self.0.node.decide(command).await.map(drop)
    }

    async fn each(&self, command: Command) -> Result<Outcomes, ApiError> {
        match self.0.node.decide(command).await? {
            Answer::Items(outcomes) => Ok(outcomes),
            _ => Err(ErrorCode::UnknownServerError.into()),
        }
    }
}

/// Writes the cluster id into the data directories' identity.
async fn stamp_directories(node: Arc<Node>) {
    let (dirs, cluster_id) = (node.dirs.clone(), node.store.cluster_id().unwrap_or_default());
    let stamp = async {
        node.store.flush().await?;
        anyhow::Ok(node.host.blocking(move || dirs.set_cluster_id(&cluster_id)).await?)
    };
    if let Err(error) = stamp.await {
        node.fail(format!("Cannot store the cluster id: {error:#}. Check the disk, then restart"));
    }
}

/// Resolves when so many voters' ports refuse that no quorum is left to wait for.
async fn majority_gone(node: &Node) {
    loop {
        sleep(TICK / 2).await;
        let voters = node.view.borrow().voters();
        let others = voters.iter().filter(|&&voter| voter != node.me);
        let addresses: Vec<_> = others.filter_map(|&voter| node.peers.address(voter)).collect();
        let refusals = join_all(addresses.iter().map(|address| node.peers.refuses(address))).await;
        if refusals.into_iter().filter(|&refused| refused).count() * 2 >= voters.len() {
            return;
        }
    }
}
