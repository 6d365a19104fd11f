//! The partitions that one reader fetches, and what it was last told of each (KIP-227).

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::watch::{Watch, Watcher};
use super::{Fetched, Position, View};
use crate::memory::{Budget, Charge, Use};

/// An entry, its places in the maps, and its watcher.
const ENTRY_BYTES: usize = size_of::<Option<Entry>>() + 2 * size_of::<(TopicKey, i32, usize)>();

/// A topic as the request named it: by id from version 13 on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(StrBytes),
    Id(Uuid),
}

impl TopicKey {
    fn name_len(&self) -> usize {
        match self {
            Self::Name(name) => name.len(),
            Self::Id(_) => 0,
        }
    }
}

#[derive(Default)]
pub struct Session {
    /// Watchers name an entry by its slot here.
    entries: Vec<Option<Entry>>,
    free: Vec<usize>,
    slots: HashMap<(TopicKey, i32), usize>,
    /// Stays so until a response has gone out, so a fetch that is dropped loses nothing.
    dirty: HashSet<usize>,
    next_place: u64,
    watch: Arc<Watch>,
    /// Of every entry, though some share theirs. A name that no topic has may be 32 KiB long.
    name_bytes: usize,
    charge: Option<Charge>,
}

pub(super) struct Entry {
    pub topic: TopicKey,
    pub index: i32,
    pub position: Position,
    /// Partitions are read in this order, and those that were served go to the back.
    pub place: u64,
    pub watched: bool,
    pub sent: Option<View>,
}

impl Session {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The memory that it holds beyond its charge.
    pub(super) fn uncharged_bytes(&self) -> usize {
        self.bytes().saturating_sub(self.charge.as_ref().map_or(0, Charge::bytes))
    }

    /// Charges what it has grown by, if there is room.
    pub(super) fn charge(&mut self, budget: &Arc<Budget>) -> bool {
        let bytes = self.bytes();
        Charge::cover(&mut self.charge, budget, bytes, Use::Dispensable)
    }

    fn bytes(&self) -> usize {
        self.entries.capacity() * ENTRY_BYTES + self.name_bytes
    }

    pub fn update(&mut self, topic: &TopicKey, index: i32, position: Position) {
        let slot = *self.slots.entry((topic.clone(), index)).or_insert_with(|| {
            self.name_bytes += topic.name_len();
            self.free.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            })
        });
        self.dirty.insert(slot);
        self.next_place += 1;
        let (topic, place) = (topic.clone(), self.next_place);
        let new = Entry { topic, index, position, place, watched: false, sent: None };
        self.entries[slot].get_or_insert(new).position = position;
    }

    pub fn forget(&mut self, topic: &TopicKey, index: i32) {
        if let Some(slot) = self.slots.remove(&(topic.clone(), index)) {
            self.name_bytes -= topic.name_len();
            self.entries[slot] = None;
            self.dirty.remove(&slot);
            self.free.push(slot);
        }
    }

    /// The entry, and a watcher for its replica if it has none there.
    pub(super) fn entry(&mut self, slot: usize) -> (&mut Entry, Option<Watcher>) {
        let entry = self.entries[slot].as_mut().expect("only slots in use are dirty");
        let watcher = (!entry.watched).then(|| Watcher::new(&self.watch, slot));
        (entry, watcher)
    }

    pub(super) async fn changed(&self) {
        self.watch.wake.notified().await;
    }

    pub(super) fn dirty_slots(&mut self) -> Vec<usize> {
        self.take_changed();
        self.in_order(self.dirty.iter().copied().collect())
    }

    /// The slots whose replicas changed since the last look. They become dirty.
    pub(super) fn take_changed(&mut self) -> Vec<usize> {
        let mut slots = Vec::new();
        for change in self.watch.changes.lock().drain(..) {
            if let Some(entry) = &mut self.entries[change.slot] {
                entry.watched &= change.still_watched;
                self.dirty.insert(change.slot);
                slots.push(change.slot);
            }
        }
        self.in_order(slots)
    }

    fn in_order(&self, mut slots: Vec<usize>) -> Vec<usize> {
        slots.sort_unstable_by_key(|&slot| self.entries[slot].as_ref().map(|entry| entry.place));
        slots.dedup();
        slots
    }

    /// Keeps what the reader does not know yet, and notes that it was told.
    pub(super) fn respond(&mut self, found: impl Iterator<Item = Fetched>) -> Vec<Fetched> {
        let news = found.filter(|fetched| {
            let Some(entry) = &mut self.entries[fetched.slot] else { return false };
            if fetched.error.is_none() && !fetched.view.unfinished {
                self.dirty.remove(&fetched.slot);
            }
            let served = !fetched.read.chunks.is_empty();
            if served {
                self.next_place += 1;
                entry.place = self.next_place;
            }
            let told =
                std::mem::replace(&mut entry.sent, fetched.error.is_none().then_some(fetched.view));
            served
                || fetched.is_urgent()
                || told.is_none_or(|told| !told.has_same_offsets(&fetched.view))
        });
        news.collect()
    }
}
