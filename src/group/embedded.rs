//! The protocols that classic members offer, and the consumer protocol embedded in them.
//!
//! A classic group treats these bytes as opaque. They are read only to learn which offsets are in
//! use, and to carry members into and out of a consumer group.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes};

use super::consumer::{TopicIdPartition, by_topic};
use super::turn::{keep, keep_bytes};
use crate::metadata::Image;
use crate::wire;

/// The protocol type of consumers, as opposed to that of Connect workers, for example.
pub const CONSUMER: &str = "consumer";

/// A member's protocols (its assignors) with the metadata of each, the preferred one first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Protocols(pub Vec<(StrBytes, Bytes)>);

impl Protocols {
    pub fn from_request(protocols: &[JoinGroupRequestProtocol]) -> Protocols {
        let mut seen = BTreeSet::new();
        let distinct = protocols.iter().filter(|protocol| seen.insert(&protocol.name));
        Protocols(distinct.map(|p| (keep(&p.name), keep_bytes(&p.metadata))).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &StrBytes> {
        self.0.iter().map(|(name, _)| name)
    }

    /// The metadata of the named protocol, or else of the preferred one.
    pub fn metadata(&self, name: Option<&StrBytes>) -> Bytes {
        let named = self.0.iter().find(|(offered, _)| Some(offered) == name);
        named.or(self.0.first()).map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }
}

pub fn subscription(metadata: Bytes) -> Option<ConsumerProtocolSubscription> {
    decode(metadata, i16::MAX)
}

/// Reads no further than version 0, which even clients that mislabel their version get right.
pub fn subscribed_topics(metadata: Bytes) -> Option<Vec<StrBytes>> {
    decode::<ConsumerProtocolSubscription>(metadata, 0).map(|subscription| subscription.topics)
}

pub fn assignment(bytes: Bytes) -> Option<ConsumerProtocolAssignment> {
    if bytes.is_empty() { Some(Default::default()) } else { decode(bytes, i16::MAX) }
}

/// Encodes an assignment at the version of the member's subscription `metadata`.
pub fn encode_assignment(
    partitions: impl Iterator<Item = TopicIdPartition>,
    mut metadata: &[u8],
    image: &Image,
) -> Bytes {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, partitions)| {
        let name = keep(&image.topic_by_id(id)?.name);
        Some(TopicPartition::default().with_topic(name.into()).with_partitions(partitions))
    });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let version = metadata.try_get_i16().unwrap_or(0);
    let version = version.clamp(0, ConsumerProtocolAssignment::VERSIONS.max);
    let mut bytes = BytesMut::new();
    bytes.put_i16(version);
    assignment.encode(&mut bytes, version).expect("topic names are short");
    bytes.freeze()
}

/// Looks up the ids of named partitions, leaving out those of unknown topics.
pub fn with_topic_ids<'a>(
    topics: impl Iterator<Item = (&'a str, &'a [i32])>,
    image: &Image,
) -> BTreeSet<TopicIdPartition> {
    let known = topics.filter_map(|(name, partitions)| Some((image.topic(name)?.id, partitions)));
    known.flat_map(|(id, partitions)| partitions.iter().map(move |&index| (id, index))).collect()
}

/// Later versions only append fields, so they are read as the latest known one.
fn decode<T: Decodable + Message>(mut bytes: Bytes, max_version: i16) -> Option<T> {
    let version = bytes.try_get_i16().ok()?;
    wire::decode(&mut bytes, version.min(max_version).min(T::VERSIONS.max)).ok()
}
