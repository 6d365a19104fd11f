//! A TLS session as a [`Socket`].

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use crate::host::{Socket, Stream};

/// rustls asks for 4 KiB at a time, which would be four system calls for each full record.
const READ_AHEAD_BYTES: usize = 64 << 10;

/// The socket under a TLS session. It holds a buffer only while bytes are arriving.
pub struct Transport {
    socket: Socket,
    ahead: BytesMut,
}

impl Transport {
    pub fn new(socket: Socket) -> Self {
        Self { socket, ahead: BytesMut::new() }
    }
}

pub fn into_socket(session: impl Into<TlsStream<Transport>>) -> Socket {
    Socket::Stream(Box::new(session.into()))
}

impl Stream for TlsStream<Transport> {
    fn local_address(&self) -> io::Result<SocketAddr> {
        self.get_ref().0.socket.local_address()
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.get_ref().0.socket.peer_address()
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, ahead } = self.get_mut();
        if ahead.is_empty() {
            let mut fresh = std::mem::take(ahead);
            fresh.reserve(READ_AHEAD_BYTES);
            ready!(pin!(socket.read_buf(&mut fresh)).poll(cx))?;
            *ahead = fresh;
        }
        let length = ahead.len().min(buffer.remaining());
        buffer.put_slice(&ahead[..length]);
        ahead.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
