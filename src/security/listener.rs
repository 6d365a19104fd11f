//! What one listener asks of the connections that it accepts.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::sasl::SaslServer;
use super::tls::TlsServer;
use super::{Login, Principal, Security};
use crate::config::{Config, Listener};
use crate::host::Socket;

pub struct ListenerSecurity {
    tls: Option<TlsServer>,
    sasl: Option<Arc<[SaslServer]>>,
}

impl ListenerSecurity {
    pub(super) async fn new(security: &Arc<Security>, listener: &Listener) -> Result<Self> {
        let tls = || TlsServer::new(&security.host, &security.config, listener);
        let tls = listener.protocol.uses_tls().then(tls).transpose()?;
        let mut sasl = None;
        if listener.protocol.uses_sasl() {
            sasl = Some(SaslServer::for_listener(security, &listener.name).await?.into());
        }
        Ok(Self { tls, sasl })
    }

    /// Does the TLS handshake, if there is one. The caller bounds how long that may take.
    pub async fn accept(&self, socket: Socket) -> io::Result<(Socket, Login)> {
        let (socket, principal) = match &self.tls {
            // Boxed, or each plain connection's task would carry room for a TLS session.
            Some(tls) => Box::pin(tls.accept(socket)).await?,
            None => (socket, Principal::ANONYMOUS),
        };
        Ok((socket, self.sasl.clone().map_or_else(|| Login::settled(principal), Login::pending)))
    }
}

/// Whether every TLS listener could load its stores under these settings. Blocks.
pub fn check_stores(config: &Config) -> Result<()> {
    config.listeners.iter().filter(|listener| listener.protocol.uses_tls()).try_for_each(
        |listener| {
            TlsServer::check(config, listener)
                .with_context(|| format!("Listener {}", listener.name))
        },
    )
}
