//! The requests to stop that a process can get.

use std::io;

/// Ctrl-C, and SIGTERM or its counterpart. They no longer end the process once this exists.
pub struct Signals {
    #[cfg(unix)]
    sources: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    sources: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak),
}

impl Signals {
    #[cfg(unix)]
    pub fn install() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { sources: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    #[cfg(windows)]
    pub fn install() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self { sources: (ctrl_c()?, ctrl_break()?) })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            biased;
            _ = self.sources.0.recv() => {}
            _ = self.sources.1.recv() => {}
        }
    }
}
