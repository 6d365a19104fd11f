//! Arguments and terminal output: the `klamm` program.
//!
//! It exits with 0 on success, 1 on a failure and 2 on a mistake in the arguments.

mod check;
mod cluster;
mod connection;
mod consume;
mod group;
mod health;
mod import;
mod local_cluster;
mod moves;
mod output;
mod produce;
mod serve;
mod signals;
mod topic;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Runtime;

/// A Kafka broker. With no command, it serves.
#[derive(Parser)]
#[command(name = "klamm", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve {
        /// A server.properties with Kafka's keys. KAFKA_* environment variables override it
        #[arg(value_name = "SERVER_PROPERTIES")]
        file: Option<PathBuf>,
        #[command(flatten)]
        options: serve::Serve,
    },
    /// Run a cluster on this machine, or inspect, drain or balance any cluster
    Cluster(cluster::Cluster),
    /// Create, list, describe, alter or delete topics
    Topic(topic::Topic),
    /// Write each line of standard input to a topic
    Produce(produce::Produce),
    /// Print the records of topics
    Consume(consume::Consume),
    /// List consumer groups, show their lag, reset or delete them
    Group(group::Group),
    /// Take over the data of a stopped Apache Kafka
    Import(import::Import),
    /// Succeed if a node serves, for a container's health check
    Health(health::Health),
    /// Verify or repair the data directory of a stopped node
    Check(check::Check),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match cli.command.unwrap_or(Command::Serve { file: None, options: cli.serve }).run() {
        Ok(code) => code,
        // The reader has what it wanted, as with `klamm consume t | head`.
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve { file, options } => return options.run(file.as_deref()),
            Self::Cluster(cluster) => block_on(cluster.run()),
            Self::Topic(topic) => block_on(topic.run()),
            Self::Produce(produce) => block_on(produce.run()),
            Self::Consume(consume) => block_on(consume.run()),
            Self::Group(group) => block_on(group.run()),
            Self::Import(import) => block_on(import.run()),
            Self::Health(health) => block_on(health.run()),
            Self::Check(check) => check.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "klamm", &mut script);
                output::write(&script)
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not outlast the command's own timeout.
    runtime.shutdown_background();
    outcome
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
