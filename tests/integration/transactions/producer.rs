//! A transactional producer that sends exactly the requests it is told to.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use crate::support::{Batch, Client, group_id, outcome, text, topic_name, wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    V1,
    V2,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::V1, Protocol::V2];

/// Writes to the topic `t`. A clone is a copy that has fallen behind.
#[derive(Clone)]
pub struct Producer {
    pub transactional_id: TransactionalId,
    pub id: i64,
    pub epoch: i16,
    pub timeout_ms: i32,
    protocol: Protocol,
    sequences: BTreeMap<i32, i32>,
    bootstrap: String,
}

/// Repeats `attempt` while it fails in a way that clients retry.
fn settle(mut attempt: impl FnMut() -> i16) -> Result<(), ResponseError> {
    wait_for("a lasting answer", || match outcome(attempt()) {
        Err(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator) => None,
        Err(ConcurrentTransactions | NotEnoughReplicas | NotLeaderOrFollower) => None,
        lasting => Some(lasting),
    })
}

impl Producer {
    pub fn start(bootstrap: String, transactional_id: &str, protocol: Protocol) -> Self {
        let mut producer = Self {
            transactional_id: text(transactional_id).into(),
            id: -1,
            epoch: -1,
            timeout_ms: 600_000,
            protocol,
            sequences: BTreeMap::new(),
            bootstrap,
        };
        producer.init().unwrap();
        producer
    }

    pub fn bootstrap_from(&mut self, address: String) {
        self.bootstrap = address;
    }

    pub fn coordinator(&self) -> Client {
        Client::connect(&self.bootstrap).coordinator(1, &self.transactional_id)
    }

    pub fn init_request(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id.clone()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    /// Starts, or asks for the next epoch.
    pub fn init(&mut self) -> Result<(), ResponseError> {
        settle(|| {
            let response = self.coordinator().call(&self.init_request(), 5);
            if response.error_code == 0 {
                self.adopt(response.producer_id, response.producer_epoch);
            }
            response.error_code
        })
    }

    fn adopt(&mut self, id: ProducerId, epoch: i16) {
        (self.id, self.epoch) = (id.0, epoch);
        self.sequences.clear();
    }

    pub fn add_request(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(partitions.into());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    pub fn add(&self, partition: i32) -> Result<(), ResponseError> {
        settle(|| {
            let response = self.coordinator().call(&self.add_request("t", &[partition]), 3);
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        })
    }

    /// Adds the partition as its protocol asks, and writes a record.
    pub fn send(&mut self, partition: i32, value: &str) -> Result<(), ResponseError> {
        if self.protocol == Protocol::V1 {
            self.add(partition)?;
        }
        self.produce(partition, value, if self.protocol == Protocol::V1 { 10 } else { 12 })
    }

    pub fn produce_request(&self, partition: i32, value: &str, sequence: i32) -> ProduceRequest {
        let batch = Batch::of(&[value]).producer(self.id, self.epoch, sequence).transactional();
        Client::produce_request("t", partition, batch)
            .with_transactional_id(Some(self.transactional_id.clone()))
    }

    pub fn produce(
        &mut self,
        partition: i32,
        value: &str,
        version: i16,
    ) -> Result<(), ResponseError> {
        let sequence = self.sequences.get(&partition).copied().unwrap_or(0);
        let request = self.produce_request(partition, value, sequence);
        settle(|| {
            let response =
                Client::connect(&self.bootstrap).leader("t", partition).call(&request, version);
            response.responses[0].partition_responses[0].error_code
        })?;
        self.sequences.insert(partition, sequence + 1);
        Ok(())
    }

    pub fn add_offsets_request(&self, group: &str) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group_id(group))
    }

    /// Adds the group as its protocol asks, and commits an offset for partition 0.
    pub fn send_offset(&self, group: &str, offset: i64) -> Result<(), ResponseError> {
        if self.protocol == Protocol::V1 {
            settle(|| self.coordinator().call(&self.add_offsets_request(group), 4).error_code)?;
        }
        self.commit_offset(group, offset, if self.protocol == Protocol::V1 { 3 } else { 5 })
    }

    pub fn commit_offset(
        &self,
        group: &str,
        offset: i64,
        version: i16,
    ) -> Result<(), ResponseError> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name("t"))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_group_id(group_id(group))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        settle(|| {
            let mut coordinator = Client::connect(&self.bootstrap).coordinator(0, group);
            coordinator.call(&request, version).topics[0].partitions[0].error_code
        })
    }

    pub fn end_request(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }

    pub fn commit(&mut self) -> Result<(), ResponseError> {
        self.end(true)
    }

    pub fn abort(&mut self) -> Result<(), ResponseError> {
        self.end(false)
    }

    fn end(&mut self, commit: bool) -> Result<(), ResponseError> {
        let version = if self.protocol == Protocol::V1 { 4 } else { 5 };
        settle(|| {
            let response = self.coordinator().call(&self.end_request(commit), version);
            if response.producer_id.0 >= 0 {
                self.adopt(response.producer_id, response.producer_epoch);
            }
            response.error_code
        })
    }

    pub fn describe(&self) -> TransactionState {
        let ids = vec![self.transactional_id.clone()];
        let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
        self.coordinator().call(&request, 0).transaction_states.remove(0)
    }

    pub fn wait_for_state(&self, state: &str) {
        wait_until(state, || self.describe().transaction_state.as_str() == state);
    }
}
