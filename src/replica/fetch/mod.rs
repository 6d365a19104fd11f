//! Serving fetches, to consumers and to followers.
//!
//! A fetch looks only at its session's dirty partitions. One that has nothing more to give is
//! watched instead, and turns dirty when its replica changes. A fetch without a session gets one
//! that lasts as long as the request.

mod cache;
mod session;
mod view;
mod watch;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

pub use self::cache::{FetchSessions, SessionKind};
pub use self::session::{Session, TopicKey};
pub use self::view::View;
pub(super) use self::watch::Watchers;
use super::{Partition, Replicas};
use crate::error::{ApiError, ErrorCode};
use crate::host::Chunk;
use crate::log::{Read, ReadRequest, SENDFILE_LEN};
use crate::memory::{self, Charge, UNCHARGED_BYTES, Use};

/// Klamm's own tagged field in a follower's fetch response: the offset that every replica has
/// reached. Compaction keeps tombstones and markers from there on, on followers too.
pub const REPLICATED_EVERYWHERE_TAG: i32 = 20_000;

/// How long a fetch that has some data but less than `min_bytes` lets appends gather, so that it
/// does not read the same growing range after each one.
const GATHER: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Consumer(Isolation),
    Follower {
        id: i32,
        broker_epoch: i64,
    },
    /// Replica id -2, which tools use to read any replica.
    Debugger,
}

impl Reader {
    /// From a request's fields.
    pub fn new(replica_id: i32, broker_epoch: i64, isolation_level: i8) -> Self {
        match replica_id {
            0.. => Self::Follower { id: replica_id, broker_epoch },
            -2 => Self::Debugger,
            _ if isolation_level == 1 => Self::Consumer(Isolation::ReadCommitted),
            _ => Self::Consumer(Isolation::ReadUncommitted),
        }
    }
}

pub struct FetchParams<'a> {
    pub reader: Reader,
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub memory: &'a Arc<memory::Budget>,
    /// A consumer's rack, possibly empty. `None` if it is too old to read from followers (KIP-392).
    pub rack: Option<&'a str>,
}

/// Where a reader stands in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    pub current_leader_epoch: i32,
    pub last_fetched_epoch: i32,
    pub log_start_offset: i64,
    pub max_bytes: usize,
}

pub struct Fetched {
    pub topic: TopicKey,
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub view: View,
    pub read: Read,
    slot: usize,
}

impl Fetched {
    pub fn len(&self) -> usize {
        self.read.chunks.iter().map(Chunk::len).sum()
    }

    fn memory_bytes(&self) -> usize {
        let records: usize = self.read.chunks.iter().map(Chunk::memory_len).sum();
        records + size_of_val(&self.read.aborted[..])
    }

    fn is_urgent(&self) -> bool {
        self.error.is_some()
            || self.view.diverging_epoch.is_some()
            || self.view.preferred_replica.is_some()
    }

    fn fill(&mut self, result: Result<Read, ApiError>, budget: &mut Budget) {
        match result {
            Ok(read) => self.read = read,
            Err(error) => self.error = Some(error.code),
        }
        budget.add(self);
    }
}

/// What was found so far, by each partition's place in the session.
type Found = BTreeMap<u64, Fetched>;

#[derive(Clone, Copy)]
struct Budget {
    max: usize,
    used: usize,
    in_memory: usize,
}

impl Budget {
    fn add(&mut self, fetched: &Fetched) {
        self.used += fetched.len();
        self.in_memory += fetched.memory_bytes();
    }

    fn remove(&mut self, fetched: &Fetched) {
        self.used -= fetched.len();
        self.in_memory -= fetched.memory_bytes();
    }

    /// Only the first partition with data may exceed the limits, by one batch (KIP-74).
    fn limit(self, request: ReadRequest) -> ReadRequest {
        let max_bytes = request.max_bytes.min(self.max.saturating_sub(self.used));
        ReadRequest { max_bytes, at_least_one: self.used == 0, ..request }
    }
}

/// The memory that a fetch holds while it waits.
fn parked_bytes(session: &Session, found: &Found, budget: Budget) -> usize {
    session.uncharged_bytes() + found.len() * 2 * size_of::<Fetched>() + budget.in_memory
}

impl Replicas {
    /// Waits until there is enough to send or `hurry` resolves, and returns what the response
    /// should hold. `resolve` finds and authorizes a partition.
    pub async fn fetch(
        &self,
        session: &mut Session,
        params: &FetchParams<'_>,
        resolve: impl Fn(&TopicKey, i32) -> Result<Arc<Partition>, ErrorCode>,
        hurry: impl Future<Output = ()>,
    ) -> Vec<Fetched> {
        let deadline = Instant::now() + params.max_wait;
        let (mut timer, mut hurry) = (pin!(sleep_until(deadline)), pin!(hurry));
        let mut found = Found::new();
        let mut budget = Budget { max: params.max_bytes, used: 0, in_memory: 0 };
        let mut due = session.dirty_slots();
        let mut last_pass = params.max_wait.is_zero();
        let mut charge = None;
        loop {
            let urgent = self.read(session, &due, params, &resolve, &mut found, &mut budget).await;
            if urgent || last_pass || budget.used >= params.min_bytes {
                break;
            }
            // Without memory to wait in, it is answered now. A follower would only ask again.
            let held = parked_bytes(session, &found, budget).saturating_sub(UNCHARGED_BYTES);
            if !Charge::cover(&mut charge, params.memory, held, Use::Parked)
                && !matches!(params.reader, Reader::Follower { .. })
            {
                break;
            }
            let changed = async {
                if budget.used > 0 {
                    sleep(GATHER).await;
                }
                session.changed().await;
            };
            last_pass = tokio::select! {
                biased;
                () = &mut hurry => true,
                () = changed => Instant::now() >= deadline,
                () = &mut timer => true,
            };
            if let Reader::Follower { .. } = params.reader {
                // Each reply costs the follower a sync, so let the appends that are ready join it.
                tokio::task::yield_now().await;
            }
            due = session.take_changed();
        }
        if let Reader::Follower { .. } = params.reader {
            let throttled =
                found.values().filter(|fetched| fetched.view.throttled).map(Fetched::len).sum();
            if throttled > 0 {
                let rate = self.shared.config.get().leader_replication_throttled_rate;
                self.shared.leader_throttle.record(throttled, rate, Instant::now());
            }
        }
        session.respond(found.into_values())
    }

    /// Reads the partitions in `due`. Returns whether something must be told at once.
    async fn read(
        &self,
        session: &mut Session,
        due: &[usize],
        params: &FetchParams<'_>,
        resolve: &impl Fn(&TopicKey, i32) -> Result<Arc<Partition>, ErrorCode>,
        found: &mut Found,
        budget: &mut Budget,
    ) -> bool {
        let mut urgent = false;
        // Once one partition needs the disk, later ones queue behind it, to share the budget in order.
        let mut from_disk = Vec::new();
        for &slot in due {
            let (entry, watcher) = session.entry(slot);
            if let Some(earlier) = found.remove(&entry.place) {
                budget.remove(&earlier);
            }
            let mut fetched = Fetched {
                topic: entry.topic.clone(),
                index: entry.index,
                error: None,
                view: View::UNKNOWN,
                read: Read::default(),
                slot,
            };
            let viewed = resolve(&entry.topic, entry.index).and_then(|partition| {
                let request =
                    partition.view(params, &entry.position, watcher, &mut fetched.view)?;
                Ok(request.map(|request| (partition.log.clone(), request)))
            });
            entry.watched = viewed.is_ok();
            urgent |= fetched.view.is_news_to_follower(params.reader, entry.sent.as_ref());
            match viewed {
                Err(error) => fetched.error = Some(error),
                Ok(None) => {}
                Ok(Some((log, request))) => {
                    let cached =
                        from_disk.is_empty().then(|| log.read_cached(budget.limit(request)));
                    match cached.flatten() {
                        Some(result) => fetched.fill(result, budget),
                        None => {
                            from_disk.push((entry.place, fetched, log, request));
                            continue;
                        }
                    }
                }
            }
            urgent |= fetched.is_urgent();
            found.insert(entry.place, fetched);
        }
        if from_disk.is_empty() {
            return urgent;
        }
        let mut left = *budget;
        // Short ranges are read into memory. Without room for all, the next fetch gets the rest.
        let most = left.max.min(from_disk.len() * SENDFILE_LEN).saturating_sub(UNCHARGED_BYTES);
        let mut charge = None;
        let mut with_records = match Charge::cover(&mut charge, params.memory, most, Use::Request) {
            true => usize::MAX,
            false => UNCHARGED_BYTES / SENDFILE_LEN,
        };
        let reading = self.shared.host.blocking(move || {
            let read = from_disk.into_iter().map(|(place, mut fetched, log, request)| {
                if left.used < left.max.max(1) && with_records > 0 {
                    fetched.fill(log.read(left.limit(request)), &mut left);
                    with_records -= usize::from(fetched.len() > 0);
                }
                (place, fetched)
            });
            read.collect::<Vec<_>>()
        });
        for (place, fetched) in reading.await {
            budget.add(&fetched);
            urgent |= fetched.is_urgent();
            found.insert(place, fetched);
        }
        urgent
    }
}
