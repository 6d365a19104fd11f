//! The one budget for the memory that clients can make a node hold.
//!
//! Every use counts against the same total, and each may fill it only to its own level, so that
//! none can starve another. Small requests and replies are not charged: heartbeats and commits
//! flow however full it is.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

use crate::config::Config;
use crate::host::{Host, return_freed_memory};

const DEFAULT_BYTES: usize = 512 << 20;
/// The part that is set aside for the one large batch that may be decompressed at a time.
pub const DECOMPRESSION_BYTES: usize = 128 << 20;
/// What a request or a reply may hold before it is worth a charge.
pub const UNCHARGED_BYTES: usize = 64 << 10;
/// How long a client may hold memory that others wait for.
pub const HOLD_LIMIT: Duration = Duration::from_secs(5);
/// The same while it is the node that keeps the client waiting. Longer, so that those ahead give
/// way first, but not endless, since requests that wait hold memory too.
pub const WAIT_LIMIT: Duration = Duration::from_secs(15);
const TRIM_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Room for bytes that have not arrived yet, given only while there is plenty.
    Advance,
    /// New work, which can wait.
    Request,
    /// Work that holds memory already and needs more to end. It may go beyond new work's level.
    Finishing,
    /// Held for as long as a client likes, so it gets a small share, and never waits for it.
    Parked,
    /// Like `Parked`, and leaves it some room: fetch sessions, and large logins.
    Dispensable,
}

pub struct Budget {
    /// All but [`DECOMPRESSION_BYTES`].
    shared: usize,
    used: AtomicUsize,
    /// The part of `used` that is parked or dispensable.
    lasting: AtomicUsize,
    /// For `Request` and for `Finishing`, which must not wait behind what it has to make room for.
    queues: [Queue; 2],
    released: Notify,
    /// Something was released while a third of the budget was in use.
    receded: Notify,
}

#[derive(Default)]
struct Queue {
    len: AtomicUsize,
    /// Fair, so that small charges cannot overtake a large one for ever.
    head: Mutex<()>,
}

/// Bytes of the budget, which return to it on drop.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
    lasting: bool,
}

impl Budget {
    pub fn new(config: &Config) -> Arc<Self> {
        let total = usize::try_from(config.queued_max_request_bytes).unwrap_or(DEFAULT_BYTES);
        // The largest request has to fit under its level.
        let least = (config.socket_request_max_bytes as usize).div_ceil(2) * 3;
        if total < DECOMPRESSION_BYTES + least && config.queued_max_request_bytes >= 0 {
            tracing::warn!(
                "Raising queued.max.request.bytes to {}, the least that holds a request of \
                 socket.request.max.bytes",
                DECOMPRESSION_BYTES + least
            );
        }
        Self::sharing(total.saturating_sub(DECOMPRESSION_BYTES).max(least))
    }

    fn sharing(shared: usize) -> Arc<Self> {
        let (used, lasting, queues, released, receded) = Default::default();
        Arc::new(Self { shared, used, lasting, queues, released, receded })
    }

    /// Has the allocator give back what a crowd of clients has left, which would otherwise add to
    /// what the next one takes.
    pub async fn trim_after_crowds(self: Arc<Self>, host: Host) {
        loop {
            self.receded.notified().await;
            sleep(TRIM_PAUSE).await;
            host.blocking(return_freed_memory).await;
        }
    }

    /// `None` if there is no room now.
    pub fn try_charge(self: &Arc<Self>, bytes: usize, purpose: Use) -> Option<Charge> {
        let is_new = matches!(purpose, Use::Advance | Use::Request);
        if is_new && self.is_exhausted() { None } else { self.take(bytes, purpose) }
    }

    /// Waits for room. Safe to cancel.
    pub async fn charge(self: &Arc<Self>, bytes: usize, purpose: Use) -> Charge {
        struct Place<'a>(&'a AtomicUsize);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        if let Some(charge) = self.try_charge(bytes, purpose) {
            return charge;
        }
        let queue = &self.queues[usize::from(purpose == Use::Finishing)];
        queue.len.fetch_add(1, SeqCst);
        let _place = Place(&queue.len);
        let _head = queue.head.lock().await;
        loop {
            let released = self.released.notified();
            if let Some(charge) = self.take(bytes, purpose) {
                return charge;
            }
            released.await;
        }
    }

    /// What is sure to be free for [`Use::Finishing`] once other such work has ended.
    pub fn finishing_bytes(&self) -> usize {
        self.shared / 3
    }

    /// Whether a request is waiting for room.
    pub fn is_exhausted(&self) -> bool {
        self.queues.iter().any(|queue| queue.len.load(SeqCst) > 0)
    }

    /// Resolves once `charge` has been held for [`HOLD_LIMIT`] and others wait.
    pub async fn recalls(charge: Option<&Charge>) {
        let Some(Charge { budget, .. }) = charge else { return pending().await };
        loop {
            Box::pin(sleep(HOLD_LIMIT)).await;
            if budget.is_exhausted() {
                return;
            }
        }
    }

    fn take(self: &Arc<Self>, bytes: usize, purpose: Use) -> Option<Charge> {
        let add = |counter: &AtomicUsize, level: usize| {
            let within = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= level);
            counter.fetch_update(SeqCst, SeqCst, within).is_ok()
        };
        let third = self.shared / 3;
        let (level, lasting_level) = match purpose {
            Use::Advance => (third, None),
            Use::Request => (2 * third, None),
            Use::Finishing => (self.shared, None),
            Use::Parked => (self.shared, Some(third)),
            Use::Dispensable => (self.shared, Some(third / 4 * 3)),
        };
        if lasting_level.is_some_and(|level| !add(&self.lasting, level)) {
            return None;
        }
        let lasting = lasting_level.is_some();
        if add(&self.used, level) {
            return Some(Charge { budget: self.clone(), bytes, lasting });
        }
        if lasting {
            self.lasting.fetch_sub(bytes, SeqCst);
        }
        None
    }
}

/// Why a connection is closed when there is no room for `what`.
pub fn none_left(what: &str) -> io::Error {
    io::Error::other(format!("there is no memory left for its {what} (queued.max.request.bytes)"))
}

/// Why a connection is closed when `what` has to give way.
pub fn recalled(what: &str) -> io::Error {
    io::Error::other(format!("its {what} holds memory that other clients wait for"))
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `more` to what is `held`, and returns the sum.
    pub fn merge(held: &mut Option<Self>, mut more: Self) -> usize {
        if let Some(mut earlier) = held.take() {
            debug_assert_eq!(earlier.lasting, more.lasting);
            more.bytes += std::mem::take(&mut earlier.bytes);
        }
        held.insert(more).bytes
    }

    /// Makes what is `held` at least `bytes`, if there is room.
    pub fn cover(
        held: &mut Option<Self>,
        budget: &Arc<Budget>,
        bytes: usize,
        purpose: Use,
    ) -> bool {
        match bytes.saturating_sub(held.as_ref().map_or(0, Self::bytes)) {
            0 => true,
            more => budget.try_charge(more, purpose).map(|more| Self::merge(held, more)).is_some(),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.lasting {
            self.budget.lasting.fetch_sub(self.bytes, SeqCst);
        }
        if self.budget.used.fetch_sub(self.bytes, SeqCst) > self.budget.shared / 3 {
            self.budget.receded.notify_one();
        }
        if self.budget.is_exhausted() {
            self.budget.released.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    /// As many charges of one byte as there is room for.
    fn fill(budget: &Arc<Budget>, purpose: Use) -> Vec<Charge> {
        std::iter::from_fn(|| budget.try_charge(1, purpose)).collect()
    }

    #[test]
    fn all_uses_share_one_total_and_each_leaves_room_for_the_next() {
        let budget = Budget::sharing(120);
        for _ in 0..2 {
            let uses = [Use::Dispensable, Use::Parked, Use::Request, Use::Finishing];
            let held = uses.map(|purpose| fill(&budget, purpose));
            assert_eq!(held.each_ref().map(Vec::len), [30, 10, 40, 40]);
        }
        let _all = fill(&budget, Use::Finishing);
        assert!(fill(&budget, Use::Dispensable).is_empty());
    }

    #[test]
    fn a_large_request_is_not_overtaken_and_begun_work_does_not_wait_behind_it() {
        let budget = Budget::sharing(120);
        let begun = budget.try_charge(50, Use::Request);
        let mut large = pin!(budget.charge(80, Use::Request));
        assert!(large.as_mut().now_or_never().is_none() && budget.is_exhausted());
        assert!(budget.try_charge(1, Use::Request).is_none());
        let rest = budget.charge(40, Use::Finishing).now_or_never().unwrap();
        drop((begun, rest));
        assert!(large.now_or_never().is_some() && !budget.is_exhausted());
    }
}
