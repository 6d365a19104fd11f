//! A transactional producer. Each of its transactions writes its number to two partitions and to
//! a group's offsets, and is then committed, aborted or abandoned.

use anyhow::{Result, bail};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId, TxnOffsetCommitRequest,
};

use super::caller::{Caller, text, topic_name};
use super::history::{Entry, Outcome, PLAIN, TRANSACTIONAL};
use super::load::{Load, produce, produce_code};
use crate::error::ErrorCode;
use crate::record::BatchBuilder;
use crate::txn::{Producer, Version};

const TIMEOUT_MS: i32 = 3000;

pub struct Transactor<'a> {
    load: &'a Load,
    /// Also the name of its group.
    id: TransactionalId,
    version: Version,
    producer: Producer,
    sequence: i32,
    coordinator: Caller,
    /// One for each partition, then one for the group.
    leaders: [Caller; 3],
}

impl<'a> Transactor<'a> {
    pub fn new(load: &'a Load, id: &str, version: Version) -> Self {
        let (coordinator, leaders) = (load.caller(), [(); 3].map(|()| load.caller()));
        let (id, producer) = (text(id).into(), Producer::NONE);
        Self { load, id, version, producer, sequence: 0, coordinator, leaders }
    }

    /// Leaves its last transaction open, for the coordinator to time out.
    pub async fn run(mut self) -> Result<()> {
        let mut usable = false;
        for number in 0.. {
            let last = !self.load.pace(300).await;
            if !usable {
                self.init().await?;
            }
            let mut outcome = Outcome::Aborted;
            let mut result = self.write(number).await;
            let abandon = last || self.load.random(8) == 0;
            if result.is_ok() && !abandon {
                let commit = self.load.random(4) > 0;
                result = self.end(commit).await;
                if commit {
                    outcome = if result.is_ok() { Outcome::Committed } else { Outcome::Unknown };
                }
            }
            self.load.note().transactions.entry(self.id.to_string()).or_default().push(outcome);
            match result {
                Err(error) if !is_fence(error) => {
                    bail!("{:?} failed at {number}: {error}", self.id)
                }
                _ if last => break,
                // In the first protocol, only a new epoch keeps a stray out of the next transaction.
                _ => usable = result.is_ok() && !abandon && !self.is_exposed(),
            }
        }
        Ok(())
    }

    fn is_exposed(&mut self) -> bool {
        let callers = self.leaders.iter_mut().chain([&mut self.coordinator]);
        let strays =
            callers.fold(false, |any, caller| any | std::mem::take(&mut caller.left_a_stray));
        strays && self.version == Version::V1
    }

    async fn init(&mut self) -> Result<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        let reply = self.coordinator.insist(&request, 5, |reply| reply.error_code).await?;
        self.producer = Producer { id: reply.producer_id.0, epoch: reply.producer_epoch };
        self.sequence = 0;
        Ok(())
    }

    async fn write(&mut self, number: u64) -> Result<(), ErrorCode> {
        let (produce_version, commit_version) = match self.version {
            Version::V1 => self.add_partitions().await.map(|()| (10, 3))?,
            Version::V2 => (12, 5),
        };
        let Producer { id, epoch } = self.producer;
        for (place, leader) in TRANSACTIONAL.into_iter().zip(&mut self.leaders) {
            let batch = BatchBuilder::new().producer(id, epoch, self.sequence).transactional();
            let entry = Entry { offset: -1, key: self.id.to_string(), number: Some(number) };
            let request = produce(place, -1, self.load.batch(batch, &[entry], 100))
                .with_transactional_id(Some(self.id.clone()));
            leader.call(&request, produce_version, produce_code).await?;
        }
        self.sequence += 1;

        let partition =
            TxnOffsetCommitRequestPartition::default().with_committed_metadata(Some(text(number)));
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(PLAIN[0].topic))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(self.id.0.clone().into())
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![topic]);
        let [.., group] = &mut self.leaders;
        group
            .call(&request, commit_version, |reply| reply.topics[0].partitions[0].error_code)
            .await?;
        Ok(())
    }

    async fn add_partitions(&mut self) -> Result<(), ErrorCode> {
        let Producer { id, epoch } = self.producer;
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name(TRANSACTIONAL[0].topic))
            .with_partitions(TRANSACTIONAL.map(|place| place.partition).into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(id.into())
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![topic]);
        let added = self.coordinator.call(&request, 3, |reply| {
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        added.await?;
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
            .with_group_id(self.id.0.clone().into());
        self.coordinator.call(&request, 3, |reply| reply.error_code).await.map(drop)
    }

    async fn end(&mut self, commit: bool) -> Result<(), ErrorCode> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_committed(commit);
        let version = if self.version == Version::V2 { 5 } else { 3 };
        let reply = self.coordinator.call(&request, version, |reply| reply.error_code).await?;
        if self.version == Version::V2 {
            self.producer = Producer { id: reply.producer_id.0, epoch: reply.producer_epoch };
            self.sequence = 0;
        }
        Ok(())
    }
}

/// What a producer hears once its transaction has timed out, or a stray has bumped its epoch.
fn is_fence(error: ErrorCode) -> bool {
    matches!(
        error,
        ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch | ErrorCode::InvalidTxnState
    )
}
