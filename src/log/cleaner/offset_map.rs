//! The latest offset of each key, in a fixed amount of memory.

use std::hash::{DefaultHasher, Hasher};

/// Keys are known by a salted 128-bit hash, which no client can make collide.
pub struct OffsetMap {
    /// The two halves of a hash, and the offset plus one. All zero if free, so that memory which
    /// is never used is never touched.
    slots: Vec<[u64; 3]>,
    room: usize,
    salt: u64,
}

impl OffsetMap {
    pub fn new(max_keys: u64, max_bytes: u64, salt: u64) -> Self {
        let affordable = max_bytes / size_of::<[u64; 3]>() as u64;
        let slots = max_keys.saturating_add(1).saturating_mul(2).min(affordable).max(2) as usize;
        Self { slots: vec![[0; 3]; slots], room: slots * 3 / 4, salt }
    }

    /// Says whether there was room.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let (at, [high, low]) = self.find(key);
        if self.slots[at][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[at] = [high, low, offset as u64 + 1];
        true
    }

    pub fn get(&self, key: &[u8]) -> Option<i64> {
        self.slots[self.find(key).0][2].checked_sub(1).map(|offset| offset as i64)
    }

    /// The key's slot, or else the free one where it belongs. And its hash.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.salt);
        hasher.write(key);
        let high = hasher.finish();
        hasher.write_usize(key.len());
        let hash = [high, hasher.finish()];
        let mut at = (high % self.slots.len() as u64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != hash {
            at = (at + 1) % self.slots.len();
        }
        (at, hash)
    }
}
