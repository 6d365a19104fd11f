//! Moves a log's tail into its segment files, and syncs them.

use std::io::IoSlice;
use std::sync::Arc;

use super::KIB;
use super::fault::{At, Fault, Result, allow, unless_deleted};
use super::files::{EPOCH_CHECKPOINT, Files, PARTITION_METADATA, partition_metadata};
use super::open_files::OpenFile;
use super::partition_log::{Log, State};
use super::segment::{Indexes, Kind};
use super::summary::Summary;
use super::tail::Unflushed;
use super::volume::List;
use crate::host::Mode;
use crate::record::crc32c;

/// A busy log's index entries are written this many bytes at a time.
const INDEX_WRITE_LEN: usize = 2 * KIB;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Large batches and full buffers.
    Sealed,
    Everything,
}

/// What one flush writes. The log's state changes only once all of it is written, so a flush that
/// fails can be repeated.
struct Plan {
    runs: Vec<Unflushed>,
    /// The segments from the newest that has files on, and their indexes.
    segments: Vec<(i64, Indexes)>,
    created: Option<i64>,
    index_interval_bytes: i32,
    cached: bool,
    snapshots: Vec<(i64, Vec<u8>)>,
    epochs: Option<String>,
}

impl Files<'_> {
    pub fn flush(&self, extent: Extent) -> Result<()> {
        self.flush_and(extent, |_| ()).map(drop)
    }

    /// Flushes everything, and returns a summary of exactly that much of the log. It is fit for
    /// the catalog once the files are synced.
    pub fn flush_for_catalog(&self) -> Result<Summary> {
        let (mut summary, plan) = self.flush_and(Extent::Everything, Summary::clone)?;
        summary.linked = plan.created;
        set_indexes(&mut summary, plan.segments);
        Ok(summary)
    }

    fn flush_and<T>(&self, extent: Extent, look: impl FnOnce(&Summary) -> T) -> Result<(T, Plan)> {
        let _writing = self.log.writing.lock();
        let (seen, mut plan) = {
            let mut state = self.log.state.lock();
            (look(&state.summary), state.plan_flush(extent))
        };
        self.write(&mut plan, extent)?;
        let mut state = self.log.state.lock();
        state.created = plan.created;
        state.snapshots = state.snapshots.split_off(plan.snapshots.len());
        if let Some(epochs) = &plan.epochs {
            state.exported_epochs = crc32c(epochs.as_bytes());
        }
        set_indexes(&mut state.summary, plan.segments.iter().cloned());
        state.tail.mark_flushed(plan.runs.len(), || self.volume.has_cache_room());
        Ok((seen, plan))
    }

    fn write(&self, plan: &mut Plan, extent: Extent) -> Result<()> {
        let active = plan.segments.last().map(|segment| segment.0);
        if active.is_some() && plan.created.is_none() {
            self.disk().create_dir(&self.dir).at(&self.dir)?;
            let text = partition_metadata(self.log.topic_id());
            self.export(PARTITION_METADATA, text.as_bytes())?;
        }
        for (base, indexes) in &mut plan.segments {
            let base = *base;
            if plan.created < Some(base) {
                for kind in [Kind::Log, Kind::Index, Kind::TimeIndex] {
                    self.create(base, kind)?;
                }
                plan.created = Some(base);
            }
            let mut parts = Vec::new();
            let mut start = None;
            for run in plan.runs.iter().filter(|run| run.place.segment == base) {
                let mut position = run.place.position;
                start.get_or_insert(position);
                parts.extend(run.bytes.parts().iter().map(|part| IoSlice::new(part)));
                run.bytes.for_each_header(|batch| {
                    indexes.add(base, batch, position, plan.index_interval_bytes);
                    position += batch.len() as u64;
                });
                run.aborts.iter().for_each(|abort| indexes.aborts.push(*abort));
            }
            if let Some(start) = start {
                let file = self.create(base, Kind::Log)?;
                match plan.cached {
                    true => file.write_vectored_at(&mut parts, start)?,
                    false => file.write_uncached_at(&mut parts, start)?,
                }
            }
            let is_active = Some(base) == active;
            if !is_active {
                indexes.note_largest();
            }
            let above = if is_active && extent == Extent::Sealed { INDEX_WRITE_LEN } else { 0 };
            self.write_index(base, &mut indexes.offsets, above)?;
            self.write_index(base, &mut indexes.times, above)?;
            self.write_index(base, &mut indexes.aborts, 0)?;
        }
        for (offset, snapshot) in &plan.snapshots {
            self.export(&Kind::Snapshot.file_name(*offset), snapshot)?;
        }
        plan.epochs.as_ref().map_or(Ok(()), |text| self.export(EPOCH_CHECKPOINT, text.as_bytes()))
    }

    /// Makes durable all that has been flushed.
    pub fn sync(&self) -> Result<()> {
        let _syncing = self.log.syncing.lock();
        let (mark, linked, segments) = {
            let state = self.log.state.lock();
            state.check_files()?;
            let Some(mark) = state.sync_mark() else { return Ok(()) };
            let linked = state.summary.linked;
            let segments = state.summary.segments[state.summary.locate(linked.unwrap_or(0))..]
                .iter()
                .take_while(|segment| segment.base <= mark.segment)
                .map(|segment| (segment.base, segment.indexes.aborts.written_len() > 0));
            (mark, linked, segments.collect::<Vec<_>>())
        };
        let synced = self.sync_segments(&segments, linked, mark.segment);
        self.volume.fail_on_sync_fault(synced)?;
        self.log.state.lock().note_synced(mark);
        Ok(())
    }

    fn sync_segments(
        &self,
        segments: &[(i64, bool)],
        linked: Option<i64>,
        newest: i64,
    ) -> Result<()> {
        for &(base, has_aborts) in segments {
            self.create(base, Kind::Log)?.sync()?;
            // Once earlier segments are compacted or gone, nothing else tells this producer state.
            if linked < Some(base)
                && let Some(file) = allow(self.open(base, Kind::Snapshot), Fault::is_not_found)?
            {
                file.sync()?;
            }
            // Rebuilding this index would take a scan of the whole log.
            if has_aborts
                && let Some(file) = allow(self.open(base, Kind::TxnIndex), Fault::is_not_found)?
            {
                file.sync()?;
            }
        }
        if linked.is_none() {
            OpenFile::open(self.disk(), self.dir.join(PARTITION_METADATA), Mode::Create)?.sync()?;
            self.volume.sync_dir()?;
        }
        if linked < Some(newest) { self.sync_dir() } else { Ok(()) }
    }
}

/// How far the files reached before a sync began.
#[derive(Debug, Clone, Copy)]
pub struct SyncMark {
    journal_id: u64,
    segment: i64,
    offset: i64,
}

impl State {
    fn plan_flush(&mut self, extent: Extent) -> Plan {
        if extent == Extent::Everything {
            self.tail.seal();
        }
        let summary = &self.summary;
        // A log that never held anything needs no directory.
        let exists = self.created.is_some() || summary.end > 0;
        let open = &summary.segments[summary.locate(self.created.unwrap_or(0))..];
        let open = open.iter().filter(|_| exists);
        let epochs = (exists && extent == Extent::Everything).then(|| summary.epochs.checkpoint());
        Plan {
            runs: self.tail.sealed_unflushed(),
            segments: open.map(|segment| (segment.base, segment.indexes.clone())).collect(),
            created: self.created,
            index_interval_bytes: self.config.index_interval_bytes,
            cached: self.tail.is_worth_caching(self.volume.list(List::Resident).len()),
            snapshots: self.snapshots.clone(),
            epochs: epochs.filter(|text| crc32c(text.as_bytes()) != self.exported_epochs),
        }
    }

    /// `None` if the files hold nothing that is not synced.
    pub fn sync_mark(&self) -> Option<SyncMark> {
        let (segment, offset) = (self.created?, self.flushed());
        (offset > self.files_synced || self.summary.linked < Some(segment)).then_some(SyncMark {
            journal_id: self.summary.journal_id,
            segment,
            offset,
        })
    }

    pub fn note_synced(&mut self, mark: SyncMark) {
        if mark.journal_id == self.summary.journal_id {
            self.files_synced = self.files_synced.max(mark.offset);
            self.summary.linked = self.summary.linked.max(Some(mark.segment));
        }
    }
}

fn set_indexes(summary: &mut Summary, segments: impl IntoIterator<Item = (i64, Indexes)>) {
    for (base, indexes) in segments {
        let at = summary.locate(base);
        summary.segments[at].indexes = indexes;
    }
}

/// Flushes logs that may be deleted at any moment.
pub fn flush_all<'a>(logs: impl IntoIterator<Item = &'a Arc<Log>>, extent: Extent) -> Result<()> {
    for log in logs {
        unless_deleted(log.files().and_then(|files| files.flush(extent)))?;
    }
    Ok(())
}
