//! The bounded, reused buffer that every codec decompresses into.

use std::cell::Cell;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

const MIN_CAPACITY: usize = 64 << 10;
/// A larger buffer is freed after use, so that one huge batch does not pin its memory.
const MAX_KEPT_CAPACITY: usize = 8 << 20;

/// Held with a larger buffer, since the memory budget sets room aside for one. A holder only
/// computes, so the wait ends.
static LARGE_TURN: ReentrantMutex<()> = ReentrantMutex::new(());

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub enum Fault {
    Malformed,
    TooLarge,
}

pub struct Output {
    /// Initialised throughout, so that reuse costs no zeroing.
    buffer: Vec<u8>,
    len: usize,
    limit: usize,
    turn: Option<ReentrantMutexGuard<'static, ()>>,
}

impl Output {
    pub fn new(limit: usize) -> Self {
        Self { buffer: SPARE.take(), len: 0, limit, turn: None }
    }

    pub fn filled(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The unfilled part, grown to at least `wanted` bytes.
    pub fn room(&mut self, wanted: usize) -> Result<&mut [u8], Fault> {
        // The byte past the limit lets a streaming codec reach its trailer at exactly the limit.
        let (needed, most) = (self.len.saturating_add(wanted), self.limit + 1);
        if needed > most {
            return Err(Fault::TooLarge);
        }
        if needed > self.buffer.len() {
            let capacity = (self.buffer.len() * 2).max(MIN_CAPACITY).clamp(needed, most);
            if capacity > MAX_KEPT_CAPACITY {
                self.turn.get_or_insert_with(|| LARGE_TURN.lock());
            }
            // `resize` alone would double it, even for the one byte past the limit.
            self.buffer.reserve_exact(capacity - self.buffer.len());
            self.buffer.resize(capacity, 0);
        }
        Ok(&mut self.buffer[self.len..])
    }

    /// Counts `written` bytes of the room as filled.
    pub fn advance(&mut self, written: usize) -> Result<(), Fault> {
        self.len += written;
        if self.len > self.limit { Err(Fault::TooLarge) } else { Ok(()) }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.buffer.len() <= MAX_KEPT_CAPACITY {
            SPARE.set(std::mem::take(&mut self.buffer));
        }
    }
}
