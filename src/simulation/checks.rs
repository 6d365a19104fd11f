//! What must hold once the faults have stopped. Waiting here is bounded by the run's time limit,
//! so a cluster that does not recover fails too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{MetadataRequest, OffsetFetchRequest, OffsetFetchResponse};
use tokio::time::sleep;

use super::caller::{Caller, text, topic_name};
use super::cluster::NODES;
use super::history::{COMPACTED, Entry, History, Outcome, PLAIN, Place, TRANSACTIONAL};
use super::load::{LOOSE, Load};
use super::reader::Reader;

const POLL: Duration = Duration::from_millis(100);

pub async fn check(load: &Load, history: &History, stage: impl Fn(&str)) -> Result<()> {
    let caller = &mut load.caller();
    stage("all nodes to agree that every replica is in sync");
    wait_for_health(caller).await;
    let mut logs = BTreeMap::new();
    for place in PLAIN.into_iter().chain(TRANSACTIONAL).chain([COMPACTED]) {
        stage(&format!("{place} to take a write"));
        let end = load.write_last(caller, place).await?;
        stage(&format!("{place} to be stable to its end"));
        let mut reader = Reader::new(place);
        while reader.next_offset() < end {
            reader.poll(caller).await?;
        }
        stage(&format!("the replicas of {place} to hold all of it"));
        check_replicas(caller, place, end).await?;
        logs.insert(place, reader.entries);
    }
    for (&place, acknowledged) in &history.acknowledged {
        check_acknowledged(place, acknowledged, &logs[&place])?;
    }
    for (place, consumed) in &history.consumed {
        if let Some(entry) =
            first_difference(consumed, &logs[place][..consumed.len().min(logs[place].len())])
        {
            bail!("a consumer's view of {place} was taken back at {entry:?}");
        }
    }
    stage("committed offsets to be stable");
    for (group, &number) in &history.commits {
        let found = committed(caller, group).await?;
        ensure!(found == Some(number), "lost a commit: {group} has {found:?}, not {number}");
    }
    for (id, outcomes) in &history.transactions {
        let visible = TRANSACTIONAL.map(|place| numbers(id, &logs[&place]));
        check_transactions(id, outcomes, &visible, committed(caller, id).await?)?;
    }
    Ok(())
}

pub async fn wait_for_health(caller: &mut Caller) {
    let request = MetadataRequest::default().with_topics(None);
    loop {
        let mut views = Vec::new();
        for node in NODES {
            let view = caller.ask(node, &request, 12).await;
            views.extend(view.filter(|view| view.brokers.len() == NODES.len()).map(|v| v.topics));
        }
        let mut partitions = views.iter().flatten().flat_map(|topic| &topic.partitions);
        if views.len() == NODES.len()
            && views.iter().all(|view| *view == views[0])
            && partitions.all(|p| p.leader_id.0 >= 0 && p.isr_nodes.len() == p.replica_nodes.len())
        {
            return;
        }
        sleep(POLL).await;
    }
}

/// Each replica compacts on its own schedule, so there only the outcome has to agree.
async fn check_replicas(caller: &mut Caller, place: Place, end: i64) -> Result<()> {
    let mut copies = Vec::new();
    for node in NODES {
        let mut reader = Reader::new(place);
        while reader.next_offset() < end {
            if !reader.poll_replica(caller, node).await? {
                sleep(POLL).await;
            }
        }
        let mut entries = reader.entries;
        entries.retain(|entry| entry.offset < end);
        copies.push(if place == COMPACTED { latest_values(&entries) } else { entries });
    }
    for (node, copy) in NODES.iter().zip(&copies) {
        if let Some(entry) = first_difference(&copies[0], copy) {
            bail!("the replicas of {place} on nodes 1 and {node} disagree at {entry:?}");
        }
    }
    Ok(())
}

/// Writers repeat a batch until it is acknowledged, so the log must hold exactly what was.
fn check_acknowledged(place: Place, acknowledged: &[Entry], log: &[Entry]) -> Result<()> {
    let mut expected = acknowledged.to_vec();
    expected.sort_by_key(|entry| entry.offset);
    let mut found = log.to_vec();
    found.retain(|entry| !entry.key.starts_with(LOOSE));
    if place == COMPACTED {
        (expected, found) = (latest_values(&expected), latest_values(&found));
    } else {
        for writer in expected.iter().map(|entry| &entry.key).collect::<BTreeSet<_>>() {
            let numbers = numbers(writer, &found);
            ensure!(
                numbers.is_sorted_by(|a, b| a < b),
                "{place} doubled or reordered {writer}'s records"
            );
        }
    }
    match first_difference(&expected, &found) {
        Some(entry) => bail!("{place} lost or changed an acknowledged record: {entry:?}"),
        None => Ok(()),
    }
}

fn check_transactions(
    id: &str,
    outcomes: &[Outcome],
    [visible, also_visible]: &[Vec<u64>; 2],
    offset: Option<u64>,
) -> Result<()> {
    ensure!(visible == also_visible, "torn transactions of {id}: {visible:?}, {also_visible:?}");
    ensure!(visible.last() == offset.as_ref(), "{id} has offset {offset:?} after {visible:?}");
    ensure!(visible.is_sorted_by(|a, b| a < b), "{id}'s transactions were doubled: {visible:?}");
    for (number, outcome) in (0..).zip(outcomes) {
        match (outcome, visible.contains(&number)) {
            (Outcome::Committed, false) => bail!("lost the committed transaction {number} of {id}"),
            (Outcome::Aborted, true) => bail!("read the aborted transaction {number} of {id}"),
            _ => {}
        }
    }
    Ok(())
}

pub async fn committed(caller: &mut Caller, group: &str) -> Result<Option<u64>> {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic_name(PLAIN[0].topic))
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(text(group).into())
        .with_topics(Some(vec![topic]))
        .with_require_stable(true);
    let code = |reply: &OffsetFetchResponse| match reply.error_code {
        0 => reply.topics[0].partitions[0].error_code,
        code => code,
    };
    let reply = caller.insist(&request, 7, code).await?;
    Ok(reply.topics[0].partitions[0].metadata.as_ref().and_then(|number| number.parse().ok()))
}

fn numbers(key: &str, log: &[Entry]) -> Vec<u64> {
    log.iter().filter(|entry| entry.key == key).filter_map(|entry| entry.number).collect()
}

/// The last record of each key, unless that is a tombstone.
fn latest_values(log: &[Entry]) -> Vec<Entry> {
    let latest: BTreeMap<_, _> = log.iter().map(|entry| (&entry.key, entry)).collect();
    latest.into_values().filter(|entry| entry.number.is_some()).cloned().collect()
}

fn first_difference<'a>(a: &'a [Entry], b: &'a [Entry]) -> Option<[Option<&'a Entry>; 2]> {
    (0..a.len().max(b.len())).map(|index| [a.get(index), b.get(index)]).find(|[a, b]| a != b)
}
