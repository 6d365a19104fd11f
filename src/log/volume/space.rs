//! Running out of disk. Clients are refused while a margin is still free, so that what was
//! accepted can be written, groups go on, and deletions can be recorded.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Volume;
use crate::error::{ApiError, ErrorCode};
use crate::host::Mode;
use crate::log::MIB;
use crate::log::fault::Result;
use crate::log::open_files::OpenFile;

const MAX_MARGIN: usize = 128 * MIB;
/// A file that is given up when someone else has eaten the margin.
const RESERVE: &str = "reserve";
const MAX_RESERVE_LEN: usize = MIB;

const ROOMY: u8 = 0;
/// Only the internal topics take writes.
const LOW: u8 = 1;
/// A write has failed, and none is taken until there is room.
const FULL: u8 = 2;

pub struct Space {
    total: usize,
    level: AtomicU8,
    /// How many more bytes may be written before we look again.
    allowance: AtomicI64,
    /// Whether the reserve is set aside. Held while changing the level, too.
    has_reserve: Mutex<bool>,
    /// Nothing may be appended to recovered logs before the first checkpoint.
    has_recovered_logs: AtomicBool,
}

impl Space {
    pub fn new(total_bytes: u64) -> Self {
        Self {
            // Some file systems report no size.
            total: usize::try_from(total_bytes)
                .ok()
                .filter(|total| *total > 0)
                .unwrap_or(usize::MAX),
            level: AtomicU8::new(ROOMY),
            allowance: AtomicI64::new(0),
            has_reserve: Mutex::new(false),
            has_recovered_logs: AtomicBool::new(false),
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn margin(&self) -> usize {
        MAX_MARGIN.min(self.total / 16)
    }

    fn reserve_len(&self) -> usize {
        MAX_RESERVE_LEN.min(self.total / 128)
    }

    pub fn is_roomy(&self) -> bool {
        self.level.load(Relaxed) == ROOMY
    }

    pub fn is_full(&self) -> bool {
        self.level.load(Relaxed) == FULL
    }
}

impl Volume {
    /// Whether to take an append.
    pub fn admit(&self, is_internal: impl FnOnce() -> bool) -> Result<(), ApiError> {
        if self.has_ended() {
            return Err(ApiError::new(ErrorCode::NotLeaderOrFollower, "The broker is stopping."));
        }
        let level = self.space.level.load(Relaxed);
        let recovered = !self.space.has_recovered_logs.load(Relaxed) || self.has_begun();
        if recovered && (level == ROOMY || (level == LOW && is_internal())) {
            return Ok(());
        }
        Err(ApiError::new(
            ErrorCode::KafkaStorageError,
            format!("The disk of {:?} is full.", self.path),
        ))
    }

    pub fn refuse_until_first_checkpoint(&self) {
        self.space.has_recovered_logs.store(true, Relaxed);
    }

    pub(super) fn spend(&self, bytes: usize) {
        if self.space.allowance.fetch_sub(bytes as i64, Relaxed) < bytes as i64 {
            self.measure_space(false);
        }
    }

    /// Looks at the free space, and sets the reserve aside if it is not yet.
    pub fn check_space(&self) {
        self.measure_space(true);
    }

    pub fn measure_space(&self, with_reserve: bool) {
        let Ok(found) = self.host.disk().space(&self.path) else { return };
        let space = &self.space;
        let mut has_reserve = space.has_reserve.lock();
        let usable = if found.total_bytes == 0 { u64::MAX } else { found.usable_bytes };
        let free = usable.saturating_sub(self.memory.unflushed() as u64);
        let level = space.level.load(Relaxed);
        // A little more is needed to resume than to go on, so that the level does not flap.
        let margin = (space.margin() + if level == ROOMY { 0 } else { space.margin() / 8 }) as u64;
        space
            .allowance
            .store((free.saturating_sub(margin) / 4).min(256 * MIB as u64) as i64, Relaxed);
        let fits_reserve = free > 2 * space.reserve_len() as u64;
        if with_reserve && fits_reserve && !*has_reserve {
            *has_reserve = self.write_reserve().is_ok();
        }
        if level != FULL || fits_reserve {
            self.set_level(if free > margin { ROOMY } else { LOW });
        }
    }

    fn write_reserve(&self) -> Result<()> {
        let file = OpenFile::open(self.host.disk(), self.path.join(RESERVE), Mode::Create)?;
        let len = self.space.reserve_len();
        if file.size()? < len as u64 { file.write_at(&vec![0; len], 0) } else { Ok(()) }
    }

    pub(super) fn note_full(&self) {
        let mut has_reserve = self.space.has_reserve.lock();
        *has_reserve = false;
        // It may not be there.
        let _ = self.host.disk().remove_file(&self.path.join(RESERVE));
        self.set_level(FULL);
    }

    fn set_level(&self, level: u8) {
        match (self.space.level.swap(level, Relaxed), level) {
            (before, _) if before == level => return,
            (_, ROOMY) => tracing::info!("The disk of {:?} has room again", self.path),
            (ROOMY, _) => {
                tracing::warn!(
                    "The disk of {:?} is full: refusing writes until space is freed",
                    self.path
                );
            }
            _ => {}
        }
        self.tidy_wanted.notify_one();
        self.room_made.notify_waiters();
    }
}
