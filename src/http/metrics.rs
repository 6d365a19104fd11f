//! `/metrics`, worked out when it is asked for.
//!
//! `kafka_*` describes the whole cluster under kafka_exporter's names, and `klamm_*` this node.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Context;
use kafka_protocol::messages::ApiKey;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::reply::{Refusal, Response, body};
use super::survey::Survey;
use super::visitor::Visitor;
use crate::client::{Partition, PartitionLag, TopicPartition, total};
use crate::log::DirDescription;
use crate::server::{LATENCY_BOUNDS_US, Server, Tally};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Scrape {
    cluster: Option<(Survey, BTreeMap<i32, String>)>,
    node: Option<(Requests, Vec<DirDescription>)>,
    in_touch: bool,
}

type Requests = Vec<(ApiKey, Tally)>;

pub async fn scrape(
    server: &Server,
    visitor: &Visitor,
    node_only: bool,
) -> Result<Response, Refusal> {
    let mut cluster = None;
    if !node_only {
        let survey = Survey::take(&visitor.client).await?;
        let brokers = survey.layout.brokers.keys();
        let addresses =
            brokers.map(|&id| (id, visitor.address_of(id).unwrap_or_default())).collect();
        cluster = Some((survey, addresses));
    }
    let traffic = visitor.may_describe_cluster().then(|| server.traffic.totals());
    let in_touch = server.node.metadata.is_in_touch().await;
    let store = server.node.replicas.store().clone();
    let encode = move || {
        let mut registry = Registry::default();
        let node = traffic.map(|traffic| (traffic, store.describe()));
        registry.register_collector(Box::new(Scrape { cluster, node, in_touch }));
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    };
    let page = server.node.host.blocking(encode).await.context("cannot encode the metrics")?;
    Ok(body(OPEN_METRICS, page))
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let help = "0 if no controller answers, so that brokers and leaders may be out of date.";
        single(&mut out, "klamm_quorum_reachable", help, self.in_touch.into())?;
        if let Some((survey, addresses)) = &self.cluster {
            brokers(&mut out, survey, addresses)?;
            topics(&mut out, survey)?;
            groups(&mut out, survey)?;
        }
        if let Some((traffic, dirs)) = &self.node {
            requests(&mut out, traffic)?;
            disks(&mut out, dirs)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

fn brokers(
    out: &mut DescriptorEncoder,
    survey: &Survey,
    addresses: &BTreeMap<i32, String>,
) -> fmt::Result {
    single(out, "kafka_brokers", "Live brokers.", addresses.len() as i64)?;
    let complete = survey.is_complete().into();
    single(out, "klamm_scrape_complete", "0 if offsets or groups are missing.", complete)?;
    let info =
        addresses.iter().map(|(id, address)| (([("address", &**address)], [("id", *id)]), 1));
    gauges(out, "kafka_broker_info", "Where each live broker is.", info)
}

fn topics(out: &mut DescriptorEncoder, survey: &Survey) -> fmt::Result {
    let topics = &survey.layout.topics;
    let counts = topics.iter().map(|(name, t)| ([("topic", &**name)], t.partitions.len() as i64));
    gauges(out, "kafka_topic_partitions", "Partitions of the topic.", counts)?;
    for (name, help, offsets) in [
        ("kafka_topic_partition_current_offset", "The high watermark.", &survey.bounds.ends),
        ("kafka_topic_partition_oldest_offset", "The first offset kept.", &survey.bounds.starts),
    ] {
        gauges(out, name, help, offsets.iter().map(|(id, offset)| (labels(id), *offset)))?;
    }
    let mut each = |name: &str, help, value: fn(&Partition) -> i64| {
        let samples = topics.iter().flat_map(|(name, topic)| {
            let partitions = topic.partitions.iter();
            partitions.map(move |(i, p)| (([("partition", *i)], [("topic", &**name)]), value(p)))
        });
        gauges(out, &format!("kafka_topic_partition_{name}"), help, samples)
    };
    each("leader", "The leader's id, or -1.", |p| p.leader.unwrap_or(-1).into())?;
    each("leader_is_preferred", "1 if the first replica leads.", |p| {
        (p.leader.as_ref() == p.replicas.first()).into()
    })?;
    each("replicas", "Replicas.", |p| p.replicas.len() as i64)?;
    each("in_sync_replica", "Replicas in sync.", |p| p.isr.len() as i64)?;
    each("under_replicated_partition", "1 if a replica is behind.", |p| {
        p.is_under_replicated().into()
    })
}

fn groups(out: &mut DescriptorEncoder, survey: &Survey) -> fmt::Result {
    let groups =
        || survey.groups.iter().map(|(named, lag)| ([("consumergroup", &*named.group)], lag));
    let members = groups().map(|(group, lag)| (group, lag.group.members.len() as i64));
    gauges(out, "kafka_consumergroup_members", "Members of the group.", members)?;
    for (name, help, is_lag) in [
        ("kafka_consumergroup_current_offset", "The committed offset.", false),
        ("kafka_consumergroup_lag", "Offsets between the commit and the end.", true),
    ] {
        let value = |p: &PartitionLag| if is_lag { p.lag } else { p.committed };
        let mut sums = BTreeMap::new();
        let mut samples = Vec::new();
        for (group, lag) in groups() {
            for p in lag.partitions.iter().filter(|p| p.committed.is_some()) {
                // A sum that left out a partition would fall, and clear an alert during an outage.
                let sum = sums.entry((group, [("topic", &*p.id.topic)])).or_insert(Some(0));
                *sum = total([*sum, value(p)]);
                samples.extend(value(p).map(|value| ((group, labels(&p.id)), value)));
            }
        }
        gauges(out, name, help, samples.into_iter())?;
        let sums = sums.into_iter().filter_map(|(labels, sum)| Some((labels, sum?)));
        gauges(out, &format!("{name}_sum"), "The same, summed over the topic.", sums)?;
    }
    Ok(())
}

fn requests(out: &mut DescriptorEncoder, traffic: &[(ApiKey, Tally)]) -> fmt::Result {
    let apis = || traffic.iter().map(|(key, tally)| ([("api", format!("{key:?}"))], tally));
    let mut counter = |name, help, value: fn(&Tally) -> u64| {
        let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
        apis().try_for_each(|(api, tally)| {
            family.encode_family(&api)?.encode_counter::<NoLabelSet, _, u64>(&value(tally), None)
        })
    };
    counter("klamm_request_bytes", "Bytes of requests.", |tally| tally.request_bytes)?;
    counter("klamm_response_bytes", "Bytes of responses.", |tally| tally.response_bytes)?;

    let (name, help) =
        ("klamm_request_duration_seconds", "From reading a request to having its reply.");
    let mut family = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
    apis().try_for_each(|(api, tally)| {
        let bounds = LATENCY_BOUNDS_US.iter().map(|us| *us as f64 / 1e6).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(tally.requests).collect();
        let (sum, count) = (tally.latency_us as f64 / 1e6, tally.requests.iter().sum());
        family.encode_family(&api)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    })
}

fn disks(out: &mut DescriptorEncoder, dirs: &[DirDescription]) -> fmt::Result {
    let mut each = |name, help, value: fn(&DirDescription) -> Option<u64>| {
        let label = |dir: &DirDescription| [("dir", dir.path.display().to_string())];
        gauges(
            out,
            name,
            help,
            dirs.iter().filter_map(|dir| Some((label(dir), value(dir)? as i64))),
        )
    };
    each("klamm_disk_total_bytes", "Size of the volume.", |dir| Some(dir.space?.total_bytes))?;
    each("klamm_disk_usable_bytes", "Room on the volume.", |dir| Some(dir.space?.usable_bytes))?;
    each("klamm_disk_failed", "1 if the directory is offline.", |dir| {
        Some(dir.error.is_some().into())
    })?;

    let mut sizes = BTreeMap::<_, i64>::new();
    for described in dirs.iter().flat_map(|dir| &dir.logs) {
        let topic: &str = described.log.topic();
        *sizes.entry([("topic", topic)]).or_default() += described.size as i64;
    }
    gauges(out, "klamm_topic_size_bytes", "This node's replicas of the topic.", sizes.into_iter())
}

fn labels(id: &TopicPartition) -> impl EncodeLabelSet {
    ([("partition", id.partition)], [("topic", &*id.topic)])
}

fn single(out: &mut DescriptorEncoder, name: &str, help: &str, value: i64) -> fmt::Result {
    out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
}

fn gauges<L: EncodeLabelSet>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut samples: impl Iterator<Item = (L, i64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}
