//! Reading records, at every version that Kafka has written.

use super::*;
use crate::coordinator::{Malformed, Reader};
use crate::group::consumer::{ClassicProfile, Held, Progress};
use crate::group::embedded::Protocols;
use crate::group::turn::{keep, keep_bytes};

type Result<T> = std::result::Result<T, Malformed>;

impl Change {
    /// Returns the group id and the change, or nothing for a record of share or streams groups.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<(StrBytes, Change)>> {
        let (record_type, mut key) = Reader::new(key, None)?;
        let key = &mut key;
        let group_id = text(key)?;
        let change = match record_type {
            LEGACY_OFFSET | OFFSET => Change::Offset {
                topic: key.string()?.into(),
                partition: key.i32()?,
                offset: read(value, 4, offset)?,
            },
            CLASSIC_GROUP => Change::Classic(read(value, 4, generation)?),
            _ => Change::Consumer(match record_type {
                GROUP_EPOCH => ConsumerChange::Epoch(
                    read(value, 0, epoch)?
                        .map(|(number, topics_hash)| Epoch { number, topics_hash }),
                ),
                MEMBER => {
                    ConsumerChange::Member(text(key)?, read(value, 0, profile)?.map(Box::new))
                }
                TARGET_EPOCH => ConsumerChange::TargetEpoch(
                    read(value, 0, epoch)?
                        .map(|(number, timestamp_ms)| TargetEpoch { number, timestamp_ms }),
                ),
                TARGET => ConsumerChange::Target(text(key)?, read(value, 0, target)?),
                ASSIGNMENT => ConsumerChange::Assignment(text(key)?, read(value, 0, assignment)?),
                REGEX => ConsumerChange::Regex(text(key)?, read(value, 0, resolution)?),
                _ => return Ok(None),
            }),
        };
        Ok(Some((group_id, change)))
    }
}

/// In each of these schemas, the latest version is the one flexible version.
fn read<T>(
    value: Option<&[u8]>,
    latest: i16,
    fields: fn(&mut Reader, i16) -> Result<T>,
) -> Result<Option<T>> {
    let Some(value) = value else { return Ok(None) };
    let (version, mut reader) = Reader::new(value, Some(latest))?;
    if !(0..=latest).contains(&version) {
        return Err(Malformed);
    }
    fields(&mut reader, version).map(Some)
}

fn offset(r: &mut Reader, version: i16) -> Result<Offset> {
    Ok(Offset {
        offset: r.i64()?,
        leader_epoch: if version >= 3 { r.i32()? } else { -1 },
        metadata: text(r)?,
        committed_at_ms: r.i64()?,
        expires_at_ms: if version == 1 { timestamp(r)? } else { None },
        topic_id: first_tag(r, |r| r.uuid())?.filter(|id| !id.is_nil()),
    })
}

fn generation(r: &mut Reader, version: i16) -> Result<Generation> {
    Ok(Generation {
        protocol_type: text(r)?,
        id: r.i32()?,
        protocol: nullable_text(r)?,
        leader: nullable_text(r)?,
        state_since_ms: if version >= 2 { timestamp(r)? } else { None },
        members: r.array(|r| {
            let mut member = GenerationMember {
                id: text(r)?,
                instance_id: if version >= 3 { nullable_text(r)? } else { None },
                client_id: text(r)?,
                client_host: text(r)?,
                rebalance_timeout_ms: if version >= 1 { r.i32()? } else { -1 },
                session_timeout_ms: r.i32()?,
                subscription: keep_bytes(r.bytes()?),
                assignment: keep_bytes(r.bytes()?),
            };
            if member.rebalance_timeout_ms == -1 {
                member.rebalance_timeout_ms = member.session_timeout_ms;
            }
            r.skip_tags().map(|()| member)
        })?,
    })
}

fn epoch(r: &mut Reader, _version: i16) -> Result<(i32, i64)> {
    Ok((r.i32()?, first_tag(r, |r| r.i64())?.unwrap_or(0)))
}

fn profile(r: &mut Reader, _version: i16) -> Result<Profile> {
    Ok(Profile {
        instance_id: nullable_text(r)?,
        rack_id: nullable_text(r)?,
        client_id: text(r)?,
        client_host: text(r)?,
        topics: r.array(text)?,
        regex: nullable_text(r)?.filter(|regex| !regex.is_empty()),
        rebalance_timeout_ms: r.i32()?,
        assignor: nullable_text(r)?,
        classic: first_tag(r, classic_profile)?.flatten(),
    })
}

fn classic_profile(r: &mut Reader) -> Result<Option<ClassicProfile>> {
    let is_null = r.i8()? <= 0;
    if is_null {
        return Ok(None);
    }
    let session_timeout_ms = r.i32()?;
    let protocols = r.array(|r| {
        let protocol = (text(r)?, keep_bytes(r.bytes()?));
        r.skip_tags().map(|()| protocol)
    })?;
    Ok(Some(ClassicProfile { session_timeout_ms, protocols: Protocols(protocols) }))
}

fn target(r: &mut Reader, _version: i16) -> Result<Partitions> {
    Ok(held(r, 0)?.into_keys().collect())
}

fn assignment(r: &mut Reader, _version: i16) -> Result<Assignment> {
    let epoch = r.i32()?;
    Ok(Assignment {
        epoch,
        previous_epoch: r.i32()?,
        progress: match r.i8()? {
            0 => Progress::Stable,
            1 => Progress::Unrevoked,
            // This one has the next heartbeat work the assignment out afresh.
            _ => Progress::Unreleased,
        },
        assigned: held(r, epoch.max(0))?,
        revoking: held(r, epoch.max(0))?,
    })
}

/// Partitions by topic. Targets, and records from before KIP-1251, have no epochs.
fn held(r: &mut Reader, default_epoch: i32) -> Result<Held> {
    let mut held = Held::new();
    r.array::<(), ()>(|r| {
        let id = r.uuid()?;
        let partitions: Vec<i32> = r.array(|r| r.i32())?;
        let epochs: Vec<i32> = first_tag(r, |r| r.array(|r| r.i32()))?.unwrap_or_default();
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        held.extend(partitions.into_iter().map(|index| (id, index)).zip(epochs));
        Ok(())
    })?;
    Ok(held)
}

fn resolution(r: &mut Reader, _version: i16) -> Result<Resolution> {
    let topics = r.array(text)?;
    let _metadata_version = r.i64()?;
    Ok(Resolution { topics, timestamp_ms: r.i64()? })
}

fn text(r: &mut Reader) -> Result<StrBytes> {
    r.string().map(keep)
}

fn nullable_text(r: &mut Reader) -> Result<Option<StrBytes>> {
    Ok(r.nullable_string()?.map(keep))
}

fn timestamp(r: &mut Reader) -> Result<Option<i64>> {
    Ok(Some(r.i64()?).filter(|ms| *ms != -1))
}

/// Ends a struct, and returns its field with tag 0.
fn first_tag<T>(r: &mut Reader, field: impl Fn(&mut Reader) -> Result<T>) -> Result<Option<T>> {
    let mut value = None;
    r.tags(|tag, r| {
        if tag == 0 {
            value = Some(field(r)?);
        }
        Ok(())
    })?;
    Ok(value)
}
