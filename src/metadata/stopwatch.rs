//! Time as a node experienced it.

use std::time::Duration;

use tokio::time::Instant;

/// How often a node looks for silence.
pub const TICK: Duration = Duration::from_millis(100);

/// Measures a peer's silence. A lap that took much longer than a tick means that this process did
/// not run, and could not have heard anything, so the excess does not count.
pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn lap(&mut self) -> Duration {
        let started = std::mem::replace(&mut self.0, Instant::now());
        (self.0 - started).min(TICK * 3 / 2)
    }
}
