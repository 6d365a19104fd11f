//! The buffers of large frames, which are charged to the memory budget as they grow.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::memory::{Budget, Charge, UNCHARGED_BYTES, Use};

/// Used buffers are kept up to this total, since fresh pages cost more than filling them does.
const SPARE_BYTES: usize = 16 << 20;
const GRANULE: usize = 32 << 10;
/// The first step while memory is plentiful, enough for a full batch at Kafka's default limit.
const ADVANCE_BYTES: usize = 1280 << 10;

pub struct Buffers {
    budget: Arc<Budget>,
    spare: Mutex<Vec<Vec<u8>>>,
}

/// A frame's buffer. It stays charged for as long as anything holds a slice of it.
pub struct Lease {
    pub buffer: Vec<u8>,
    /// How many bytes the buffer may hold.
    pub size: usize,
    charge: Option<Charge>,
    buffers: Arc<Buffers>,
}

impl Buffers {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, spare: Mutex::default() })
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { buffer: Vec::new(), size: 0, charge: None, buffers: self.clone() }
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
    /// Waits for room for more of a frame of `len` bytes, of which some have `arrived`. When
    /// memory is short, a client gets at most four times what it has sent. Safe to cancel.
    pub async fn grow(&mut self, len: usize, arrived: usize) {
        let budget = &self.buffers.budget;
        let more = match &self.charge {
            Some(_) => match budget.try_charge(self.size.min(len - self.size), Use::Request) {
                Some(more) => more,
                // All the rest at once, or half-read frames could all wait for each other.
                None => budget.charge(len - self.size, Use::Finishing).await,
            },
            None => match budget.try_charge(len.min(ADVANCE_BYTES), Use::Advance) {
                Some(first) => first,
                None if arrived < UNCHARGED_BYTES => return self.resize(UNCHARGED_BYTES),
                None => budget.charge(len.min(4 * arrived), Use::Request).await,
            },
        };
        self.add(more);
    }

    /// For a client that has not logged in, which may not make others wait.
    pub fn grow_if_free(&mut self, len: usize) -> io::Result<()> {
        let all = self.buffers.budget.try_charge(len, Use::Dispensable);
        all.map(|all| self.add(all)).ok_or_else(|| crate::memory::none_left("login"))
    }

    pub fn is_charged(&self) -> bool {
        self.charge.is_some()
    }

    fn add(&mut self, more: Charge) {
        let size = Charge::merge(&mut self.charge, more);
        self.resize(size);
    }

    fn resize(&mut self, size: usize) {
        match std::mem::replace(&mut self.size, size) {
            0 => self.buffer = self.buffers.buffer(size),
            _ => self.buffer.reserve_exact(size - self.buffer.len()),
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
        let mut spare = self.buffers.spare.lock();
        spare.push(std::mem::take(&mut self.buffer));
        while spare.iter().map(Vec::capacity).sum::<usize>() > SPARE_BYTES {
            spare.remove(0);
        }
    }
}
