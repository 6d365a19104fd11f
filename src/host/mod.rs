//! The machine that a node runs on: its disk, network, wall clock and randomness.
//!
//! Everything above reaches them through [`Host`], so the simulation can run the real broker on a
//! seeded machine. Calls that differ between operating systems are all in `os`.

mod disk;
#[cfg(any(test, fuzzing))]
mod memory_disk;
mod network;
mod os;
#[cfg(test)]
mod planted;
#[cfg(any(test, fuzzing))]
mod seeded;

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use disk::{Chunk, Disk, Entry, File, Lock, Mode, Space};
#[cfg(any(test, fuzzing))]
pub use memory_disk::MemoryDisk;
pub use network::{Acceptor, Network, Socket, Stream};
pub use os::{
    lock_against_java, open_file_limit, raise_open_file_limit, return_freed_memory,
    return_large_blocks_when_freed,
};
#[cfg(test)]
pub use planted::Bug;
use uuid::Uuid;

#[derive(Clone)]
pub struct Host(Arc<Parts>);

struct Parts {
    disk: Arc<dyn Disk>,
    network: Arc<dyn Network>,
    source: Box<dyn Source>,
}

/// What differs from run to run.
trait Source: Send + Sync {
    fn now_ms(&self) -> i64;
    fn random(&self) -> u64;
    /// How long the next blocking call takes, if it is to run without a thread.
    fn simulated_delay(&self) -> Option<Duration>;
}

impl Host {
    pub fn system() -> Self {
        Self(Arc::new(Parts {
            disk: Arc::new(disk::SystemDisk),
            network: Arc::new(network::SystemNetwork),
            source: Box::new(SystemSource),
        }))
    }

    /// Its calls block: make them inside [`Host::blocking`].
    pub fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.0.source.now_ms()
    }

    pub fn random(&self) -> u64 {
        self.0.source.random()
    }

    /// A random id whose base64 form does not start with a dash, which tools would take for a flag.
    pub fn uuid(&self) -> Uuid {
        let bytes =
            (u128::from(self.random() >> 1) << 64 | u128::from(self.random())).to_be_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }

    /// Changes whenever unsynced writes may have been lost. `None` where the system does not say.
    pub fn boot_id(&self) -> Option<String> {
        self.0.disk.boot_id()
    }

    /// Connects to `host:port`.
    pub async fn connect(&self, address: &str) -> io::Result<Socket> {
        self.0.network.connect(address).await
    }

    /// Listens on `host`, or on every interface if it is empty.
    pub async fn listen(
        &self,
        host: &str,
        port: u16,
        backlog: i32,
    ) -> io::Result<Box<dyn Acceptor>> {
        self.0.network.listen(host, port, backlog).await
    }

    /// Runs `work` off the reactor. Once started it finishes, even if the caller is dropped.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if let Some(delay) = self.0.source.simulated_delay() {
            // A random pause stands in for the disk, so that other tasks get in between: before
            // the work, and after it but before its caller hears.
            let before = delay * (self.random() % 5) as u32 / 4;
            tokio::time::sleep(before).await;
            let value = work();
            tokio::time::sleep(delay - before).await;
            return value;
        }
        match tokio::task::spawn_blocking(work).await {
            Ok(value) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}

struct SystemSource;

impl Source for SystemSource {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn simulated_delay(&self) -> Option<Duration> {
        None
    }
}
