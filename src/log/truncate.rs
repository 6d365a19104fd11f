//! Cuts a follower's log where it diverges from its leader's.
//!
//! The catalog learns the new end, and a new journal id, before any file is cut. A crash after
//! that may bring back some of what the files still hold, but never anything from the journal, and
//! nothing at all once the call has returned.

use std::sync::Arc;

use super::fault::{Fault, Result};
use super::files::Files;
use super::partition_log::{Log, Status};
use super::scanner::{SHORT_READS, Scanner};
use super::segment::{Indexes, Kind};
use super::summary::Summary;
use super::tail::Tail;
use super::volume::{Record, Volume};
use crate::error::ApiError;
use crate::record::NO_TIMESTAMP;

impl Log {
    /// Removes every batch that does not end by `offset`.
    pub async fn truncate_to(self: &Arc<Self>, offset: i64) -> Result<(), ApiError> {
        {
            let summary = &mut self.state.lock().summary;
            if offset >= summary.end {
                // A former leader's empty epoch.
                summary.epochs.truncate_to(summary.end);
                return Ok(());
            }
        }
        self.cut(move |files| files.summary_up_to(offset.max(0))).await
    }

    /// Empties the log, which then begins at `offset`.
    pub async fn restart_at(self: &Arc<Self>, offset: i64) -> Result<(), ApiError> {
        self.cut(move |_| Ok(Summary::empty(0, offset.max(0)))).await
    }

    /// Runs `work` while nothing else takes the log's summary to the catalog, or moves it.
    pub(super) async fn upkeep<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Fn(&Arc<Self>, &Arc<Volume>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        loop {
            let (log, work) = (self.clone(), work.clone());
            let volume = self.volume();
            let done = volume.run_upkeep(move |volume| {
                Arc::ptr_eq(&log.volume(), volume).then(|| work(&log, volume)).transpose()
            });
            if let Some(done) = done.await? {
                return Ok(done);
            }
        }
    }

    async fn cut(
        self: &Arc<Self>,
        kept: impl Fn(&Files<'_>) -> Result<Summary> + Clone + Send + 'static,
    ) -> Result<(), ApiError> {
        let cut = self.upkeep(move |log, volume| {
            log.register()?;
            let mut catalog = volume.catalog.lock();
            let files = log.files_alone()?;
            let _truncating = log.hold(Status::Truncating)?;
            let mut summary = kept(&files)?;
            let id = {
                let state = log.state.lock();
                summary.journal_id = volume.host.random();
                summary.placement = state.summary.placement;
                state.id
            };
            volume.append_to(&mut catalog, &[Record::log(id, &log.name, &summary)])?;
            drop(catalog);
            // The catalog has it, so the files must follow or the volume is not to be trusted.
            files.cut_to(summary).map_err(Fault::for_good)
        });
        Ok(cut.await?)
    }

    /// Gives the log a status until the result is dropped.
    pub(super) fn hold(&self, status: Status) -> Result<Held<'_>> {
        let mut state = self.state.lock();
        state.check_online()?;
        state.status = status;
        Ok(Held(self))
    }
}

pub(super) struct Held<'a>(&'a Log);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if state.status != Status::Deleted {
            state.status = Status::Online;
        }
    }
}

impl Files<'_> {
    /// What the log was before the first batch that ends after `offset`.
    fn summary_up_to(&self, offset: i64) -> Result<Summary> {
        if offset <= self.log.state.lock().summary.start {
            return Ok(Summary::empty(0, offset));
        }
        let mut summary = self.flush_for_catalog()?;
        self.sync()?;
        let view = self.view(offset);
        let file = self.open(view.base, Kind::Log)?;
        let size = self.position_of(&file, &view, offset)?;
        let mut first_cut = Scanner::new(&file, size..view.size, SHORT_READS);
        let first_cut = first_cut.next_header()?.map_or(offset, |(_, batch)| batch.base_offset());
        let end = offset.min(first_cut).max(view.base).min(summary.end);
        if end <= summary.start {
            return Ok(Summary::empty(0, summary.start));
        }

        let offsets = self.index(view.base, |indexes| &mut indexes.offsets)?;
        let offsets = offsets.prefix(|entry| u64::from(entry.position) < size)?;
        let indexed = offsets.1.map(|entry| entry.last_offset);
        let times = self.index(view.base, |indexes| &mut indexes.times)?;
        let times = times.prefix(|entry| Some(entry.last_offset) <= indexed)?;
        let aborts = self.index(view.base, |indexes| &mut indexes.aborts)?;
        let (aborts, _) = aborts.prefix(|abort| abort.last_offset < end)?;
        let mut indexes = Indexes::resume(offsets, times, aborts);
        let interval_bytes = self.log.state.lock().config.index_interval_bytes;
        let mut scanner = Scanner::new(&file, indexes.indexed_position()..size, SHORT_READS);
        while let Some((position, batch)) = scanner.next_header()? {
            indexes.add(view.base, &batch, position, interval_bytes);
        }

        if !summary.producers.is_empty() {
            let mut producers = self.replay_producers(end, end, |_| ())?;
            producers.inherit_unreplicated(&summary.producers, end);
            summary.producers = producers;
        }
        summary.segments.truncate(summary.locate(view.base) + 1);
        let segment = summary.active_mut();
        (segment.size, segment.max_timestamp) = (size, indexes.largest_timestamp());
        segment.indexes = indexes;
        if size == 0 {
            segment.first_timestamp = NO_TIMESTAMP;
        }
        summary.epochs.truncate_to(end);
        summary.high_watermark = summary.high_watermark.min(end);
        summary.cleaned_to = summary.cleaned_to.min(end);
        (summary.end, summary.linked) = (end, Some(view.base));
        Ok(summary)
    }

    fn cut_to(&self, mut summary: Summary) -> Result<()> {
        let found = self.list()?;
        let (base, size) = (summary.active().base, summary.active().size);
        if summary.linked.is_some() {
            self.remove_strays(&summary, &found)?;
            let file = self.open(base, Kind::Log)?;
            file.set_size(size)?;
            file.sync()?;
            self.replace_indexes(base, &mut summary.active_mut().indexes)?;
        } else if !found.is_empty() {
            // Newest first, so that what a crash leaves is a prefix.
            found.iter().rev().try_for_each(|&(offset, kind)| self.remove(offset, kind))?;
            self.sync_dir()?;
        }
        let mut state = self.log.state.lock();
        (state.tail, state.created) = (Tail::default(), summary.linked);
        state.snapshots.clear();
        state.replicated_everywhere = state.replicated_everywhere.min(summary.end);
        state.summary = summary;
        state.rest_at_end();
        Ok(())
    }
}
