//! Calls to other nodes' controller listeners: their addresses, and connections to reuse.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::messages::{Envelope, Fault, Identify, Message, Status};
use super::quorum::{Member, Seat, Store, decode, encode};
use crate::host::Host;
use crate::wire::{Connection, Dialer};

/// For questions that a running node answers from memory.
pub const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

const MAX_IDLE_PER_ADDRESS: usize = 8;

#[derive(Clone)]
pub struct Peers {
    host: Host,
    dialer: Dialer,
    store: Store,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    addresses: BTreeMap<Member, Address>,
    idle: BTreeMap<String, Vec<Connection>>,
    local_ip: Option<IpAddr>,
}

#[derive(Default)]
struct Address {
    /// What the membership says.
    seated: Option<String>,
    /// Where the member has answered since. It lets a quorum meet after its machines have moved.
    found: Option<String>,
}

impl Peers {
    pub fn new(host: Host, dialer: Dialer, store: Store) -> Self {
        Self { host, dialer, store, state: Arc::default() }
    }

    pub fn note_seat(&self, member: Member, seat: &Seat) {
        let seated = Some(seat.endpoint.address());
        let mut state = self.state.lock();
        let address = state.addresses.entry(member).or_default();
        if address.seated != seated {
            let found = address.found.take().filter(|_| address.seated.is_none());
            *address = Address { seated, found };
        }
    }

    pub fn address(&self, member: Member) -> Option<String> {
        let state = self.state.lock();
        let address = state.addresses.get(&member)?;
        address.found.clone().or_else(|| address.seated.clone())
    }

    /// The address from which this node last reached a controller.
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.state.lock().local_ip
    }

    /// Asks who is at `address`.
    pub async fn identify(&self, address: &str) -> Result<Status, Fault> {
        self.send(address, None, Identify, PROBE_TIMEOUT).await
    }

    /// Like [`Peers::identify`], and from then on calls that member there.
    pub async fn discover(&self, address: &str) -> Result<Status, Fault> {
        let status = self.identify(address).await?;
        self.state.lock().addresses.entry(status.member).or_default().found =
            Some(address.to_owned());
        Ok(status)
    }

    /// Whether nothing listens at `address`, which unlike silence shows that a process is gone.
    pub async fn refuses(&self, address: &str) -> bool {
        let attempt = timeout(PROBE_TIMEOUT, self.host.connect(address)).await;
        matches!(attempt, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }

    pub async fn call<M: Message>(
        &self,
        target: Member,
        message: M,
        limit: Duration,
    ) -> Result<M::Reply, Fault> {
        let address = self.address(target).ok_or(Fault::Stranger)?;
        self.send(&address, Some(target), message, limit).await
    }

    pub fn close(&self) {
        self.state.lock().idle.clear();
    }

    async fn send<M: Message>(
        &self,
        address: &str,
        target: Option<Member>,
        message: M,
        limit: Duration,
    ) -> Result<M::Reply, Fault> {
        let cluster_id = self.store.cluster_id();
        let body = encode(&Envelope { cluster_id, target, request: message.into() });
        let reply = timeout(limit, self.exchange(address, &body)).await;
        let reply = reply.unwrap_or_else(|_| Err(io::Error::other("it does not answer")));
        reply.and_then(|reply| decode(&reply)).unwrap_or_else(|error| {
            // The other connections have most likely met the same fate.
            self.state.lock().idle.remove(address);
            match error.kind() {
                io::ErrorKind::ConnectionRefused => Err(Fault::Refused),
                _ => Err(Fault::Unreachable(error.to_string())),
            }
        })
    }

    /// A used connection that fails prompts one immediate reconnect.
    async fn exchange(&self, address: &str, body: &[u8]) -> io::Result<Bytes> {
        let used = self.state.lock().idle.get_mut(address).and_then(Vec::pop);
        if let Some(connection) = used
            && let Ok(reply) = self.exchange_on(connection, address, body).await
        {
            return Ok(reply);
        }
        let connection = self.dialer.connect(address).await?;
        self.state.lock().local_ip = Some(connection.local_address()?.ip());
        self.exchange_on(connection, address, body).await
    }

    async fn exchange_on(
        &self,
        mut connection: Connection,
        address: &str,
        body: &[u8],
    ) -> io::Result<Bytes> {
        let reply = connection.call_quorum(body).await?;
        let mut state = self.state.lock();
        let idle = state.idle.entry(address.to_owned()).or_default();
        if idle.len() < MAX_IDLE_PER_ADDRESS {
            idle.push(connection);
        }
        Ok(reply)
    }
}
