//! Client quotas (KIP-13, 55, 124, 599, 612): which limit applies to a client, what it has used,
//! and how long it must pause. Use is counted on each broker by itself and is not durable.

mod entity;
mod meter;

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::entity::{EntityName, EntityType, QuotaEntity, QuotaKind};
use self::meter::{Bucket, Rate, Window};
use super::{Principal, SecurityImage};
use crate::config::Config;

pub struct Quotas {
    window: Window,
    mutation_window: Window,
    /// A bit for each kind that has a limit, so that the others cost no lock.
    limited: AtomicU8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By user or address, then by client id.
    limits: BTreeMap<QuotaKind, Level<Level<Option<f64>>>>,
    /// By a keyed hash of those who share a limit, since clients choose their ids' length.
    meters: HashMap<u64, Meter>,
    /// The number of meters at which the idle ones are dropped next.
    sweep_at: usize,
}

enum Meter {
    Rate(Rate),
    Bucket(Bucket),
}

impl Quotas {
    pub(super) fn new(config: &Config) -> Self {
        let window = |samples: i32, seconds: i32| Window {
            samples: samples.unsigned_abs(),
            sample: Duration::from_secs(seconds.unsigned_abs().into()),
        };
        Self {
            window: window(config.quota_window_num, config.quota_window_size_seconds),
            mutation_window: window(
                config.controller_quota_window_num,
                config.controller_quota_window_size_seconds,
            ),
            limited: AtomicU8::new(0),
            state: Mutex::default(),
        }
    }

    /// Whether anybody has a quota of this kind.
    #[inline]
    pub fn limits(&self, kind: QuotaKind) -> bool {
        self.limited.load(Ordering::Relaxed) & 1 << kind as u8 != 0
    }

    /// Counts `amount` against the client's quota, and returns how long the client must pause.
    /// An amount of zero only asks.
    #[inline]
    pub fn record(
        &self,
        kind: QuotaKind,
        principal: &Principal,
        client_id: &str,
        amount: f64,
        now: Instant,
    ) -> Duration {
        if !self.limits(kind) {
            return Duration::ZERO;
        }
        self.meter(kind, principal.name(), client_id, amount, now)
    }

    /// Counts a new connection, unless its address has opened too many of late.
    pub fn admits_connection(&self, peer: IpAddr, now: Instant) -> bool {
        if !self.limits(QuotaKind::Connection) {
            return true;
        }
        let record = |count| self.meter(QuotaKind::Connection, &peer.to_string(), "", count, now);
        let admitted = record(1.0).is_zero();
        if !admitted {
            record(-1.0);
        }
        admitted
    }

    /// The most that one fetch may return without overdrawing the quota by itself.
    pub fn max_fetch_bytes(&self, principal: &Principal, client_id: &str) -> Option<usize> {
        self.limits(QuotaKind::Fetch).then_some(())?;
        let (limit, _) = self.state.lock().find(QuotaKind::Fetch, principal.name(), client_id)?;
        Some((limit * self.window.minimum().max(self.window.sample).as_secs_f64()) as usize)
    }

    pub(super) fn set_limits(&self, image: &SecurityImage) {
        let mut limits = BTreeMap::<_, Level<Level<_>>>::new();
        for ((entity, kind), &limit) in &image.quotas {
            let address = entity.get(&EntityType::Ip).map(canonical_address);
            let owner = address.as_ref().or(entity.get(&EntityType::User));
            let by_client = limits.entry(*kind).or_default().slot(owner);
            *by_client.slot(entity.get(&EntityType::ClientId)) = Some(limit);
        }
        let limited = limits.keys().map(|&kind| 1 << kind as u8).sum();
        self.state.lock().limits = limits;
        self.limited.store(limited, Ordering::Relaxed);
    }

    fn meter(
        &self,
        kind: QuotaKind,
        owner: &str,
        client: &str,
        amount: f64,
        now: Instant,
    ) -> Duration {
        let mut state = self.state.lock();
        let Some((limit, key)) = state.find(kind, owner, client) else { return Duration::ZERO };
        if state.meters.len() >= state.sweep_at {
            state.meters.retain(|_, meter| match meter {
                Meter::Rate(rate) => !rate.is_idle(self.window, now),
                Meter::Bucket(bucket) => !bucket.is_idle(now),
            });
            state.sweep_at = 2 * state.meters.len() + 64;
        }
        let meter = state.meters.entry(key).or_insert_with(|| match kind {
            QuotaKind::ControllerMutation => Meter::Bucket(Bucket::full(now)),
            _ => Meter::Rate(Rate::default()),
        });
        match meter {
            Meter::Bucket(bucket) => bucket.record(amount, limit, self.mutation_window, now),
            // One slow request must not silence a client for long, so Kafka caps this pause.
            Meter::Rate(rate) if kind == QuotaKind::Request => {
                rate.record(amount * 100.0, limit, self.window, now).min(self.window.sample)
            }
            Meter::Rate(rate) => rate.record(amount, limit, self.window, now),
        }
    }
}

/// An IPv6 address has many spellings.
fn canonical_address(name: &EntityName) -> EntityName {
    match name {
        EntityName::Named(text) if let Ok(address) = text.parse::<IpAddr>() => {
            EntityName::Named(address.to_canonical().to_string().into())
        }
        other => other.clone(),
    }
}

impl State {
    /// The most specific limit, and the key of the meter of all clients that share it.
    fn find(&self, kind: QuotaKind, owner: &str, client_id: &str) -> Option<(f64, u64)> {
        self.limits.get(&kind)?.matching(owner).find_map(|(by_client, owner)| {
            by_client.matching(client_id).find_map(|(limit, client_id)| {
                Some(((*limit)?, self.meters.hasher().hash_one((kind, owner, client_id))))
            })
        })
    }
}

/// What is set for one part of an entity.
#[derive(Default)]
struct Level<T> {
    named: BTreeMap<Arc<str>, T>,
    default: T,
    /// For entities without this part.
    absent: T,
}

impl<T: Default> Level<T> {
    fn slot(&mut self, name: Option<&EntityName>) -> &mut T {
        match name {
            Some(EntityName::Named(name)) => self.named.entry(name.clone()).or_default(),
            Some(EntityName::Default) => &mut self.default,
            None => &mut self.absent,
        }
    }

    /// In order of precedence. A default gives each name its own allowance; an absent part
    /// makes all names share one.
    fn matching<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a T, Option<&'a str>)> {
        let own = self.named.get(name).into_iter().chain([&self.default]);
        own.map(move |value| (value, Some(name))).chain([(&self.absent, None)])
    }
}

#[cfg(test)]
mod tests {
    use super::QuotaKind::Fetch;
    use super::*;
    use crate::security::SecurityRecord;

    /// In a user or a client id, `*` is the default and the empty string leaves the part out.
    fn quotas(limits: &[(&str, &str, f64)]) -> Quotas {
        let part = |name: &str| match name {
            "" => None,
            "*" => Some(EntityName::Default),
            _ => Some(EntityName::Named(name.into())),
        };
        let mut image = SecurityImage::default();
        for &(user, client_id, limit) in limits {
            let parts = [(EntityType::User, user), (EntityType::ClientId, client_id)];
            let entity =
                parts.iter().filter_map(|&(kind, name)| Some((kind, part(name)?))).collect();
            image.apply(&SecurityRecord::Quota { entity, kind: Fetch, limit: Some(limit) });
        }
        let quotas = Quotas::new(&Config::default());
        quotas.set_limits(&image);
        quotas
    }

    #[test]
    fn limits_apply_in_kafkas_order() {
        let order = [
            ("ann", "app", 1.0),
            ("ann", "*", 2.0),
            ("ann", "", 3.0),
            ("*", "app", 4.0),
            ("*", "*", 5.0),
            ("*", "", 6.0),
            ("", "app", 7.0),
            ("", "*", 8.0),
        ];
        for first in 0..=order.len() {
            let allowed = quotas(&order[first..]).max_fetch_bytes(&Principal::user("ann"), "app");
            assert_eq!(allowed, order.get(first).map(|(.., limit)| *limit as usize * 10));
        }
    }

    #[test]
    fn a_users_clients_share_its_quota_but_users_do_not_share_a_default() {
        let (quotas, now) = (quotas(&[("*", "", 10.0)]), Instant::now());
        let pause = |user, client| quotas.record(Fetch, &Principal::user(user), client, 60.0, now);
        assert_eq!(pause("ann", "one"), Duration::ZERO);
        assert_eq!(pause("bob", "one"), Duration::ZERO);
        assert_eq!(pause("ann", "two"), Duration::from_secs(2));
    }

    #[test]
    fn clients_that_left_are_forgotten() {
        let (quotas, start) = (quotas(&[("", "*", 10.0)]), Instant::now());
        for client in 0..10_000 {
            let now = start + Duration::from_secs(client);
            quotas.record(Fetch, &Principal::ANONYMOUS, &client.to_string(), 1.0, now);
        }
        assert!(quotas.state.lock().meters.len() < 100);
    }
}
