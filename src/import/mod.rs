//! Takes over a stopped KRaft Kafka, as one Klamm node with the best replica of each partition.
//!
//! It reads and checks everything, and makes a [`Plan`], before it writes anything. Kafka's
//! directories are only ever opened for reading. Group offsets, producer state and transactions
//! need no conversion: they are in the logs, whose format Klamm shares.

mod carry;
mod destination;
mod kraft;
mod plan;
mod replica;
mod retention;
mod segment;
mod settings;
mod source;

pub use destination::{Destination, Found};
pub use plan::Plan;
pub use settings::Settings;
pub use source::Source;

/// Told how many bytes of a phase are done, and of how many.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);
