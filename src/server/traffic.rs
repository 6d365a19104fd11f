//! Counts of requests, their bytes and their latency, by API.
//!
//! Each thread adds to a stripe of its own, so that counting contends with nothing. A stripe is
//! allocated by its first request.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

/// The upper bounds of the latency buckets. One more takes the rest.
pub const LATENCY_BOUNDS_US: [u64; 14] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
    5_000_000,
];
const BUCKETS: usize = LATENCY_BOUNDS_US.len() + 1;
const STRIPES: usize = 32;
/// Above the key of every API that is served.
const KEYS: usize = 96;

#[derive(Default)]
pub struct Traffic([OnceLock<Box<[Tally<AtomicU64>]>>; STRIPES]);

#[derive(Default)]
pub struct Tally<N = u64> {
    pub request_bytes: N,
    pub response_bytes: N,
    pub latency_us: N,
    /// The requests in each latency bucket.
    pub requests: [N; BUCKETS],
}

impl Traffic {
    pub(super) fn count(&self, key: ApiKey, request: usize, response: usize, latency: Duration) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        let stripe = self.0[STRIPE.with(|stripe| *stripe)]
            .get_or_init(|| (0..KEYS).map(|_| Tally::default()).collect());
        let Some(tally) = stripe.get(key as usize) else { return };
        let latency_us = latency.as_micros() as u64;
        tally.request_bytes.fetch_add(request as u64, Relaxed);
        tally.response_bytes.fetch_add(response as u64, Relaxed);
        tally.latency_us.fetch_add(latency_us, Relaxed);
        let bucket = LATENCY_BOUNDS_US.partition_point(|bound| *bound < latency_us);
        tally.requests[bucket].fetch_add(1, Relaxed);
    }

    /// The totals of each API that has been used.
    pub fn totals(&self) -> Vec<(ApiKey, Tally)> {
        let total = |key: ApiKey| {
            let mut total: Tally = Tally::default();
            for tally in self.0.iter().filter_map(|stripe| stripe.get()?.get(key as usize)) {
                total.request_bytes += tally.request_bytes.load(Relaxed);
                total.response_bytes += tally.response_bytes.load(Relaxed);
                total.latency_us += tally.latency_us.load(Relaxed);
                for (sum, count) in total.requests.iter_mut().zip(&tally.requests) {
                    *sum += count.load(Relaxed);
                }
            }
            (total.request_bytes > 0).then_some((key, total))
        };
        ApiKey::iter().filter_map(total).collect()
    }
}
