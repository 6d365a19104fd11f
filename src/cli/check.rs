//! `klamm check`: verifies, and on request repairs, the data directory of a stopped node.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::output::{Format, counted};
use crate::host::Host;
use crate::log;

#[derive(Args)]
pub struct Check {
    /// One of the node's log.dirs
    dir: PathBuf,
    /// Remove what is damaged, keeping a copy of each changed file in DIR/damaged
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let report = log::check(&Host::system(), &self.dir, self.repair)?;
        let value = json!({
            "partitions": report.partitions,
            "batches": report.batches,
            "damage": report.damage,
            "repairs": report.repairs,
        });
        self.format.print(&value, || {
            let damage = report.damage.iter().map(|damage| format!("Damage: {damage}\n"));
            let repairs = report.repairs.iter().map(|repair| format!("Repair: {repair}\n"));
            let lines: String = damage.chain(repairs).collect();
            let partitions = counted(report.partitions, "partition");
            format!("{lines}Checked {partitions}; sound batches: {}", report.batches)
        })?;
        ensure!(
            self.repair || report.damage.is_empty(),
            "the directory is damaged; empty it to have a replicated node refilled, or run again with --repair"
        );
        Ok(())
    }
}
