//! Limits the rate at which replicas outside the ISR are copied (KIP-73).

use parking_lot::Mutex;
use tokio::time::Instant;

/// The bytes copied ahead of the rate. They are paid off at the rate in force when someone asks,
/// so a changed rate applies at once.
#[derive(Default)]
pub(super) struct Throttle(Mutex<Option<(f64, Instant)>>);

impl Throttle {
    pub fn record(&self, bytes: usize, bytes_per_second: i64, now: Instant) {
        let mut debt = self.0.lock();
        *debt = Some((owed(*debt, bytes_per_second, now) + bytes as f64, now));
    }

    pub fn is_closed(&self, bytes_per_second: i64, now: Instant) -> bool {
        owed(*self.0.lock(), bytes_per_second, now) > 0.0
    }
}

fn owed(debt: Option<(f64, Instant)>, bytes_per_second: i64, now: Instant) -> f64 {
    let Some((bytes, since)) = debt else { return 0.0 };
    (bytes - now.duration_since(since).as_secs_f64() * bytes_per_second as f64).max(0.0)
}

#[test]
fn a_debt_is_paid_at_the_current_rate() {
    let (throttle, start) = (Throttle::default(), Instant::now());
    let after = |seconds| start + std::time::Duration::from_secs(seconds);
    throttle.record(1000, 10, start);
    assert!(throttle.is_closed(10, after(99)));
    assert!(!throttle.is_closed(10, after(100)));
    assert!(!throttle.is_closed(1000, after(1)));
}
