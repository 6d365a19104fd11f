//! TLS through rustls, from Kafka's `ssl.*` settings.

mod der;
mod material;
mod reload;
mod store;
mod stream;
mod subject;
mod verify;
mod version_1;

use std::io;

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::material::{ClientAuth, Material};
use self::reload::Reloading;
use self::stream::{Transport, into_socket};
use self::subject::{Certificate, MappingRules, distinguished_name};
use super::Principal;
use crate::config::{Config, Listener, LiveConfig};
use crate::host::{Host, Socket};

/// How much is encrypted for one write: two full packets, with the records' overhead. More would be
/// faster, but a client that stops reading leaves this much outside the memory budget.
const WRITE_BYTES: usize = 126 << 10;

pub struct TlsServer {
    config: Reloading<ServerConfig>,
    /// `None` where SASL names the user.
    rules: Option<MappingRules>,
}

impl TlsServer {
    pub fn new(host: &Host, config: &LiveConfig, listener: &Listener) -> Result<Self> {
        let settings = config.get().for_listener(&listener.name);
        let client_auth = client_auth(&settings, listener);
        if client_auth == ClientAuth::None && settings.ssl_client_auth != "none" {
            tracing::warn!(
                "As in Kafka, ssl.client.auth does not apply to the SASL listener {} unless it \
                 has that listener's prefix",
                listener.name
            );
        }
        let rules = MappingRules::parse(&settings.ssl_principal_mapping_rules)
            .context("ssl.principal.mapping.rules is not valid")?;
        let build =
            move |material: &Material, config: &Config| material.server(config, client_auth);
        Ok(Self {
            config: Reloading::new(host, config, &listener.name, build)?,
            rules: (!listener.protocol.uses_sasl()).then_some(rules),
        })
    }

    /// Whether the listener's stores would load under `config`. Blocks.
    pub fn check(config: &Config, listener: &Listener) -> Result<()> {
        let settings = config.for_listener(&listener.name);
        Material::read(&settings).server(&settings, client_auth(&settings, listener)).map(drop)
    }

    /// Does the handshake, and names the client after its certificate.
    pub async fn accept(&self, socket: Socket) -> io::Result<(Socket, Principal)> {
        let acceptor = TlsAcceptor::from(self.config.get().await);
        let mut session = acceptor.accept(Transport::new(socket)).await?;
        session.get_mut().1.set_buffer_limit(Some(WRITE_BYTES));
        let principal = match (&self.rules, session.get_ref().1.peer_certificates()) {
            (Some(rules), Some([own, ..])) => principal(rules, own).map_err(io::Error::other)?,
            _ => Principal::ANONYMOUS,
        };
        Ok((into_socket(session), principal))
    }
}

fn client_auth(settings: &Config, listener: &Listener) -> ClientAuth {
    // KIP-684: a SASL listener asks for certificates only under its own prefix.
    let own = settings.gives_for_listener(&listener.name, "ssl.client.auth");
    match settings.ssl_client_auth.as_str() {
        _ if listener.protocol.uses_sasl() && !own => ClientAuth::None,
        "required" => ClientAuth::Required,
        "requested" => ClientAuth::Requested,
        _ => ClientAuth::None,
    }
}

fn principal(rules: &MappingRules, certificate: &[u8]) -> Result<Principal> {
    let subject = distinguished_name(Certificate::parse(certificate)?.subject)?;
    let user = rules.apply(&subject);
    let user = user.with_context(|| format!("no principal mapping rule matches {subject:?}"))?;
    Ok(Principal::user(&user))
}

pub struct TlsClient(Reloading<ClientConfig>);

impl TlsClient {
    /// Uses the settings of the listener `name`.
    pub fn new(host: &Host, config: &LiveConfig, name: &str) -> Result<Self> {
        Reloading::new(host, config, name, Material::client).map(Self)
    }

    pub async fn connect(&self, socket: Socket, server: &str) -> io::Result<Socket> {
        let name = ServerName::try_from(server.to_owned()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.0.get().await);
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("TLS failed: {error}"));
        connector.connect(name, Transport::new(socket)).await.map(into_socket).map_err(failed)
    }
}
