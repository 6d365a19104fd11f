//! `klamm check`: verifies, and on request repairs, the data directory of a stopped node.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::output::{Format, counted};
use crate::host::Host;
use crate::log::{self, Remedy};
use crate::metadata;

#[derive(Args)]
pub struct Check {
    /// One of the node's log.dirs
    dir: PathBuf,
    /// Remove what is damaged, keeping a copy of each changed file in DIR/damaged
    #[arg(long)]
    repair: bool,
    /// Have the node take its damaged partitions anew from their leaders when it starts
    #[arg(long, conflicts_with = "repair")]
    refill: bool,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let host = Host::system();
        let remedy =
            self.repair.then_some(Remedy::Repair).or(self.refill.then_some(Remedy::Refill));
        let mut report = log::check(&host, &self.dir, remedy)?;
        let in_metadata = metadata::damage_in(&host, &self.dir, report.holds_metadata);
        report.damage.extend(in_metadata.clone());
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
            in_metadata.is_none(),
            "the metadata log cannot be repaired; empty the log.dirs of a node whose peers can refill it, or restore the whole directory"
        );
        ensure!(
            remedy.is_some() || report.damage.is_empty(),
            "the directory is damaged; run again with --refill if its partitions have other replicas, or else with --repair"
        );
        Ok(())
    }
}
