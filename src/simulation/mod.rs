//! Three whole nodes and their clients in one thread, on a simulated network, disk and clock.
//!
//! A seed fixes everything: the scheduling, the load and the faults. A run starts a cluster, loads
//! it while faults strike, lets it recover, and holds it to all that its clients were told.

mod caller;
mod checks;
mod cluster;
mod faults;
mod history;
mod load;
mod network;
mod reader;
mod scenarios;
mod tests;
mod transactor;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, FindCoordinatorRequest};
use turmoil::Sim;

use self::caller::{Caller, text, topic_name};
use self::cluster::{Machine, NODES};
use self::faults::Faults;
use self::history::{COMPACTED, History, PLAIN, TRANSACTIONAL};
use self::load::Load;
use self::transactor::Transactor;
use crate::txn::Version;

const CLIENT: &str = "client";
const TICK: Duration = Duration::from_millis(4);
const FAULTY_TIME: Duration = Duration::from_secs(10);
/// For the whole run. One that is still waiting then has not recovered.
const TIME_LIMIT: Duration = Duration::from_secs(90);

thread_local! {
    /// The simulated time, for log lines.
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// What the clients and the faults tell each other.
#[derive(Default)]
struct Progress {
    under_load: Cell<bool>,
    waiting_for: RefCell<String>,
    history: RefCell<History>,
}

/// The error names the first broken promise.
fn run(seed: u64) -> Result<History, String> {
    // A lone replica has nothing but its own disk to keep its promises with.
    let internal_replicas = if seed % 5 == 4 { 1 } else { NODES.len() };
    let (mut sim, machines) = new_cluster(seed, internal_replicas);
    let mut faults = Faults::new(seed, machines.into(), internal_replicas > 1);
    let progress = Rc::new(Progress::default());
    let clients = run_clients(seed, progress.clone());
    sim.client(CLIENT, clients.map(|outcome| Ok(outcome.map_err(|error| format!("{error:#}"))?)));
    loop {
        NOW.set(sim.elapsed());
        faults.tend(&mut sim, progress.under_load.get());
        match sim.step() {
            Ok(false) => {}
            Ok(true) => return Ok(progress.history.take()),
            Err(_) if sim.elapsed() > TIME_LIMIT => {
                return Err(format!("no recovery: waiting for {}", progress.waiting_for.take()));
            }
            Err(error) => return Err(error.to_string()),
        }
    }
}

fn new_cluster(seed: u64, internal_replicas: usize) -> (Sim<'static>, [Rc<Machine>; 3]) {
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .enable_random_order()
        .tick_duration(TICK)
        .max_message_latency(TICK * 4)
        .tcp_capacity(4096)
        .simulation_duration(TIME_LIMIT)
        .build();
    let machines = NODES.map(|id| {
        let config = cluster::config(id, internal_replicas);
        Machine::install(&mut sim, id, config, seed << 16 | (id as u64) << 12)
    });
    (sim, machines)
}

async fn run_clients(seed: u64, progress: Rc<Progress>) -> Result<()> {
    let stage = |what: &str| {
        tracing::info!("waiting for {what}");
        progress.waiting_for.replace(what.into());
    };
    let load = Load::new(seed);
    stage("the cluster to form");
    create_topics(&mut load.caller()).await?;

    let stop = async {
        progress.under_load.set(true);
        tokio::time::sleep(FAULTY_TIME).await;
        progress.under_load.set(false);
        load.stopping.set(true);
        stage("the clients' last requests");
        Ok(())
    };
    try_join_all([
        stop.boxed_local(),
        load.write("a", PLAIN[0]).boxed_local(),
        load.write("b", PLAIN[0]).boxed_local(),
        load.write("c", PLAIN[1]).boxed_local(),
        load.write("d", COMPACTED).boxed_local(),
        load.write_loosely(PLAIN[1]).boxed_local(),
        load.commit().boxed_local(),
        load.consume(PLAIN[1]).boxed_local(),
        load.consume(TRANSACTIONAL[0]).boxed_local(),
        Transactor::new(&load, "first", Version::V1).run().boxed_local(),
        Transactor::new(&load, "second", Version::V2).run().boxed_local(),
    ])
    .await?;

    let history = load.history.take();
    checks::check(&load, &history, stage).await?;
    progress.history.replace(history);
    Ok(())
}

async fn create_topics(caller: &mut Caller) -> Result<()> {
    let topic = |name, partitions: usize, configs: &[(&str, &str)]| {
        let configs = configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions as i32)
            .with_replication_factor(NODES.len() as i16)
            .with_configs(configs.collect())
    };
    let compaction = [
        ("cleanup.policy", "compact"),
        ("internal.segment.bytes", "2000"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("delete.retention.ms", "500"),
    ];
    let request = CreateTopicsRequest::default().with_timeout_ms(1000).with_topics(vec![
        topic(PLAIN[0].topic, PLAIN.len(), &[("internal.segment.bytes", "150000")]),
        topic(TRANSACTIONAL[0].topic, TRANSACTIONAL.len(), &[("internal.segment.bytes", "3000")]),
        topic(COMPACTED.topic, 1, &compaction),
    ]);
    checks::wait_for_health(caller).await;
    caller.insist(&request, 7, |reply| reply.topics[0].error_code).await?;
    for key_type in [0, 1] {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text("a"));
        caller.insist(&request, 3, |reply| reply.error_code).await?;
    }
    Ok(())
}
