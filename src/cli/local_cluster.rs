//! `klamm cluster`: several nodes on this machine, each a process that can be killed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::key_value;
use super::output::shell_word;
use super::serve::READY;
use super::signals::Signals;
use crate::config::{self, Config, LocalPorts, Properties};

#[derive(Args)]
pub struct LocalCluster {
    /// How many nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=99))]
    nodes: u16,
    /// The first node's port for clients. The others count up from it
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The first node's port for the quorum [default: 100 above --port]
    #[arg(long, value_name = "PORT")]
    controller_port: Option<u16>,
    /// Where the nodes store, each in a directory of its own
    #[arg(long, value_name = "DIR", default_value = "klamm-cluster")]
    data_dir: PathBuf,
    /// A setting for every node. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
}

enum Event {
    Ready,
    Exited(i32, io::Result<ExitStatus>),
}

impl LocalCluster {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::install()?;
        let root = std::path::absolute(&self.data_dir)?;
        let ports = self.ports().context("the ports would pass 65535. Give a lower --port")?;
        let (report, mut events) = unbounded_channel();
        // A node stops when its standard input closes.
        let mut inputs = Vec::new();
        let mut addresses = Vec::new();
        for ((id, settings), ports) in (1..).zip(self.settings(&ports, &root)?).zip(&ports) {
            let file = settings_file(&root, id);
            config::write_properties(&file, &settings)
                .with_context(|| format!("cannot write {file:?}"))?;
            let (pid, input) = spawn(id, &file, report.clone())?;
            let address = format!("127.0.0.1:{}", ports.client);
            say(&format!("Node {id}: pid {pid}, listening on {address}"));
            inputs.push(input);
            addresses.push(address);
        }
        say(&format!("Storing in {}", root.display()));
        drop(report);

        let mut starting = self.nodes;
        let outcome = loop {
            let event = tokio::select! {
                biased;
                () = signals.next() => break Ok(()),
                event = events.recv() => event,
            };
            match event {
                Some(Event::Ready) => {
                    starting -= 1;
                    if starting == 0 {
                        say(&format!(
                            "{READY} at {}. Ctrl-C stops every node",
                            addresses.join(",")
                        ));
                    }
                }
                Some(Event::Exited(id, _)) if starting > 0 => {
                    break Err(format!("node {id} did not start"));
                }
                Some(Event::Exited(id, status)) => say(&format!(
                    "Node {id} ended ({}). To bring it back: klamm serve {}",
                    status?,
                    shell_word(&settings_file(&root, id))
                )),
                None => break Err("every node has ended".to_owned()),
            }
        };

        drop(inputs);
        let mut clean = true;
        while let Some(event) = events.recv().await {
            clean &= !matches!(event, Event::Exited(_, status) if !status.as_ref().is_ok_and(ExitStatus::success));
        }
        if let Err(cause) = outcome {
            bail!(cause);
        }
        ensure!(clean, "a node did not stop cleanly");
        say("Stopped");
        Ok(())
    }

    fn ports(&self) -> Option<Vec<LocalPorts>> {
        let controller = self.controller_port.or(self.port.checked_add(100))?;
        let node = |n| {
            Some(LocalPorts {
                client: self.port.checked_add(n)?,
                controller: controller.checked_add(n)?,
            })
        };
        (0..self.nodes).map(node).collect()
    }

    /// Checked before anything is started, so that a mistake is reported once.
    fn settings(&self, ports: &[LocalPorts], root: &Path) -> Result<Vec<Properties>> {
        let mut nodes = config::local_cluster(ports, root);
        for settings in &mut nodes {
            settings.extend(self.overrides.iter().cloned());
            Config::new(settings.clone())?;
        }
        std::fs::create_dir_all(root).with_context(|| format!("cannot create {root:?}"))?;
        Ok(nodes)
    }
}

fn settings_file(root: &Path, id: i32) -> PathBuf {
    root.join(format!("node-{id}.properties"))
}

/// Starts a node, and a task that relays its log and reports what becomes of it.
fn spawn(
    id: i32,
    file: &Path,
    report: UnboundedSender<Event>,
) -> Result<(u32, Option<ChildStdin>)> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--supervised"]).arg(file);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start node {id}"))?;
    let started = (child.id().unwrap_or_default(), child.stdin.take());
    tokio::spawn(async move {
        let status = each_line(child.stdout.take(), |line| {
            if line.starts_with(READY) {
                _ = report.send(Event::Ready);
            }
        });
        let log =
            each_line(child.stderr.take(), |line| _ = writeln!(io::stderr(), "node {id} | {line}"));
        tokio::join!(status, log);
        _ = report.send(Event::Exited(id, child.wait().await));
    });
    Ok(started)
}

async fn each_line(output: Option<impl AsyncRead + Unpin>, visit: impl Fn(&str)) {
    let Some(output) = output else { return };
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        visit(&line);
    }
}

/// The nodes go on serving when nobody reads this output.
fn say(line: &str) {
    _ = writeln!(io::stdout(), "{line}");
}
