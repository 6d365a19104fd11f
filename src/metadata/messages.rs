//! What nodes say to each other on the controller listener.

use std::collections::BTreeSet;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::controller::{Answer, Command, Process};
use super::image::Endpoint;
use super::quorum::{Entry, Member, Seat, Snapshot, Types, Vote};
use crate::error::ApiError;

/// The answer is a `Result` of the message's [`Message::Reply`] and a [`Fault`].
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// `None` from a node that has no cluster yet.
    pub cluster_id: Option<String>,
    /// `None` only to ask who is at an address.
    pub target: Option<Member>,
    pub request: Request,
}

pub trait Message: Into<Request> {
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! messages {
    ($($variant:ident($message:ty) -> $reply:ty,)*) => {
        /// Variants are sent by position: add new ones at the end.
        #[derive(Serialize, Deserialize)]
        pub enum Request {
            $($variant($message),)*
        }

        $(impl Message for $message {
            type Reply = $reply;
        }

        impl From<$message> for Request {
            fn from(message: $message) -> Self {
                Self::$variant(message)
            }
        })*
    };
}

messages! {
    Identify(Identify) -> Status,
    Append(AppendEntriesRequest<Types>) -> StreamAppendResult<Types>,
    Vote(VoteRequest<Types>) -> VoteResponse<Types>,
    PreVote(PreVote) -> VoteResponse<Types>,
    InstallSnapshot(InstallSnapshot) -> SnapshotResponse<Types>,
    TransferLeader(TransferLeaderRequest<Types>) -> TransferLeaderResponse<Types>,
    Join(Join) -> Admission,
    Heartbeat(Heartbeat) -> Pulse,
    Decide(Command) -> Decided,
    Suspect(Suspect) -> (),
    DescribeQuorum(DescribeQuorum) -> Quorum,
    ChangeVoter(ChangeVoter) -> Result<(), ApiError>,
    Unseat(Unseat) -> Result<(), ApiError>,
}

/// Why a message got no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("it refuses connections")]
    Refused,
    #[error("{0}")]
    Unreachable(String),
    #[error("another node or cluster answers at its address")]
    Stranger,
    #[error("it does not lead the quorum")]
    NotLeader,
    #[error("it cannot reach a majority of the voters")]
    NoQuorum,
}

#[derive(Serialize, Deserialize)]
pub struct Identify;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub member: Member,
    pub process: Process,
    pub cluster_id: Option<String>,
    pub broker: bool,
    /// The voters in its file, by id or else by address.
    pub list: BTreeSet<String>,
    /// Whether it is the active controller.
    pub leads: bool,
    /// Where it last found the leader.
    pub leader_address: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct PreVote(pub VoteRequest<Types>);

#[derive(Serialize, Deserialize)]
pub struct InstallSnapshot {
    pub vote: Vote,
    pub snapshot: Snapshot,
}

/// Sent at each start, by members too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    pub member: Member,
    pub process: Process,
    /// With the controller role.
    pub seat: Option<Seat>,
    /// With the broker role.
    pub broker_address: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Admission {
    Admitted {
        cluster_id: String,
        offset: u64,
    },
    /// Another node at this address has the id, and is not known to be gone.
    Contested(String),
    /// Another node at this address has the id, and has just answered.
    Duplicate(String),
}

/// The leader holds it until there is news, or for `wait_ms`. So a node learns of the leader's
/// death from the reset, and the leader learns at once when a node has applied an entry.
#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    pub member: Member,
    pub process: Process,
    pub broker_epoch: Option<i64>,
    pub offset: u64,
    /// Whether it has applied all that the previous reply announced.
    pub caught_up: bool,
    /// From a node that runs no Raft, and so fetches its entries.
    pub wants_update: bool,
    pub wait_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Pulse {
    pub offset: u64,
    pub update: Option<Update>,
    /// Whether the sender's registration has been removed or replaced.
    pub displaced: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Update {
    Entries(Vec<Entry>),
    Snapshot(Snapshot),
}

#[derive(Serialize, Deserialize)]
pub struct Decided {
    pub answer: Result<Answer, ApiError>,
    /// That of the first image with the outcome.
    pub offset: u64,
}

/// Asks the leader to check whether this broker's port refuses.
#[derive(Clone, Serialize, Deserialize)]
pub struct Suspect(pub i32);

#[derive(Clone, Serialize, Deserialize)]
pub struct DescribeQuorum;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    pub leader: i32,
    pub epoch: i32,
    pub high_watermark: i64,
    pub voters: Vec<(Progress, Endpoint)>,
    pub observers: Vec<Progress>,
}

/// Each number is -1 if the leader has not heard from the member.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub member: Member,
    pub offset: i64,
    pub heard_ms: i64,
    pub caught_up_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeVoter {
    pub member: Member,
    pub votes: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Unseat(pub i32);
