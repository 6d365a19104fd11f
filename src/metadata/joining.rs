//! A node's way into its cluster: found it or find it, be admitted, catch up, register.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::controller::{Command, Registration};
use super::forming::{self, Report, Verdict};
use super::image::{Broker, Endpoint, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use super::messages::{Admission, Join};
use super::node::{Node, QUORUM_PATIENCE, millis};
use super::quorum::Seat;
use super::{elections, heartbeats, leader};
use crate::config::{Properties, Voter, split_address};
use crate::log::encode_id;

/// How long to look for a leader before looking at the voters again.
const ROUND: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);
const REMINDER: Duration = Duration::from_secs(10);

pub struct Joining {
    node: Arc<Node>,
    endpoints: Vec<Endpoint>,
    losses: Vec<(Uuid, i32, i64)>,
    started: bool,
    contested_since: Option<Instant>,
    /// What the log last said that the node waits for, and when.
    said: Option<(String, Instant)>,
}

impl Joining {
    pub fn new(node: Arc<Node>, endpoints: Vec<Endpoint>, losses: Vec<(Uuid, i32, i64)>) -> Self {
        Self { node, endpoints, losses, started: false, contested_since: None, said: None }
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        while let Some(awaited) = self.attempt().await? {
            self.say_waiting(awaited);
            sleep(PAUSE).await;
        }
        Ok(self.node.store.settle().await?)
    }

    /// Returns whom the node waits for, unless it has joined.
    async fn attempt(&mut self) -> anyhow::Result<Option<String>> {
        let node = self.node.clone();
        let reports = survey(&node).await;
        let voters = node.raft.as_ref().map(|_| node.view.borrow().voters()).unwrap_or_default();
        match forming::judge(&node.status(), node.raft.is_some(), &voters, &reports) {
            Verdict::Stop(cause) => return Err(self.refusal(&cause)),
            Verdict::Wait(awaited) => return Ok(Some(awaited)),
            Verdict::Found => self.found(&reports).await?,
            Verdict::Join => {}
        }
        self.start_tasks();

        let endpoints = self.broker_endpoints();
        let join = Join {
            member: node.me,
            process: node.process,
            seat: node.raft.as_ref().map(|_| self.seat(&reports)),
            broker_address: endpoints.first().map(Endpoint::address),
        };
        let absent = forming::absentees(&reports);
        let Ok(admission) = node.ask(join, ROUND).await else {
            let absent = absent.map_or_else(String::new, |absent| format!(", and for {absent}"));
            return Ok(Some(format!("the metadata quorum to elect a leader{absent}")));
        };
        let offset = match admission {
            Admission::Admitted { cluster_id, offset } if node.store.adopt(&cluster_id) => offset,
            Admission::Admitted { .. } => return Ok(Some("a leader of this cluster".to_owned())),
            Admission::Contested(address) if self.may_still_go() => {
                return Ok(Some(format!("the former node {} at {address} to go", node.me.id)));
            }
            Admission::Contested(address) | Admission::Duplicate(address) => {
                return Err(self.refusal(&format!(
                    "node.id={} is a duplicate of the node at {address}. Give this node another id, \
                     or stop that one; if it is gone for good, remove it from the quorum and \
                     unregister it",
                    node.me.id
                )));
            }
        };
        if timeout(QUORUM_PATIENCE, node.machine.reached(offset)).await.is_err() {
            return Ok(Some(
                "the leader's metadata; it has to reach our controller listener".to_owned(),
            ));
        }
        if node.config.get().is_broker()
            && let Err(error) = node.decide(self.registration(endpoints)).await
        {
            return Ok(Some(format!("the controller to register this broker: {error}")));
        }
        Ok(None)
    }

    async fn found(&self, reports: &[Report]) -> anyhow::Result<()> {
        let Node { host, store, raft: Some(raft), me, .. } = &*self.node else {
            bail!("Only a controller can found a cluster");
        };
        let mut seats = BTreeMap::from([(*me, self.seat(reports))]);
        for Report { voter, status, .. } in reports {
            if let Ok(status) = status {
                let endpoint = self.endpoint_at(&voter.address);
                seats.entry(status.member).or_insert(Seat {
                    endpoint,
                    broker: status.broker,
                    retired: false,
                });
            }
        }
        if seats.len() == 1 {
            store.defer();
        }
        let cluster_id = encode_id(host.uuid());
        // Another founder's first entry may have arrived since the survey.
        if store.adopt(&cluster_id) {
            let ids: Vec<_> = seats.keys().map(|member| member.id).collect();
            raft.initialize(seats).await.map_err(|error| self.refusal(&error.to_string()))?;
            tracing::info!("Founded cluster {cluster_id} with voters {ids:?}");
        }
        Ok(())
    }

    fn start_tasks(&mut self) {
        let node = &self.node;
        if std::mem::replace(&mut self.started, true) {
            return;
        }
        if let Some(raft) = &node.raft {
            if node.view.borrow().is_only(node.me) {
                node.store.defer();
            }
            node.spawn(leader::run(node.clone(), raft.clone()));
            node.spawn(elections::run(node.clone(), raft.clone()));
        }
        node.spawn(heartbeats::run(node.clone()));
    }

    /// Where other controllers reach this one: as the list says, or else as it advertises.
    fn seat(&self, reports: &[Report]) -> Seat {
        let (config, status) = (self.node.config.get(), self.node.status());
        let name = config.controller_listener_name();
        let listed = reports.iter().find(|report| report.is(&status));
        let bound = self.endpoints.iter().find(|endpoint| endpoint.listener == name).cloned();
        let configured =
            config.listeners.iter().find(|listener| listener.name == name).map(|own| {
                let (host, port) = own.advertised.clone().unwrap_or((String::new(), own.port));
                Endpoint { listener: name.clone(), host, port }
            });
        let endpoint =
            listed.map(|report| self.endpoint_at(&report.voter.address)).or(bound).or(configured);
        let endpoint = endpoint.map_or_else(|| self.endpoint_at(""), |own| self.named(own));
        Seat { endpoint, broker: config.is_broker(), retired: false }
    }

    fn endpoint_at(&self, address: &str) -> Endpoint {
        let (host, port) = split_address(address).unwrap_or_default();
        let listener = self.node.config.get().controller_listener_name();
        Endpoint { listener, host: host.to_owned(), port }
    }

    fn broker_endpoints(&self) -> Vec<Endpoint> {
        let config = self.node.config.get();
        let inter_broker = config.inter_broker_listener().map(|listener| &listener.name);
        let for_clients = |endpoint: &&Endpoint| {
            config
                .listeners
                .iter()
                .any(|listener| listener.name == endpoint.listener && !listener.controller)
        };
        let mut endpoints: Vec<_> =
            self.endpoints.iter().filter(for_clients).map(|own| self.named(own.clone())).collect();
        endpoints.sort_by_key(|endpoint| Some(&endpoint.listener) != inter_broker);
        endpoints
    }

    /// Gives a wildcard listener of a node with peers the address that it reaches them from.
    fn named(&self, mut endpoint: Endpoint) -> Endpoint {
        let lone = self.node.view.borrow().is_only(self.node.me);
        if let Some(ip) = self.node.peers.local_ip().filter(|_| endpoint.host.is_empty() && !lone) {
            endpoint.host = ip.to_canonical().to_string();
        }
        endpoint
    }

    fn registration(&self, endpoints: Vec<Endpoint>) -> Command {
        let Node { me, process, machine, dirs, .. } = &*self.node;
        let config = self.node.config.get();
        let none = Properties::new();
        Command::Register(Box::new(Registration {
            broker: Broker {
                id: me.id,
                incarnation: process.incarnation,
                directory_id: me.directory_id,
                rack: config.broker_rack.clone(),
                endpoints,
                syncs: config.log_sync_enable,
                min_insync_replicas: config
                    .with_overrides(&none, &none)
                    .topic(&none)
                    .min_insync_replicas,
                ..Broker::default()
            },
            previous_epoch: machine.image().brokers.get(&me.id).map(|broker| broker.epoch),
            clean_shutdown: dirs.clean_shutdown(),
            losses: self.losses.clone(),
            internal_topics: vec![
                (OFFSETS_TOPIC.to_owned(), config.offsets_topic_replication_factor),
                (TRANSACTIONS_TOPIC.to_owned(), config.transaction_state_log_replication_factor),
            ],
        }))
    }

    /// Whether a former node with our id could still turn out to be dead.
    fn may_still_go(&mut self) -> bool {
        let session = millis(self.node.config.get().broker_session_timeout_ms);
        self.contested_since.get_or_insert_with(Instant::now).elapsed() < session * 2
    }

    fn refusal(&self, cause: &str) -> anyhow::Error {
        anyhow!(
            "Node {} cannot start on {:?}: {cause}",
            self.node.me.id,
            self.node.config.get().log_dirs
        )
    }

    fn say_waiting(&mut self, awaited: String) {
        if self.said.as_ref().is_none_or(|(said, at)| *said != awaited || at.elapsed() > REMINDER) {
            tracing::info!("Waiting for {awaited}");
            self.said = Some((awaited, Instant::now()));
        }
    }
}

/// Asks each listed voter who it is.
async fn survey(node: &Node) -> Vec<Report> {
    let ask = async |voter: Voter| {
        let listed_as_us = voter.id == Some(node.me.id);
        let status = if listed_as_us {
            Ok(node.status())
        } else {
            node.peers.discover(&voter.address).await
        };
        let membership = node.view.borrow().membership.clone();
        let stored = membership.nodes().any(|(member, seat)| {
            voter.id.map_or_else(|| seat.endpoint.address() == voter.address, |id| id == member.id)
        });
        Report { voter, status, stored }
    };
    join_all(node.config.get().voters.clone().into_iter().map(ask)).await
}
