//! Turmoil's sockets, as a host's network.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use futures_util::future::BoxFuture;
use turmoil::net::{TcpListener, TcpStream};

use crate::host::{Acceptor, Network, Socket, Stream};

pub struct SimulatedNetwork;

impl Network for SimulatedNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move { Ok(Socket::Stream(Box::new(TcpStream::connect(address).await?))) })
    }

    fn listen<'a>(
        &'a self,
        _host: &'a str,
        port: u16,
        _backlog: i32,
    ) -> BoxFuture<'a, io::Result<Box<dyn Acceptor>>> {
        Box::pin(async move {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
            Ok(Box::new(listener) as Box<dyn Acceptor>)
        })
    }
}

impl Acceptor for TcpListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(async move { Ok(Socket::Stream(Box::new(TcpListener::accept(self).await?.0))) })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

impl Stream for TcpStream {
    fn local_address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.peer_addr()
    }
}
