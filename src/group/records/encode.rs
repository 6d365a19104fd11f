//! Writing records.

use bytes::Bytes;

use super::*;
use crate::coordinator::{Record, Writer};
use crate::group::consumer::{ClassicProfile, Held, by_topic};

impl Change {
    pub fn encode(&self, group_id: &str) -> Record {
        let key = |record_type, name: Option<&str>| {
            let mut key = Writer::new(record_type, false);
            key.string(group_id);
            name.map(|name| key.string(name));
            key
        };
        let (mut key, value) = match self {
            Change::Offset { topic, partition, offset: value } => {
                let mut key = key(OFFSET, Some(topic));
                key.i32(*partition);
                (key, value.as_ref().map(offset))
            }
            Change::Classic(value) => (key(CLASSIC_GROUP, None), value.as_ref().map(generation)),
            Change::Consumer(ConsumerChange::Epoch(value)) => {
                (key(GROUP_EPOCH, None), value.map(|e| epoch(e.number, e.topics_hash)))
            }
            Change::Consumer(ConsumerChange::Member(id, value)) => {
                (key(MEMBER, Some(id)), value.as_deref().map(profile))
            }
            Change::Consumer(ConsumerChange::TargetEpoch(value)) => {
                (key(TARGET_EPOCH, None), value.map(|e| epoch(e.number, e.timestamp_ms)))
            }
            Change::Consumer(ConsumerChange::Target(id, value)) => {
                (key(TARGET, Some(id)), value.as_ref().map(target))
            }
            Change::Consumer(ConsumerChange::Assignment(id, value)) => {
                (key(ASSIGNMENT, Some(id)), value.as_ref().map(assignment))
            }
            Change::Consumer(ConsumerChange::Regex(regex, value)) => {
                (key(REGEX, Some(regex)), value.as_ref().map(resolution))
            }
        };
        Record { key: key.finish(), value }
    }
}

fn offset(offset: &Offset) -> Vec<u8> {
    match offset.expires_at_ms {
        // Only version 1 has room for the retention that old clients may ask for.
        Some(expires_at_ms) => Writer::new(1, false)
            .i64(offset.offset)
            .string(&offset.metadata)
            .i64(offset.committed_at_ms)
            .i64(expires_at_ms)
            .finish(),
        None => Writer::new(4, true)
            .i64(offset.offset)
            .i32(offset.leader_epoch)
            .string(&offset.metadata)
            .i64(offset.committed_at_ms)
            .tags(&[(0, offset.topic_id.as_ref().map(|id| &id.as_bytes()[..]))])
            .finish(),
    }
}

fn generation(generation: &Generation) -> Vec<u8> {
    Writer::new(3, false)
        .string(&generation.protocol_type)
        .i32(generation.id)
        .nullable_string(generation.protocol.as_deref())
        .nullable_string(generation.leader.as_deref())
        .i64(generation.state_since_ms.unwrap_or(-1))
        .array(&generation.members, |w, member| {
            w.string(&member.id)
                .nullable_string(member.instance_id.as_deref())
                .string(&member.client_id)
                .string(&member.client_host)
                .i32(member.rebalance_timeout_ms)
                .i32(member.session_timeout_ms)
                .bytes(&member.subscription)
                .bytes(&member.assignment)
        })
        .finish()
}

/// Both kinds of epoch are a number and one tagged 64-bit field.
fn epoch(number: i32, tagged: i64) -> Vec<u8> {
    let bytes = tagged.to_be_bytes();
    Writer::new(0, true).i32(number).tags(&[(0, (tagged != 0).then_some(&bytes))]).finish()
}

fn profile(profile: &Profile) -> Vec<u8> {
    Writer::new(0, true)
        .nullable_string(profile.instance_id.as_deref())
        .nullable_string(profile.rack_id.as_deref())
        .string(&profile.client_id)
        .string(&profile.client_host)
        .array(&profile.topics, |w, topic| w.string(topic))
        .string(profile.regex.as_deref().unwrap_or_default())
        .i32(profile.rebalance_timeout_ms)
        .nullable_string(profile.assignor.as_deref())
        .tags(&[(0, profile.classic.as_ref().map(classic_profile).as_deref())])
        .finish()
}

fn classic_profile(classic: &ClassicProfile) -> Vec<u8> {
    const NOT_NULL: i8 = 1;
    Writer::tagged()
        .i8(NOT_NULL)
        .i32(classic.session_timeout_ms)
        .array(&classic.protocols.0, |w, (name, metadata): &(StrBytes, Bytes)| {
            w.string(name).bytes(metadata).no_tags()
        })
        .no_tags()
        .finish()
}

fn target(target: &Partitions) -> Vec<u8> {
    Writer::new(0, true)
        .array(by_topic(target.iter().copied()), |w, (id, partitions)| {
            w.uuid(id).array(partitions, Writer::i32).no_tags()
        })
        .no_tags()
        .finish()
}

fn assignment(assignment: &Assignment) -> Vec<u8> {
    let mut w = Writer::new(0, true);
    w.i32(assignment.epoch).i32(assignment.previous_epoch).i8(assignment.progress as i8);
    held(&mut w, &assignment.assigned);
    held(&mut w, &assignment.revoking);
    w.no_tags().finish()
}

fn held(w: &mut Writer, held: &Held) {
    let topics = by_topic(held.iter().map(|(&(id, index), &epoch)| (id, (index, epoch))));
    w.array(topics, |w, (id, partitions)| {
        let epochs = Writer::tagged().array(&partitions, |w, &(_, epoch)| w.i32(epoch)).finish();
        w.uuid(id).array(&partitions, |w, &(index, _)| w.i32(index)).tags(&[(0, Some(&epochs))])
    });
}

fn resolution(resolution: &Resolution) -> Vec<u8> {
    // Kafka's metadata offset. Any that it has is later, so it would match again.
    const METADATA_VERSION: i64 = 0;
    Writer::new(0, true)
        .array(&resolution.topics, |w, topic| w.string(topic))
        .i64(METADATA_VERSION)
        .i64(resolution.timestamp_ms)
        .no_tags()
        .finish()
}
