//! How a replica tells exactly the fetches that wait on it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A session's side: the slots whose replicas have changed.
#[derive(Default)]
pub(super) struct Watch {
    pub changes: Mutex<Vec<Change>>,
    pub wake: Notify,
}

pub(super) struct Change {
    pub slot: usize,
    pub still_watched: bool,
}

/// One session's interest in one replica. It ends when it wakes the session.
pub struct Watcher {
    watch: Weak<Watch>,
    slot: usize,
    /// A follower reads up to the log's end, anyone else up to the high watermark.
    pub(super) reads_to_end: bool,
}

impl Watcher {
    pub(super) fn new(watch: &Arc<Watch>, slot: usize) -> Self {
        Self { watch: Arc::downgrade(watch), slot, reads_to_end: false }
    }

    /// Returns whether it goes on watching.
    fn tell(&self, wake: bool) -> bool {
        let Some(watch) = self.watch.upgrade() else { return false };
        watch.changes.lock().push(Change { slot: self.slot, still_watched: !wake });
        if wake {
            watch.wake.notify_one();
        }
        !wake
    }
}

/// A replica's side.
#[derive(Default)]
pub struct Watchers {
    all: Vec<Watcher>,
    /// Spares each append a look at the consumers. It may be set when none is left.
    has_followers: bool,
}

impl Watchers {
    pub(super) fn add(&mut self, watcher: Watcher) {
        // An idle replica wakes nobody, so it clears out ended fetches before it grows.
        if self.all.len() == self.all.capacity() {
            self.all.retain(|old| {
                let replaced = old.watch.ptr_eq(&watcher.watch) && old.slot == watcher.slot;
                old.watch.strong_count() > 0 && !replaced
            });
            self.all.reserve_exact(self.all.len() + 1);
        }
        self.has_followers |= watcher.reads_to_end;
        self.all.push(watcher);
    }

    pub fn log_grew(&mut self) {
        if std::mem::take(&mut self.has_followers) {
            self.all.retain(|watcher| !watcher.reads_to_end || watcher.tell(true));
        }
    }

    /// Unless `wake_followers`, they learn of it with their next response.
    pub fn high_watermark_moved(&mut self, wake_followers: bool) {
        self.all.retain(|watcher| watcher.tell(wake_followers || !watcher.reads_to_end));
    }

    pub fn wake_all(&mut self) {
        self.all.retain(|watcher| watcher.tell(true));
    }
}
