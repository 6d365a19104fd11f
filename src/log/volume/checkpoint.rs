//! Checkpoints: sync the segments that changed, tell the catalog, and so free a journal file.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::commit::{Target, publish_synced};
use super::{JournalFiles, List, Record, Session, Volume};
use crate::log::MIB;
use crate::log::fault::{At, Fault, Result, allow, unless_deleted};
use crate::log::partition_log::{Log, Status};

/// A checkpoint is due this long after a change, or after this many bytes in the journal, or in
/// all. Together they bound what recovery reads.
const INTERVAL: Duration = Duration::from_secs(10);
const JOURNAL_LEN: usize = 64 * MIB;
const WRITTEN_LEN: usize = 512 * MIB;
/// For more logs than this, one sync of the whole file system is faster than one for each.
const MAX_SEPARATE_SYNCS: usize = 128;

#[derive(Default)]
pub struct Schedule {
    wanted: Notify,
    /// Bytes since the last checkpoint began.
    journaled: AtomicUsize,
    written: AtomicUsize,
    /// The catalog names this run's journal generation.
    begun: AtomicBool,
    first_done: Notify,
    /// The broker is stopping, and takes no more appends.
    ended: AtomicBool,
    unreported_loss: AtomicBool,
    forced: AtomicBool,
}

impl Schedule {
    pub fn wake(&self) {
        self.wanted.notify_one();
    }
}

impl Volume {
    pub(super) fn note_written(&self, journaled: usize, all: usize) {
        self.checkpoints.journaled.fetch_add(journaled, Relaxed);
        self.checkpoints.written.fetch_add(all, Relaxed);
        if self.checkpoint_is_due() {
            self.checkpoints.wake();
        }
    }

    /// Each journal file stays within about a sixteenth of the disk.
    fn journal_len(&self) -> usize {
        JOURNAL_LEN.min(self.space.total() / 32)
    }

    fn checkpoint_is_due(&self) -> bool {
        self.checkpoints.journaled.load(Relaxed) >= self.journal_len()
            || self.checkpoints.written.load(Relaxed) >= WRITTEN_LEN
            || self.checkpoints.forced.load(Relaxed)
    }

    pub(super) fn checkpoint_is_overdue(&self) -> bool {
        self.checkpoints.journaled.load(Relaxed) >= 2 * self.journal_len()
    }

    pub fn set_unreported_loss(&self, unreported: bool) {
        if self.checkpoints.unreported_loss.swap(unreported, SeqCst) && !unreported {
            self.checkpoints.forced.store(true, Relaxed);
            self.checkpoints.wake();
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.checkpoints.begun.load(SeqCst)
    }

    pub(super) fn end(&self) {
        self.checkpoints.ended.store(true, SeqCst);
    }

    pub fn has_ended(&self) -> bool {
        self.checkpoints.ended.load(Relaxed)
    }

    pub(super) async fn await_first_checkpoint(&self) {
        if !self.has_begun() {
            self.checkpoints.first_done.notified().await;
        }
    }

    pub(super) async fn take_checkpoints(self: Arc<Self>) {
        loop {
            let mut due = None;
            while self.has_begun() && !self.checkpoint_is_due() {
                if self.list(List::Changed).is_empty() {
                    self.checkpoints.wanted.notified().await;
                    continue;
                }
                let due = *due.get_or_insert_with(|| Instant::now() + INTERVAL);
                if timeout_at(due, self.checkpoints.wanted.notified()).await.is_err() {
                    break;
                }
            }
            while self.checkpoint(false).await.is_err() {
                self.await_retry().await;
            }
        }
    }

    /// With `last`, refuses appends from now on and marks the stop as clean.
    pub async fn checkpoint(self: &Arc<Self>, last: bool) -> Result<()> {
        if last {
            self.end();
        }
        let began = Instant::now();
        let saved = self.run_upkeep(move |volume| volume.checkpoint_now(last)).await?;
        self.commit.note_synced_before(began);
        publish_synced(saved);
        Ok(())
    }

    pub fn checkpoint_now(self: &Arc<Self>, last: bool) -> Result<Vec<Target>> {
        self.settle()?;
        let schedule = &self.checkpoints;
        // A random start keeps frames of earlier runs, and records that imitate frames, from counting.
        let generation = if self.has_begun() { self.journal.rotate() } else { self.host.random() };
        schedule.journaled.store(0, Relaxed);
        schedule.written.store(0, Relaxed);
        schedule.forced.store(false, Relaxed);
        self.room_made.notify_waiters();
        let session = Session {
            generation,
            boot_id: self.host.boot_id(),
            clean: last,
            unreported_loss: schedule.unreported_loss.load(SeqCst),
        };
        let logs = self.take(List::Changed);
        let saved = self.save(&logs, session).inspect_err(|_| {
            logs.iter().for_each(|log| log.state.lock().list(log, List::Changed));
        })?;
        if self.has_begun() {
            self.journal.release_previous();
        } else {
            self.journal.begin(generation);
            schedule.begun.store(true, SeqCst);
            schedule.first_done.notify_one();
        }
        if let Err(fault) = self.catalog.lock().rewrite_if_due(self.host.disk()) {
            self.report(&fault);
        }
        if self.list(List::Resident).is_empty() {
            self.open_files.close_unused_since(u64::MAX);
        }
        self.room_made.notify_waiters();
        Ok(saved)
    }

    fn save(&self, logs: &[Arc<Log>], session: Session) -> Result<Vec<Target>> {
        let (mut saved, mut records) = (Vec::new(), Vec::new());
        for log in logs {
            let flushed = log.files().and_then(|files| files.flush_for_catalog());
            let Some(summary) = unless_deleted(flushed)? else { continue };
            let id = log.state.lock().id;
            records.push(Record::log(id, &log.name, &summary));
            saved.push((log.clone(), summary.journal_id, summary.end));
        }
        sync_files(self, logs)?;
        let create =
            || allow(JournalFiles::create(self.host.disk(), &self.path), Fault::is_disk_full);
        let has_new_journal = !self.has_begun() && create()?.is_some();
        let mut catalog = self.catalog.lock();
        // Its removal may be in the catalog already.
        let mut deleted = saved.iter().map(|(log, ..)| log.state.lock().status == Status::Deleted);
        records.retain(|_| deleted.next() == Some(false));
        records.push(Record::Session(session));
        records.extend(has_new_journal.then_some(Record::JournalCreated));
        self.append_to(&mut catalog, &records)?;
        Ok(saved)
    }
}

/// Makes durable what has been flushed of `logs`.
pub fn sync_files(volume: &Volume, logs: &[Arc<Log>]) -> Result<()> {
    let unsynced = |log: &Arc<Log>| log.state.lock().sync_mark().map(|mark| (log.clone(), mark));
    let marks: Vec<_> = logs.iter().filter_map(unsynced).collect();
    if marks.len() > MAX_SEPARATE_SYNCS {
        match volume.host.disk().sync_all(&volume.path) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            synced => {
                volume.fail_on_sync_fault(synced.syncing(&volume.path))?;
                marks.into_iter().for_each(|(log, mark)| log.state.lock().note_synced(mark));
                return Ok(());
            }
        }
    }
    for (log, _) in marks {
        unless_deleted(log.files().and_then(|files| files.sync()))?;
    }
    Ok(())
}
