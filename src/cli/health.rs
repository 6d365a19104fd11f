//! `klamm health`: whether a broker serves, as an exit status.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::connection::Connection;
use super::output::{Format, counted};

#[derive(Args)]
pub struct Health {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Health {
    /// Asks only the given broker: inside a container its advertised address may lead nowhere.
    pub async fn run(self) -> Result<()> {
        let brokers = self.connection.open().await?.layout(&[]).await?.brokers.len();
        ensure!(brokers > 0, "the node answers, but knows of no live broker");
        self.format.print(&json!({ "brokers": brokers }), || {
            format!("Healthy: {}", counted(brokers, "live broker"))
        })
    }
}
