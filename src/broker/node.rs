//! A node's life: listen, recover, join the cluster, serve, hand over, stop.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::declared_topics;
use super::publisher::Publisher;
use crate::api::Node;
use crate::config::{Config, Listener, LiveConfig, join_address};
use crate::group::GroupCoordinator;
use crate::host::{Acceptor, Host};
use crate::http;
use crate::log::{DataDirs, LogStore};
use crate::memory::Budget;
use crate::metadata::{Endpoint, Metadata};
use crate::replica::Replicas;
use crate::security::Security;
use crate::server::{Bound, Server};
use crate::txn::TxnCoordinator;

pub enum Event {
    /// The listeners with the ports that they got, and the address of the first for clients.
    Listening(Vec<Listener>, SocketAddr),
    Ready,
}

/// Runs until `stop` resolves or the node cannot go on. Its tasks end with the caller's runtime.
pub async fn run(
    host: Host,
    config: Config,
    on_event: impl Fn(Event),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let live = LiveConfig::new(config);
    let config = live.get();
    let security = Security::new(host.clone(), live.clone())?;
    // Everything that can refuse the settings comes before the first write to the disk.
    let quorum_dialer = security.dialer(&config.controller_listener_name())?;
    let broker_dialer = match config.inter_broker_listener() {
        Some(listener) => security.dialer(&listener.name)?,
        None => quorum_dialer.clone(),
    };
    let bound = listen(&host, &config, &security).await?;
    let dirs = {
        let (inner, config) = (host.clone(), config.clone());
        Arc::new(host.blocking(move || DataDirs::open(inner, &config)).await?)
    };
    let first =
        bound.iter().min_by_key(|bound| bound.listener.controller).context("No listener is set")?;
    on_event(Event::Listening(
        bound.iter().map(|bound| bound.listener.clone()).collect(),
        first.acceptor.local_address()?,
    ));
    let endpoints = bound
        .iter()
        .map(|bound| &bound.listener)
        .filter(|listener| !listener.controller)
        .map(endpoint)
        .collect();

    let store = LogStore::open(host.clone(), live.clone(), &dirs).await?;
    let publisher = Publisher::new(live.clone(), security.clone());
    let metadata = Metadata::start(
        host.clone(),
        live.clone(),
        dirs.clone(),
        quorum_dialer,
        publisher.listener(),
    )
    .await?;
    let replicas =
        Replicas::start(host.clone(), live.clone(), store.clone(), metadata.clone(), broker_dialer);
    let groups = GroupCoordinator::new(host.clone(), live.clone(), replicas.clone());
    let transactions = TxnCoordinator::new(
        host.clone(),
        live.clone(),
        replicas.clone(),
        metadata.clone(),
        groups.marker_sink(),
    );
    let node = Arc::new(Node {
        host,
        config: live,
        budget: Budget::new(&config),
        security,
        metadata: metadata.clone(),
        replicas,
        groups,
        transactions,
    });
    tokio::spawn(node.budget.clone().trim_after_crowds(node.host.clone()));
    let server = Server::start(node.clone(), bound, http::serve);

    let mut joined = false;
    let serve = async {
        let losses = store
            .logs()
            .into_iter()
            .filter_map(|log| Some((log.topic_id(), log.partition(), log.lost_from()?)));
        metadata.join(endpoints, losses.collect()).await?;
        node.security.set_caught_up();
        store.losses_reported();
        joined = true;
        if config.is_broker() {
            publisher.attach(&node);
            declared_topics::create(&node).await?;
        }
        server.set_ready();
        on_event(Event::Ready);
        loop {
            node.replicas.led_late().await;
            publisher.attach(&node);
        }
    };
    let outcome = tokio::select! {
        biased;
        () = pin!(stop) => Ok(()),
        error = metadata.failure() => Err(error),
        outcome = serve => outcome,
    };

    if joined && outcome.is_ok() {
        metadata.controlled_shutdown().await;
    }
    server.drain().await;
    metadata.shutdown().await;
    let stored = store.shutdown().await;
    outcome.and(stored)
}

async fn listen(host: &Host, config: &Config, security: &Arc<Security>) -> Result<Vec<Bound>> {
    let mut bound = Vec::new();
    for listener in &config.listeners {
        let security = security.listener(listener).await?;
        let acceptor = bind(host, listener, config.socket_listen_backlog_size).await?;
        let listener = Listener { port: acceptor.local_address()?.port(), ..listener.clone() };
        bound.push(Bound { listener, acceptor, security });
    }
    Ok(bound)
}

async fn bind(host: &Host, listener: &Listener, backlog: i32) -> Result<Box<dyn Acceptor>> {
    host.listen(&listener.host, listener.port, backlog).await.map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => "Stop the program that uses this port, or choose another",
            io::ErrorKind::PermissionDenied => "Choose a port above 1023",
            _ => "Choose an address of this machine",
        };
        let address = join_address(&listener.host, listener.port);
        anyhow!(
            "Cannot listen on {address} ({}): {error}. {remedy} with --listen or `listeners`.",
            listener.name
        )
    })
}

fn endpoint(listener: &Listener) -> Endpoint {
    let (host, port) = listener.advertised.clone().unwrap_or_default();
    Endpoint {
        listener: listener.name.clone(),
        host,
        port: if port == 0 { listener.port } else { port },
    }
}
