//! What a handler knows: the node, the connection and the request's header.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use kafka_protocol::protocol::StrBytes;
use tokio::sync::Notify;

use super::Throttle;
use crate::config::{Listener, LiveConfig};
use crate::error::ErrorCode;
use crate::group::GroupCoordinator;
use crate::host::Host;
use crate::memory::Budget;
use crate::metadata::{Broker, Image, Metadata};
use crate::replica::Replicas;
use crate::security::{Login, Operation, Resource, Security};
use crate::txn::TxnCoordinator;

/// The parts of a running node.
pub struct Node {
    pub host: Host,
    pub config: LiveConfig,
    pub budget: Arc<Budget>,
    pub security: Arc<Security>,
    pub metadata: Metadata,
    pub replicas: Arc<Replicas>,
    pub groups: Arc<GroupCoordinator>,
    pub transactions: Arc<TxnCoordinator>,
}

/// One connection.
pub struct Session {
    pub listener: Arc<Listener>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub login: Login,
    pub throttle: Throttle,
    /// Signalled when a request has to wait behind one that is parked.
    pub next_request: Notify,
}

/// One request.
pub struct Context {
    pub node: Arc<Node>,
    pub session: Arc<Session>,
    pub version: i16,
    pub client_id: StrBytes,
    pub(super) correlation_id: i32,
    /// With the header. Any slice of the request keeps all of them.
    pub(super) frame_bytes: usize,
    /// The longest pause that any quota has asked for.
    pub(super) throttle_time_ms: AtomicI32,
}

/// Where a client that asked the wrong broker should go (KIP-951).
pub(super) struct CurrentLeader {
    pub id: i32,
    pub epoch: i32,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

impl Session {
    pub fn new(listener: Arc<Listener>, local: SocketAddr, peer: SocketAddr, login: Login) -> Self {
        let (throttle, next_request) = Default::default();
        Self { listener, local, peer, login, throttle, next_request }
    }
}

impl Context {
    pub fn image(&self) -> Arc<Image> {
        self.node.metadata.image()
    }

    pub fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        let Session { login, peer, .. } = &*self.session;
        self.node.security.authorize(login.principal(), peer.ip(), operation, resource)
    }

    /// Like [`Context::authorize`], but a refusal is not logged: for filtering lists.
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let Session { login, peer, .. } = &*self.session;
        self.node.security.allows(login.principal(), peer.ip(), operation, resource)
    }

    pub fn authorized_operations(&self, resource: Resource<'_>) -> i32 {
        let Session { login, peer, .. } = &*self.session;
        self.node.security.authorized_operations(login.principal(), peer.ip(), resource)
    }

    /// The host and port at which this client reaches `broker`. A lone node on a wildcard
    /// listener gives the address that the client connected to.
    pub fn endpoint(&self, broker: &Broker) -> Option<(StrBytes, i32)> {
        let endpoint = broker.endpoint(&self.session.listener.name)?;
        let host = match endpoint.host.as_str() {
            "" => self.session.local.ip().to_string(),
            host => host.to_owned(),
        };
        Some((host.into(), endpoint.port.into()))
    }

    pub(super) fn current_leader(&self, topic: &str, index: i32) -> Option<CurrentLeader> {
        let image = self.image();
        let partition = image.topic(topic)?.partition(index)?;
        let broker = image.live_broker(partition.leader?)?;
        let (host, port) = self.endpoint(broker)?;
        let rack = broker.rack.clone().map(StrBytes::from);
        Some(CurrentLeader { id: broker.id, epoch: partition.leader_epoch, host, port, rack })
    }
}
