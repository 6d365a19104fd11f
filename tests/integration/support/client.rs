//! A blocking connection that sends any request at any version.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustls::{ClientConfig, ClientConnection};

use super::{PATIENCE, text};

pub struct Client {
    stream: TcpStream,
    tls: Option<ClientConnection>,
    /// The last few requests, as the `frames` fuzz target takes them.
    recorded: Vec<u8>,
    correlation_id: i32,
}

/// Every version of a request.
pub fn versions<R: Request>() -> RangeInclusive<i16> {
    R::VERSIONS.min..=R::VERSIONS.max
}

impl Client {
    #[track_caller]
    pub fn connect(address: impl ToString) -> Self {
        Self::try_connect(address).expect("connecting")
    }

    pub fn try_connect(address: impl ToString) -> io::Result<Self> {
        let stream = TcpStream::connect(address.to_string())?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream, tls: None, recorded: Vec::new(), correlation_id: 0 })
    }

    /// Speaks TLS from here on. The next request does the handshake.
    pub fn with_tls(self, config: Arc<ClientConfig>) -> Self {
        let server = self.stream.peer_addr().unwrap().ip().into();
        Self { tls: Some(ClientConnection::new(config, server).unwrap()), ..self }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        match self.try_call(request, version) {
            Ok(response) => response,
            Err(error) => panic!("{} v{version}: {error}", std::any::type_name::<R>()),
        }
    }

    pub fn try_call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        let frame = self.frame(request, version);
        self.write_all(&frame)?;
        let (correlation_id, response) = self.try_receive::<R>(version)?;
        assert_eq!(correlation_id, self.correlation_id, "the reply is to another request");
        Ok(response)
    }

    /// Sends without waiting for the reply, and returns the correlation id.
    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> i32 {
        let frame = self.frame(request, version);
        self.send_bytes(&frame);
        self.correlation_id
    }

    /// The next reply, with its correlation id.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> (i32, R::Response) {
        self.try_receive::<R>(version).expect("receiving")
    }

    fn try_receive<R: Request>(&mut self, version: i16) -> io::Result<(i32, R::Response)> {
        let mut frame = self.read_frame()?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        let response = R::Response::decode(&mut frame, version).expect("a well-formed reply");
        assert!(frame.is_empty(), "{} bytes follow the reply", frame.len());
        Ok((header.unwrap().correlation_id, response))
    }

    /// A request's bytes, length included, under the next correlation id.
    pub fn frame<R: Request>(&mut self, request: &R, version: i16) -> Vec<u8> {
        self.correlation_id += 1;
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(text("test")))
            .encode(&mut frame, R::header_version(version))
            .unwrap();
        request.encode(&mut frame, version).expect("a request that fits its version");
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.record(&frame[4..]);
        frame
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.write_all(bytes).expect("sending");
    }

    /// The next frame, without its length.
    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Saves requests as seeds for fuzzing, if `KLAMM_FUZZ_CORPUS` names a folder.
    fn record(&mut self, request: &[u8]) {
        let Some(folder) = std::env::var_os("KLAMM_FUZZ_CORPUS") else { return };
        if self.recorded.len() + request.len() > 1024 {
            self.recorded.clear();
        }
        self.recorded.extend([request, b"\xfe\xed\xfa\xce"].concat());
        let name = format!("{:08x}", crc32c::crc32c(&self.recorded));
        std::fs::write(Path::new(&folder).join(name), &self.recorded).expect("saving a seed");
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.stream.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut self.stream);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.stream.read_exact(buffer) };
        rustls::Stream::new(tls, &mut self.stream).read_exact(buffer)
    }

    /// Waits for what comes next, and says whether it is the broker closing the connection.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.peek(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }
}
