//! Single faults at chosen moments, for promises that the seeded runs would only meet by chance.

use std::rc::Rc;

use anyhow::Result;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, InitProducerIdRequest, MetadataRequest, MetadataResponse,
    OffsetCommitResponse,
};

use super::caller::{Caller, text};
use super::cluster::{Machine, NODES, client_address, name};
use super::history::PLAIN;
use super::load::{Load, commit_request};
use super::{CLIENT, checks, create_topics, new_cluster};
use crate::coordinator::partition_for;
use crate::error::ErrorCode;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

/// Tells `story` to a healthy cluster.
fn tell(story: impl AsyncFnOnce(&Load, &[Rc<Machine>]) -> Result<()> + 'static) {
    let (mut sim, machines) = new_cluster(0, NODES.len());
    sim.client(CLIENT, async move {
        let load = Load::new(0);
        create_topics(&mut load.caller()).await?;
        checks::wait_for_health(&mut load.caller()).await;
        Ok(story(&load, &machines).await?)
    });
    sim.run().unwrap();
}

async fn metadata(caller: &mut Caller) -> Result<MetadataResponse> {
    caller.insist(&MetadataRequest::default().with_topics(None), 12, |_| 0).await
}

/// A partition's leader and the size of its ISR.
fn standing(metadata: &MetadataResponse, topic: &str, index: i32) -> (i32, usize) {
    let mut topics = metadata.topics.iter();
    let topic =
        topics.find(|t| t.name.as_ref().is_some_and(|name| name.as_str() == topic)).unwrap();
    let partition = topic.partitions.iter().find(|p| p.partition_index == index).unwrap();
    (partition.leader_id.0, partition.isr_nodes.len())
}

fn others(node: i32) -> impl Iterator<Item = i32> {
    NODES.into_iter().filter(move |&other| other != node)
}

/// Waits until the others no longer take `old` for the partition's leader.
async fn await_replacement(caller: &mut Caller, old: i32, topic: &str, index: i32) {
    let (all, other) = (MetadataRequest::default().with_topics(None), others(old).next().unwrap());
    while (caller.ask(other, &all, 12).await)
        .is_none_or(|view| standing(&view, topic, index).0 == old)
    {}
}

#[test]
fn a_waiting_offset_commit_fails_when_its_coordinator_is_replaced() {
    tell(async |load: &Load, _: &[Rc<Machine>]| {
        let (mut caller, index) = (load.caller(), partition_for("g", 2));
        let code = |reply: &OffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        caller.insist(&commit_request("g", 1), 8, code).await?;
        let (old, _) = standing(&metadata(&mut caller).await?, OFFSETS_TOPIC, index);
        others(old).for_each(|other| turmoil::partition(name(old), name(other)));

        let mut waiting = load.dialer.connect(&client_address(old)).await?;
        let request = commit_request("g", 2);
        let replace = async {
            await_replacement(&mut caller, old, OFFSETS_TOPIC, index).await;
            others(old).for_each(|other| turmoil::repair(name(old), name(other)));
        };
        let (reply, ()) = tokio::join!(biased; waiting.call(&request, 8), replace);
        assert_eq!(code(&reply?), ErrorCode::NotCoordinator.code());
        assert_eq!(checks::committed(&mut caller, "g").await?, Some(1));
        Ok(())
    });
}

#[test]
fn a_replaced_transaction_coordinator_does_not_fence_its_successors_producer() {
    tell(async |load: &Load, _: &[Rc<Machine>]| {
        let (mut caller, index) = (load.caller(), partition_for("t", 2));
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(text("t").into()))
            .with_transaction_timeout_ms(60_000);
        caller.insist(&init, 5, |reply| reply.error_code).await?;
        let (old, _) = standing(&metadata(&mut caller).await?, TRANSACTIONS_TOPIC, index);
        others(old).for_each(|other| turmoil::partition(name(old), name(other)));
        await_replacement(&mut caller, old, TRANSACTIONS_TOPIC, index).await;
        let producer = caller.insist(&init, 5, |reply| reply.error_code).await?;

        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text("t").into())
            .with_producer_id(producer.producer_id)
            .with_producer_epoch(producer.producer_epoch)
            .with_group_id(text("g").into());
        let reply = load.dialer.connect(&client_address(old)).await?.call(&request, 3).await?;
        let retried = [ErrorCode::NotCoordinator, ErrorCode::CoordinatorNotAvailable];
        assert!(retried.map(|error| error.code()).contains(&reply.error_code), "{reply:?}");
        Ok(())
    });
}

#[test]
fn a_leader_whose_disk_fails_hands_over_and_stays_a_broker() {
    tell(async |load: &Load, machines: &[Rc<Machine>]| {
        let (mut caller, place) = (load.caller(), PLAIN[0]);
        load.write_last(&mut caller, place).await?;
        let (old, _) = standing(&metadata(&mut caller).await?, place.topic, place.partition);
        machines[old as usize - 1].disk.borrow().fail_after(0);
        load.write_last(&mut caller, place).await?;
        let after = metadata(&mut caller).await?;
        let (leader, in_sync) = standing(&after, place.topic, place.partition);
        assert_ne!(leader, old);
        assert_eq!((in_sync, after.brokers.len()), (NODES.len() - 1, NODES.len()));
        Ok(())
    });
}
