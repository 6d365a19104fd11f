//! A broker as a value: [`Broker`] runs one node on threads of its own.

mod declared_topics;
mod embedded;
pub(crate) mod node;
mod publisher;

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use tokio::runtime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::embedded::{Cluster, ClusterBuilder};
use self::node::Event;
use crate::config::{Config, Listener};
use crate::host::Host;

/// Syncs, cold reads and deletions. More threads than this only queue at the device.
const DISK_THREADS: usize = 32;

/// A running node. Its methods block, and work the same inside and outside an async runtime.
/// Dropping it stops the node cleanly.
pub struct Broker {
    listeners: Vec<Listener>,
    address: SocketAddr,
    status: watch::Receiver<Status>,
    stop: CancellationToken,
    kill: CancellationToken,
    thread: Option<JoinHandle<Result<()>>>,
}

#[derive(Clone)]
enum Status {
    Joining,
    Ready,
    Failed(String),
}

impl Broker {
    /// Starts a node, and returns once it serves clients.
    pub fn start(config: Config) -> Result<Self> {
        let broker = Self::spawn(config)?;
        broker.wait_ready().map(|()| broker)
    }

    /// Starts a node, and returns once it listens. It may still be waiting for its cluster.
    pub fn spawn(config: Config) -> Result<Self> {
        let (bound, listening) = mpsc::channel();
        let (report, status) = watch::channel(Status::Joining);
        let (stop, kill) = (CancellationToken::new(), CancellationToken::new());
        let (stopped, killed) = (stop.clone(), kill.clone());
        let thread = thread::Builder::new().name("klamm".into()).spawn(move || {
            let on_event = |event| match event {
                Event::Listening(listeners, address) => drop(bound.send((listeners, address))),
                Event::Ready => drop(report.send_replace(Status::Ready)),
            };
            let running = node::run(Host::system(), config, on_event, stopped.cancelled());
            let result =
                new_runtime()?.block_on(killed.run_until_cancelled(running)).unwrap_or(Ok(()));
            result.inspect_err(|error| {
                drop(report.send_replace(Status::Failed(format!("{error:#}"))))
            })
        })?;
        match listening.recv() {
            Ok((listeners, address)) => {
                Ok(Self { listeners, address, status, stop, kill, thread: Some(thread) })
            }
            Err(_) => join(thread).and(Err(anyhow!("The node stopped before it listened"))),
        }
    }

    /// Waits until the node has joined its cluster and serves clients.
    pub fn wait_ready(&self) -> Result<()> {
        futures_executor::block_on(tokio::task::unconstrained(self.ready()))
    }

    /// Where the first client listener is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Hands leadership over, finishes writes in progress, syncs and stops. If the node had
    /// already stopped by itself, this returns why.
    pub fn stop(mut self) -> Result<()> {
        self.finish()
    }

    /// Stops at once, as `kill -9` would.
    pub fn kill(self) {
        self.kill.cancel();
    }

    /// With the ports that were bound.
    pub(crate) fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    pub(crate) async fn ready(&self) -> Result<()> {
        let mut status = self.status.clone();
        match status.wait_for(|status| !matches!(status, Status::Joining)).await.as_deref() {
            Ok(Status::Failed(cause)) => Err(anyhow!("{cause}")),
            Ok(_) => Ok(()),
            Err(_) => Err(anyhow!("The node stopped before it was ready")),
        }
    }

    /// Resolves when the node stops by itself.
    pub(crate) async fn ended(&self) {
        let mut status = self.status.clone();
        while status.changed().await.is_ok() {}
    }

    fn finish(&mut self) -> Result<()> {
        self.stop.cancel();
        self.thread.take().map_or(Ok(()), join)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::error!("{error:#}");
        }
    }
}

fn join(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread.join().map_err(|_| anyhow!("The node panicked"))?
}

fn new_runtime() -> Result<runtime::Runtime> {
    // On one core, a scheduler that never steals or wakes other workers is cheaper.
    let mut builder = match thread::available_parallelism().map_or(1, NonZero::get) {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    builder.enable_all().thread_name("klamm").max_blocking_threads(DISK_THREADS);
    builder.build().context("Cannot start the node's threads")
}
