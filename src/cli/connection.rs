//! The options that every client command shares.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::client::Client;
use crate::config::{
    Properties, Scope, SecurityProtocol, is_name, items, read_properties, split_address,
};
use crate::host::Host;
use crate::security;

const DEFAULT_PORT: u16 = 9092;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Brokers to start from, as HOST:PORT,.. [default: $KLAMM_BROKERS, or 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "ADDRS", visible_alias = "bootstrap-server")]
    brokers: Option<String>,
    /// A Kafka client properties file, for TLS and SASL [default: $KLAMM_CLIENT_CONFIG]
    #[arg(short = 'F', long, global = true, value_name = "FILE", visible_alias = "command-config")]
    client_config: Option<PathBuf>,
    /// How long to wait for a reply, or for an error to pass
    #[arg(long, global = true, value_name = "DURATION", default_value = "15s")]
    timeout: humantime::Duration,
}

impl Connection {
    /// Fails at once if no broker answers.
    pub async fn open(&self) -> Result<Client> {
        let client = self.client()?.connected().await;
        client.context("no broker answers; check --brokers and --client-config")
    }

    pub fn client(&self) -> Result<Client> {
        let file =
            self.client_config.clone().or(std::env::var_os("KLAMM_CLIENT_CONFIG").map(Into::into));
        let properties = file.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        let unused: Vec<_> =
            properties.keys().filter(|key| is_name(key) && !is_used(key)).collect();
        if !unused.is_empty() {
            _ = writeln!(io::stderr(), "warning: ignoring {unused:?} in the client's properties");
        }
        let brokers = (self.brokers.clone())
            .or(properties.get("bootstrap.servers").cloned())
            .or(std::env::var("KLAMM_BROKERS").ok())
            .unwrap_or_else(|| "127.0.0.1".to_owned());
        let addresses =
            items(&brokers).map(|text| address(text, &properties)).collect::<Result<_>>()?;
        let dialer = security::client_dialer(Host::system(), &properties)?;
        Ok(Client::new(dialer, addresses, self.timeout()))
    }

    pub fn timeout(&self) -> Duration {
        (*self.timeout).min(Duration::from_secs(u32::MAX.into()))
    }
}

fn is_used(key: &str) -> bool {
    let is_security =
        ["ssl.", "sasl.", "java.security."].iter().any(|start| key.starts_with(start));
    ["bootstrap.servers", "security.protocol", "sasl.mechanism"].contains(&key)
        || (is_security && Scope::Broker.find(key).is_some())
}

/// Drops a `PLAINTEXT://` that was copied from a listener, and adds the default port.
fn address(text: &str, properties: &Properties) -> Result<String> {
    let (scheme, address) = text.split_once("://").unwrap_or(("", text));
    let given = properties.get("security.protocol").and_then(|name| SecurityProtocol::parse(name));
    if let Some(named) = SecurityProtocol::parse(scheme).filter(|named| named.uses_tls()) {
        ensure!(
            given.is_some_and(SecurityProtocol::uses_tls),
            "{text:?} asks for TLS; put security.protocol={} in a file for --client-config",
            named.name()
        );
    }
    Ok(split_address(address)
        .map_or_else(|| format!("{address}:{DEFAULT_PORT}"), |_| address.into()))
}
