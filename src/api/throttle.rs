//! Charging requests to their client's quotas.
//!
//! A client over its quota gets its reply at once, with the time that it should pause, and its
//! connection is not served for that long (KIP-219). Without quotas all this is an atomic load.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Context, Session};
use crate::error::{ApiError, ErrorCode};
use crate::security::QuotaKind;

/// A connection's standing with the quotas.
#[derive(Default)]
pub struct Throttle {
    /// Spares connections that were never paused the lock.
    paused: AtomicBool,
    until: Mutex<Option<Instant>>,
    /// Whether another node is on the other end, whose requests' time is not counted.
    is_node: AtomicBool,
}

impl Throttle {
    /// When the connection may be served again, unless it may now.
    #[inline]
    pub fn paused_until(&self) -> Option<Instant> {
        if !self.paused.load(Relaxed) {
            return None;
        }
        let until = self.until.lock().filter(|&until| until > Instant::now());
        self.paused.store(until.is_some(), Relaxed);
        until
    }

    pub(super) fn pause(&self, until: Instant) {
        let mut current = self.until.lock();
        *current = Some(until).max(*current);
        self.paused.store(true, Relaxed);
    }
}

impl Context {
    /// Counts `amount` against the client's quota. Returns whether the client is over it.
    #[inline]
    pub(super) fn charge(&self, kind: QuotaKind, amount: f64) -> bool {
        let quotas = self.node.security.quotas();
        if !quotas.limits(kind) {
            return false;
        }
        let now = Instant::now();
        let pause =
            quotas.record(kind, self.session.login.principal(), &self.client_id, amount, now);
        if !pause.is_zero() {
            self.throttle_time_ms
                .fetch_max(pause.as_millis().try_into().unwrap_or(i32::MAX), Relaxed);
            self.session.throttle.pause(now + pause);
        }
        !pause.is_zero()
    }

    /// The most record bytes that a consumer may be sent now: none while it is over its quota.
    pub(super) fn fetch_allowance(&self) -> i32 {
        if self.charge(QuotaKind::Fetch, 0.0) {
            return 0;
        }
        let quotas = self.node.security.quotas();
        let most = quotas.max_fetch_bytes(self.session.login.principal(), &self.client_id);
        most.and_then(|most| most.try_into().ok()).unwrap_or(i32::MAX)
    }

    /// Counts partitions that are about to be created or deleted. A client that is in debt already
    /// is refused, if its request's version `knows_refusal` (KIP-599).
    pub(super) fn charge_mutations(
        &self,
        partitions: usize,
        knows_refusal: bool,
    ) -> Result<(), ApiError> {
        if knows_refusal && self.charge(QuotaKind::ControllerMutation, 0.0) {
            let message = "The controller_mutation_rate quota has been exceeded";
            return Err(ApiError::new(ErrorCode::ThrottlingQuotaExceeded, message));
        }
        self.charge(QuotaKind::ControllerMutation, partitions as f64);
        Ok(())
    }

    /// Call this once the request has shown `ClusterAction` rights for a node's work.
    pub(super) fn exempt_as_node(&self) {
        self.session.throttle.is_node.store(true, Relaxed);
    }

    pub(super) fn throttle_time_ms(&self) -> i32 {
        self.throttle_time_ms.load(Relaxed)
    }

    /// Runs a handler, and charges the time that it computes but not the time that it waits.
    pub(super) async fn timed<T>(&self, mut handler: Pin<&mut impl Future<Output = T>>) -> T {
        if !self.node.security.quotas().limits(QuotaKind::Request) {
            return handler.await;
        }
        let mut busy = Duration::ZERO;
        let output = poll_fn(|task| {
            let started = Instant::now();
            let polled = handler.as_mut().poll(task);
            busy += started.elapsed();
            polled
        });
        let output = output.await;
        let Session { listener, login, throttle, .. } = &*self.session;
        if !(listener.controller || login.is_pending() || throttle.is_node.load(Relaxed)) {
            self.charge(QuotaKind::Request, busy.as_secs_f64());
        }
        output
    }
}
