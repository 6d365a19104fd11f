//! Group commit. One task writes a group when someone waits for just that, and publishes `written`.
//! Another syncs when someone waits or `log.sync.interval.ms` is up, and publishes `synced`. If all
//! of a group waits for the sync, that task writes it too, in the same trip to a disk thread. A
//! third syncs the segments that nobody waits for, which may take long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::checkpoint::sync_files;
use super::{List, Volume};
use crate::log::Wait;
use crate::log::fault::Result;
use crate::log::partition_log::{Log, State, Status};

#[derive(Default)]
pub struct Committers {
    writer: Notify,
    syncer: Notify,
    sync_now: AtomicBool,
    /// Their journal entries are synced, and their segments are due.
    unawaited: Mutex<Vec<Target>>,
    unawaited_due: Notify,
    /// Everything written before this has been synced by a checkpoint.
    synced_before: Mutex<Option<Instant>>,
}

/// A log, its journal id, and how far a sync makes it durable.
pub type Target = (Arc<Log>, u64, i64);

/// What one sync covers.
#[derive(Default)]
struct Round {
    targets: Vec<Target>,
    /// Those with batches that are not in the journal.
    with_files: Vec<Arc<Log>>,
    /// Of these it covers only the journal entries.
    unawaited: Vec<Target>,
    left_some: bool,
}

impl Committers {
    pub fn wake_for(&self, wait: Wait) {
        match wait {
            Wait::Synced => self.sync_now(),
            Wait::Written => self.writer.notify_one(),
        }
    }

    pub fn wake_syncer(&self) {
        self.syncer.notify_one();
    }

    fn sync_now(&self) {
        if !self.sync_now.swap(true, SeqCst) {
            self.wake_syncer();
        }
    }

    pub fn clear(&self) {
        let _unawaited = std::mem::take(&mut *self.unawaited.lock());
    }

    pub fn note_synced_before(&self, time: Instant) {
        *self.synced_before.lock() = Some(time);
    }
}

impl Volume {
    pub fn sync_now(&self) {
        self.commit.sync_now();
    }

    pub fn sync_interval_ms(&self) -> i64 {
        self.config.get().log_sync_interval_ms
    }

    pub(super) async fn write_groups(self: Arc<Self>) {
        self.await_first_checkpoint().await;
        loop {
            self.commit.writer.notified().await;
            // Let every connection that is ready add its appends first.
            tokio::task::yield_now().await;
            let members = loop {
                let volume = self.clone();
                match self.host.blocking(move || volume.write_group()).await {
                    Ok(members) => break members,
                    Err(_) => self.await_retry().await,
                }
            };
            for member in members {
                member.log.state.lock().streaming = member.streams();
                member.log.publish(member.journal_id, member.end, 0);
            }
            self.note_group_written();
        }
    }

    fn note_group_written(&self) {
        if self.memory.unflushed() > self.flush_threshold() {
            self.flush_wanted.notify_one();
        }
        self.room_made.notify_waiters();
    }

    pub(super) async fn sync_groups(self: Arc<Self>) {
        // When the oldest write that is not synced yet was made, or earlier.
        let mut oldest: Option<Instant> = None;
        loop {
            let is_wanted = self.commit.sync_now.swap(false, SeqCst);
            if self.list(List::Unsynced).is_empty() {
                oldest = None;
                if !is_wanted || self.groups.wait() != Some(Wait::Synced) {
                    self.commit.syncer.notified().await;
                    continue;
                }
            }
            let now = Instant::now();
            let checkpointed = *self.commit.synced_before.lock();
            let since = *oldest.insert(oldest.and(oldest.max(checkpointed)).unwrap_or(now));
            let due = since + Duration::from_millis(self.sync_interval_ms().min(1 << 40) as u64);
            let everything = now >= due;
            if !is_wanted && !everything {
                let _ = timeout_at(due, self.commit.syncer.notified()).await;
            } else if self.sync_round(everything).await {
                oldest = Some(now);
            }
        }
    }

    /// Says whether it saw to all that had been written.
    async fn sync_round(self: &Arc<Self>, everything: bool) -> bool {
        // Let every task that is ready add its appends first.
        tokio::task::yield_now().await;
        let mut round = Round::default();
        loop {
            let volume = self.clone();
            let synced;
            (synced, round) =
                self.host.blocking(move || (volume.sync(&mut round, everything), round)).await;
            self.note_group_written();
            match synced {
                Ok(()) => break,
                Err(_) => self.await_retry().await,
            }
        }
        publish_synced(round.targets);
        if !round.unawaited.is_empty() {
            self.commit.unawaited.lock().append(&mut round.unawaited);
            self.commit.unawaited_due.notify_one();
        }
        !round.left_some
    }

    pub(super) async fn sync_unawaited(self: Arc<Self>) {
        loop {
            self.commit.unawaited_due.notified().await;
            let targets = std::mem::take(&mut *self.commit.unawaited.lock());
            loop {
                let logs: Vec<_> = targets.iter().map(|target| target.0.clone()).collect();
                match self.run(move |volume| sync_files(volume, &logs)).await {
                    Ok(()) => break,
                    Err(_) => self.await_retry().await,
                }
            }
            publish_synced(targets);
        }
    }

    /// Blocks. Adds to `round` all that is worth syncing by now, and syncs it.
    fn sync(self: &Arc<Self>, round: &mut Round, everything: bool) -> Result<()> {
        self.check_online()?;
        // Nobody needs to hear that these are written before they are synced too.
        for member in self.write_group_to_sync() {
            let mut state = member.log.state.lock();
            state.streaming = false;
            if state.summary.journal_id == member.journal_id {
                round.add(&member.log, &state, member.end);
            }
        }
        self.drain(List::Unsynced, |log, state| {
            if state.synced >= state.written || state.status == Status::Deleted {
                return;
            }
            // Those who wait should not wait for the segments of those who do not.
            if !state.needs_files_synced() || state.sync_wanted > state.synced {
                round.add(log, state, state.written);
            } else if everything {
                round.unawaited.push((log.clone(), state.summary.journal_id, state.written));
            } else {
                round.left_some = true;
                state.list(log, List::Unsynced);
            }
        });
        if round.targets.is_empty() && round.unawaited.is_empty() {
            return Ok(());
        }
        let synced = self.journal.sync(self.host.disk());
        synced.and_then(|()| sync_files(self, &round.with_files)).inspect_err(|f| self.report(f))
    }
}

pub fn publish_synced(targets: Vec<Target>) {
    for (log, journal_id, end) in targets {
        log.publish(journal_id, end, end);
    }
}

impl Round {
    fn add(&mut self, log: &Arc<Log>, state: &State, end: i64) {
        self.with_files.extend(state.needs_files_synced().then(|| log.clone()));
        self.targets.push((log.clone(), state.summary.journal_id, end));
    }
}

impl State {
    fn needs_files_synced(&self) -> bool {
        self.direct_end > self.files_synced
    }
}
