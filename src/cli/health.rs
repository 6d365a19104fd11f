//! `klamm health`: whether a node serves, as an exit status.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::connection::Connection;
use super::output::{Format, counted};
use super::serve::file_and_environment;
use crate::client::Client;
use crate::config::{Config, LiveConfig, SecurityProtocol, join_address};
use crate::host::Host;
use crate::security::Security;

#[derive(Args)]
pub struct Health {
    /// Ask the node on this machine that has these settings and KAFKA_* variables, with its own login
    #[arg(long, value_name = "SERVER_PROPERTIES", conflicts_with_all = ["brokers", "client_config"])]
    node: Option<Option<PathBuf>>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Health {
    pub async fn run(self) -> Result<()> {
        let client = match &self.node {
            Some(file) => self.as_node(file.as_deref())?,
            None => self.connection.client()?,
        };
        let brokers = client.health().await?;
        self.format.print(&json!({ "brokers": brokers }), || match brokers {
            Some(brokers) => format!("Healthy: {}", counted(brokers, "live broker")),
            None => "Healthy: a controller in a working quorum".to_owned(),
        })
    }

    /// Calls a listener that needs no login, or else the one that the node's peers call.
    fn as_node(&self, file: Option<&Path>) -> Result<Client> {
        let config = Config::new(file_and_environment(file)?)?;
        let mut listeners = config.listeners.iter();
        let open = listeners.find(|l| !l.controller && l.protocol == SecurityProtocol::Plaintext);
        let listener = (open.or(config.inter_broker_listener()).or(config.listeners.first()))
            .context("the node has no listener")?;
        let host = match &listener.advertised {
            // The certificate is for that name.
            Some((name, _)) if listener.protocol.uses_tls() => name,
            _ => listener.local_host(),
        };
        let address = join_address(host, listener.port);
        let security = Security::new(Host::system(), LiveConfig::new(config.clone()))?;
        Ok(Client::new(security.dialer(&listener.name)?, vec![address], self.connection.timeout()))
    }
}
