//! Limits the rate at which replicas outside the ISR are copied (KIP-73).

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// When the bytes copied so far are paid for.
#[derive(Default)]
pub(super) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub fn record(&self, bytes: usize, bytes_per_second: i64, now: Instant) {
        let cost = Duration::from_secs_f64(bytes as f64 / bytes_per_second.max(1) as f64);
        let mut paid = self.0.lock();
        // Capped, so that a rate that was far too low does not outlast its correction for long.
        *paid = Some((paid.unwrap_or(now).max(now) + cost).min(now + Duration::from_secs(30)));
    }

    /// `None` if copying may go on.
    pub fn closed_until(&self, now: Instant) -> Option<Instant> {
        self.0.lock().filter(|&paid| paid > now)
    }
}
