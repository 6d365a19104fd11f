//! The appends that one write makes `written`: a journal frame, and a write to each segment whose
//! batches skip the journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{JournalEntry, Volume};
use crate::log::fault::Result;
use crate::log::flush::{Extent, flush_all};
use crate::log::partition_log::{Log, State, Status};
use crate::log::{KIB, MIB, Wait};

/// The most of a group's buffer that is kept for the next group.
const KEPT_BUFFER_LEN: usize = 4 * MIB;
/// A group of this size is worth its write, even if it then has to wait for a sync to end.
const WORTH_WRITING_LEN: usize = MIB / 4;
/// A log that brings this much to a group gains nothing from sharing a write with others.
const STREAM_LEN: usize = 32 * KIB;

#[derive(Default)]
pub struct Groups {
    gathering: Mutex<Group>,
    /// Held across the write, so that groups reach the journal in order. After a failed write it
    /// keeps what is still to be written.
    writing: Mutex<Group>,
    /// The bytes of the batches in `gathering`.
    pending: AtomicUsize,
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
    /// The most pressing of its appends.
    wait: Option<Wait>,
}

pub struct Member {
    pub log: Arc<Log>,
    pub journal_id: u64,
    pub end: i64,
    bytes: usize,
    registered: bool,
    /// A batch up to `end` may be neither in the journal nor in its segment.
    needs_flush: bool,
    wants_sync: bool,
}

impl Groups {
    pub fn pending(&self) -> usize {
        self.pending.load(Relaxed)
    }

    /// `None` while nothing has been gathered.
    pub fn wait(&self) -> Option<Wait> {
        self.gathering.lock().wait
    }

    pub fn clear(&self) {
        let _members =
            [&self.gathering, &self.writing].map(|group| std::mem::take(&mut *group.lock()));
    }
}

impl Member {
    /// Whether the log's next batches should go straight to its segment. They should not if they
    /// are likely to be synced, because each segment takes a sync of its own.
    pub fn streams(&self) -> bool {
        self.bytes >= STREAM_LEN && !self.wants_sync
    }
}

impl State {
    /// Has the next group make the log `written` up to its end.
    pub fn enqueue(
        &mut self,
        log: &Arc<Log>,
        entry: Option<JournalEntry<'_>>,
        bytes: usize,
        wait: Wait,
    ) {
        if self.status == Status::Moving {
            return;
        }
        let volume = &*self.volume;
        let group = &mut *volume.groups.gathering.lock();
        if let Some(entry) = entry {
            entry.put(&mut group.entries);
        }
        group.bytes += bytes;
        volume.groups.pending.store(group.bytes, Relaxed);
        let at_once = !volume.syncs || group.bytes >= WORTH_WRITING_LEN;
        let wait = if at_once { Wait::Written } else { wait };
        if group.wait < Some(wait) {
            group.wait = Some(wait);
            volume.commit.wake_for(wait);
        }

        let journal_id = self.summary.journal_id;
        let member = group.members.get(self.slot.at).filter(|_| self.slot.group == group.number);
        if member.is_none_or(|member| member.journal_id != journal_id) {
            self.slot = Slot { group: group.number, at: group.members.len() };
            group.members.push(Member {
                log: log.clone(),
                journal_id,
                end: 0,
                bytes: 0,
                registered: self.registered,
                needs_flush: false,
                wants_sync: false,
            });
        }
        let member = &mut group.members[self.slot.at];
        member.end = self.summary.end;
        member.bytes += bytes;
        member.needs_flush = self.direct_end > self.written;
        member.wants_sync = self.sync_wanted > self.written;
    }
}

impl Volume {
    /// Blocks. Writes what has been gathered, and returns the logs that are further `written`.
    pub(super) fn write_group(&self) -> Result<Vec<Member>> {
        let group = &mut *self.groups.writing.lock();
        self.write(group)?;
        self.take_over(group, &mut self.groups.gathering.lock());
        self.write(group)?;
        Ok(std::mem::take(&mut group.members))
    }

    /// Like [`Self::write_group`], on the way to a sync. It leaves to the writing task a group that
    /// someone needs before that, and any trouble, so that the sync of earlier groups goes ahead.
    pub(super) fn write_group_to_sync(&self) -> Vec<Member> {
        let free = self.groups.writing.try_lock().filter(|group| group.members.is_empty());
        let mut gathering = self.groups.gathering.lock();
        if gathering.wait != Some(Wait::Synced) {
            return Vec::new();
        }
        if let Some(mut group) = free.filter(|_| self.has_begun()) {
            self.take_over(&mut group, &mut gathering);
            drop(gathering);
            if self.write(&mut group).is_ok() {
                return std::mem::take(&mut group.members);
            }
            gathering = self.groups.gathering.lock();
        }
        gathering.wait = Some(Wait::Written);
        self.commit.wake_for(Wait::Written);
        Vec::new()
    }

    /// Moves what has been gathered to `group`, which has nothing left to write.
    fn take_over(&self, group: &mut Group, gathered: &mut Group) {
        std::mem::swap(&mut group.entries, &mut gathered.entries);
        group.members.append(&mut gathered.members);
        group.bytes = std::mem::take(&mut gathered.bytes);
        (gathered.number, gathered.wait) = (gathered.number + 1, None);
        self.groups.pending.store(0, Relaxed);
    }

    /// Safe to repeat after a failure.
    fn write(&self, group: &mut Group) -> Result<()> {
        if group.bytes == 0 && group.members.iter().all(|member| !member.needs_flush) {
            return Ok(());
        }
        let mut write = || {
            self.check_online()?;
            if group.members.iter().any(|member| !member.registered) {
                self.settle()?;
            }
            let journaled = group.entries.len();
            if journaled > 0 {
                self.journal.write(self.host.disk(), &group.entries)?;
                group.entries.clear();
                group.entries.shrink_to(KEPT_BUFFER_LEN);
            }
            for member in group.members.iter_mut().filter(|member| member.needs_flush) {
                member.log.state.lock().tail.seal();
                flush_all([&member.log], Extent::Sealed)?;
                member.needs_flush = false;
            }
            let bytes = std::mem::take(&mut group.bytes);
            self.note_written(journaled, bytes);
            self.spend(journaled + bytes);
            Ok(())
        };
        write().inspect_err(|fault| self.report(fault))
    }
}
