//! A host for tests: seeded randomness, a wall clock that follows tokio's, and no threads.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use super::network::SystemNetwork;
use super::{Disk, Host, Network, Parts, Source};

impl Host {
    /// The wall clock of a seeded host starts here.
    pub const SEEDED_START_MS: i64 = 1_800_000_000_000;

    /// Call it inside a runtime, usually one with paused time.
    pub fn seeded(disk: Arc<dyn Disk>, seed: u64) -> Self {
        Self::seeded_on(disk, Arc::new(SystemNetwork), seed, Self::SEEDED_START_MS)
    }

    pub fn seeded_on(
        disk: Arc<dyn Disk>,
        network: Arc<dyn Network>,
        seed: u64,
        now_ms: i64,
    ) -> Self {
        let random = Mutex::new(StdRng::seed_from_u64(seed));
        let source = Box::new(Seeded { random, started: Instant::now(), started_ms: now_ms });
        Self(Arc::new(Parts { disk, network, source }))
    }
}

struct Seeded {
    random: Mutex<StdRng>,
    started: Instant,
    started_ms: i64,
}

impl Source for Seeded {
    fn now_ms(&self) -> i64 {
        self.started_ms + self.started.elapsed().as_millis() as i64
    }

    fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    fn simulated_delay(&self) -> Option<Duration> {
        // Now and then the disk is slower than the network, which opens other races.
        let max_ms = if self.random().is_multiple_of(4) { 80 } else { 3 };
        Some(Duration::from_millis(self.random() % max_ms))
    }
}
