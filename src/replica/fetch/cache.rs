//! The fetch sessions that this broker remembers. A reader that gets none makes full fetches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Session;
use crate::config::LiveConfig;
use crate::error::ErrorCode;
use crate::host::Host;
use crate::memory::Budget;

/// A session unused for this long gives way to a new one, as in Kafka.
const STALE_AFTER: Duration = Duration::from_secs(120);

pub struct FetchSessions {
    host: Host,
    config: LiveConfig,
    cache: Mutex<BTreeMap<i32, Cached>>,
}

struct Cached {
    session: Box<Session>,
    kind: SessionKind,
    next_epoch: i32,
    used_at: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionKind {
    pub follower: bool,
    pub topic_ids: bool,
}

impl FetchSessions {
    pub(in crate::replica) fn new(host: Host, config: LiveConfig) -> Self {
        Self { host, config, cache: Mutex::default() }
    }

    /// Takes a session out for an incremental fetch. If that is dropped, so is the session.
    pub fn resume(
        &self,
        id: i32,
        epoch: i32,
        kind: SessionKind,
    ) -> Result<Box<Session>, ErrorCode> {
        let mut cache = self.cache.lock();
        let cached = cache.get(&id).filter(|cached| cached.kind.follower == kind.follower);
        match cached.ok_or(ErrorCode::FetchSessionIdNotFound)? {
            cached if cached.next_epoch != epoch => Err(ErrorCode::InvalidFetchSessionEpoch),
            cached if cached.kind != kind => Err(ErrorCode::FetchSessionTopicIdError),
            _ => cache
                .remove(&id)
                .map(|cached| cached.session)
                .ok_or(ErrorCode::FetchSessionIdNotFound),
        }
    }

    pub fn close(&self, id: i32, kind: SessionKind) {
        let mut cache = self.cache.lock();
        if cache.get(&id).is_some_and(|cached| cached.kind.follower == kind.follower) {
            cache.remove(&id);
        }
    }

    /// Keeps a session that has answered `epoch`, where 0 is its first fetch. Returns its id, or 0
    /// if there is no room.
    pub fn keep(
        &self,
        mut id: i32,
        epoch: i32,
        kind: SessionKind,
        mut session: Box<Session>,
        budget: &Arc<Budget>,
    ) -> i32 {
        let slots = self.config.get().max_incremental_fetch_session_cache_slots as usize;
        let now = Instant::now();
        let mut cache = self.cache.lock();
        if session.is_empty() {
            return 0;
        }
        while cache.len() >= slots || !session.charge(budget) {
            let gives_way = |cached: &Cached| {
                now.duration_since(cached.used_at) > STALE_AFTER
                    || (kind.follower && !cached.kind.follower)
            };
            let candidates = cache.iter().filter(|(_, cached)| gives_way(cached));
            let Some((&oldest, _)) = candidates.min_by_key(|(_, cached)| cached.used_at) else {
                return 0;
            };
            cache.remove(&oldest);
        }
        if epoch == 0 {
            id = 0;
            while id == 0 || cache.contains_key(&id) {
                id = (self.host.random() >> 33) as i32;
            }
        }
        let next_epoch = epoch.checked_add(1).unwrap_or(1);
        cache.insert(id, Cached { session, kind, next_epoch, used_at: now });
        id
    }
}
