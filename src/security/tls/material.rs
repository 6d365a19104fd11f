//! From the `ssl.*` settings and the files that they name to rustls's configuration.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::store::{Passwords, Store};
use super::verify::Trust;
use crate::config::{Config, Secret};

/// Where systems keep the public authorities, for peers that no trust store covers.
const SYSTEM_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// Everything that can change while the broker runs. Comparing two tells whether to reload.
#[derive(PartialEq)]
pub struct Material {
    keys: Option<Source>,
    key_password: Option<Secret>,
    trusted: Option<Source>,
}

#[derive(PartialEq)]
struct Source {
    /// For errors.
    name: String,
    /// A read error is content too, so that it is reported once.
    content: Result<Vec<u8>, String>,
    password: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

impl Material {
    /// Reads the files, so it blocks.
    pub fn read(config: &Config) -> Self {
        let pem = [&config.ssl_keystore_key, &config.ssl_keystore_certificate_chain];
        let file = config.ssl_keystore_location.as_deref();
        let file =
            file.map(|path| Source::file("the key store", path, &config.ssl_keystore_password));
        let keys = Source::either(Source::inline("ssl.keystore.key", &pem), file);
        let pem = [&config.ssl_truststore_certificates];
        let file = config.ssl_truststore_location.as_deref();
        let file =
            file.map(|path| Source::file("the trust store", path, &config.ssl_truststore_password));
        let trusted = Source::either(Source::inline("ssl.truststore.certificates", &pem), file);
        Self { keys, key_password: config.ssl_key_password.clone(), trusted }
    }

    pub fn server(&self, config: &Config, client_auth: ClientAuth) -> Result<ServerConfig> {
        let provider = provider(config)?;
        let identity = self.identity(&provider)?.context(
            "TLS needs a key: set ssl.keystore.location, or ssl.keystore.key and \
             ssl.keystore.certificate.chain",
        )?;
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions(config)?)
            .context(MISMATCH)?;
        let builder = match (client_auth, &self.trusted) {
            (ClientAuth::None, _) => builder.with_no_client_auth(),
            // The system's authorities would let in anyone who has a public certificate.
            (_, None) => bail!("ssl.client.auth needs a trust store: set ssl.truststore.location"),
            (_, Some(trusted)) => builder.with_client_cert_verifier(
                trusted.trust(provider)?.for_clients(client_auth == ClientAuth::Required)?,
            ),
        };
        let mut server = builder.with_cert_resolver(identity);
        // Kafka's connections are long-lived, and a resumed session would skip the checks.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(server)
    }

    pub fn client(&self, config: &Config) -> Result<ClientConfig> {
        let provider = provider(config)?;
        let trust = match &self.trusted {
            Some(trusted) => trusted.trust(provider.clone())?,
            None => Source::system()?.trust(provider.clone())?,
        };
        let check_name = !config.ssl_endpoint_identification_algorithm.is_empty();
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions(config)?)
            .context(MISMATCH)?
            .dangerous()
            .with_custom_certificate_verifier(trust.for_servers(check_name));
        Ok(match self.identity(&provider)? {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        })
    }

    fn identity(&self, provider: &CryptoProvider) -> Result<Option<Arc<SingleCertAndKey>>> {
        let Some(keys) = &self.keys else { return Ok(None) };
        let password = self.key_password.as_ref().or(keys.password.as_ref());
        let password = password.map_or("", Secret::expose);
        let identity = keys.open(Some(password), |store| store.identity(provider))?;
        Ok(Some(Arc::new(identity.into())))
    }
}

impl Source {
    /// Like Kafka, refuses both: one may be a listener's own, which the other must not override.
    fn either(inline: Option<Self>, file: Option<Self>) -> Option<Self> {
        match (inline, file) {
            (Some(inline), Some(file)) => {
                Some(Self { content: Err(format!("{} is set too; keep one", inline.name)), ..file })
            }
            (inline, file) => inline.or(file),
        }
    }

    fn inline(name: &str, parts: &[&Option<Secret>]) -> Option<Self> {
        let parts: Vec<_> = parts.iter().copied().flatten().map(Secret::expose).collect();
        let content = Ok(parts.join("\n").into_bytes());
        (!parts.is_empty()).then(|| Self { name: name.into(), content, password: None })
    }

    fn file(what: &str, path: &str, password: &Option<Secret>) -> Self {
        let content = fs::read(path).map_err(|error| error.to_string());
        Self { name: format!("{what} {path:?}"), content, password: password.clone() }
    }

    fn system() -> Result<Self> {
        let paths =
            std::env::var("SSL_CERT_FILE").into_iter().chain(SYSTEM_BUNDLES.map(Into::into));
        let mut bundles = paths.map(|path| Self::file("the system's certificates", &path, &None));
        let bundle = bundles.find(|bundle| bundle.content.is_ok());
        bundle.context("found no certificates to trust: set ssl.truststore.location")
    }

    fn trust(&self, provider: Arc<CryptoProvider>) -> Result<Trust> {
        self.open(None, |store| Trust::new(store.certificates(), provider))
    }

    fn open<T>(&self, key: Option<&str>, take: impl FnOnce(Store) -> Result<T>) -> Result<T> {
        let passwords = Passwords { store: self.password.as_ref().map(Secret::expose), key };
        let content = self.content.as_ref().map_err(|error| anyhow::anyhow!("{error}"));
        let taken = content.and_then(|content| Store::read(content, passwords)).and_then(take);
        taken.with_context(|| format!("cannot use {}", self.name))
    }
}

const MISMATCH: &str = "ssl.cipher.suites has no suite for any of ssl.enabled.protocols";

/// Names that rustls lacks, such as TLSv1.1 or CBC suites, only narrow what is offered.
fn provider(config: &Config) -> Result<Arc<CryptoProvider>> {
    let name = |suite: &SupportedCipherSuite| {
        suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
    };
    let mut provider = aws_lc_rs::default_provider();
    let all: Vec<_> = provider.cipher_suites.iter().map(name).collect();
    let wanted = &config.ssl_cipher_suites;
    provider.cipher_suites.retain(|suite| wanted.is_empty() || wanted.contains(&name(suite)));
    ensure!(!provider.cipher_suites.is_empty(), "ssl.cipher.suites must name one of {all:?}");
    Ok(Arc::new(provider))
}

fn versions(config: &Config) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let wanted = &config.ssl_enabled_protocols;
    let all = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
    let enabled = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    let versions: Vec<_> = all.iter().filter(|(name, _)| enabled(name)).map(|v| v.1).collect();
    ensure!(!versions.is_empty(), "ssl.enabled.protocols must name TLSv1.2 or TLSv1.3");
    Ok(versions)
}
