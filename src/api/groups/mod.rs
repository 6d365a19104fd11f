//! Requests about groups and their offsets.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod sync_group;
pub mod txn_offset_commit;
pub use find_coordinator::create_internal_topic;

mod commit;

use indexmap::IndexSet;
use kafka_protocol::messages::GroupId;
use uuid::Uuid;

use super::Context;
use crate::error::ErrorCode;
use crate::group::Client;
use crate::metadata::{Image, Topic};
use crate::security::{Operation, Resource};

/// Answers each group once. A short request could otherwise ask for a large reply many times over.
fn distinct(ids: Vec<GroupId>) -> IndexSet<GroupId> {
    ids.into_iter().collect()
}

fn client(cx: &Context) -> Client<'_> {
    let host = format!("/{}", cx.session.peer.ip());
    Client { id: &cx.client_id, host, fresh_id: cx.node.host.uuid() }
}

/// A topic whose offsets the client may change. Newer requests give its `id` instead of its name.
fn readable_topic<'a>(
    cx: &Context,
    image: &'a Image,
    name: &str,
    id: Option<Uuid>,
) -> Result<&'a Topic, ErrorCode> {
    let topic = match id {
        Some(id) => Some(image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?),
        None => image.topic(name),
    };
    cx.authorize(Operation::Read, Resource::Topic(topic.map_or(name, |topic| &topic.name)))?;
    Ok(topic.ok_or(ErrorCode::UnknownTopicOrPartition)?)
}

fn with_partition(topic: Result<&Topic, ErrorCode>, index: i32) -> Result<&Topic, ErrorCode> {
    let topic = topic?;
    topic.partition(index).map(|_| topic).ok_or(ErrorCode::UnknownTopicOrPartition)
}

fn check_consumer_protocol(cx: &Context) -> Result<(), ErrorCode> {
    let protocols = &cx.node.config.get().group_coordinator_rebalance_protocols;
    let enabled = protocols.iter().any(|protocol| protocol.eq_ignore_ascii_case("consumer"));
    if enabled { Ok(()) } else { Err(ErrorCode::UnsupportedVersion) }
}
