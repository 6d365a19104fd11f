//! `klamm serve`: one node, in the foreground.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};
use tracing::Level;

use super::signals::Signals;
use super::{key_value, runtime};
use crate::Broker;
use crate::config::{self, Config, Properties, join_address};

/// The start of the line that says a node serves. `klamm cluster` waits for it.
pub const READY: &str = "Ready";

#[derive(Args)]
#[group(skip)]
pub struct Serve {
    /// A setting that overrides the file and the environment. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
    /// HOST:PORT, :PORT for every interface, or PORT on loopback [default: 127.0.0.1:9092]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where to store [default: ./klamm-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "plain")]
    log_format: LogFormat,
    /// The least severe messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// Stop when standard input closes, so that a node never outlives `klamm cluster`
    #[arg(long, hide = true)]
    supervised: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Plain,
    Json,
}

impl Serve {
    pub fn run(self, file: Option<&Path>) -> Result<ExitCode> {
        self.start_logging();
        crate::host::raise_open_file_limit();
        crate::host::return_large_blocks_when_freed();
        match (self.serve(file), self.log_format) {
            (Err(error), LogFormat::Json) => {
                tracing::error!("{error:#}");
                Ok(ExitCode::FAILURE)
            }
            (outcome, _) => outcome.map(|()| ExitCode::SUCCESS),
        }
    }

    fn serve(&self, file: Option<&Path>) -> Result<()> {
        let started = Instant::now();
        let config = Config::new(self.settings(file)?)?;
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));

        let runtime = runtime()?;
        let mut signals = runtime.block_on(async { Signals::install() })?;
        let broker = Broker::spawn(config.clone())?;
        self.announce_places(&config, &broker);
        runtime.block_on(async {
            let serve = async {
                if broker.ready().await.is_ok() {
                    self.announce(&format!("{READY} in {} ms", started.elapsed().as_millis()));
                }
                broker.ended().await;
            };
            tokio::select! {
                biased;
                () = signals.next() => self.announce("Stopping"),
                () = input_closed(), if self.supervised => self.announce("Stopping"),
                () = serve => {}
            }
        });

        // Leaving at once is as safe as a crash: the next start recovers.
        std::thread::spawn(move || {
            runtime.block_on(signals.next());
            tracing::warn!("Interrupted again: leaving without a clean stop");
            std::process::exit(130);
        });
        broker.stop()?;
        self.announce("Stopped");
        Ok(())
    }

    /// The file, then the environment, then the options: each overrides those before it.
    fn settings(&self, file: Option<&Path>) -> Result<Properties> {
        let mut settings = file_and_environment(file)?;
        settings.extend(self.overrides.iter().cloned());
        settings.extend(self.data_dir.clone().map(|dir| ("log.dirs".to_owned(), dir)));
        if let Some(address) = &self.listen {
            config::move_client_listener(&mut settings, address)?;
        }
        Ok(settings)
    }

    fn start_logging(&self) {
        use tracing_subscriber::filter::Targets;
        use tracing_subscriber::prelude::*;

        // Libraries narrate their routine at INFO, and what matters of it is logged by Klamm.
        let libraries = (self.log_level >= Level::DEBUG).then_some(Level::WARN);
        let filter = Targets::new().with_target("klamm", self.log_level).with_default(libraries);
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = lines.log_internal_errors(false);
        let log = tracing_subscriber::registry().with(filter);
        match self.log_format {
            LogFormat::Plain => log.with(lines).init(),
            LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
        }
    }

    fn announce_places(&self, config: &Config, broker: &Broker) {
        self.announce(&format!("Klamm {}, node {}", env!("CARGO_PKG_VERSION"), config.node_id));
        for listener in broker.listeners() {
            let host = if listener.host.is_empty() { "*" } else { &listener.host };
            let address = join_address(host, listener.port);
            self.announce(&format!("Listening on {address} ({})", listener.name));
        }
        let for_clients = broker.listeners().iter().find(|listener| !listener.controller);
        if let Some(listener) = for_clients.filter(|_| config.http_enable) {
            let scheme = if listener.protocol.uses_tls() { "https" } else { "http" };
            let address = join_address(listener.local_host(), listener.port);
            self.announce(&format!("Console at {scheme}://{address}/"));
        }
        for dir in &config.log_dirs {
            let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.clone());
            self.announce(&format!("Storing in {}", dir.display()));
        }
    }

    fn announce(&self, line: &str) {
        match self.log_format {
            // A broker goes on serving when nobody reads its output.
            LogFormat::Plain => _ = writeln!(io::stdout(), "{line}"),
            LogFormat::Json => tracing::info!("{line}"),
        }
    }
}

pub fn file_and_environment(file: Option<&Path>) -> Result<Properties> {
    let mut settings = file.map(config::read_properties).transpose()?.unwrap_or_default();
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    settings.extend(config::from_environment(std::env::vars_os().filter_map(text))?);
    Ok(settings)
}

async fn input_closed() {
    let (closed, wait) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(closed);
    });
    _ = wait.await;
}
