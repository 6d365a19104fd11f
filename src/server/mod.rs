//! Listeners and connections.
//!
//! A connection is one task. It reads a frame, runs its handler there and then, and keeps reading
//! while earlier writes wait for the disk or for followers. Replies leave in request order.

mod connection;
mod input;
mod lease;
mod limits;
mod output;
mod traffic;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::lease::Buffers;
use self::limits::{Census, Gate};
pub use self::traffic::{LATENCY_BOUNDS_US, Tally, Traffic};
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

/// Takes over a connection that began with these bytes, which are the start of an HTTP request.
pub type ServeHttp = fn(Arc<Server>, Socket, [u8; 4], Session) -> BoxFuture<'static, ()>;

pub struct Server {
    pub node: Arc<Node>,
    pub traffic: Traffic,
    serve_http: ServeHttp,
    buffers: Arc<Buffers>,
    census: Arc<Census>,
    /// Cancelled once the node has joined its cluster. Until then clients' requests wait.
    ready: CancellationToken,
    stopping: CancellationToken,
    clients: TaskTracker,
}

impl Server {
    pub fn start(node: Arc<Node>, listeners: Vec<Bound>, serve_http: ServeHttp) -> Arc<Self> {
        let server = Arc::new(Self {
            buffers: Buffers::new(node.budget.clone()),
            census: Arc::default(),
            node,
            traffic: Traffic::default(),
            serve_http,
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

    pub fn is_ready(&self) -> bool {
        self.ready.is_cancelled()
    }

    /// Serves a connection that does not leave this process, and needs no login.
    pub async fn serve_local(self: Arc<Self>, socket: Socket, session: Session) {
        let stopping = self.stopping.child_token();
        // Its other end hears of any error.
        let _ =
            connection::serve(&self, socket, &[], session.into(), Instant::now(), &stopping).await;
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
        let mut gate = Gate::new(listener.clone(), self.census.clone());
        let mut failing = false;
        while let Some(accepted) = stopping.run_until_cancelled(acceptor.accept()).await {
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            match accepted {
                Ok(socket) => {
                    let Some(ticket) = gate.admit(&self.node, &socket) else { continue };
                    let tracked = (!listener.controller).then(|| self.clients.token());
                    let serving = self.clone().serve(
                        listener.clone(),
                        security.clone(),
                        socket,
                        stopping.child_token(),
                    );
                    tokio::spawn(async move { (serving.await, drop((tracked, ticket))) });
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
            let login_time = Duration::from_millis(config.connections_max_login_ms as u64);
            let mut login_by = Instant::now() + login_time;
            let (mut socket, login) = before_login(login_by, security.accept(socket)).await?;
            let patience = match login.is_pending() {
                true => login_by.duration_since(Instant::now()),
                false => connection::idle_limit(&config),
            };
            let mut first = [0; 4];
            let read = timeout(patience, socket.read_exact(&mut first));
            let Some(Ok(read)) = stopping.run_until_cancelled(read).await else { return Ok(()) };
            read?;

            let session = Session::new(listener, local, peer, login);
            if !session.listener.controller {
                // Health checks are answered while the node still waits for its cluster.
                if config.http_enable && is_http(first) {
                    let serving = (self.serve_http)(self.clone(), socket, first, session);
                    stopping.run_until_cancelled(serving).await;
                    return Ok(());
                }
                let waiting_since = Instant::now();
                if stopping.run_until_cancelled(self.ready.cancelled()).await.is_none() {
                    return Ok(());
                }
                login_by += waiting_since.elapsed();
            }
            connection::serve(&self, socket, &first, session.into(), login_by, &stopping).await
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

/// Read as the length of a frame, any HTTP method would be over a gigabyte.
fn is_http(first: [u8; 4]) -> bool {
    first[..3].iter().all(u8::is_ascii_uppercase)
}

/// Bounds a step that anybody who can reach the port may start.
async fn before_login<T>(
    deadline: Instant,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| io::Error::other("the client did not log in within connections.max.login.ms");
    timeout_at(deadline, step).await.map_err(late)?
}

fn is_disconnection(error: &io::Error) -> bool {
    use io::ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, TimedOut, UnexpectedEof,
    };
    matches!(
        error.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | TimedOut | UnexpectedEof
    )
}
