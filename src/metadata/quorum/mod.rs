//! The openraft adapter: the durable log, the state machine, and the calls between voters.
//!
//! A member is a node id plus a directory id (KIP-853), so a node with a new disk is a stranger
//! that has promised nothing, never a voter that has forgotten its promises.

mod file;
mod machine;
mod network;
mod seed;
mod store;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::SnapshotPolicy;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::file::damage_in;
pub use self::machine::{Listener, Machine};
pub use self::seed::{exists_in, seed};
pub use self::store::{Snapshot, Store};
use super::image::Endpoint;
use super::peers::Peers;

openraft::declare_raft_types!(pub Types: D = Batch, R = (), NodeId = Member, Node = Seat);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    pub id: i32,
    pub directory_id: Uuid,
}

/// What the membership says of a node with the controller role.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub endpoint: Endpoint,
    pub broker: bool,
    /// An operator has removed its vote. Any other learner gets one when it has caught up.
    pub retired: bool,
}

/// The encoded records of one entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch(pub Bytes);

/// The quorum as this node last saw it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub vote: Option<Vote>,
    pub leader: Option<Member>,
    pub membership: Arc<Membership>,
}

/// Starts Raft on what `store` holds. `patience` is how long followers wait for a silent leader.
pub async fn start(
    me: Member,
    patience: Duration,
    peers: Peers,
    store: Store,
    machine: Machine,
) -> anyhow::Result<Raft> {
    let patience_ms = patience.as_millis() as u64;
    // The longer timeout is also the leader's lease, which has to run out before a campaign.
    let lease_ms = patience_ms * 5 / 6;
    let config = openraft::Config {
        heartbeat_interval: patience_ms / 8,
        // Campaigns are ours to start (see `elections`). With one value to draw from, openraft
        // has no randomness left that the simulation does not seed.
        election_timeout_min: lease_ms - 1,
        election_timeout_max: lease_ms,
        enable_elect: false,
        enable_leader_restore: Some(false),
        // Snapshots are taken by size (see `Machine::wants_snapshot`).
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        backoff: Some("10ms 20ms ...200ms".to_owned()),
        // A directory restored from a backup must not make the leader panic.
        allow_log_reversion: Some(true),
        ..openraft::Config::default()
    };
    Ok(Raft::new(me, Arc::new(config), peers, store, machine).await?)
}

impl View {
    pub fn of(metrics: &openraft::RaftMetrics<Types>) -> Self {
        Self {
            vote: Some(metrics.vote),
            // After a restart, the stored vote still names this node if it used to lead.
            leader: metrics
                .current_leader
                .filter(|&id| id != metrics.id || metrics.state.is_leader()),
            membership: metrics.membership_config.clone(),
        }
    }

    pub fn voters(&self) -> BTreeSet<Member> {
        self.membership.voter_ids().collect()
    }

    /// Whether the membership names no one but `me`.
    pub fn is_only(&self, me: Member) -> bool {
        self.membership.nodes().map(|(member, _)| *member).eq([me])
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.id)
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records", self.0.len())
    }
}

/// Roughly what an entry takes in memory and on disk.
pub fn entry_size(entry: &Entry) -> usize {
    match &entry.payload {
        openraft::EntryPayload::Normal(batch) => size_of::<Entry>() + batch.0.len(),
        _ => size_of::<Entry>(),
    }
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    postcard::to_stdvec(value).expect("our types encode into a vector").into()
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> std::io::Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| std::io::Error::new(std::io::ErrorKind::InvalidData, error))
}
