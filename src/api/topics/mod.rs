//! Requests about topics and their partitions. Any node takes them: reads are answered from its
//! image, and changes go to the active controller.

pub mod alter_partition_reassignments;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_topic_partitions;
pub mod elect_leaders;
pub mod list_partition_reassignments;
pub mod metadata;

use std::hash::Hash;

use indexmap::IndexMap;
use kafka_protocol::messages::{BrokerId, TopicName};

use super::Context;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::{Image, Nodes, Outcomes, Partition, check_topic_name};

/// Sends the items that passed their checks as one command, and gives every item its outcome.
async fn submit<Item, T, Sent>(
    checked: Outcomes<Item>,
    send: impl FnOnce(Vec<Item>) -> Sent,
) -> Outcomes<T>
where
    Sent: Future<Output = Result<Outcomes<T>, ApiError>>,
{
    let mut valid = Vec::new();
    let checks: Outcomes =
        checked.into_iter().map(|item| item.map(|item| valid.push(item))).collect();
    let sent = if valid.is_empty() { Ok(Vec::new()) } else { send(valid).await };
    let mut sent = sent.map(Vec::into_iter);
    let mut next = || match &mut sent {
        Ok(outcomes) => {
            outcomes.next().unwrap_or_else(|| Err(ErrorCode::UnknownServerError.into()))
        }
        Err(error) => Err(error.clone()),
    };
    checks.into_iter().map(|check| check.and_then(|()| next())).collect()
}

/// The first item for each key, with an error if the request names that key again.
fn distinct<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), ApiError>)> {
    let mut seen = IndexMap::new();
    for item in items {
        let repeated = |(_, check): &mut (T, Result<(), ApiError>)| {
            *check = Err(ApiError::new(
                ErrorCode::InvalidRequest,
                "The request names this topic twice.",
            ));
        };
        seen.entry(key(&item)).and_modify(repeated).or_insert((item, Ok(())));
    }
    seen.into_values().collect()
}

/// The error for a name that no topic has.
fn unknown_topic(name: &str) -> ErrorCode {
    check_topic_name(name).err().map_or(ErrorCode::UnknownTopicOrPartition, |error| error.code)
}

/// The brokers as clients of one listener see them.
struct Reachable(Vec<i32>);

impl Reachable {
    fn new(cx: &Context, image: &Image) -> Self {
        let listener = &cx.session.listener.name;
        let reachable =
            image.brokers.values().filter(|b| !b.fenced && b.endpoint(listener).is_some());
        Self(reachable.map(|broker| broker.id).collect())
    }

    fn contains(&self, id: i32) -> bool {
        self.0.binary_search(&id).is_ok()
    }

    fn leader(&self, partition: &Partition) -> BrokerId {
        BrokerId(partition.leader.filter(|&id| self.contains(id)).unwrap_or(-1))
    }

    fn offline(&self, partition: &Partition) -> Vec<BrokerId> {
        let offline = |id: &&i32| !self.contains(**id) || partition.failed.contains(id);
        broker_ids(partition.replicas.iter().filter(offline))
    }
}

fn broker_ids<'a>(ids: impl IntoIterator<Item = &'a i32>) -> Vec<BrokerId> {
    ids.into_iter().map(|&id| BrokerId(id)).collect()
}

fn nodes(ids: &[BrokerId]) -> Nodes {
    ids.iter().map(|id| id.0).collect()
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// A name to repeat for each of a request's partitions. Cutting it just past the longest valid one
/// keeps that small, and still matches no topic.
fn bounded_name(name: &str) -> String {
    name[..name.ceil_char_boundary(256)].to_owned()
}
