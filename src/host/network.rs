//! Sockets.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use socket2::{Domain, SockRef, Type};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, Interest, ReadBuf};
use tokio::net::{TcpListener, TcpStream, lookup_host};

use super::{File, os};

pub trait Network: Send + Sync {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>>;
    fn listen<'a>(
        &'a self,
        host: &'a str,
        port: u16,
        backlog: i32,
    ) -> BoxFuture<'a, io::Result<Box<dyn Acceptor>>>;
}

pub trait Acceptor: Send + Sync {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>>;
    fn local_address(&self) -> io::Result<SocketAddr>;
}

/// A connection that is not plain TCP: TLS over a [`Socket`], or a simulated one.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    fn local_address(&self) -> io::Result<SocketAddr>;
    fn peer_address(&self) -> io::Result<SocketAddr>;
}

/// A connection within this process, which has no ports.
impl Stream for DuplexStream {
    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok((Ipv4Addr::LOCALHOST, 0).into())
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.local_address()
    }
}

pub enum Socket {
    Tcp(TcpStream),
    Stream(Box<dyn Stream>),
}

macro_rules! either {
    ($socket:expr, $inner:ident => $call:expr) => {
        match $socket {
            Socket::Tcp($inner) => $call,
            Socket::Stream($inner) => $call,
        }
    };
}

impl Socket {
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Tcp(tcp) => tcp.local_addr().map(canonical),
            Self::Stream(stream) => stream.local_address(),
        }
    }

    pub fn peer_address(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Tcp(tcp) => tcp.peer_addr().map(canonical),
            Self::Stream(stream) => stream.peer_address(),
        }
    }

    /// Fixes the kernel's buffer sizes. `None` leaves one to the kernel's own tuning.
    pub fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        let Self::Tcp(tcp) = self else { return Ok(()) };
        send.map_or(Ok(()), |size| SockRef::from(tcp).set_send_buffer_size(size))?;
        receive.map_or(Ok(()), |size| SockRef::from(tcp).set_recv_buffer_size(size))
    }

    /// Sends the start of a range without copying it. `None` if this socket and file cannot.
    pub async fn send_file(
        &self,
        file: &dyn File,
        position: u64,
        len: usize,
    ) -> Option<io::Result<usize>> {
        let (Self::Tcp(tcp), Some(file), true) = (self, file.as_system(), os::HAS_SENDFILE) else {
            return None;
        };
        Some(tcp.async_io(Interest::WRITABLE, || os::send_file(tcp, file, position, len)).await)
    }
}

/// A dual-stack listener reports IPv4 peers as `::ffff:a.b.c.d`.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        either!(self, inner => inner.is_write_vectored())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_shutdown(cx))
    }
}

pub(super) struct SystemNetwork;

impl Network for SystemNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move { tuned(TcpStream::connect(address).await?) })
    }

    fn listen<'a>(
        &'a self,
        host: &'a str,
        port: u16,
        backlog: i32,
    ) -> BoxFuture<'a, io::Result<Box<dyn Acceptor>>> {
        Box::pin(async move {
            let listener = if host.is_empty() {
                // Dual-stack, unless the machine has no IPv6.
                bind((Ipv6Addr::UNSPECIFIED, port).into(), backlog)
                    .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into(), backlog))?
            } else {
                // IPv4 first, as in Java, so that `localhost` is where Kafka's clients look.
                let address = lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
                bind(address.ok_or(io::ErrorKind::AddrNotAvailable)?, backlog)?
            };
            Ok(Box::new(listener) as Box<dyn Acceptor>)
        })
    }
}

fn bind(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // On Windows this option would let two brokers share a port.
    socket.set_reuse_address(cfg!(unix))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    TcpListener::from_std(socket.into())
}

fn tuned(tcp: TcpStream) -> io::Result<Socket> {
    tcp.set_nodelay(true)?;
    SockRef::from(&tcp).set_keepalive(true)?;
    Ok(Socket::Tcp(tcp))
}

impl Acceptor for TcpListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(async move { tuned(TcpListener::accept(self).await?.0) })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}
