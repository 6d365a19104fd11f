//! Moves a log to another of `log.dirs` while it serves.
//!
//! The files are copied in rounds, and the last round holds back acknowledgements. The move takes
//! effect when the target's catalog has the log: after a crash, the later placement wins.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::MIB;
use super::Wait;
use super::fault::{At, Fault, Result, allow};
use super::files::Files;
use super::open_files::OpenFile;
use super::partition_log::{Log, Status};
use super::segment::Kind;
use super::summary::Summary;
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
    placement: u64,
    copies: Mutex<Copies>,
}

/// For each segment by base: what the source was when we began, and how much of it we have.
type Copies = BTreeMap<i64, (Version, u64)>;
/// Truncation changes the first, and compaction the second.
type Version = (u64, Option<u32>);

impl Move {
    pub fn new(log: Arc<Log>, target: Arc<Volume>, placement: u64) -> Arc<Self> {
        let (cancelled, copied_bytes, copied_to, copies) = Default::default();
        Arc::new(Self {
            id: target.host.random(),
            placement,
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
            let rate = self.target.config.get().replica_alter_log_dirs_io_max_bytes_per_second;
            let rate = rate.max(1) as u64;
            let (this, budget) = (self.clone(), ROUND_LEN.min(rate));
            let round = move || this.copy_segments(&this.log.files()?, budget);
            let copied = self.target.host.blocking(round).await?;
            tokio::time::sleep(Duration::from_millis(copied * 1000 / rate)).await;
            if copied < budget {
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

    /// Returns how much it copied.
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
        target.settle().map_err(|fault| self.in_target(fault))?;
        let mut catalog = target.catalog.lock();
        let files = log.files_alone()?;
        if self.cancelled.load(Relaxed) {
            return Ok(false);
        }
        let _moving = log.hold(Status::Moving)?;
        let switched = self.complete_copy(&files).and_then(|summary| {
            let record = Record::log(self.id, &log.name, &summary);
            match target.append_to(&mut catalog, &[record]) {
                Err(fault) if fault.is_passing() => Err(self.in_target(fault)),
                // From here on the copy may win at the next start. If it cannot take over now,
                // neither directory may go on.
                recorded => {
                    recorded.and_then(|()| self.hand_over(&files, &summary)).map_err(|fault| {
                        let fault = fault.for_good();
                        [source, target].iter().for_each(|volume| volume.report(&fault));
                        fault
                    })
                }
            }
        });
        // What was appended meanwhile is in no journal, which the very next append has to know.
        let mut state = log.state.lock();
        if state.status == Status::Moving {
            (state.status, state.direct_end) = (Status::Online, state.summary.end);
            [List::Resident, List::Changed, List::Unsynced]
                .into_iter()
                .for_each(|list| state.list(log, list));
            state.enqueue(log, None, 0, Wait::Written);
        }
        switched
    }

    /// Keeps the source from taking the target's fault for its own.
    fn in_target(&self, fault: Fault) -> Fault {
        self.target.report(&fault);
        Fault::Offline(fault.to_string())
    }

    /// Returns the summary of the copy.
    fn complete_copy(&self, files: &Files<'_>) -> Result<Summary> {
        let mut summary = files.flush_for_catalog()?;
        (summary.journal_id, summary.placement) = (self.target.host.random(), self.placement);
        let copied = self.copy_segments(files, u64::MAX).and_then(|_| self.copy_small_files(files));
        copied.map(|()| summary).map_err(|fault| self.in_target(fault))
    }

    fn hand_over(&self, files: &Files<'_>, summary: &Summary) -> Result<bool> {
        let (log, source, target) = (&self.log, &files.volume, &self.target);
        let (old_id, dir) = (log.state.lock().id, log.dir(target));
        target.host.disk().rename(&self.dir(), &dir).at(&dir)?;
        source.bury(old_id, &files.dir)?;
        let mut state = log.state.lock();
        if state.status == Status::Deleted {
            drop(state);
            target.bury(self.id, &dir)?;
            target.dismiss(self.id, log, true);
            return Ok(true);
        }
        source.dismiss(old_id, log, true);
        target.logs.lock().insert(self.id, log.clone());
        (state.id, state.volume) = (self.id, target.clone());
        (state.slot, state.listed) = (Slot::default(), Default::default());
        (state.summary.journal_id, state.summary.placement) =
            (summary.journal_id, summary.placement);
        (state.summary.linked, state.files_synced) = (summary.linked, summary.end);
        Ok(true)
    }
}
