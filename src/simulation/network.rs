//! Turmoil's sockets, as a host's network.
//!
//! A dying runtime drops its tasks in an order that depends on every task that the whole test
//! process has spawned. Their sockets are therefore kept, and then closed in the order of opening.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use crate::host::{Acceptor, Network, Socket, Stream};

/// One machine's. Clones are the same.
#[derive(Clone, Default)]
pub struct SimulatedNetwork(Arc<Mutex<Sockets>>);

#[derive(Default)]
struct Sockets {
    opened: u64,
    kept: Option<BTreeMap<u64, Box<dyn Send>>>,
}

/// A socket that its network may keep when it is dropped.
struct Numbered<T: Send + 'static> {
    socket: Option<T>,
    number: u64,
    network: SimulatedNetwork,
}

impl SimulatedNetwork {
    pub fn keep_sockets(&self) {
        self.0.lock().kept.get_or_insert_default();
    }

    /// Call it on the machine's own host.
    pub fn close_kept_sockets(&self) {
        self.0.lock().kept = None;
    }

    fn number<T: Send>(&self, socket: T) -> Box<Numbered<T>> {
        let mut sockets = self.0.lock();
        sockets.opened += 1;
        Box::new(Numbered { socket: Some(socket), number: sockets.opened, network: self.clone() })
    }
}

impl Network for SimulatedNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move { Ok(Socket::Stream(self.number(TcpStream::connect(address).await?))) })
    }

    fn listen<'a>(
        &'a self,
        _host: &'a str,
        port: u16,
        _backlog: i32,
    ) -> BoxFuture<'a, io::Result<Box<dyn Acceptor>>> {
        Box::pin(async move {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
            Ok(self.number(listener) as Box<dyn Acceptor>)
        })
    }
}

impl<T: Send + Unpin> Numbered<T> {
    fn get(&self) -> &T {
        self.socket.as_ref().expect("only dropping takes it")
    }

    fn pin(&mut self) -> Pin<&mut T> {
        Pin::new(self.socket.as_mut().expect("only dropping takes it"))
    }
}

impl<T: Send> Drop for Numbered<T> {
    fn drop(&mut self) {
        if let Some(kept) = &mut self.network.0.lock().kept {
            kept.insert(self.number, Box::new(self.socket.take()));
        }
    }
}

impl Acceptor for Numbered<TcpListener> {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(async move {
            let (stream, _) = self.get().accept().await?;
            Ok(Socket::Stream(self.network.number(stream)))
        })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.get().local_addr()
    }
}

impl Stream for Numbered<TcpStream> {
    fn local_address(&self) -> io::Result<SocketAddr> {
        self.get().local_addr()
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.get().peer_addr()
    }
}

impl AsyncRead for Numbered<TcpStream> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().pin().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Numbered<TcpStream> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().pin().poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().pin().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().pin().poll_shutdown(cx)
    }
}
