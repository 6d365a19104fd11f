//! The two ways in which Kafka measures use against a limit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// `quota.window.num` samples of `quota.window.size.seconds` each.
#[derive(Clone, Copy)]
pub struct Window {
    pub samples: u32,
    pub sample: Duration,
}

impl Window {
    pub fn length(self) -> Duration {
        self.sample.saturating_mul(self.samples)
    }

    /// The shortest time that a rate is measured over, so that a first burst is not overrated.
    pub fn minimum(self) -> Duration {
        self.length().saturating_sub(self.sample)
    }
}

/// An amount per second over a sliding window (KIP-13).
#[derive(Default)]
pub struct Rate(VecDeque<Sample>);

struct Sample {
    start: Instant,
    last: Instant,
    sum: f64,
}

impl Rate {
    /// Adds `amount`. Returns how long a pause would bring the rate down to `limit`.
    pub fn record(&mut self, amount: f64, limit: f64, window: Window, now: Instant) -> Duration {
        while self.0.pop_front_if(|sample| now - sample.last >= window.length()).is_some() {}
        match self.0.back_mut().filter(|sample| now - sample.start < window.sample) {
            Some(sample) => (sample.last, sample.sum) = (now, sample.sum + amount),
            None => self.0.push_back(Sample { start: now, last: now, sum: amount }),
        }
        let mut elapsed = self.0.front().map_or(Duration::ZERO, |oldest| now - oldest.start);
        if elapsed < window.minimum() {
            let partial = elapsed.as_secs_f64() % window.sample.as_secs_f64();
            elapsed = window.minimum() + seconds(partial);
        }
        let total: f64 = self.0.iter().map(|sample| sample.sum).sum();
        seconds(total / limit - elapsed.as_secs_f64())
    }

    pub fn is_idle(&self, window: Window, now: Instant) -> bool {
        self.0.back().is_none_or(|sample| now - sample.last >= window.length())
    }
}

/// Credit that refills at the limit and that one large request may overdraw (KIP-599).
pub struct Bucket {
    /// Seconds of refill that would make it full again.
    missing: f64,
    updated: Instant,
}

impl Bucket {
    pub fn full(now: Instant) -> Self {
        Self { missing: 0.0, updated: now }
    }

    /// Takes `amount` out. Returns how long it will take to refill the overdraft.
    pub fn record(&mut self, amount: f64, limit: f64, window: Window, now: Instant) -> Duration {
        *self = Self { missing: self.missing_at(now) + amount / limit, updated: now };
        seconds(self.missing - window.length().as_secs_f64())
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        self.missing_at(now) == 0.0
    }

    fn missing_at(&self, now: Instant) -> f64 {
        (self.missing - (now - self.updated).as_secs_f64()).max(0.0)
    }
}

/// Whole milliseconds that fit the `throttle_time_ms` of a reply. Negative becomes zero.
fn seconds(seconds: f64) -> Duration {
    Duration::from_millis(((seconds * 1000.0).round() as u64).min(i32::MAX as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const WINDOW: Window = Window { samples: 11, sample: SECOND };

    #[test]
    fn a_burst_may_use_ten_seconds_of_quota_and_is_then_forgotten() {
        let (mut rate, start) = (Rate::default(), Instant::now());
        assert_eq!(rate.record(1000.0, 100.0, WINDOW, start), Duration::ZERO);
        assert_eq!(rate.record(200.0, 100.0, WINDOW, start), 2 * SECOND);
        assert!(rate.is_idle(WINDOW, start + 11 * SECOND));
        assert_eq!(rate.record(1000.0, 100.0, WINDOW, start + 11 * SECOND), Duration::ZERO);
    }

    #[test]
    fn a_client_that_pauses_as_told_gets_its_quota() {
        let (mut rate, start) = (Rate::default(), Instant::now());
        let (mut now, mut sent) = (start, 0.0);
        while now - start < 1000 * SECOND {
            now += rate.record(20.0, 100.0, WINDOW, now) + Duration::from_millis(1);
            sent += 20.0;
        }
        assert!((95_000.0..110_000.0).contains(&sent), "{sent}");
    }

    #[test]
    fn an_overdrawn_bucket_refills_at_the_limit() {
        let start = Instant::now();
        let mut bucket = Bucket::full(start);
        assert_eq!(bucket.record(30.0, 2.0, WINDOW, start), 4 * SECOND);
        assert_eq!(bucket.record(0.0, 2.0, WINDOW, start + 3 * SECOND), SECOND);
        assert!(bucket.is_idle(start + 15 * SECOND));
    }
}
