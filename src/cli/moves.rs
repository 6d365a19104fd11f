//! Carrying out a plan of replica moves, behind a progress bar.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::counted;
use crate::client::{Client, Layout, Plan};

/// How long finished moves may take to show in a broker's metadata.
const SETTLING: Duration = Duration::from_secs(10);

/// The layout to plan from. During a move it would list a partition's old and new replicas alike.
pub async fn settled_layout(client: &Client) -> Result<Layout> {
    let moving = client.reassigning().await?.len();
    ensure!(
        moving == 0,
        "{} still being moved. Try again afterwards",
        counted(moving, "partition")
    );
    client.whole_layout().await
}

/// Returns once every replica is in place. If interrupted, the cluster goes on by itself.
pub async fn carry_out(client: &Client, plan: &Plan) -> Result<()> {
    client.reassign(plan).await?;
    let style =
        ProgressStyle::with_template("Moving {wide_bar} {pos}/{len} partitions, {elapsed}")?;
    let progress = ProgressBar::new(plan.len() as u64).with_style(style);
    let mut pause = Duration::from_millis(5);
    loop {
        let moving = client.reassigning().await?.iter().filter(|id| plan.contains_key(id)).count();
        progress.set_position((plan.len() - moving) as u64);
        if moving == 0 {
            break;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
    progress.finish_and_clear();

    // A move also leaves the list when someone cancels it.
    let started = std::time::Instant::now();
    loop {
        let layout = client.whole_layout().await?;
        let mut found =
            plan.iter().filter_map(|(id, planned)| Some((id, layout.partition(id).ok()?, planned)));
        let Some((id, ..)) = found.find(|(_, now, planned)| now.replicas != **planned) else {
            return Ok(());
        };
        ensure!(started.elapsed() < SETTLING, "the move of {id} was cancelled or replaced");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
