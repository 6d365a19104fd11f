//! Writes tails to their segments in large runs, and bounds the memory that they take.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{List, Volume};
use crate::log::flush::{Extent, flush_all};
use crate::log::{Log, MIB};

/// The segments lag by at most this long.
const TICK: Duration = Duration::from_millis(900);
/// Past this every tail is flushed, and past twice this appends wait. For all volumes together.
const FLUSH_ALL_LEN: usize = 16 * MIB;
/// Past this, flushed runs are no longer kept for readers.
const MAX_HELD_LEN: usize = 32 * MIB;
/// Appends also wait while a group this large is not being written yet.
const MAX_GROUP_LEN: usize = 4 * MIB;

impl Volume {
    pub fn has_cache_room(&self) -> bool {
        self.memory.held() <= MAX_HELD_LEN / self.share
    }

    /// On a small disk, what waits in memory has to fit in the room that is kept free.
    pub fn flush_threshold(&self) -> usize {
        (FLUSH_ALL_LEN / self.share).min(self.space.margin() / 4)
    }

    /// Waits until the disk has caught up. A volume that refuses writes keeps nobody waiting.
    pub async fn room(&self) {
        while self.is_congested() {
            let made = self.room_made.notified();
            if self.is_congested() {
                self.flush_wanted.notify_one();
                made.await;
            }
        }
    }

    fn is_congested(&self) -> bool {
        (self.memory.unflushed() > 2 * self.flush_threshold()
            || self.groups.pending() > MAX_GROUP_LEN
            || self.checkpoint_is_overdue())
            && self.failure().is_none()
            && !self.space.is_full()
            && !self.has_ended()
    }

    pub(super) async fn write_behind(self: Arc<Self>) {
        let mut files_used = 0;
        let mut next_tick = None;
        loop {
            match next_tick {
                Some(tick) => drop(timeout_at(tick, self.flush_wanted.notified()).await),
                None => self.flush_wanted.notified().await,
            }
            let now = Instant::now();
            let is_tick = now >= *next_tick.get_or_insert(now + TICK);
            let (mut logs, mut extent) = (self.take(List::Ripe), Extent::Sealed);
            if is_tick || self.memory.unflushed() > self.flush_threshold() {
                (logs, extent) = (self.resident(is_tick), Extent::Everything);
            }
            if is_tick {
                next_tick = (!self.list(List::Resident).is_empty()).then_some(now + TICK);
            } else if logs.is_empty() {
                continue;
            }
            let idle_since = if next_tick.is_none() { u64::MAX } else { files_used };
            let flushed = self.run(move |volume| {
                flush_all(&logs, extent)?;
                if !is_tick {
                    return Ok(files_used);
                }
                volume.journal.seal();
                volume.check_space();
                Ok(volume.open_files.close_unused_since(idle_since))
            });
            match flushed.await {
                Ok(time) => files_used = time,
                Err(_) => self.await_retry().await,
            }
            self.room_made.notify_waiters();
        }
    }

    /// The logs with something to flush.
    fn resident(self: &Arc<Self>, is_tick: bool) -> Vec<Arc<Log>> {
        let mut logs = Vec::new();
        self.drain(List::Resident, |log, state| {
            if is_tick {
                state.tail.tick();
            }
            if state.tail.first_unflushed().is_some() {
                logs.push(log.clone());
            }
            if !state.tail.is_empty() {
                // Not through `State::list`, which would wake this very task.
                state.listed[List::Resident as usize] = true;
                self.list(List::Resident).push(log.clone());
            }
        });
        logs
    }
}
