//! One timer for all the shards of a runtime, so that an idle shard costs no task.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

#[derive(Default)]
pub struct Timers {
    /// Deadlines with their shards' partition numbers.
    queue: Mutex<BTreeSet<(Instant, i32)>>,
    earlier: Notify,
}

impl Timers {
    /// Gives a shard `deadline` in place of the one it had.
    pub fn set(&self, shard: i32, replaced: Option<Instant>, deadline: Instant) {
        let mut queue = self.queue.lock();
        if let Some(replaced) = replaced {
            queue.remove(&(replaced, shard));
        }
        queue.insert((deadline, shard));
        if queue.first() == Some(&(deadline, shard)) {
            self.earlier.notify_one();
        }
    }

    /// Waits for the next deadline and returns its shard.
    pub async fn next(&self) -> i32 {
        loop {
            let first = self.queue.lock().first().copied();
            let Some((deadline, shard)) = first else {
                self.earlier.notified().await;
                continue;
            };
            let due = tokio::time::timeout_at(deadline, self.earlier.notified()).await.is_err();
            if due && self.queue.lock().remove(&(deadline, shard)) {
                return shard;
            }
        }
    }
}
