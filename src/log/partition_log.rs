//! One partition's log: its state in memory, and the calls that only look at that.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, ReentrantMutex, RwLock};
use uuid::Uuid;

use super::fault::{Fault, Result};
use super::producers::ProducerState;
use super::summary::{Name, Summary};
use super::tail::Tail;
use super::volume::{List, Slot, Volume};
use crate::config::TopicConfig;

pub struct Log {
    pub(super) name: Name,
    pub(super) state: Mutex<State>,
    /// Shared to use the files, and exclusive to cut, replace or remove them.
    pub(super) layout: RwLock<()>,
    /// Held while adding to the files. Rebuilding one index may need another rebuilt.
    pub(super) writing: ReentrantMutex<()>,
    /// Held while syncing, because the system tells only one of two callers of a failure.
    pub(super) syncing: Mutex<()>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Offsets {
    pub start: i64,
    pub end: i64,
    /// Everything below survives the death of the process.
    pub written: i64,
    /// Everything below survives a power loss. With syncs off it is `written`.
    pub synced: i64,
}

/// Called from the volume's tasks, with no lock held.
pub trait Observer: Send + Sync {
    /// `written` or `synced` has moved.
    fn advanced(&self);
    /// The log is offline.
    fn failed(&self);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Online,
    Truncating,
    /// At the end of a move, appends wait in the tail for the new directory.
    Moving,
    Deleted,
}

pub(super) struct State {
    /// Names the log in its volume's catalog.
    pub id: u64,
    pub volume: Arc<Volume>,
    pub config: Arc<TopicConfig>,
    /// A recovered log has the broker's defaults until then, and must lose nothing to them.
    pub configured: bool,
    /// The catalog has it, so its directory and journal entries may be written.
    pub registered: bool,
    pub status: Status,
    pub summary: Summary,
    pub tail: Tail,
    pub written: i64,
    pub synced: i64,
    pub sync_wanted: i64,
    /// The end of the last batch that skipped the journal.
    pub direct_end: i64,
    /// Batches come so fast that small ones skip the journal too.
    pub streaming: bool,
    /// The segment files are synced up to here.
    pub files_synced: i64,
    /// The newest segment that has its files.
    pub created: Option<i64>,
    /// The checksum of `leader-epoch-checkpoint` as we last wrote it.
    pub exported_epochs: u32,
    /// Producer snapshots that wait for a flush, by offset.
    pub snapshots: Vec<(i64, Vec<u8>)>,
    pub slot: Slot,
    /// Which of the volume's lists hold this log.
    pub listed: [bool; List::COUNT],
    pub replicated_everywhere: i64,
    pub lost_from: Option<i64>,
    pub observer: Option<Weak<dyn Observer>>,
}

impl Log {
    pub(super) fn new(
        id: u64,
        name: Name,
        summary: Summary,
        volume: Arc<Volume>,
        config: Arc<TopicConfig>,
    ) -> Arc<Self> {
        let end = summary.end;
        let state = State {
            id,
            volume,
            config,
            configured: false,
            registered: false,
            status: Status::Online,
            tail: Tail::default(),
            written: end,
            synced: end,
            sync_wanted: end,
            direct_end: end,
            streaming: false,
            files_synced: end,
            created: summary.linked,
            exported_epochs: 0,
            snapshots: Vec::new(),
            slot: Slot::default(),
            listed: [false; List::COUNT],
            replicated_everywhere: 0,
            lost_from: None,
            observer: None,
            summary,
        };
        let (layout, writing, syncing) = Default::default();
        Arc::new(Self { name, state: Mutex::new(state), layout, writing, syncing })
    }

    pub fn topic(&self) -> &str {
        &self.name.topic
    }

    pub fn topic_id(&self) -> Uuid {
        self.name.topic_id
    }

    pub fn partition(&self) -> i32 {
        self.name.partition
    }

    pub fn offsets(&self) -> Offsets {
        let state = self.state.lock();
        let Summary { start, end, .. } = state.summary;
        let synced = if state.volume.syncs { state.synced } else { state.written };
        Offsets { start, end, written: state.written, synced }
    }

    pub fn size(&self) -> u64 {
        self.state.lock().summary.size()
    }

    /// Why the log is offline, if it is.
    pub fn failure(&self) -> Option<String> {
        match self.state.lock().check_online() {
            Err(Fault::Offline(reason)) => Some(reason),
            _ => None,
        }
    }

    /// Whether it is offline for damage of its own, on a volume that works.
    pub fn is_damaged(&self) -> bool {
        let state = self.state.lock();
        state.summary.damage.is_some() && state.check_files().is_ok()
    }

    /// Where recovery left the log, if records that had been served from there on may be gone.
    pub fn lost_from(&self) -> Option<i64> {
        self.state.lock().lost_from
    }

    pub fn set_observer(&self, observer: Weak<dyn Observer>) {
        self.state.lock().observer = Some(observer);
    }

    pub fn set_config(&self, config: Arc<TopicConfig>) {
        let mut state = self.state.lock();
        (state.config, state.configured) = (config, true);
    }

    /// Returns the last stable offset.
    pub fn set_high_watermark(self: &Arc<Self>, offset: i64) -> i64 {
        let mut state = self.state.lock();
        let offset = offset.clamp(state.summary.start, state.summary.end);
        if offset != state.summary.high_watermark {
            state.summary.high_watermark = offset;
            state.summary.producers.replicated_to(offset);
            state.list(self, List::Changed);
        }
        state.summary.last_stable_offset()
    }

    pub fn high_watermark(&self) -> i64 {
        self.state.lock().summary.high_watermark
    }

    pub fn last_stable_offset(&self) -> i64 {
        self.state.lock().summary.last_stable_offset()
    }

    /// Compaction keeps the tombstones and markers from `offset` on, which some replica lacks.
    pub fn set_replicated_everywhere(&self, offset: i64) {
        self.state.lock().replicated_everywhere = offset;
    }

    /// An epoch without records need not be durable: a leader that restarts gets a new one.
    pub fn begin_epoch(&self, leader_epoch: i32) {
        let summary = &mut self.state.lock().summary;
        summary.epochs.assign(leader_epoch, summary.end);
    }

    #[cfg(test)]
    pub fn latest_epoch(&self) -> Option<i32> {
        self.state.lock().summary.epochs.latest()
    }

    pub fn end_offset_for_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        let summary = &self.state.lock().summary;
        summary.epochs.end_offset(epoch, summary.end)
    }

    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.state.lock().summary.epochs.at(offset)
    }

    pub fn producers(&self) -> Vec<ProducerState> {
        self.state.lock().summary.producers.describe()
    }

    pub fn has_ongoing_transaction(&self, producer_id: i64, producer_epoch: i16) -> bool {
        self.state.lock().summary.producers.is_open(producer_id, producer_epoch)
    }

    /// `None` for a producer that is unknown or has expired.
    pub fn producer_epoch(&self, producer_id: i64) -> Option<i16> {
        self.state.lock().summary.producers.epoch(producer_id)
    }

    pub(super) fn volume(&self) -> Arc<Volume> {
        self.state.lock().volume.clone()
    }

    pub(super) fn dir(&self, volume: &Volume) -> PathBuf {
        volume.path.join(self.name.to_string())
    }

    /// Raises `written` and `synced`, unless the log was truncated since `journal_id` was read.
    pub(super) fn publish(self: &Arc<Self>, journal_id: u64, written: i64, synced: i64) {
        let mut state = self.state.lock();
        if state.summary.journal_id != journal_id || state.volume.failure().is_some() {
            return;
        }
        let advanced = written > state.written || synced > state.synced;
        state.written = state.written.max(written);
        state.synced = state.synced.max(synced);
        if state.volume.syncs && state.synced < state.written {
            state.list(self, List::Unsynced);
            if state.sync_wanted > state.synced {
                state.volume.sync_now();
            }
        }
        let observer = state.observer().filter(|_| advanced);
        drop(state);
        if let Some(observer) = observer {
            observer.advanced();
        }
    }
}

impl State {
    pub fn check_online(&self) -> Result<()> {
        self.check_files()?;
        self.summary.damage.as_deref().map_or(Ok(()), |damage| Err(Fault::Offline(damage.into())))
    }

    /// A damaged log serves nobody, but what it holds in memory still goes to its files.
    pub fn check_files(&self) -> Result<()> {
        if self.status == Status::Deleted {
            return Err(Fault::Deleted);
        }
        self.volume.check_online()
    }

    pub fn observer(&self) -> Option<Arc<dyn Observer>> {
        self.observer.as_ref()?.upgrade()
    }

    /// Puts `log`, whose state this is, on one of its volume's lists.
    pub fn list(&mut self, log: &Arc<Log>, list: List) {
        if !std::mem::replace(&mut self.listed[list as usize], true) {
            let mut logs = self.volume.list(list);
            logs.push(log.clone());
            self.volume.wake(list, logs.len() == 1);
        }
    }

    /// The segment files hold everything below this.
    pub fn flushed(&self) -> i64 {
        self.tail.first_unflushed().map_or(self.summary.end, |place| place.offset)
    }

    /// How many bytes of segment number `at` are in its file.
    pub fn flushed_size(&self, at: usize) -> u64 {
        let segment = &self.summary.segments[at];
        match self.tail.first_unflushed() {
            Some(place) if place.segment == segment.base => place.position,
            Some(place) if place.segment < segment.base => 0,
            _ => segment.size,
        }
    }

    /// Notes that the files hold the whole log, synced, and no more.
    pub fn rest_at_end(&mut self) {
        let end = self.summary.end;
        (self.written, self.synced, self.sync_wanted) = (end, end, end);
        (self.direct_end, self.files_synced) = (end, end);
    }
}
