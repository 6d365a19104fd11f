//! Requests about the cluster's nodes and its metadata quorum. Any node takes them, on any listener.

pub mod add_raft_voter;
pub mod describe_cluster;
pub mod describe_quorum;
pub mod remove_raft_voter;
pub mod unregister_broker;
pub mod unregister_controller;

use kafka_protocol::messages::BrokerId;
use uuid::Uuid;

use super::Context;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::Member;
use crate::security::{Operation, Resource};

/// The name by which Kafka's tools ask about the quorum's log.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// Admin clients send their requests to this id, so it has to be one of the `live` brokers. Any
/// would do; the quorum's leader saves a hop.
pub fn controller_id(cx: &Context, live: &[i32]) -> BrokerId {
    let leader = cx.node.metadata.quorum_leader().filter(|leader| live.contains(leader));
    BrokerId(leader.or(live.first().copied()).unwrap_or(-1))
}

/// What the client may do on the cluster (KIP-430), if it asked.
pub fn cluster_operations(cx: &Context, asked: bool) -> i32 {
    match asked {
        false => i32::MIN,
        true if cx.allows(Operation::Describe, Resource::Cluster) => {
            cx.authorized_operations(Resource::Cluster)
        }
        true => 0,
    }
}

/// The checks that adding and removing a voter share.
fn voter(
    cx: &Context,
    cluster_id: Option<&str>,
    id: i32,
    directory_id: Uuid,
) -> Result<Member, ApiError> {
    cx.authorize(Operation::Alter, Resource::Cluster)?;
    let ours = cx.image().cluster_id.clone();
    if let Some(theirs) = cluster_id.filter(|theirs| **theirs != *ours) {
        let message = format!("This is cluster {ours}, not {theirs:?}.");
        return Err(ApiError::new(ErrorCode::InconsistentClusterId, message));
    }
    if id < 0 || directory_id.is_nil() {
        return Err(ApiError::new(
            ErrorCode::InvalidRequest,
            "A voter is a node id and a directory id.",
        ));
    }
    Ok(Member { id, directory_id })
}
