//! A Kafka client with the rights of the user behind an HTTP request.
//!
//! It reaches this node through memory, and the others over the inter-broker listener with each
//! request in an envelope that names the user. So it needs neither the user's secret, which a
//! certificate would not give it, nor a route to the addresses that clients are told.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;

use crate::api::{Node, Session};
use crate::client::Client;
use crate::config::{Listener, join_address};
use crate::host::Socket;
use crate::security::{Login, Operation, Principal, Resource};
use crate::server::Server;
use crate::wire::{Connection, Dial, Dialer, Envelope};

/// Short, since a page or a scrape does better without a silent node than waiting for it.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(4);
const PIPE_BYTES: usize = 64 << 10;

pub struct Visitor {
    pub node: Arc<Node>,
    pub client: Client,
    pub principal: Principal,
    /// The connection that the user came in on.
    pub session: Arc<Session>,
}

struct Router {
    server: Arc<Server>,
    between_brokers: Arc<Listener>,
    own_address: String,
    principal: Principal,
    local: SocketAddr,
    peer: SocketAddr,
}

impl Visitor {
    pub async fn new(
        server: &Arc<Server>,
        session: &Arc<Session>,
        principal: Principal,
    ) -> Result<Self> {
        let node = server.node.clone();
        let config = node.config.get();
        let between_brokers = config.inter_broker_listener().context("this node is no broker")?;
        let own_address = address(&node, config.node_id, &between_brokers.name, session.local)
            .context("this node is not registered")?;
        let router = Router {
            server: server.clone(),
            between_brokers: between_brokers.clone().into(),
            own_address: own_address.clone(),
            principal: principal.clone(),
            local: session.local,
            peer: session.peer,
        };
        let client = Client::new(Dialer(Arc::new(router)), vec![own_address], CLIENT_TIMEOUT)
            .impatient()
            .connected()
            .await?;
        Ok(Self { node, client, principal, session: session.clone() })
    }

    pub fn may_describe_cluster(&self) -> bool {
        let (security, peer) = (&self.node.security, self.session.peer.ip());
        security.allows(&self.principal, peer, Operation::Describe, Resource::Cluster)
    }

    /// Where clients of the user's listener reach a broker.
    pub fn address_of(&self, id: i32) -> Option<String> {
        address(&self.node, id, &self.session.listener.name, self.session.local)
    }
}

/// As a Metadata reply on that listener gives it.
fn address(node: &Node, id: i32, listener: &str, local: SocketAddr) -> Option<String> {
    let image = node.metadata.image();
    let endpoint = image.brokers.get(&id)?.endpoint(listener)?;
    Some(match &*endpoint.host {
        "" => join_address(&local.ip().to_string(), endpoint.port),
        _ => endpoint.address(),
    })
}

impl Dial for Router {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move {
            if address != self.own_address {
                let envelope = Envelope { user: self.principal.name().to_owned(), peer: self.peer };
                let connection = self.server.node.replicas.dialer().connect(address).await?;
                return Ok(connection.on_behalf(envelope));
            }
            let login = Login::settled(self.principal.clone());
            let session = Session::new(self.between_brokers.clone(), self.local, self.peer, login);
            let (near, far) = tokio::io::duplex(PIPE_BYTES);
            tokio::spawn(self.server.clone().serve_local(Socket::Stream(Box::new(far)), session));
            Ok(Connection::new(Socket::Stream(Box::new(near))))
        })
    }
}
