//! Group commit. One task writes all that was appended since its last write, and publishes
//! `written`. Another syncs when someone waits or `log.sync.interval.ms` is up, and publishes `synced`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::checkpoint::sync_files;
use super::{JournalEntry, List, Volume};
use crate::log::MIB;
use crate::log::fault::Result;
use crate::log::flush::{Extent, flush_all};
use crate::log::partition_log::{Log, State, Status};

/// The most of a group's buffer that is kept for the next group.
const KEPT_BUFFER_LEN: usize = 4 * MIB;
/// A group of this size is worth its write, even if it then has to wait for a sync to end.
const WORTH_WRITING_LEN: usize = MIB / 4;

#[derive(Default)]
pub struct Queue {
    group: Mutex<Group>,
    /// The bytes of the batches in `group`.
    pending: AtomicUsize,
    arrived: Notify,
    syncer: Notify,
    sync_now: AtomicBool,
    syncing: AtomicBool,
    /// Everything written before this has been synced by a checkpoint.
    synced_before: Mutex<Option<Instant>>,
}

/// A log's place in the group being gathered.
#[derive(Debug, Clone, Copy, Default)]
pub struct Slot {
    group: u64,
    at: usize,
}

#[derive(Default)]
struct Group {
    number: u64,
    entries: Vec<u8>,
    members: Vec<Member>,
    /// Counting the batches that skip the journal.
    bytes: usize,
    /// Otherwise it goes on gathering while a sync is under way, which it could not join anyway.
    urgent: bool,
}

struct Member {
    log: Arc<Log>,
    journal_id: u64,
    end: i64,
    registered: bool,
    /// A batch up to `end` may be neither in the journal nor in its segment.
    needs_flush: bool,
}

impl Queue {
    pub fn pending(&self) -> usize {
        self.pending.load(Relaxed)
    }

    pub fn wake_syncer(&self) {
        self.syncer.notify_one();
    }

    pub fn note_synced_before(&self, time: Instant) {
        *self.synced_before.lock() = Some(time);
    }

    pub fn clear(&self) {
        let _members = std::mem::take(&mut self.group.lock().members);
    }
}

impl State {
    /// Has the next group make the log `written` up to its end. It is `urgent` if someone waits
    /// for just that, and not for the sync.
    pub fn enqueue(
        &mut self,
        log: &Arc<Log>,
        entry: Option<JournalEntry<'_>>,
        bytes: usize,
        urgent: bool,
    ) {
        if self.status == Status::Moving {
            return;
        }
        let (journal_id, end) = (self.summary.journal_id, self.summary.end);
        let needs_flush = self.direct_end > self.written;
        let queue = &self.volume.commit;
        let group = &mut *queue.group.lock();
        if let Some(entry) = entry {
            entry.put(&mut group.entries);
        }
        group.bytes += bytes;
        queue.pending.store(group.bytes, Relaxed);
        if !group.urgent && (urgent || group.bytes >= WORTH_WRITING_LEN) {
            group.urgent = true;
            queue.arrived.notify_one();
        }
        let slot = group.members.get_mut(self.slot.at).filter(|_| self.slot.group == group.number);
        if let Some(member) = slot.filter(|member| member.journal_id == journal_id) {
            (member.end, member.needs_flush) = (end, needs_flush);
            return;
        }
        self.slot = Slot { group: group.number, at: group.members.len() };
        let registered = self.registered;
        group.members.push(Member { log: log.clone(), journal_id, end, registered, needs_flush });
        if group.members.len() == 1 && !group.urgent {
            queue.arrived.notify_one();
        }
    }
}

impl Volume {
    pub fn sync_now(&self) {
        if !self.commit.sync_now.swap(true, SeqCst) {
            self.commit.wake_syncer();
        }
    }

    pub fn sync_interval_ms(&self) -> i64 {
        self.config.get().log_sync_interval_ms
    }

    pub(super) async fn write_groups(self: Arc<Self>) {
        self.await_first_checkpoint().await;
        let mut group = Group::default();
        loop {
            self.commit.arrived.notified().await;
            if self.commit.syncing.load(SeqCst) && !self.commit.group.lock().urgent {
                continue;
            }
            // Let every connection that is ready add its appends first.
            tokio::task::yield_now().await;
            {
                let mut gathered = self.commit.group.lock();
                (group.number, group.urgent) = (gathered.number + 1, false);
                std::mem::swap(&mut group, &mut gathered);
                self.commit.pending.store(0, Relaxed);
            }
            while group.bytes > 0 || group.members.iter().any(|member| member.needs_flush) {
                let volume = self.clone();
                let written;
                (written, group) =
                    self.host.blocking(move || (volume.write(&mut group), group)).await;
                match written {
                    Ok(()) => break,
                    Err(_) => self.await_retry().await,
                }
            }
            for member in group.members.drain(..) {
                member.log.publish(member.journal_id, member.end, 0);
            }
            group.entries.shrink_to(KEPT_BUFFER_LEN);
            if self.memory.unflushed() > self.flush_threshold() {
                self.flush_wanted.notify_one();
            }
            self.room_made.notify_waiters();
        }
    }

    fn write(&self, group: &mut Group) -> Result<()> {
        let mut write = || {
            self.check_online()?;
            if group.members.iter().any(|member| !member.registered) {
                self.settle()?;
            }
            let journaled = group.entries.len();
            if journaled > 0 {
                self.journal.write(self.host.disk(), &group.entries)?;
                group.entries.clear();
            }
            let direct = group.members.iter().filter(|member| member.needs_flush);
            flush_all(direct.map(|member| &member.log), Extent::Sealed)?;
            let bytes = std::mem::take(&mut group.bytes);
            self.note_written(journaled, bytes);
            self.spend(journaled + bytes);
            Ok(())
        };
        write().inspect_err(|fault| self.report(fault))
    }

    pub(super) async fn sync_groups(self: Arc<Self>) {
        // When the oldest write that is not synced yet was made, or earlier.
        let mut oldest: Option<Instant> = None;
        loop {
            if self.list(List::Unsynced).is_empty() {
                oldest = None;
                self.commit.syncer.notified().await;
                continue;
            }
            let now = Instant::now();
            let checkpointed = *self.commit.synced_before.lock();
            let since = *oldest.insert(oldest.and(oldest.max(checkpointed)).unwrap_or(now));
            let due = since + Duration::from_millis(self.sync_interval_ms().min(1 << 40) as u64);
            let everything = now >= due;
            if !self.commit.sync_now.swap(false, SeqCst) && !everything {
                let _ = timeout_at(due, self.commit.syncer.notified()).await;
            } else if self.sync_round(everything).await {
                oldest = Some(now);
            }
        }
    }

    /// Says whether it synced all that had been written.
    async fn sync_round(self: &Arc<Self>, everything: bool) -> bool {
        let (mut targets, mut with_files, mut complete) = (Vec::new(), Vec::new(), true);
        self.drain(List::Unsynced, |log, state| {
            let needs_files = state.direct_end > state.files_synced;
            if state.synced >= state.written || state.status == Status::Deleted {
                return;
            }
            // Those who wait should not wait for the segments of those who do not.
            if needs_files && !everything && state.sync_wanted <= state.synced {
                complete = false;
                return state.list(log, List::Unsynced);
            }
            with_files.extend(needs_files.then(|| log.clone()));
            targets.push((log.clone(), state.summary.journal_id, state.written));
        });
        while !targets.is_empty() {
            let logs = with_files.clone();
            let synced = self.run(move |volume| {
                volume.journal.sync(volume.host.disk())?;
                sync_files(volume, &logs)
            });
            self.commit.syncing.store(true, SeqCst);
            let synced = synced.await;
            self.commit.syncing.store(false, SeqCst);
            if !self.commit.group.lock().members.is_empty() {
                self.commit.arrived.notify_one();
            }
            match synced {
                Ok(()) => break,
                Err(_) => self.await_retry().await,
            }
        }
        for (log, journal_id, end) in targets {
            log.publish(journal_id, end, end);
        }
        complete
    }
}
