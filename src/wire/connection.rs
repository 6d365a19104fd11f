//! Outgoing connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiVersionsRequest, ResponseHeader};
use kafka_protocol::protocol::{HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::decode::decode_response;
use super::{Envelope, QUORUM_API_KEY, encode_request, finish_frame};
use crate::host::{Host, Socket};

/// What a TLS alert or an HTTP reply reads as is larger, so those fail at once.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// Turns a new socket into a connection that is ready for requests: TLS, then a login.
pub trait Handshake: Send + Sync {
    fn establish<'a>(
        &'a self,
        socket: Socket,
        address: &'a str,
    ) -> BoxFuture<'a, io::Result<Connection>>;
}

/// Logs in again on a connection whose login is about to expire (KIP-368).
pub trait Renewal: Send + Sync {
    fn renew(self: Arc<Self>, connection: &mut Connection) -> BoxFuture<'_, io::Result<()>>;
}

/// A way to get a connection to an address.
pub trait Dial: Send + Sync {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>>;
}

#[derive(Clone)]
pub struct Dialer(pub Arc<dyn Dial>);

struct OverNetwork {
    host: Host,
    handshake: Option<Arc<dyn Handshake>>,
}

impl Dialer {
    pub fn new(host: Host, handshake: Option<Arc<dyn Handshake>>) -> Self {
        Self(Arc::new(OverNetwork { host, handshake }))
    }

    pub async fn connect(&self, address: &str) -> io::Result<Connection> {
        self.0.dial(address).await
    }
}

impl Dial for OverNetwork {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move {
            let socket = self.host.connect(address).await?;
            match &self.handshake {
                Some(handshake) => handshake.establish(socket, address).await,
                None => Ok(Connection::new(socket)),
            }
        })
    }
}

/// Carries one call at a time. Drop it after an error or a cancelled call.
pub struct Connection {
    socket: Socket,
    input: BytesMut,
    correlation_id: i32,
    renewal: Option<(Instant, Arc<dyn Renewal>)>,
    envelope: Option<Box<Envelope>>,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self { socket, input: BytesMut::new(), correlation_id: 0, renewal: None, envelope: None }
    }

    /// Makes every later call on behalf of a user.
    pub fn on_behalf(self, envelope: Envelope) -> Self {
        Self { envelope: Some(envelope.into()), ..self }
    }

    /// Has `renewal` run ahead of the first call that is made after `delay`.
    pub fn renew_after(&mut self, delay: Duration, renewal: Arc<dyn Renewal>) {
        self.renewal = Instant::now().checked_add(delay).map(|due| (due, renewal));
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_address()
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        self.renew_if_due().await?;
        let correlation_id = self.send(request, version).await?;
        self.receive::<R>(correlation_id, version).await
    }

    /// Makes a call that may be parked. Once `hurry` resolves, a trivial request goes out behind
    /// it, which makes Klamm answer a follower's fetch at once.
    pub async fn call_or_hurry<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        hurry: impl Future<Output = ()>,
    ) -> io::Result<R::Response> {
        self.renew_if_due().await?;
        let correlation_id = self.send(request, version).await?;
        tokio::select! {
            biased;
            response = self.receive::<R>(correlation_id, version) => return response,
            () = hurry => {}
        }
        if self.renewal.as_ref().is_some_and(|(due, _)| *due <= Instant::now()) {
            // The peer closes a connection that sends anything else on an expired login.
            return self.receive::<R>(correlation_id, version).await;
        }
        self.send(&ApiVersionsRequest::default(), 0).await?;
        let response = self.receive::<R>(correlation_id, version).await?;
        self.read_frame().await?;
        Ok(response)
    }

    pub async fn call_quorum(&mut self, body: &[u8]) -> io::Result<Bytes> {
        self.renew_if_due().await?;
        let correlation_id = self.next_correlation_id();
        let mut frame = Vec::with_capacity(12 + body.len());
        frame.put_i32(0);
        frame.put_i16(QUORUM_API_KEY);
        frame.put_i16(0);
        frame.put_i32(correlation_id);
        frame.put_slice(body);
        finish_frame(&mut frame, 0)?;
        self.write(&frame).await?;
        let mut reply = self.read_frame().await?;
        check_correlation_id(reply.try_get_i32()?, correlation_id)?;
        Ok(reply)
    }

    /// Resolves when the peer closes or resets an idle connection.
    pub async fn closed(&mut self) {
        let _ = self.read_frame().await;
    }

    async fn renew_if_due(&mut self) -> io::Result<()> {
        let Some((_, renewal)) = self.renewal.take_if(|(due, _)| *due <= Instant::now()) else {
            return Ok(());
        };
        // The login is this node's own.
        let envelope = self.envelope.take();
        renewal.renew(self).await?;
        self.envelope = envelope;
        Ok(())
    }

    async fn send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<i32> {
        let correlation_id = self.next_correlation_id();
        let client_id = StrBytes::from_static_str("klamm");
        let frame = encode_request(request, version, correlation_id, client_id)?;
        match &self.envelope {
            None => self.write(&frame).await?,
            Some(envelope) => self.write(&envelope.wrap(&frame, correlation_id)?).await?,
        }
        Ok(correlation_id)
    }

    async fn receive<R: Request>(
        &mut self,
        correlation_id: i32,
        version: i16,
    ) -> io::Result<R::Response> {
        let mut frame = self.read_frame().await?;
        let header: ResponseHeader =
            decode_response(&mut frame, R::Response::header_version(version))?;
        check_correlation_id(header.correlation_id, correlation_id)?;
        decode_response(&mut frame, version)
    }

    fn next_correlation_id(&mut self) -> i32 {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.correlation_id
    }

    async fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        self.socket.write_all(frame).await?;
        self.socket.flush().await
    }

    /// Safe to cancel: what has arrived stays in `input`.
    async fn read_frame(&mut self) -> io::Result<Bytes> {
        loop {
            let mut missing = 4096;
            if let Some(prefix) = self.input.first_chunk() {
                let len = u32::from_be_bytes(*prefix) as usize;
                if len > MAX_RESPONSE_BYTES {
                    return Err(invalid(
                        "the reply is not Kafka's protocol; does the listener expect TLS?",
                    ));
                }
                if self.input.len() >= 4 + len {
                    self.input.advance(4);
                    return Ok(self.input.split_to(len).freeze());
                }
                missing = 4 + len - self.input.len();
            }
            self.input.reserve(missing);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the peer closed the connection",
                ));
            }
        }
    }
}

fn check_correlation_id(received: i32, sent: i32) -> io::Result<()> {
    if received == sent { Ok(()) } else { Err(invalid("the reply belongs to another request")) }
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
