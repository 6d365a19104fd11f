//! `klamm import`: takes over a stopped Kafka's data.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;

use super::output::{self, counted, shell_word};
use crate::import::{Destination, Found, Plan, Settings, Source};

#[derive(Args)]
pub struct Import {
    /// The log.dirs, and any metadata.log.dir, of every node of one stopped cluster
    #[arg(value_name = "KAFKA_LOG_DIR", required = true)]
    sources: Vec<PathBuf>,
    /// Where to store: an empty directory, or that of an interrupted import
    #[arg(long, value_name = "DIR", default_value = "./klamm-data")]
    data_dir: PathBuf,
    /// The node.id that the directory will be served with
    #[arg(long, value_name = "ID", default_value_t = 1)]
    node_id: i32,
    /// A Kafka broker's settings, whose retention of records, offsets and transactions is then kept
    #[arg(long, value_name = "FILE")]
    server_properties: Option<PathBuf>,
    /// Check everything and say what would be left behind, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Import even if records or ACLs would be lost
    #[arg(long)]
    accept_losses: bool,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let (dir, source) = (&self.data_dir, Source::open(&self.sources)?);
        let destination = Destination::new(dir, self.node_id)?;
        if destination.inspect(&source)? == Found::Imported {
            return say(format!(
                "{dir:?} holds a finished import of this cluster. Nothing was changed."
            ));
        }
        let settings = self.server_properties.as_deref().map(Settings::read).transpose()?;
        let plan = Plan::make(&source, self.node_id, settings, &mut meter("Checking"))?;
        let (topics, security) = (plan.image.topics(), &plan.image.security);
        let partitions: Vec<_> = topics.map(|topic| topic.partitions.len()).collect();
        say(format!(
            "Cluster {}: {}, {}, {}, {}, {}, {}",
            source.cluster_id,
            counted(partitions.len(), "topic"),
            counted(partitions.iter().sum::<usize>(), "partition"),
            mebibytes(plan.bytes()),
            counted(plan.acls, "ACL"),
            counted(security.credentials.len(), "SCRAM credential"),
            counted(security.quotas.len(), "quota"),
        ))?;
        for (key, value) in &plan.defaults {
            say(format!("Kept as a dynamic default: {key}={value}"))?;
        }
        for (key, value) in &plan.overrides {
            say(format!("Needed at every start, as an option or in a file: {key}={value}"))?;
        }
        if !plan.expiring.is_empty() {
            let topics = &plan.expiring;
            say(format!(
                "Past their retention, so deleted at the first start: the oldest records of {topics:?}"
            ))?;
        }
        plan.omissions.iter().try_for_each(|what| say(format!("Not carried over: {what}")))?;
        plan.losses.iter().try_for_each(|what| say(format!("Lost: {what}")))?;
        ensure!(
            plan.losses.is_empty() || self.accept_losses,
            "nothing was written, because of what would be lost; add what is missing, or pass --accept-losses"
        );
        let shortfall = destination.shortfall(&plan)?;
        ensure!(
            shortfall == 0,
            "nothing was written: the disk of {dir:?} needs {} more room",
            mebibytes(shortfall)
        );
        if self.dry_run {
            return say(format!("The import into {dir:?} can go ahead. Nothing was written."));
        }
        destination.write(&source, &plan, &mut meter("Copying")).await?;
        if plan.acls > 0 {
            say("The ACLs apply only once authorizer.class.name is set, as in Kafka.".to_owned())?;
        }
        let node_id = (self.node_id != 1).then(|| format!("node.id={}", self.node_id));
        let overrides = plan.overrides.iter().map(|(key, value)| format!("{key}={value}"));
        let options: String = node_id
            .into_iter()
            .chain(overrides)
            .map(|pair| format!(" --override {pair}"))
            .collect();
        say(format!(
            "Imported. Start it with: klamm serve --data-dir {}{options}",
            shell_word(dir)
        ))?;
        explain_regrowth(&plan)
    }
}

/// Kafka's replication factors are stored nowhere after this, so they are handed to the operator.
fn explain_regrowth(plan: &Plan) -> Result<()> {
    if plan.replicated.is_empty() {
        return Ok(());
    }
    say("Every partition now has one replica. Once the other nodes have joined, run:".to_owned())?;
    for (factor, topics) in &plan.replicated {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        say(format!("  klamm topic alter -r {factor} -- {}", topics.join(" ")))?;
    }
    say("  klamm cluster balance".to_owned())
}

fn say(line: String) -> Result<()> {
    output::write(format!("{line}\n").as_bytes())
}

/// Reports on standard error every second, and at the end.
fn meter(phase: &str) -> impl FnMut(u64, u64) {
    let (mut shown_at, mut shown) = (Instant::now(), 0);
    move |done, total| {
        if done > shown && (done == total || shown_at.elapsed() >= Duration::from_secs(1)) {
            (shown_at, shown) = (Instant::now(), done);
            _ = writeln!(io::stderr(), "{phase}: {}% of {}", done * 100 / total, mebibytes(total));
        }
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
