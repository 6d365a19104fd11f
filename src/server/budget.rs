//! The memory that large requests and stalled replies may hold, across all connections.
//!
//! Small requests never touch the budget, so heartbeats and commits flow however full it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Config;

const DEFAULT_BYTES: usize = 256 << 20;
/// Used buffers are kept up to this total, since fresh pages cost more than filling them does.
const SPARE_BYTES: usize = 16 << 20;
const GRANULE: usize = 32 << 10;

pub struct Budget {
    bytes: Arc<Semaphore>,
    /// For replies that stall while the budget is spent. They get a few seconds to leave.
    overdraft: Arc<Semaphore>,
    waiting: AtomicUsize,
    spare: Mutex<Vec<Vec<u8>>>,
}

/// A frame's buffer. It stays charged for as long as anything holds a slice of it.
pub struct Lease {
    pub buffer: Vec<u8>,
    charge: Option<OwnedSemaphorePermit>,
    budget: Arc<Budget>,
}

impl Budget {
    pub fn new(config: &Config) -> Arc<Self> {
        let bytes = usize::try_from(config.queued_max_request_bytes).unwrap_or(DEFAULT_BYTES);
        // The largest request has to fit.
        let bytes = bytes.clamp(config.socket_request_max_bytes as usize, Semaphore::MAX_PERMITS);
        Arc::new(Self {
            bytes: Arc::new(Semaphore::new(bytes)),
            overdraft: Arc::new(Semaphore::new(bytes / 2)),
            waiting: AtomicUsize::new(0),
            spare: Mutex::default(),
        })
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { buffer: Vec::new(), charge: None, budget: self.clone() }
    }

    /// Charges memory that is already in use. `None` if there is no room for it.
    pub fn try_charge(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.bytes.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok()
    }

    /// Like [`Self::try_charge`], for memory that did not fit and may be held only briefly.
    pub fn try_overdraw(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.overdraft.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok()
    }

    /// Whether a request is waiting for room.
    pub fn is_exhausted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    async fn charge(&self, bytes: usize) -> OwnedSemaphorePermit {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }

        if let Some(charge) = self.try_charge(bytes) {
            return charge;
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        self.bytes
            .clone()
            .acquire_many_owned(bytes as u32)
            .await
            .expect("the semaphore is never closed")
    }

    fn buffer(&self, capacity: usize) -> Vec<u8> {
        let mut spare = self.spare.lock();
        match spare.iter().rposition(|buffer| (capacity..2 * capacity).contains(&buffer.capacity()))
        {
            Some(at) => spare.remove(at),
            None => Vec::with_capacity(capacity.next_multiple_of(GRANULE)),
        }
    }
}

impl Lease {
    /// How many bytes the buffer may hold.
    pub fn size(&self) -> usize {
        self.charge.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    /// Waits for room. Safe to cancel.
    pub async fn grow(&mut self, size: usize) {
        let more = self.budget.charge(size - self.size()).await;
        match &mut self.charge {
            Some(charge) => {
                charge.merge(more);
                self.buffer.reserve_exact(size - self.buffer.len());
            }
            None => (self.charge, self.buffer) = (Some(more), self.budget.buffer(size)),
        }
    }
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !(1..=SPARE_BYTES / 4).contains(&self.buffer.capacity()) {
            return;
        }
        self.buffer.clear();
        let mut spare = self.budget.spare.lock();
        spare.push(std::mem::take(&mut self.buffer));
        while spare.iter().map(Vec::capacity).sum::<usize>() > SPARE_BYTES {
            spare.remove(0);
        }
    }
}
