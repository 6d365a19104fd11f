//! How many connections may be open: overall, on a listener, and from one address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::Node;
use crate::config::{Config, Listener, items};
use crate::host::{Socket, open_file_limit};

const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// The open connections of all listeners together.
#[derive(Default)]
pub struct Census(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// On client listeners.
    total: usize,
    controllers: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// One listener's limits.
pub struct Gate {
    listener: Arc<Listener>,
    census: Arc<Census>,
    /// Each ticket holds a clone, so this counts the listener's connections.
    open: Arc<()>,
    limits: Option<Limits>,
    logged_at: Option<Instant>,
}

struct Limits {
    read_from: Arc<Config>,
    listener: usize,
    total: usize,
    descriptors: usize,
    per_address: usize,
    exceptions: HashMap<IpAddr, usize>,
}

/// Held for as long as a connection is open.
pub struct Ticket {
    census: Arc<Census>,
    /// `None` on a controller listener.
    client: Option<IpAddr>,
    _open: Arc<()>,
}

impl Gate {
    pub fn new(listener: Arc<Listener>, census: Arc<Census>) -> Self {
        Self { listener, census, open: Arc::new(()), limits: None, logged_at: None }
    }

    /// `None` if the connection must be closed.
    pub fn admit(&mut self, node: &Node, socket: &Socket) -> Option<Ticket> {
        let peer = socket.peer_address().ok()?.ip();
        let outcome = self.check(node, peer);
        // A flood of connections must not become a flood of log lines.
        if let Err(limit) = outcome
            && self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL)
        {
            self.logged_at = Some(Instant::now());
            tracing::info!(listener = self.listener.name, %peer, "Refusing connections beyond {limit}");
        }
        outcome.ok()
    }

    /// The error names the limit that refuses the connection.
    fn check(&mut self, node: &Node, peer: IpAddr) -> Result<Ticket, &'static str> {
        let config = node.config.get();
        let limits = match self.limits.take().filter(|l| Arc::ptr_eq(&l.read_from, &config)) {
            Some(limits) => self.limits.insert(limits),
            None => self.limits.insert(Limits::read(config, &self.listener)),
        };
        if Arc::strong_count(&self.open) > limits.listener {
            return Err("the listener's max.connections");
        }
        let mut counts = self.census.0.lock();
        if counts.total + counts.controllers >= limits.descriptors {
            return Err("the limit on open files; raise `ulimit -n`");
        }
        let ticket =
            |client| Ticket { census: self.census.clone(), client, _open: self.open.clone() };
        // Clients must not be able to crowd out the quorum.
        if self.listener.controller {
            counts.controllers += 1;
            return Ok(ticket(None));
        }
        if counts.total >= limits.total {
            return Err("max.connections");
        }
        let allowed = limits.exceptions.get(&peer).unwrap_or(&limits.per_address);
        if counts.by_address.get(&peer).unwrap_or(&0) >= allowed {
            return Err("max.connections.per.ip");
        }
        if !node.security.quotas().admits_connection(peer, Instant::now()) {
            return Err("connection_creation_rate");
        }
        counts.total += 1;
        *counts.by_address.entry(peer).or_default() += 1;
        Ok(ticket(Some(peer)))
    }
}

impl Limits {
    fn read(config: Arc<Config>, listener: &Listener) -> Self {
        let count = |limit: i32| limit.unsigned_abs() as usize;
        let own = config.gives_for_listener(&listener.name, "max.connections");
        let own = own.then(|| count(config.for_listener(&listener.name).max_connections));
        // As in Kafka, replication is spared where it has a listener to itself.
        let spared = config.inter_broker_listener().is_some_and(|l| l.name == listener.name)
            && config.listeners.iter().filter(|l| !l.controller).count() > 1;
        let mut exceptions = HashMap::new();
        for entry in items(&config.max_connections_per_ip_overrides) {
            match exception(entry) {
                Some((address, count)) => _ = exceptions.insert(address, count),
                None => tracing::warn!(
                    "Ignoring {entry:?} in max.connections.per.ip.overrides: it is not IP:COUNT"
                ),
            }
        }
        Self {
            listener: own.unwrap_or(usize::MAX),
            total: if spared { usize::MAX } else { count(config.max_connections) },
            descriptors: descriptors(listener.controller, spared),
            per_address: count(config.max_connections_per_ip),
            exceptions,
            read_from: config,
        }
    }
}

/// How many connections may be open in all when a listener takes one more. Leaves the logs' cache of
/// open files its share, or a crowd of idle clients could stop all writes. Of another share, the
/// quorum and replication may take a part each, and the rest is for this node's own calls.
fn descriptors(controller: bool, replication: bool) -> usize {
    let limit = usize::try_from(open_file_limit()).unwrap_or(usize::MAX);
    let quarters = if controller {
        2
    } else if replication {
        3
    } else {
        4
    };
    limit - (limit / 4).min(4096) - (limit / 4).min(256) * quarters / 4
}

fn exception(entry: &str) -> Option<(IpAddr, usize)> {
    let (address, count) = entry.rsplit_once(':')?;
    let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
    Some((address.to_canonical(), count.trim().parse().ok()?))
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut counts = self.census.0.lock();
        let Some(peer) = &self.client else { return counts.controllers -= 1 };
        counts.total -= 1;
        match counts.by_address.get_mut(peer) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.by_address.remove(peer),
        }
    }
}
