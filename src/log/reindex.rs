//! Opens indexes for a search. One that does not match the catalog is rebuilt from the segments.

use super::fault::{Fault, Result, allow};
use super::files::Files;
use super::index::{Abort, Entry, Index, IndexReader};
use super::producers::Producers;
use super::scanner::{LONG_READS, Scanner};
use super::segment::{Indexes, Kind};

impl Files<'_> {
    /// The index that `pick` chooses from those of the segment at `base`.
    pub fn index<E: Entry>(
        &self,
        base: i64,
        pick: fn(&mut Indexes) -> &mut Index<E>,
    ) -> Result<IndexReader<E>> {
        let current = || self.with_indexes(base, |indexes| pick(indexes).clone());
        let mut index = current();
        if !index.verified {
            let _writing = self.log.writing.lock();
            if !self.is_intact(base, &current())? {
                tracing::warn!(
                    "Rebuilding {:?}, which is missing or damaged",
                    self.path(base, E::KIND)
                );
                match E::KIND {
                    Kind::TxnIndex => self.rebuild_aborts(base)?,
                    _ => self.rebuild_offsets_and_times(base)?,
                }
            }
            self.with_indexes(base, |indexes| pick(indexes).verified = true);
            index = current();
        }
        let file = (index.written_len() > 0).then(|| self.open(base, E::KIND)).transpose()?;
        Ok(IndexReader { index, file })
    }

    fn with_indexes<T>(&self, base: i64, with: impl FnOnce(&mut Indexes) -> T) -> T {
        let summary = &mut self.log.state.lock().summary;
        let at = summary.locate(base);
        with(&mut summary.segments[at].indexes)
    }

    pub fn is_intact<E: Entry>(&self, base: i64, index: &Index<E>) -> Result<bool> {
        if index.verified || index.written_len() == 0 {
            return Ok(true);
        }
        let file = allow(self.open(base, E::KIND), Fault::is_not_found)?;
        file.map_or(Ok(false), |file| index.matches(&file))
    }

    fn rebuild_offsets_and_times(&self, base: i64) -> Result<()> {
        let (size, is_full, interval_bytes) = {
            let state = self.log.state.lock();
            let size = state.flushed_size(state.summary.locate(base));
            (size, state.created > Some(base), state.config.index_interval_bytes)
        };
        let file = self.open(base, Kind::Log)?;
        let mut scanner = Scanner::new(&file, 0..size, LONG_READS);
        let mut rebuilt = Indexes::new();
        while let Some((position, batch)) = scanner.next_header()? {
            rebuilt.add(base, &batch, position, interval_bytes);
        }
        if is_full {
            rebuilt.note_largest();
        }
        self.replace_index(base, &mut rebuilt.offsets)?;
        self.replace_index(base, &mut rebuilt.times)?;
        self.with_indexes(base, |indexes| {
            rebuilt.aborts = indexes.aborts.clone();
            *indexes = rebuilt;
        });
        Ok(())
    }

    fn rebuild_aborts(&self, base: i64) -> Result<()> {
        let end = {
            let state = self.log.state.lock();
            state.summary.segment_end(state.summary.locate(base)).min(state.flushed())
        };
        let mut rebuilt = Index::new();
        self.replay_producers(base, end, |abort| {
            if abort.last_offset >= base {
                rebuilt.push(abort);
            }
        })?;
        self.replace_index(base, &mut rebuilt)?;
        self.with_indexes(base, |indexes| indexes.aborts = rebuilt);
        Ok(())
    }

    /// The producer state at `end`, from the last snapshot up to `from` and the batches after it.
    pub fn replay_producers(
        &self,
        from: i64,
        end: i64,
        mut on_abort: impl FnMut(Abort),
    ) -> Result<Producers> {
        let first = self.log.state.lock().summary.segments[0].base;
        let snapshots = self.list()?.into_iter().rev();
        let (mut offset, mut producers) = snapshots
            .filter(|(offset, kind)| *kind == Kind::Snapshot && (first..=from).contains(offset))
            .find_map(|(offset, kind)| {
                let bytes = self.disk().read(&self.path(offset, kind)).ok()?;
                Some((offset, super::snapshot::decode(&bytes)?))
            })
            .unwrap_or((first, Producers::default()));
        while offset < end {
            let view = self.view(offset);
            if view.size > 0 {
                let file = self.open(view.base, Kind::Log)?;
                let start =
                    if offset > view.base { self.position_of(&file, &view, offset)? } else { 0 };
                let stop =
                    if end < view.end { self.position_of(&file, &view, end)? } else { view.size };
                Scanner::new(&file, start..stop, LONG_READS).replay(|batch, marker| {
                    producers.apply(batch, marker).into_iter().for_each(&mut on_abort);
                    // The log itself knows which transactions are still unreplicated.
                    producers.replicated_to(i64::MAX);
                })?;
            }
            offset = view.end.max(offset + 1);
        }
        Ok(producers)
    }
}
