//! Moves a log to another of `log.dirs` while it serves.
//!
//! The files are copied in rounds, and the last round holds back acknowledgements. The move takes
//! effect when the target's catalog has the log: after a crash, the copy that has moved more often wins.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::MIB;
use super::fault::{At, Fault, Result, allow};
use super::files::Files;
use super::open_files::OpenFile;
use super::partition_log::{Log, Status};
use super::segment::Kind;
use super::volume::{FUTURE_SUFFIX, List, Record, Slot, Volume};
use crate::host::Mode;

/// One round copies at most this much, and the last begins once a round has copied less.
const ROUND_LEN: u64 = 16 * MIB as u64;

pub struct Move {
    pub log: Arc<Log>,
    pub target: Arc<Volume>,
    pub cancelled: AtomicBool,
    pub copied_bytes: AtomicU64,
    /// The offset of the segment being copied.
    pub copied_to: AtomicI64,
    /// The log's id in the target's catalog.
    id: u64,
    copies: Mutex<Copies>,
}

/// For each segment by base: what the source was when we began, and how much of it we have.
type Copies = BTreeMap<i64, (Version, u64)>;
/// Truncation changes the first, and compaction the second.
type Version = (u64, Option<u32>);

impl Move {
    pub fn new(log: Arc<Log>, target: Arc<Volume>) -> Arc<Self> {
        let (cancelled, copied_bytes, copied_to, copies) = Default::default();
        Arc::new(Self {
            id: target.host.random(),
            log,
            target,
            cancelled,
            copied_bytes,
            copied_to,
            copies,
        })
    }

    pub async fn run(self: &Arc<Self>) {
        let moved = self.copy_and_switch().await;
        if let Err(fault) = &moved {
            tracing::warn!(
                "Cannot move {:?} to {:?}: {fault}",
                self.log.name.to_string(),
                self.target.path
            );
        }
        // On a failed target the catalog may have the log, and then the copy is the log.
        if !matches!(moved, Ok(true)) && self.target.failure().is_none() {
            self.target.discard(self.dir(), true);
        }
    }

    async fn copy_and_switch(self: &Arc<Self>) -> Result<bool> {
        while !self.cancelled.load(Relaxed) {
            let this = self.clone();
            let round = move || this.copy_segments(&this.log.files()?, ROUND_LEN);
            if self.target.host.blocking(round).await? < ROUND_LEN {
                let this = self.clone();
                return self.log.upkeep(move |_, source| this.switch(source)).await;
            }
        }
        Ok(false)
    }

    fn dir(&self) -> PathBuf {
        self.target.path_for(self.id, FUTURE_SUFFIX)
    }

    fn open_copy(&self, name: &str, mode: Mode) -> Result<OpenFile> {
        OpenFile::open(self.target.host.disk(), self.dir().join(name), mode)
    }

    /// Returns how much it copied. Faults in the target are not the source's, and are kept from it.
    fn copy_segments(&self, files: &Files<'_>, budget: u64) -> Result<u64> {
        let segments: BTreeMap<i64, (Version, u64)> = {
            let state = self.log.state.lock();
            state.check_online()?;
            let segments = state.summary.segments.iter().enumerate();
            let version = |rewrite| (state.summary.journal_id, rewrite);
            segments.map(|(at, s)| (s.base, (version(s.rewrite), state.flushed_size(at)))).collect()
        };
        let (disk, dir) = (self.target.host.disk(), self.dir());
        disk.create_dir(&dir).at(&dir)?;
        let mut copies = self.copies.lock();
        let outdated =
            |base: &i64, copy: &mut (Version, u64)| segments.get(base).map(|s| s.0) != Some(copy.0);
        for (base, _) in copies.extract_if(.., outdated) {
            disk.remove_file(&dir.join(Kind::Log.file_name(base))).at(&dir)?;
        }
        let mut spent = 0;
        for (&base, &(version, size)) in &segments {
            let copied = copies.get(&base).map(|copy| copy.1);
            if copied == Some(size) || spent >= budget {
                continue;
            }
            let from = copied.unwrap_or(0);
            let to = size.min(from.saturating_add(budget - spent));
            let copy = self.open_copy(&Kind::Log.file_name(base), Mode::Create)?;
            if to > from {
                files.open(base, Kind::Log)?.copy_to(&copy, from..to)?;
            }
            copy.sync()?;
            copies.insert(base, (version, to));
            spent += to - from;
            self.copied_to.store(base, Relaxed);
        }
        self.copied_bytes.store(copies.values().map(|copy| copy.1).sum(), Relaxed);
        Ok(spent)
    }

    /// Indexes, snapshots and the like.
    fn copy_small_files(&self, files: &Files<'_>) -> Result<()> {
        let entries = allow(files.disk().list(&files.dir).at(&files.dir), Fault::is_not_found)?;
        for entry in entries.iter().flatten().filter(|entry| !entry.is_dir) {
            if !matches!(Kind::parse(&entry.name), Some((_, Kind::Log | Kind::Cleaned(_)))) {
                let file =
                    OpenFile::open(files.disk(), files.dir.join(&entry.name), Mode::Existing)?;
                let copy = self.open_copy(&entry.name, Mode::Truncate)?;
                file.copy_to(&copy, 0..file.size()?)?;
                copy.sync()?;
            }
        }
        self.target.host.disk().sync_dir(&self.dir()).syncing(&self.dir())?;
        self.target.sync_dir()
    }

    fn switch(&self, source: &Arc<Volume>) -> Result<bool> {
        let (log, target) = (&self.log, &self.target);
        log.register()?;
        // An earlier copy of this partition may still be in the way there.
        target.settle().map_err(|fault| Fault::Offline(fault.to_string()))?;
        let mut catalog = target.catalog.lock();
        let files = log.files_alone()?;
        if self.cancelled.load(Relaxed) {
            return Ok(false);
        }
        let held = log.hold(Status::Moving)?;
        let mut switch = || {
            let mut summary = files.flush_for_catalog()?;
            (summary.journal_id, summary.moves) = (target.host.random(), summary.moves + 1);
            let in_target = |fault: Fault| {
                target.report(&fault);
                Fault::Offline(fault.to_string())
            };
            self.copy_segments(&files, u64::MAX).map_err(in_target)?;
            self.copy_small_files(&files).map_err(in_target)?;
            let recorded =
                target.append_to(&mut catalog, &[Record::log(self.id, &log.name, &summary)]);
            // If that sync failed, either copy may win at the next start, so neither can go on.
            if !matches!(recorded, Err(Fault::Sync { .. })) {
                return recorded.map(|()| summary).map_err(in_target);
            }
            recorded.map(|()| summary)
        };
        let switched = switch().and_then(|summary| {
            let (disk, dir) = (target.host.disk(), log.dir(target));
            let old_id = log.state.lock().id;
            disk.rename(&self.dir(), &dir).at(&dir).map_err(Fault::for_good)?;
            source.bury(old_id, &files.dir).map_err(Fault::for_good)?;
            let mut state = log.state.lock();
            if state.status == Status::Deleted {
                target.bury(self.id, &dir)?;
                target.dismiss(self.id, log, true);
                return Err(Fault::Deleted);
            }
            source.dismiss(old_id, log, true);
            target.logs.lock().insert(self.id, log.clone());
            (state.id, state.volume) = (self.id, target.clone());
            (state.slot, state.listed) = (Slot::default(), Default::default());
            (state.summary.journal_id, state.summary.moves) = (summary.journal_id, summary.moves);
            (state.summary.linked, state.files_synced) = (summary.linked, summary.end);
            Ok(true)
        });
        drop(held);
        // What was appended meanwhile is in no journal.
        let mut state = log.state.lock();
        if state.status == Status::Online {
            state.tail.seal();
            state.direct_end = state.summary.end;
            [List::Resident, List::Changed, List::Unsynced]
                .into_iter()
                .for_each(|list| state.list(log, list));
            state.enqueue(log, None, 0, true);
        }
        switched
    }
}
