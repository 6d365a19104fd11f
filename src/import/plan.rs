//! What an import will write, and what it will leave behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::Progress;
use super::kraft::{self, Cluster};
use super::replica::{self, Cut, Replica};
use super::segment::Segment;
use super::settings::Settings;
use super::source::Source;
use crate::coordinator::Reader;
use crate::host::Host;
use crate::metadata::{
    Configs, Image, Nodes, OFFSETS_TOPIC, Partition, Record, Topic, check_topic_name,
    is_internal_topic,
};
use crate::record::Batch;

const SHARE_STATE_TOPIC: &str = "__share_group_state";

#[derive(Default)]
pub struct Plan {
    /// Records or protections that would be gone. The import needs the user's consent to these.
    pub losses: Vec<String>,
    /// What Klamm has no use for, or Kafka would drop too.
    pub omissions: Vec<String>,
    pub image: Image,
    pub acls: usize,
    /// The users' topics that had several replicas, by how many.
    pub replicated: BTreeMap<usize, BTreeSet<String>>,
    /// The retention defaults that were taken from Kafka's file.
    pub defaults: Configs,
    /// Settings that each start needs, or it would expire offsets or transactional ids early.
    pub overrides: Configs,
    /// The topics whose oldest records are due under Kafka's own retention.
    pub expiring: BTreeSet<String>,
    pub(super) node_id: i32,
    pub(super) logs: Vec<Log>,
    /// The share and streams groups in the offsets topic.
    foreign_groups: BTreeSet<String>,
}

/// The checked part of one partition.
#[derive(Default)]
pub(super) struct Log {
    /// That of its directory.
    pub name: String,
    pub topic_id: Uuid,
    pub segments: Vec<Segment>,
    pub start_offset: i64,
    pub oldest_segment_ms: Option<i64>,
}

impl Plan {
    /// Reads every record that would be imported.
    pub fn make(
        source: &Source,
        node_id: i32,
        settings: Option<Settings>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let mut cluster = kraft::read(source)?;
        let mut plan = Self { node_id, ..Self::default() };
        plan.image.cluster_id = source.cluster_id.as_str().into();
        plan.image.apply(&Record::NextProducerId(cluster.next_producer_id));
        plan.note_gaps(source, &cluster);
        if cluster.topics.extract_if(.., |_, topic| topic.name == SHARE_STATE_TOPIC).count() > 0 {
            plan.omissions.push(format!("Topic {SHARE_STATE_TOPIC}: Klamm has no share groups"));
        }

        let mut topics = Vec::new();
        for (&id, topic) in &cluster.topics {
            check_topic_name(&topic.name).context("Kafka's metadata is damaged")?;
            let numbered = topic.partitions.keys().copied().eq(0..topic.partitions.len() as i32);
            ensure!(numbered, "Kafka's metadata lacks a partition of {:?}", topic.name);
            let find = |(index, partition)| {
                replica::find(&source.dirs, &format!("{}-{index}", topic.name), id, partition)
            };
            topics.push((
                id,
                topic,
                topic.partitions.iter().map(find).collect::<Result<Vec<_>>>()?,
            ));
        }
        let best = topics.iter().flat_map(|topic| &topic.2).filter_map(|replicas| replicas.first());
        let (mut done, total) = (0, best.map(Replica::bytes).sum());
        let mut advance = |bytes: u64| {
            done += bytes;
            progress(done.min(total), total);
        };
        for (id, topic, replicas) in topics {
            // A partition that is being moved lists its old and its new replicas.
            let factor = topic.partitions.values().map(|p| p.replicas.len()).min().unwrap_or(0);
            if factor > 1 && !is_internal_topic(&topic.name) {
                plan.replicated.entry(factor).or_default().insert(topic.name.clone());
            }
            let mut partitions = Vec::new();
            for ((index, partition), replicas) in topic.partitions.iter().zip(replicas) {
                let last_epoch = plan.add_log(&topic.name, *index, id, replicas, &mut advance)?;
                partitions.push(Arc::new(Partition {
                    replicas: Nodes::from_slice(&[node_id]),
                    isr: Nodes::from_slice(&[node_id]),
                    leader: Some(node_id),
                    // Clients ignore metadata with a lower epoch than they have seen.
                    leader_epoch: partition.leader_epoch.max(last_epoch),
                    ..Partition::default()
                }));
            }
            let topic =
                Topic { name: topic.name.as_str().into(), id, configs: Arc::default(), partitions };
            plan.image.apply(&Record::Topic(Arc::new(topic)));
        }
        if !plan.foreign_groups.is_empty() {
            let groups = &plan.foreign_groups;
            plan.omissions
                .push(format!("The members and state of the share or streams groups {groups:?}"));
        }
        plan.carry_configs(&cluster);
        let knows_defaults = settings.is_some();
        match settings {
            Some(settings) => plan.carry_settings(settings),
            None => plan.do_without_settings(),
        }
        plan.note_expiry(knows_defaults, Host::system().now_ms());
        plan.carry_security(&cluster);
        Ok(plan)
    }

    pub fn bytes(&self) -> u64 {
        self.logs.iter().flat_map(|log| &log.segments).map(|segment| segment.len).sum()
    }

    fn note_gaps(&mut self, source: &Source, cluster: &Cluster) {
        if !cluster.unknown_records.is_empty() {
            let kinds = &cluster.unknown_records;
            self.losses.push(format!(
                "Metadata records from a later Kafka, by type and version: {kinds:?}"
            ));
        }
        let mut absent = cluster.brokers.clone();
        absent.retain(|&id| source.dirs.iter().all(|dir| dir.node_id != id));
        if !absent.is_empty() {
            self.omissions.push(format!(
                "Whatever brokers {absent:?} took in after the others had stopped: their directories were not given"
            ));
        }
        let mut partitions = cluster.topics.values().flat_map(|topic| topic.partitions.values());
        if partitions.any(|partition| partition.replicas.len() > 1) {
            self.omissions.push(
                "Replica assignments: each partition starts with one replica, on this node"
                    .to_owned(),
            );
        }
    }

    /// Takes the best replica that is sound, or else what is left of the best. Returns its last epoch.
    fn add_log(
        &mut self,
        topic: &str,
        index: i32,
        topic_id: Uuid,
        replicas: Vec<Replica>,
        advance: &mut impl FnMut(u64),
    ) -> Result<i32> {
        let mut chosen: Option<(Replica, Option<Cut>)> = None;
        for mut replica in replicas {
            if chosen.is_some() && !replica.complete {
                break;
            }
            let cut = replica.check(|batch| {
                advance(batch.len() as u64);
                if topic == OFFSETS_TOPIC {
                    self.note_foreign_groups(batch);
                }
            })?;
            if !matches!(cut, Some(Cut::Damaged(_))) {
                chosen = Some((replica, cut));
                break;
            }
            chosen.get_or_insert((replica, cut));
        }

        let name = format!("{topic}-{index}");
        let Some((replica, cut)) = chosen else {
            self.losses
                .push(format!("All records of {name}: no directory that was given holds it"));
            self.logs.push(Log { name, topic_id, ..Log::default() });
            return Ok(-1);
        };
        if !replica.complete {
            let (path, end) = (&replica.path, replica.reached.1);
            self.losses.push(format!(
                "Any records of {name} from offset {end} on: {path:?} was not in sync"
            ));
        }
        match cut {
            Some(Cut::Torn(what)) => self.omissions.push(format!("The torn end of {name}: {what}")),
            Some(Cut::Damaged(what)) => self.losses.push(format!("Records of {name}: {what}")),
            None => {}
        }
        self.logs.push(Log {
            name,
            topic_id,
            segments: replica.segments,
            start_offset: replica.start_offset,
            oldest_segment_ms: replica.oldest_segment_ms,
        });
        Ok(replica.reached.0)
    }

    fn note_foreign_groups(&mut self, batch: &Batch<'_>) {
        // The record types that say that a share group or a streams group exists.
        const GROUP_METADATA: [i16; 2] = [11, 17];
        let _ = batch.for_each_record(|record| {
            if let Ok((kind, mut key)) = Reader::new(record.key.unwrap_or_default(), None)
                && GROUP_METADATA.contains(&kind)
                && let Ok(group) = key.string()
            {
                match record.value {
                    Some(_) => self.foreign_groups.insert(group.to_owned()),
                    None => self.foreign_groups.remove(group),
                };
            }
        });
    }
}
