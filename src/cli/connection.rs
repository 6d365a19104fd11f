//! The options that every client command shares.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use crate::client::Client;
use crate::config::{items, read_properties, split_address};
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
    pub async fn open(&self) -> Result<Client> {
        let file =
            self.client_config.clone().or(std::env::var_os("KLAMM_CLIENT_CONFIG").map(Into::into));
        let properties = file.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        let brokers = (self.brokers.clone())
            .or(properties.get("bootstrap.servers").cloned())
            .or(std::env::var("KLAMM_BROKERS").ok())
            .unwrap_or_else(|| "127.0.0.1".to_owned());
        let dialer = security::client_dialer(Host::system(), &properties)?;
        let timeout = (*self.timeout).min(std::time::Duration::from_secs(u32::MAX.into()));
        let client = Client::connect(dialer, items(&brokers).map(address).collect(), timeout);
        client.await.context("no broker answers; check --brokers and --client-config")
    }
}

/// Drops a `PLAINTEXT://` that was copied from a listener, and adds the default port.
fn address(text: &str) -> String {
    let text = text.split_once("://").map_or(text, |(_, address)| address);
    split_address(text).map_or_else(|| format!("{text}:{DEFAULT_PORT}"), |_| text.to_owned())
}
