//! Finding and checking the copies of a partition.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use uuid::Uuid;

use super::kraft;
use super::segment::{Segment, segments_in};
use super::source::{LogDir, list};
use crate::log::{PARTITION_METADATA, encode_id};
use crate::record::Batch;

/// One broker's copy of a partition.
pub struct Replica {
    pub path: PathBuf,
    pub segments: Vec<Segment>,
    pub start_offset: i64,
    /// Whether Kafka counts it as holding all that is committed.
    pub complete: bool,
    /// The last batch's leader epoch, and the end offset.
    pub reached: (i32, i64),
    /// The latest time in the first live segment that has one. Known once checked.
    pub oldest_segment_ms: Option<i64>,
    recovery_point: i64,
}

/// Why a checked replica ends before its files do.
pub enum Cut {
    /// A crash tore what Kafka had not synced, and Kafka would drop it too.
    Torn(String),
    Damaged(String),
}

/// The copies in `dirs`, the best first.
pub fn find(
    dirs: &[LogDir],
    name: &str,
    topic_id: Uuid,
    partition: &kraft::Partition,
) -> Result<Vec<Replica>> {
    let mut found = Vec::new();
    for dir in dirs.iter().filter(|dir| partition.replicas.contains(&dir.node_id)) {
        let path = dir.path.join(name);
        // A broker that was down may still hold a deleted topic of the same name.
        let stamp = fs::read_to_string(path.join(PARTITION_METADATA)).unwrap_or_default();
        if !path.is_dir() || !(stamp.is_empty() || stamp.contains(&encode_id(topic_id))) {
            continue;
        }
        found.push(Replica {
            segments: segments_in(&path)?,
            path,
            start_offset: dir.start_offsets.get(name).copied().unwrap_or(0),
            complete: partition.is_complete_on(dir.node_id),
            reached: (-1, 0),
            oldest_segment_ms: None,
            recovery_point: dir.recovery_points.get(name).copied().unwrap_or(0),
        });
    }
    if found.len() > 1 {
        found.iter_mut().try_for_each(Replica::find_end)?;
        found.sort_by_key(|replica| Reverse((replica.complete, replica.reached)));
    }
    Ok(found)
}

impl Replica {
    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.len).sum()
    }

    fn find_end(&mut self) -> Result<()> {
        if let Some(segment) = self.segments.iter().rfind(|segment| segment.len > 0) {
            segment.scan(|batch| {
                self.reached = (batch.partition_leader_epoch(), batch.next_offset());
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Reads all of it, and keeps only the part before the first flaw.
    pub fn check(&mut self, mut visit: impl FnMut(&Batch<'_>)) -> Result<Option<Cut>> {
        if let Some(swap) = list(&self.path)?.into_iter().find(|name| name.ends_with(".log.swap")) {
            let path = self.path.join(swap);
            let remedy = "start and stop Kafka once to finish it";
            return Ok(Some(Cut::Damaged(format!(
                "{path:?} is from an unfinished compaction; {remedy}"
            ))));
        }
        self.reached = (-1, 0);
        for position in 0..self.segments.len() {
            let (segment, reached) = (&mut self.segments[position], &mut self.reached);
            reached.1 = reached.1.max(segment.base);
            let mut latest_ms = None;
            let flaw = segment.scan(|batch| {
                if batch.base_offset() < reached.1 {
                    return Err("its offsets go backwards".to_owned());
                }
                *reached = (batch.partition_leader_epoch(), batch.next_offset());
                latest_ms = latest_ms.max(Some(batch.max_timestamp()).filter(|ms| *ms >= 0));
                visit(batch);
                Ok(())
            })?;
            if reached.1 > self.start_offset {
                self.oldest_segment_ms = self.oldest_segment_ms.or(latest_ms);
            }
            let Some(flaw) = flaw else { continue };
            let what = format!(
                "{:?} is unreadable from offset {} on: {}",
                segment.path, reached.1, flaw.cause
            );
            segment.len = flaw.position;
            let torn = position + 1 == self.segments.len() && self.reached.1 >= self.recovery_point;
            self.segments.truncate(position + 1);
            return Ok(Some(if torn { Cut::Torn(what) } else { Cut::Damaged(what) }));
        }
        Ok(None)
    }
}
