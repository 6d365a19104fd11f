//! A whole cluster inside the calling process, for tests.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::Broker;
use crate::config::{Config, LocalPorts, Properties, local_cluster};

/// Nodes on free loopback ports with temporary data. Dropping it stops them and removes the data.
///
/// Each node runs on threads of its own, so plain and async tests can both use it. Node ids count
/// from 1, and a method that is given any other id panics.
///
/// ```
/// let mut cluster = klamm::Cluster::start(3)?;
/// let address = cluster.address(2);
///
/// cluster.kill(2);
/// assert!(std::net::TcpStream::connect(&address).is_err());
///
/// cluster.restart(2)?;
/// assert!(std::net::TcpStream::connect(&address).is_ok());
/// # anyhow::Ok(())
/// ```
pub struct Cluster {
    nodes: Vec<Member>,
    _data: TempDir,
}

struct Member {
    settings: Properties,
    ports: LocalPorts,
    running: Option<Broker>,
    _reserved: [Option<Socket>; 2],
}

/// Chooses a [`Cluster`]'s size and settings.
///
/// ```
/// let cluster = klamm::Cluster::builder().set("num.partitions", 4).start()?;
/// assert!(cluster.bootstrap_servers().starts_with("127.0.0.1:"));
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClusterBuilder {
    nodes: usize,
    /// Each for one node, or for all.
    settings: Vec<(Option<i32>, String, String)>,
}

impl ClusterBuilder {
    /// The number of nodes, each a broker and a controller. The default is 1.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// Gives every node a `server.properties` setting.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push((None, key.to_owned(), value.to_string()));
        self
    }

    /// Gives one node a setting, such as its `broker.rack`.
    pub fn set_on(mut self, id: i32, key: &str, value: impl ToString) -> Self {
        self.settings.push((Some(id), key.to_owned(), value.to_string()));
        self
    }

    /// Returns once every node serves.
    pub fn start(self) -> Result<Cluster> {
        ensure!(self.nodes > 0, "a cluster needs at least one node");
        let data = TempDir::with_prefix("klamm-").context("cannot create a temporary directory")?;
        let mut nodes = Vec::new();
        for _ in 0..self.nodes {
            let ((client, first), (controller, second)) = (reserve_port()?, reserve_port()?);
            let ports = LocalPorts { client, controller };
            let settings = Properties::new();
            nodes.push(Member { settings, ports, running: None, _reserved: [first, second] });
        }
        let ports: Vec<_> = nodes.iter().map(|node| node.ports).collect();
        for (node, settings) in nodes.iter_mut().zip(local_cluster(&ports, data.path())) {
            node.settings = settings;
        }
        let mut cluster = Cluster { nodes, _data: data };
        for (only, key, value) in &self.settings {
            only.map_or(cluster.ids(), |id| id..=id).for_each(|id| cluster.set(id, key, value));
        }
        for node in &cluster.nodes {
            // The node would wait for more brokers, and none will come.
            for topic in Config::new(node.settings.clone())?.declared_topics()? {
                let factor = topic.replication_factor.unwrap_or(1) as usize;
                ensure!(
                    factor <= self.nodes,
                    "{:?} of create.topics needs {factor} nodes",
                    topic.name
                );
            }
        }
        cluster.ids().try_for_each(|id| cluster.spawn(id))?;
        cluster.ids().try_for_each(|id| cluster.wait_ready(id))?;
        Ok(cluster)
    }
}

impl Cluster {
    /// Starts `nodes` nodes with default settings, and returns once they all serve.
    pub fn start(nodes: usize) -> Result<Self> {
        Self::builder().nodes(nodes).start()
    }

    pub fn builder() -> ClusterBuilder {
        ClusterBuilder { nodes: 1, settings: Vec::new() }
    }

    pub fn ids(&self) -> std::ops::RangeInclusive<i32> {
        1..=self.nodes.len() as i32
    }

    /// Every node's address, for a client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.ids().map(|id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    /// A node's `host:port`, which stays the same across restarts.
    pub fn address(&self, id: i32) -> String {
        format!("127.0.0.1:{}", self.nodes[self.index(id)].ports.client)
    }

    /// A node's `log.dirs`.
    pub fn data_dir(&self, id: i32) -> PathBuf {
        self.nodes[self.index(id)].settings["log.dirs"].clone().into()
    }

    /// Changes a node's setting from its next start on.
    pub fn set(&mut self, id: i32, key: &str, value: impl ToString) {
        self.node(id).settings.insert(key.to_owned(), value.to_string());
    }

    /// Stops a node as SIGTERM would: it hands over its leaderships and syncs its logs.
    pub fn stop(&mut self, id: i32) -> Result<()> {
        self.node(id).running.take().map_or(Ok(()), Broker::stop)
    }

    /// Stops a node as `kill -9` would.
    pub fn kill(&mut self, id: i32) {
        if let Some(broker) = self.node(id).running.take() {
            broker.kill();
        }
    }

    /// Starts a node again with its data, stopping it first if it runs, and waits until it serves.
    pub fn restart(&mut self, id: i32) -> Result<()> {
        self.spawn(id)?;
        self.wait_ready(id)
    }

    /// Like [`Self::restart`], without the wait: a node cannot serve until most nodes are back.
    pub fn spawn(&mut self, id: i32) -> Result<()> {
        self.stop(id)?;
        let node = self.node(id);
        node.running = Some(Broker::spawn(Config::new(node.settings.clone())?)?);
        Ok(())
    }

    pub fn wait_ready(&mut self, id: i32) -> Result<()> {
        self.node(id)
            .running
            .as_ref()
            .with_context(|| format!("node {id} is stopped"))?
            .wait_ready()
    }

    fn node(&mut self, id: i32) -> &mut Member {
        let index = self.index(id);
        &mut self.nodes[index]
    }

    fn index(&self, id: i32) -> usize {
        assert!(self.ids().contains(&id), "there is no node {id}; the ids are {:?}", self.ids());
        id as usize - 1
    }
}

impl Drop for Cluster {
    /// The data goes too, so there is nothing to hand over or sync.
    fn drop(&mut self) {
        self.ids().for_each(|id| self.kill(id));
    }
}

/// A free port. On Linux the socket keeps it from being handed out again while its node is down:
/// bound but not listening, it refuses connections and lets the node bind beside it.
fn reserve_port() -> io::Result<(u16, Option<Socket>)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
    Ok((port, cfg!(target_os = "linux").then_some(socket)))
}
