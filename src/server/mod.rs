//! Listeners and connections.
//!
//! A connection is one task. It reads a frame, runs its handler there and then, and keeps reading
//! while earlier writes wait for the disk or for followers. Replies leave in request order.

mod budget;
mod connection;
mod input;
mod output;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::budget::Budget;
use crate::api::{Node, Session};
use crate::config::Listener;
use crate::host::{Acceptor, Socket};
use crate::security::ListenerSecurity;

/// How long a stop waits for writes in progress to be acknowledged.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// Running out of descriptors passes, but not at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// A listener whose socket is bound.
pub struct Bound {
    pub listener: Listener,
    pub acceptor: Box<dyn Acceptor>,
    pub security: Arc<ListenerSecurity>,
}

pub struct Server {
    node: Arc<Node>,
    budget: Arc<Budget>,
    /// Cancelled once the node has joined its cluster. Until then clients' requests wait.
    ready: CancellationToken,
    stopping: CancellationToken,
    clients: TaskTracker,
}

impl Server {
    pub fn start(node: Arc<Node>, listeners: Vec<Bound>) -> Arc<Self> {
        let server = Arc::new(Self {
            budget: Budget::new(&node.config.get()),
            node,
            ready: CancellationToken::new(),
            stopping: CancellationToken::new(),
            clients: TaskTracker::new(),
        });
        for bound in listeners {
            tokio::spawn(server.clone().accept(bound));
        }
        server
    }

    pub fn set_ready(&self) {
        self.ready.cancel();
    }

    /// Closes the client listeners and their connections. The quorum's stay open to the end.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.clients.close();
        let _ = timeout(DRAIN_TIME, self.clients.wait()).await;
    }

    async fn accept(self: Arc<Self>, Bound { listener, acceptor, security }: Bound) {
        let listener = Arc::new(listener);
        let stopping =
            if listener.controller { CancellationToken::new() } else { self.stopping.clone() };
        let mut failing = false;
        while let Some(accepted) = stopping.run_until_cancelled(acceptor.accept()).await {
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            match accepted {
                Ok(socket) => {
                    let tracked = (!listener.controller).then(|| self.clients.token());
                    let serving = self.clone().serve(
                        listener.clone(),
                        security.clone(),
                        socket,
                        stopping.child_token(),
                    );
                    tokio::spawn(async move { (serving.await, drop(tracked)) });
                }
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(listener = listener.name, %error, "Cannot accept connections; retrying");
                    }
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    async fn serve(
        self: Arc<Self>,
        listener: Arc<Listener>,
        security: Arc<ListenerSecurity>,
        socket: Socket,
        stopping: CancellationToken,
    ) {
        let (Ok(local), Ok(peer)) = (socket.local_address(), socket.peer_address()) else { return };
        let served = async {
            let config = self.node.config.get();
            let size = |bytes: i32| usize::try_from(bytes).ok();
            socket.set_buffer_sizes(
                size(config.socket_send_buffer_bytes),
                size(config.socket_receive_buffer_bytes),
            )?;
            if !listener.controller
                && stopping.run_until_cancelled(self.ready.cancelled()).await.is_none()
            {
                return Ok(());
            }
            let (socket, login) = security.accept(socket).await?;
            let session = Session { listener, local, peer, login, next_request: Notify::new() };
            connection::serve(&self, socket, Arc::new(session), &stopping).await
        };
        match served.await {
            Ok(()) => {}
            Err(error) if is_disconnection(&error) => {
                tracing::debug!(%peer, %error, "Connection lost")
            }
            Err(error) => {
                tracing::info!(%peer, error = ?error.to_string(), "Closing the connection")
            }
        }
    }
}

fn is_disconnection(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, TimedOut};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | TimedOut
    )
}
