//! The records of `__consumer_offsets`, in Kafka's schemas.
//!
//! A key starts with its type and a value with its version. Every version that Kafka has written
//! is read; the versions written are those of Kafka 4.4.

mod decode;
mod encode;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use super::consumer::{Assignment, Epoch, Partitions, Profile, TargetEpoch};
use super::offsets::Offset;

/// Keys and old values give a string's length in 16 bits.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

const LEGACY_OFFSET: i16 = 0;
const OFFSET: i16 = 1;
const CLASSIC_GROUP: i16 = 2;
const GROUP_EPOCH: i16 = 3;
const MEMBER: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const ASSIGNMENT: i16 = 8;
const REGEX: i16 = 16;

/// A record without its group id: the rest of the key, then the value. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Offset { topic: Arc<str>, partition: i32, offset: Option<Offset> },
    Classic(Option<Generation>),
    Consumer(ConsumerChange),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConsumerChange {
    Epoch(Option<Epoch>),
    Member(StrBytes, Option<Box<Profile>>),
    TargetEpoch(Option<TargetEpoch>),
    Target(StrBytes, Option<Partitions>),
    Assignment(StrBytes, Option<Assignment>),
    Regex(StrBytes, Option<Resolution>),
}

/// A classic group as of its last completed rebalance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    pub id: i32,
    pub protocol_type: StrBytes,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub state_since_ms: Option<i64>,
    pub members: Vec<GenerationMember>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GenerationMember {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// The topics that a regular expression matched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolution {
    pub topics: BTreeSet<StrBytes>,
    pub timestamp_ms: i64,
}

impl ConsumerChange {
    pub fn is_tombstone(&self) -> bool {
        use ConsumerChange::*;
        matches!(
            self,
            Epoch(None)
                | Member(_, None)
                | TargetEpoch(None)
                | Target(_, None)
                | Assignment(_, None)
                | Regex(_, None)
        )
    }
}
