//! A node that runs only while a target drives it.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::timeout;

use crate::broker::node::{self, Event};
use crate::config::Config;
use crate::host::{Acceptor, Host, MemoryDisk, Network, Socket};

/// On the paused clock, so a wait passes as soon as the node has nothing to do.
const START_OR_STOP: Duration = Duration::from_secs(10);
/// A start costs as much as dozens of requests. A new node now and then undoes what they changed.
const INPUTS_PER_NODE: usize = 200;

pub struct Running {
    node: LocalBoxFuture<'static, Result<()>>,
    stop: Rc<Notify>,
    pub pipes: Pipes,
    runtime: Runtime,
}

impl Running {
    pub fn start(disk: &MemoryDisk, config: Config) -> Result<Self> {
        let runtime = super::paused_runtime();
        let (pipes, ready, stop) = (Pipes::new(), Rc::new(Notify::new()), Rc::new(Notify::new()));
        let (disk, network) = (Arc::new(disk.clone()), Arc::new(pipes.clone()));
        let (tell, stopped) = (ready.clone(), stop.clone());
        let node = async move {
            let host = Host::seeded_on(disk, network, 0, Host::SEEDED_START_MS);
            let on_event = |event| {
                if matches!(event, Event::Ready) {
                    tell.notify_one();
                }
            };
            node::run(host, config, on_event, stopped.notified()).await
        };
        let mut running = Self { node: node.boxed_local(), stop, pipes, runtime };
        running.drive(async |_| timeout(START_OR_STOP, ready.notified()).await)??;
        Ok(running)
    }

    /// Fails if the node ends before `client` does.
    pub fn drive<T>(&mut self, client: impl AsyncFnOnce(&Pipes) -> T) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                outcome = &mut self.node => outcome.and(Err(anyhow!("the node has stopped"))),
                value = client(&self.pipes) => Ok(value),
            }
        })
    }

    pub fn stop(mut self) -> Result<()> {
        self.stop.notify_one();
        let stopped = self.runtime.block_on(async { timeout(START_OR_STOP, &mut self.node).await });
        stopped.expect("the node stops")
    }
}

/// What a target keeps from one input to the next. The last is leaked, as its runtime cannot be
/// dropped while the thread ends.
pub struct Kept<T>(Cell<ManuallyDrop<Option<(T, usize)>>>);

impl<T> Kept<T> {
    pub const fn new() -> Self {
        Self(Cell::new(ManuallyDrop::new(None)))
    }

    pub fn lend(&self, create: impl FnOnce() -> T, work: impl FnOnce(&mut T)) {
        let kept = ManuallyDrop::into_inner(self.0.take()).filter(|kept| kept.1 < INPUTS_PER_NODE);
        let (mut value, uses) = kept.unwrap_or_else(|| (create(), 0));
        work(&mut value);
        self.0.set(ManuallyDrop::new(Some((value, uses + 1))));
    }
}

/// A network with one listener, on which every outgoing call is refused.
#[derive(Clone)]
pub struct Pipes {
    opened: mpsc::UnboundedSender<Socket>,
    backlog: Arc<Mutex<mpsc::UnboundedReceiver<Socket>>>,
}

const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9092);

impl Pipes {
    fn new() -> Self {
        let (opened, backlog) = mpsc::unbounded_channel();
        Self { opened, backlog: Arc::new(Mutex::new(backlog)) }
    }

    pub fn open(&self) -> Socket {
        let (near, far) = tokio::io::duplex(1 << 20);
        let _ = self.opened.send(Socket::Stream(Box::new(far)));
        Socket::Stream(Box::new(near))
    }
}

impl Network for Pipes {
    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        async { Err(io::ErrorKind::ConnectionRefused.into()) }.boxed()
    }

    fn listen<'a>(
        &'a self,
        _: &'a str,
        _: u16,
        _: i32,
    ) -> BoxFuture<'a, io::Result<Box<dyn Acceptor>>> {
        async { Ok(Box::new(self.clone()) as _) }.boxed()
    }
}

impl Acceptor for Pipes {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        async { Ok(self.backlog.lock().await.recv().await.expect("it holds a sender")) }.boxed()
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(ADDRESS)
    }
}
