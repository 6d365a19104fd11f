//! Cluster metadata: brokers, topics, leaders, ISRs, configs, security and producer id blocks.
//!
//! It is a state machine that openraft replicates; a lone node is a quorum of one. The leader
//! ([`leader`]) has the [`controller`] turn commands into [`records`], the [`quorum`] commits them,
//! and every node applies them to its [`Image`]. The quorum's log is the only durable state.

mod controller;
mod elections;
mod forming;
mod handle;
mod heartbeats;
mod image;
mod joining;
mod leader;
mod messages;
mod node;
mod peers;
mod quorum;
mod records;
mod serve;
mod stopwatch;

pub use controller::{
    Election, IsrChange, Layout, MorePartitions, NewTopic, Reassignment, Shape,
    check_partition_budget, check_topic_name, no_such_topic,
};
pub use handle::{Metadata, Outcomes};
#[cfg(test)]
pub use image::Loss;
pub use image::{
    Broker, ConfigResource, Configs, Endpoint, Image, Nodes, OFFSETS_TOPIC, Partition,
    TRANSACTIONS_TOPIC, Topic, is_internal_topic,
};
pub use messages::Progress;
pub use quorum::{Member, damage_in, exists_in, seed};
pub use records::Record;
