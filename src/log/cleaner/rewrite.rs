//! Writes what compaction keeps of some segments to one new file, and swaps that in.
//!
//! The swap takes effect when the catalog names the new file, which is synced by then. Recovery
//! finishes a swap that got that far, and removes the file of one that did not.

use std::sync::Arc;

use super::filter::{Aborted, Filter, Verdict};
use crate::config::TopicConfig;
use crate::host::Mode;
use crate::log::MIB;
use crate::log::fault::{Fault, Result};
use crate::log::files::Files;
use crate::log::flush::Extent;
use crate::log::index::Abort;
use crate::log::open_files::OpenFile;
use crate::log::partition_log::Log;
use crate::log::scanner::{LONG_READS, Scanner};
use crate::log::segment::{Kind, Segment};
use crate::log::summary::Summary;
use crate::log::volume::{Record, Volume};
use crate::record::{self, Batch, Header};

pub struct Round {
    pub log: Arc<Log>,
    pub journal_id: u64,
    pub config: Arc<TopicConfig>,
    /// The segments that may be cleaned, from the log's first on.
    pub sources: Vec<Source>,
    pub dirty_from: i64,
    pub now_ms: i64,
}

#[derive(Clone, Copy)]
pub struct Source {
    pub base: i64,
    pub end: i64,
    pub size: u64,
    pub rewrite: Option<u32>,
}

/// A synced file that is to replace `sources`.
pub struct Cleaned {
    sources: Vec<Source>,
    segment: Segment,
    kind: Kind,
}

/// A round reads without a lock, and gives up if the segments change under it.
fn overtaken() -> Fault {
    Fault::Offline("The log changed while it was being compacted.".into())
}

impl Round {
    /// Where `source` is among the log's segments.
    fn find(&self, summary: &Summary, source: &Source) -> Result<usize> {
        let at = summary.locate(source.base);
        let segment = &summary.segments[at];
        let found = (summary.journal_id, segment.base, segment.rewrite);
        if found == (self.journal_id, source.base, source.rewrite) {
            Ok(at)
        } else {
            Err(overtaken())
        }
    }

    fn files_with(&self, source: &Source) -> Result<Files<'_>> {
        let files = self.log.files()?;
        self.find(&self.log.state.lock().summary, source)?;
        Ok(files)
    }

    /// Shows `visit` each batch and whether it was aborted, until it gives a value.
    pub fn scan<T>(
        &self,
        source: &Source,
        mut visit: impl FnMut(&Batch<'_>, bool) -> Result<Result<Option<T>, record::Error>>,
    ) -> Result<Option<T>> {
        if source.size == 0 {
            return Ok(None);
        }
        let files = self.files_with(source)?;
        let file = files.open(source.base, Kind::Log)?;
        let mut aborted = Aborted::new(files.aborted(source.base..source.end)?);
        let volume = files.volume.clone();
        drop(files);
        let mut scanner = Scanner::new(&file, 0..source.size, LONG_READS);
        let mut scan = || {
            while let Some((position, batch)) = scanner.next_batch()? {
                if volume.has_ended() {
                    return Err(overtaken());
                }
                let found = visit(&batch, aborted.holds(&batch))?;
                if let Some(found) = found.map_err(|e| Fault::damaged(&file.path, position, e))? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        };
        // A truncation looks like damage from here.
        scan().or_else(|fault| self.files_with(source).and(Err(fault)))
    }

    pub fn rewrite(&self, sources: &[Source], filter: &mut Filter) -> Result<Cleaned> {
        let files = self.files_with(&sources[0])?;
        let rewrite = files.volume.host.random() as u32;
        let mut segment = Segment::new(sources[0].base);
        segment.rewrite = Some(rewrite);
        let mut cleaned =
            Cleaned { sources: sources.to_vec(), segment, kind: Kind::Cleaned(rewrite) };
        let path = files.path(cleaned.segment.base, cleaned.kind);
        let output = OpenFile::open(files.disk(), path, Mode::Truncate)?;
        drop(files);
        match self.fill(&mut cleaned, &output, filter) {
            Ok(()) => Ok(cleaned),
            Err(fault) => self.abandon(&cleaned).and(Err(fault)),
        }
    }

    fn fill(&self, cleaned: &mut Cleaned, output: &OpenFile, filter: &mut Filter) -> Result<()> {
        let (segment, mut buffer) = (&mut cleaned.segment, Vec::new());
        let droppable_to = filter.replicated_everywhere.min(filter.map_end);
        for source in &cleaned.sources {
            let (aborts, modified_ms) = self.aborts_and_date(source)?;
            let mut keep = |bytes: &[u8], batch: &Header<'_>| {
                let position = segment.grow(batch, modified_ms);
                segment.indexes.add(
                    segment.base,
                    batch,
                    position,
                    self.config.index_interval_bytes,
                );
                if batch.is_control()
                    && batch.record_count() > 0
                    && let Ok(at) =
                        aborts.binary_search_by_key(&batch.base_offset(), |a| a.last_offset)
                {
                    segment.indexes.aborts.push(aborts[at]);
                }
                // What this round could have dropped and did not must not bring on another.
                let is_spent =
                    |horizon| horizon < self.now_ms && batch.next_offset() <= droppable_to;
                let horizon = batch.delete_horizon().filter(|horizon| !is_spent(*horizon));
                segment.delete_horizon = segment.delete_horizon.into_iter().chain(horizon).min();
                buffer.extend_from_slice(bytes);
                if buffer.len() >= MIB {
                    output.write_at(&buffer, segment.size - buffer.len() as u64)?;
                    buffer.clear();
                }
                Ok(Ok(None::<()>))
            };
            self.scan(source, |batch, is_aborted| match filter.judge(batch, is_aborted) {
                Ok(Verdict::Drop) => Ok(Ok(None)),
                Ok(Verdict::Keep) => keep(batch.as_bytes(), batch),
                Ok(Verdict::Replace(bytes)) => match Header::parse(&bytes) {
                    Ok(header) => keep(&bytes, &header),
                    Err(error) => Ok(Err(error)),
                },
                Err(error) => Ok(Err(error)),
            })?;
        }
        segment.indexes.note_largest();
        output.write_at(&buffer, segment.size - buffer.len() as u64)?;
        let files = self.files_with(&cleaned.sources[0])?;
        // This also leaves the swap little to sync while it keeps everyone out.
        files.flush(Extent::Everything)?;
        files.sync()?;
        files.volume.fail_on_sync_fault(output.sync().and_then(|()| files.sync_dir()))
    }

    /// The source's transaction index, and when it was last appended to.
    fn aborts_and_date(&self, source: &Source) -> Result<(Vec<Abort>, i64)> {
        let files = self.files_with(source)?;
        let index = files.index(source.base, |indexes| &mut indexes.aborts)?;
        let mut aborts = Vec::new();
        while aborts.len() < index.index.count() {
            aborts.extend(index.block(aborts.len())?);
        }
        let summary = &self.log.state.lock().summary;
        Ok((aborts, summary.segments[self.find(summary, source)?].modified_ms))
    }

    fn abandon(&self, cleaned: &Cleaned) -> Result<()> {
        self.log.files()?.remove(cleaned.segment.base, cleaned.kind)
    }

    pub fn swap(&self, volume: &Volume, cleaned: &Cleaned, cleaned_to: Option<i64>) -> Result<()> {
        let mut catalog = volume.catalog.lock();
        let files = self.log.files_alone()?;
        let base = cleaned.segment.base;
        let mut segment = cleaned.segment.clone();
        let splice = |summary: &mut Summary, segment: Segment| {
            let first = self.find(summary, &cleaned.sources[0])?;
            summary.segments.splice(first..first + cleaned.sources.len(), [segment]);
            summary.cleaned_to = summary.cleaned_to.max(cleaned_to.unwrap_or(0));
            Ok(())
        };
        let mut record = || {
            let mut summary = files.flush_for_catalog()?;
            splice(&mut summary, segment.clone())?;
            files.sync()?;
            let id = self.log.state.lock().id;
            volume.append_to(&mut catalog, &[Record::log(id, &self.log.name, &summary)])
        };
        match record() {
            // The catalog may have it after all.
            Err(fault @ Fault::Sync { .. }) => return Err(fault),
            Err(fault) => return files.remove(base, cleaned.kind).and(Err(fault)),
            Ok(()) => drop(catalog),
        }
        let end = cleaned.sources.last().map_or(base, |source| source.end);
        let mut finish = || {
            files.rename(base, cleaned.kind, Kind::Log)?;
            files.replace_indexes(base, &mut segment.indexes)?;
            let found = files.list()?;
            let mut replaced = found.iter().filter(|file| (base + 1..end).contains(&file.0));
            replaced.try_for_each(|&(offset, kind)| files.discard(offset, kind))
        };
        finish().map_err(Fault::for_good)?;
        let mut state = self.log.state.lock();
        state.tail.drop_segments_before(end);
        splice(&mut state.summary, segment)
    }
}
