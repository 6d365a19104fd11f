//! Replays Kafka's metadata log, `__cluster_metadata`, into the state that it describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use uuid::Uuid;

use super::segment::{Segment, segments_in};
use super::source::{Source, list};
use crate::coordinator::{Malformed, Reader};
use crate::metadata::Configs;
use crate::record::Batch;
use crate::security::ScramCredential;

const DIRECTORY: &str = "__cluster_metadata-0";
pub const TOPIC_RESOURCE: i8 = 2;

/// Codes are still Kafka's, so that what Klamm has no type for can be named.
#[derive(Clone, Default)]
pub struct Cluster {
    pub brokers: BTreeSet<i32>,
    pub topics: BTreeMap<Uuid, Topic>,
    /// By resource type and name.
    pub configs: BTreeMap<(i8, String), Configs>,
    pub acls: BTreeMap<Uuid, Acl>,
    /// By user and mechanism.
    pub credentials: BTreeMap<(String, i8), ScramCredential>,
    /// By entity and key.
    pub quotas: BTreeMap<(Entity, String), f64>,
    pub tokens: BTreeSet<String>,
    pub next_producer_id: i64,
    /// Types and versions of records from a Kafka later than 4.4.
    pub unknown_records: BTreeSet<[u8; 2]>,
}

/// Each type with a name, or none for the default.
pub type Entity = BTreeMap<String, Option<String>>;

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub partitions: BTreeMap<i32, Partition>,
}

#[derive(Clone, Default)]
pub struct Partition {
    pub replicas: Vec<i32>,
    pub leader_epoch: i32,
    isr: Vec<i32>,
    elr: Vec<i32>,
    last_known_elr: Vec<i32>,
}

#[derive(Clone, Debug)]
pub struct Acl {
    pub resource_type: i8,
    pub name: String,
    pub pattern_type: i8,
    pub principal: String,
    pub host: String,
    pub operation: i8,
    pub permission: i8,
}

impl Partition {
    /// Whether Kafka would let this broker lead, and so takes it to have all that is committed.
    pub fn is_complete_on(&self, broker: i32) -> bool {
        let none_left = self.isr.is_empty() && self.elr.is_empty();
        self.isr.contains(&broker)
            || self.elr.contains(&broker)
            || (none_left && self.last_known_elr.contains(&broker))
    }
}

#[derive(Default)]
struct Replay {
    cluster: Cluster,
    /// The state before a transaction that is still open.
    before: Option<Cluster>,
    /// The epoch and the end offset.
    reached: (i32, i64),
}

/// Reads the most advanced copy, which is the one that would win Kafka's next election.
pub fn read(source: &Source) -> Result<Cluster> {
    let mut best: Option<Replay> = None;
    for dir in source.dirs.iter().map(|dir| dir.path.join(DIRECTORY)).filter(|dir| dir.is_dir()) {
        let replay = Replay::of(&dir)?;
        best = best.filter(|best| best.reached >= replay.reached).or(Some(replay));
    }
    let best = best
        .with_context(|| format!("no directory holds {DIRECTORY}; add Kafka's metadata.log.dir"))?;
    Ok(best.before.unwrap_or(best.cluster))
}

impl Replay {
    fn of(dir: &Path) -> Result<Self> {
        let mut replay = Self::default();
        let snapshot = |name: String| {
            let (offset, epoch) = name.strip_suffix(".checkpoint")?.split_once('-')?;
            Some(((epoch.parse().ok()?, offset.parse().ok()?), dir.join(&name)))
        };
        if let Some((reached, path)) = list(dir)?.into_iter().filter_map(snapshot).next_back() {
            if let Some(flaw) =
                Segment::at(path.clone(), 0)?.scan(|batch| replay.apply_batch(batch))?
            {
                bail!("{path:?} is damaged at byte {}: {}", flaw.position, flaw.cause);
            }
            replay.reached = reached;
        }
        let segments = segments_in(dir)?;
        for (position, segment) in segments.iter().enumerate() {
            let mut refused = false;
            let flaw = segment
                .scan(|batch| replay.continue_with(batch).inspect_err(|_| refused = true))?;
            // A crash may have torn the end of the last segment.
            if let Some(flaw) = flaw.filter(|_| refused || position + 1 < segments.len()) {
                bail!("{:?} is damaged at byte {}: {}", segment.path, flaw.position, flaw.cause);
            }
        }
        Ok(replay)
    }

    fn continue_with(&mut self, batch: &Batch<'_>) -> Result<(), String> {
        let expected = self.reached.1;
        if batch.base_offset() > expected {
            return Err(format!("the records from offset {expected} are missing"));
        }
        if batch.base_offset() == expected {
            self.reached = (batch.partition_leader_epoch(), batch.next_offset());
            self.apply_batch(batch)?;
        }
        Ok(())
    }

    fn apply_batch(&mut self, batch: &Batch<'_>) -> Result<(), String> {
        let mut outcome = Ok(());
        if !batch.is_control() {
            let visited = batch.for_each_record(|record| {
                outcome = outcome.and_then(|()| self.apply(record.value.unwrap_or_default()));
            });
            visited.map_err(|error| error.to_string())?;
        }
        outcome.map_err(|error| error.to_string())
    }

    /// A value is a frame version, a type and a version, a byte each so far, and then the fields.
    fn apply(&mut self, value: &[u8]) -> Result<(), Malformed> {
        let (prefix, mut fields) =
            Reader::new(value.strip_prefix(&[1]).ok_or(Malformed)?, Some(i16::MIN))?;
        let (cluster, r) = (&mut self.cluster, &mut fields);
        match prefix.to_be_bytes() {
            [0, _] => _ = cluster.brokers.insert(r.i32()?),
            [1, _] => _ = cluster.brokers.remove(&r.i32()?),
            [2, 0] => {
                let topic = Topic { name: r.string()?.into(), partitions: BTreeMap::new() };
                cluster.topics.insert(r.uuid()?, topic);
            }
            [3, version @ 0..=2] => read_partition(cluster.partition(r)?, r, version)?,
            [4, 0] => {
                let configs = cluster.configs.entry((r.i8()?, r.string()?.into())).or_default();
                let key = r.string()?.to_owned();
                set(configs, key, r.nullable_string()?.map(Into::into));
            }
            [5, 0..=2] => change_partition(cluster.partition(r)?, r)?,
            [9, 0] => {
                let topic = cluster.topics.remove(&r.uuid()?).ok_or(Malformed)?;
                cluster.configs.remove(&(TOPIC_RESOURCE, topic.name));
            }
            [10, 0] => _ = cluster.tokens.insert(read_token_id(r)?),
            [11, 0] => {
                let user = (r.string()?.into(), r.i8()?);
                let (salt, stored_key, server_key) = (r.bytes()?, r.bytes()?, r.bytes()?);
                let iterations = r.i32()?.try_into().map_err(|_| Malformed)?;
                let credential =
                    ScramCredential::from_keys(salt, stored_key, server_key, iterations);
                cluster.credentials.insert(user, credential);
            }
            [14, 0] => {
                let key = (r.array(read_entity_part)?, r.string()?.into());
                let limit = f64::from_bits(r.i64()?.cast_unsigned());
                set(&mut cluster.quotas, key, (!r.bool()?).then_some(limit));
            }
            [15, 0] => {
                let (_broker, _epoch) = (r.i32()?, r.i64()?);
                cluster.next_producer_id = r.i64()?;
            }
            [18, 0] => _ = cluster.acls.insert(r.uuid()?, read_acl(r)?),
            [19, 0] => _ = cluster.acls.remove(&r.uuid()?),
            [22, 0] => _ = cluster.credentials.remove(&(r.string()?.into(), r.i8()?)),
            [23, _] => self.before = Some(cluster.clone()),
            [24, _] => self.before = None,
            [25, _] => *cluster = self.before.take().ok_or(Malformed)?,
            [26, 0] => _ = cluster.tokens.remove(r.string()?),
            [28, 0] => cluster.clear_elr(r.string()?),
            // Fencing, feature levels, controllers and no-ops, which describe only Kafka's nodes.
            [7 | 8 | 12 | 17 | 20 | 21 | 27 | 29, _] => {}
            unknown => _ = cluster.unknown_records.insert(unknown),
        }
        Ok(())
    }
}

impl Cluster {
    fn partition(&mut self, r: &mut Reader<'_>) -> Result<&mut Partition, Malformed> {
        let index = r.i32()?;
        Ok(self.topics.get_mut(&r.uuid()?).ok_or(Malformed)?.partitions.entry(index).or_default())
    }

    /// The empty name stands for all topics.
    fn clear_elr(&mut self, name: &str) {
        let topics = self.topics.values_mut().filter(|topic| name.is_empty() || topic.name == name);
        topics
            .flat_map(|topic| topic.partitions.values_mut())
            .for_each(|partition| partition.elr.clear());
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn read_nodes(r: &mut Reader<'_>) -> Result<Vec<i32>, Malformed> {
    r.array(Reader::i32)
}

fn read_partition(
    partition: &mut Partition,
    r: &mut Reader<'_>,
    version: u8,
) -> Result<(), Malformed> {
    let (replicas, isr) = (read_nodes(r)?, read_nodes(r)?);
    let (_removing, _adding, _leader) = (read_nodes(r)?, read_nodes(r)?, r.i32()?);
    let (leader_epoch, _partition_epoch) = (r.i32()?, r.i32()?);
    if version >= 1 {
        let _directories: Vec<_> = r.array(Reader::uuid)?;
    }
    *partition = Partition { replicas, isr, leader_epoch, ..Partition::default() };
    r.tags(|tag, r| {
        match tag {
            1 => partition.elr = read_nodes(r)?,
            2 => partition.last_known_elr = read_nodes(r)?,
            _ => {}
        }
        Ok(())
    })
}

fn change_partition(partition: &mut Partition, r: &mut Reader<'_>) -> Result<(), Malformed> {
    r.tags(|tag, r| {
        match tag {
            0 => partition.isr = read_nodes(r)?,
            // Naming a leader starts an epoch, even if it is the same one.
            1 => partition.leader_epoch = partition.leader_epoch.saturating_add(1),
            2 => partition.replicas = read_nodes(r)?,
            6 => partition.elr = read_nodes(r)?,
            7 => partition.last_known_elr = read_nodes(r)?,
            _ => {}
        }
        Ok(())
    })
}

fn read_token_id(r: &mut Reader<'_>) -> Result<String, Malformed> {
    let (_owner, _requester) = (r.string()?, r.string()?);
    let _renewers: Vec<_> = r.array(Reader::string)?;
    let _times = [r.i64()?, r.i64()?, r.i64()?];
    Ok(r.string()?.into())
}

fn read_entity_part(r: &mut Reader<'_>) -> Result<(String, Option<String>), Malformed> {
    let part = (r.string()?.into(), r.nullable_string()?.map(Into::into));
    r.skip_tags().map(|()| part)
}

fn read_acl(r: &mut Reader<'_>) -> Result<Acl, Malformed> {
    Ok(Acl {
        resource_type: r.i8()?,
        name: r.string()?.into(),
        pattern_type: r.i8()?,
        principal: r.string()?.into(),
        host: r.string()?.into(),
        operation: r.i8()?,
        permission: r.i8()?,
    })
}
