//! Transactions, in the first protocol and in the second (KIP-890).
//!
//! A transactional id's state lives in `__transaction_state`. A partition joins a transaction
//! durably before it takes a record of it, and an outcome is durable before any marker is written,
//! so whichever node coordinates next can always finish what the last one began.

mod admission;
mod coordinator;
mod courier;
mod ending;
mod gate;
mod markers;
mod producer_ids;
mod schema;
mod shard;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::Arc;

pub use admission::{Admission, Protocol};
pub use coordinator::{TxnCoordinator, topic_configs};
pub use markers::TxnMarker;
#[cfg(any(test, fuzzing))]
pub use shard::TxnShard;
pub use transaction::{Producer, State, Transaction, Version};

pub type TopicPartition = (Arc<str>, i32);

/// Nests each run of one topic's partitions under it, as requests and records hold them.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<(&'a str, Vec<i32>)> {
    let mut topics: Vec<(&str, Vec<i32>)> = Vec::new();
    for (topic, partition) in partitions {
        match topics.last_mut() {
            Some((last, partitions)) if **last == **topic => partitions.push(*partition),
            _ => topics.push((topic, vec![*partition])),
        }
    }
    topics
}
