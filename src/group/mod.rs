//! The group coordinator: who is in each group, what they are assigned, and their offsets.
//!
//! Every decision is a synchronous method of [`membership::Group`] that is given the time and
//! fresh ids, changes the group, and leaves its records and wake-ups in a [`turn::Turn`]. The
//! coordinator runtime appends those to `__consumer_offsets` and lets replies out once they have
//! committed.

mod classic;
mod consumer;
mod coordinator;
mod counts;
mod embedded;
mod membership;
mod migration;
mod offsets;
mod records;
mod shard;
#[cfg(test)]
mod tests;
mod turn;

pub use classic::{Join, join_error, sync_error};
pub use consumer::Heartbeat;
pub use coordinator::{GroupCoordinator, topic_configs};
pub use offsets::{Committer, NewOffset, no_offset};
pub use records::MAX_STRING_BYTES;
#[cfg(any(test, fuzzing))]
pub use shard::GroupShard;
pub use turn::Client;
