//! Three machines that each run the real node, and what can be done to them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;
use turmoil::Sim;

use super::network::SimulatedNetwork;
use crate::broker::node;
use crate::config::{Config, LiveConfig};
use crate::host::{Bug, Host, MemoryDisk};
use crate::log::{DataDirs, LogStore};

pub const NODES: [i32; 3] = [1, 2, 3];

pub fn name(node: i32) -> String {
    format!("node{node}")
}

pub fn client_address(node: i32) -> String {
    format!("{}:9092", name(node))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    /// The process has ended by itself, and still has to be cleared away.
    Exited,
    /// The machine is up without the process, so it refuses connections.
    Down,
}

pub struct Machine {
    config: Config,
    pub disk: RefCell<MemoryDisk>,
    pub status: Cell<Status>,
    pub stop: RefCell<Rc<Notify>>,
    network: SimulatedNetwork,
    /// Differs for each process.
    seed: Cell<u64>,
}

impl Machine {
    pub fn install(sim: &mut Sim<'_>, id: i32, config: Config, seed: u64) -> Rc<Self> {
        let machine = Rc::new(Self {
            config,
            disk: RefCell::new(MemoryDisk::new(seed)),
            status: Cell::new(Status::Running),
            stop: RefCell::default(),
            network: SimulatedNetwork::default(),
            seed: Cell::new(seed),
        });
        let software = machine.clone();
        sim.host(name(id), move || software.clone().boot());
        machine
    }

    async fn boot(self: Rc<Self>) -> turmoil::Result {
        self.network.close_kept_sockets();
        if self.status.get() == Status::Running {
            // A disk that has crashed is about to lose power, and may fail the node first.
            if let (Err(error), false) = (self.run_node().await, self.disk.borrow().has_crashed()) {
                return Err(format!("node {} failed: {error:#}", self.config.node_id).into());
            }
            self.status.set(Status::Exited);
        }
        std::future::pending().await
    }

    async fn run_node(&self) -> anyhow::Result<()> {
        self.seed.set(self.seed.get().wrapping_add(1));
        let host = host(self.disk.borrow().clone(), self.network.clone(), self.seed.get());
        let stop = Rc::new(Notify::new());
        self.stop.replace(stop.clone());
        if Bug::TruncateToHighWatermark.is_planted() {
            truncate_to_high_watermarks(&host, self.config.clone()).await?;
        }
        node::run(host, self.config.clone(), drop, stop.notified()).await
    }

    /// Ends the process at once, if there is one, and starts another if `status` says so.
    pub fn reset(&self, sim: &mut Sim<'_>, status: Status) {
        self.status.set(status);
        self.network.keep_sockets();
        sim.bounce(name(self.config.node_id));
    }
}

async fn truncate_to_high_watermarks(host: &Host, config: Config) -> anyhow::Result<()> {
    let dirs = Arc::new(DataDirs::open(host.clone(), &config)?);
    let store = LogStore::open(host.clone(), LiveConfig::new(config), &dirs).await?;
    for log in store.logs() {
        log.truncate_to(log.high_watermark()).await?;
    }
    store.shutdown().await
}

pub fn host(disk: MemoryDisk, network: SimulatedNetwork, seed: u64) -> Host {
    let elapsed_ms = turmoil::sim_elapsed().unwrap_or_default().as_millis() as i64;
    Host::seeded_on(Arc::new(disk), Arc::new(network), seed, Host::SEEDED_START_MS + elapsed_ms)
}

/// The defaults, but for fewer partitions and for chores that come round within a run.
pub fn config(id: i32, internal_replicas: usize) -> Config {
    let voters = NODES.map(|node| format!("{node}@{}:9093", name(node))).join(",");
    let listeners = format!("PLAINTEXT://{},CONTROLLER://{}:9093", client_address(id), name(id));
    let settings = [
        ("node.id", &*id.to_string()),
        ("process.roles", "broker,controller"),
        ("controller.quorum.voters", &voters),
        ("controller.listener.names", "CONTROLLER"),
        ("listeners", &listeners),
        ("log.dirs", "/data"),
        ("offsets.topic.num.partitions", "2"),
        ("transaction.state.log.num.partitions", "2"),
        ("offsets.topic.replication.factor", &internal_replicas.to_string()),
        ("transaction.state.log.replication.factor", &internal_replicas.to_string()),
        ("replica.lag.time.max.ms", "2500"),
        ("replica.socket.timeout.ms", "2500"),
        ("log.cleaner.backoff.ms", "700"),
    ];
    Config::new(settings.map(|(key, value)| (key.into(), value.into())).into()).unwrap()
}
