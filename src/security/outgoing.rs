//! TLS and logins on the connections that this process opens.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;

use super::sasl::SaslClient;
use super::tls::TlsClient;
use crate::config::{Config, LiveConfig, Properties, SecurityProtocol, split_address};
use crate::host::{Host, Socket};
use crate::wire::{Connection, Dialer, Handshake, Renewal};

/// Connects as a Kafka client with these properties would.
pub fn client_dialer(host: Host, properties: &Properties) -> Result<Dialer> {
    let given = |key, default| properties.get(key).map_or(default, |value: &String| value.trim());
    let protocol = SecurityProtocol::parse(given("security.protocol", "PLAINTEXT"))
        .context("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
    // A client's security settings have the names of a broker's.
    let mut settings = properties.clone();
    settings
        .retain(|key, _| ["ssl.", "sasl.", "java.security."].iter().any(|p| key.starts_with(p)));
    let config = LiveConfig::new(Config::new(settings)?);
    let login = || SaslClient::for_client(&host, &config.get(), given("sasl.mechanism", "GSSAPI"));
    Ok(Dialer::new(host.clone(), Secured::handshake(&host, &config, "", protocol, login)?))
}

pub(super) fn node_dialer(host: &Host, config: &LiveConfig, listener: &str) -> Result<Dialer> {
    let settings = config.get();
    let login = || SaslClient::for_node(host, &settings, listener);
    let handshake = (settings.protocol_of(listener).map_err(anyhow::Error::from))
        .and_then(|protocol| Secured::handshake(host, config, listener, protocol, login))
        .with_context(|| format!("Cannot call other nodes on the listener {listener}"));
    match handshake {
        // A node on its own needs no credentials until another one joins it.
        Err(error) if settings.is_controller() && settings.voters.len() <= 1 => {
            Ok(Dialer::new(host.clone(), Some(Arc::new(Unprepared(format!("{error:#}"))))))
        }
        handshake => Ok(Dialer::new(host.clone(), handshake?)),
    }
}

struct Secured {
    tls: Option<TlsClient>,
    sasl: Option<Arc<SaslClient>>,
}

impl Secured {
    fn handshake(
        host: &Host,
        config: &LiveConfig,
        listener: &str,
        protocol: SecurityProtocol,
        login: impl FnOnce() -> Result<SaslClient>,
    ) -> Result<Option<Arc<dyn Handshake>>> {
        let tls =
            protocol.uses_tls().then(|| TlsClient::new(host, config, listener)).transpose()?;
        let sasl = protocol.uses_sasl().then(login).transpose()?.map(Arc::new);
        Ok((tls.is_some() || sasl.is_some()).then(|| Arc::new(Self { tls, sasl }) as _))
    }
}

impl Handshake for Secured {
    fn establish<'a>(
        &'a self,
        mut socket: Socket,
        address: &'a str,
    ) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move {
            if let Some(tls) = &self.tls {
                let server = split_address(address).map_or(address, |(server, _)| server);
                socket = tls.connect(socket, server).await?;
            }
            let mut connection = Connection::new(socket);
            if let Some(sasl) = &self.sasl {
                sasl.clone().renew(&mut connection).await?;
            }
            Ok(connection)
        })
    }
}

impl Renewal for SaslClient {
    fn renew(self: Arc<Self>, connection: &mut Connection) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            if let Some(lifetime) = self.log_in(connection).await? {
                // Early enough that no request is on its way when the login runs out.
                connection.renew_after(lifetime / 4 * 3, self);
            }
            Ok(())
        })
    }
}

/// Fails each call with the reason why the settings do not allow one.
struct Unprepared(String);

impl Handshake for Unprepared {
    fn establish<'a>(&'a self, _: Socket, _: &'a str) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(std::future::ready(Err(io::Error::other(self.0.clone()))))
    }
}
