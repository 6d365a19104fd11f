//! Copying from leaders: one fetcher for each broker that leads something hosted here.

mod copy;
mod fetcher;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::partition::SourceChange;
use super::{Partition, Shared};

type Key = (Uuid, i32);

#[derive(Default)]
pub(super) struct Fetchers(Mutex<BTreeMap<i32, Arc<Inbox>>>);

/// Partitions for a fetcher to start on afresh or, where `None`, to drop.
#[derive(Default)]
struct Inbox {
    changes: Mutex<BTreeMap<Key, Option<Arc<Partition>>>>,
    wake: Notify,
}

impl Fetchers {
    pub fn apply(&self, shared: &Arc<Shared>, partition: &Arc<Partition>, change: SourceChange) {
        let mut fetchers = self.0.lock();
        let key = (partition.topic_id, partition.index);
        for (leader, value) in [(change.old, None), (change.new, Some(partition))] {
            let Some(leader) = leader else { continue };
            let inbox = fetchers.entry(leader).or_insert_with(|| {
                let inbox = Arc::<Inbox>::default();
                tokio::spawn(fetcher::run(shared.clone(), leader, inbox.clone()));
                inbox
            });
            inbox.changes.lock().insert(key, value.cloned());
            inbox.wake.notify_one();
        }
    }
}
