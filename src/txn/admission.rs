//! Lets a transactional write into a partition only if the coordinator will end it there.
//!
//! In the first protocol the producer has added the partition, and the leader checks that. In the
//! second the leader adds it. Either happens once per partition and transaction.

use std::sync::Arc;

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, TopicName, TransactionalId,
};
use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::courier::{Errand, Verdicts, verdict};
use super::gate::{Stripe, Watch};
use super::{Producer, TopicPartition, TxnCoordinator, by_topic};
use crate::coordinator::partition_for;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::record::Header;
use crate::replica::Partition;

/// What the version of a write says about its producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V1,
    /// The first protocol, from a client that knows TRANSACTION_ABORTABLE.
    V1Abortable,
    V2,
}

impl Protocol {
    pub fn of_produce(version: i16) -> Self {
        match version {
            ..11 => Self::V1,
            11 => Self::V1Abortable,
            12.. => Self::V2,
        }
    }

    pub fn of_offset_commit(version: i16) -> Self {
        match version {
            ..4 => Self::V1,
            4 => Self::V1Abortable,
            5.. => Self::V2,
        }
    }
}

/// The coordinator's word on some partitions, good until the transaction ends.
pub struct Admission<'a> {
    producer: Producer,
    protocol: Protocol,
    watch: Watch<'a>,
    targets: SmallVec<[Result<Target, ErrorCode>; 2]>,
}

struct Target {
    name: TopicPartition,
    partition: Arc<Partition>,
    /// Under another leader, a marker could have passed unwatched.
    leader_epoch: Option<i32>,
    verdict: Result<(), ErrorCode>,
}

impl TxnCoordinator {
    /// Asks the coordinator about those `partitions` in which the transaction is not open yet.
    pub async fn admit(
        &self,
        transactional_id: &str,
        producer: Producer,
        protocol: Protocol,
        partitions: &[(&str, i32)],
    ) -> Admission<'_> {
        let watch = self.gate.watch(producer.id);
        let image = self.metadata.image();
        let mut targets: SmallVec<_> =
            partitions.iter().map(|&(topic, index)| self.target(&image, topic, index)).collect();
        let verify_only = protocol != Protocol::V2;
        if !verify_only || self.config.get().transaction_partition_verification_enable {
            let mut unopened: SmallVec<[&mut Target; 2]> = (targets.iter_mut().flatten())
                .filter(|target: &&mut Target| {
                    !target.partition.log().has_ongoing_transaction(producer.id, producer.epoch)
                })
                .collect();
            if !unopened.is_empty() {
                let names = unopened.iter().map(|target| target.name.clone()).collect();
                let verdicts =
                    self.ask(&image, transactional_id, producer, names, verify_only).await;
                for (target, verdict) in unopened.iter_mut().zip(verdicts) {
                    target.verdict = verdict;
                }
            }
        }
        Admission { producer, protocol, watch, targets }
    }

    fn target(&self, image: &Image, topic: &str, index: i32) -> Result<Target, ErrorCode> {
        let partition = self.replicas.leader(topic, index)?;
        let topic = image.topic(topic).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let (name, leader_epoch) = ((topic.name.clone(), index), partition.leader_epoch());
        Ok(Target { name, partition, leader_epoch, verdict: Ok(()) })
    }

    async fn ask(
        &self,
        image: &Image,
        id: &str,
        producer: Producer,
        partitions: Vec<TopicPartition>,
        verify_only: bool,
    ) -> Verdicts {
        let coordinator = image
            .topic(TRANSACTIONS_TOPIC)
            .and_then(|topic| topic.partition(partition_for(id, topic.partitions.len()))?.leader);
        match coordinator {
            Some(node) if node == self.config.get().node_id => {
                self.add_or_verify(id, producer, &partitions, verify_only).await
            }
            Some(node) => {
                let transactional_id = TransactionalId(id.to_owned().into());
                let errand = AddPartitions { transactional_id, producer, partitions, verify_only };
                self.remote_additions.send(node, errand).await
            }
            None => vec![Err(ErrorCode::CoordinatorNotAvailable); partitions.len()],
        }
    }
}

impl Admission<'_> {
    /// Runs `append` for `batch` if the partition that was asked about at `index` may take it.
    pub fn produce<T>(
        &self,
        index: usize,
        batch: &[u8],
        append: impl FnOnce() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let header = Header::parse(batch).map_err(|_| ErrorCode::InvalidRecord)?;
        if (Producer { id: header.producer_id(), epoch: header.producer_epoch() }) != self.producer
        {
            let message = "The request holds transactional batches of more than one producer.";
            return Err(ApiError::new(ErrorCode::InvalidProducerIdMapping, message));
        }
        let target = self.targets[index].as_ref().map_err(|&code| code)?;
        let (mut stripe, verdict) = self.enter(target);
        let sequence = header.base_sequence();
        let known = target.partition.log().producer_epoch(self.producer.id).is_some();
        if let Err(code) = verdict {
            if !known {
                stripe.owe(self.producer, &target.name, sequence);
            }
            return Err(self.produce_error(code));
        }
        let out_of_order = !known
            && match self.protocol {
                Protocol::V2 => sequence != 0,
                _ => stripe.overtakes(self.producer, &target.name, sequence),
            };
        if out_of_order {
            let message =
                format!("The producer's first batch here cannot have sequence {sequence}.");
            return Err(ApiError::new(ErrorCode::OutOfOrderSequenceNumber, message));
        }
        append()
    }

    /// Runs `append` if the one partition that was asked about, of `__consumer_offsets`, may take
    /// the transaction's offsets.
    pub fn commit_offsets<T>(&self, append: impl FnOnce() -> T) -> Result<T, ApiError> {
        let target = self.targets[0].as_ref().map_err(|_| ErrorCode::NotCoordinator)?;
        let (_stripe, verdict) = self.enter(target);
        let known_epoch = target.partition.log().producer_epoch(self.producer.id);
        match verdict {
            // The log would refuse it too, but only after the shard had changed, forcing a reload.
            Ok(()) if known_epoch > Some(self.producer.epoch) => {
                Err(ErrorCode::InvalidProducerEpoch.into())
            }
            Ok(()) => Ok(append()),
            Err(ErrorCode::NotLeaderOrFollower) => Err(ErrorCode::NotCoordinator.into()),
            // The client should try again, and need not look for another group coordinator.
            Err(code) if is_transient(code) => Err(ErrorCode::CoordinatorLoadInProgress.into()),
            Err(code) => Err(code.into()),
        }
    }

    /// Keeps the producer's markers out, and gives the verdict as it stands now.
    fn enter(&self, target: &Target) -> (MutexGuard<'_, Stripe>, Result<(), ErrorCode>) {
        let (stripe, marker_passed) = self.watch.lock();
        let verdict = match target.verdict {
            Err(ErrorCode::ProducerFenced) => Err(ErrorCode::InvalidProducerEpoch),
            Err(ErrorCode::TransactionAbortable) if self.protocol == Protocol::V1 => {
                Err(ErrorCode::InvalidTxnState)
            }
            Err(code) => Err(code),
            Ok(()) if target.partition.leader_epoch() != target.leader_epoch => {
                Err(ErrorCode::NotLeaderOrFollower)
            }
            Ok(()) if !marker_passed => Ok(()),
            // It may have been the previous transaction's, and a retry adds the partition anew.
            Ok(()) if self.protocol == Protocol::V2 => Err(ErrorCode::ConcurrentTransactions),
            Ok(()) => Err(ErrorCode::InvalidTxnState),
        };
        (stripe, verdict)
    }

    fn produce_error(&self, code: ErrorCode) -> ApiError {
        match code {
            ErrorCode::ConcurrentTransactions if self.protocol == Protocol::V2 => code.into(),
            // Not every producer retries a coordinator's errors, but all retry this one.
            _ if is_transient(code) => ApiError::new(
                ErrorCode::NotEnoughReplicas,
                format!("The transaction coordinator could not confirm the partition: {code}."),
            ),
            ErrorCode::InvalidTxnState | ErrorCode::TransactionAbortable => {
                ApiError::new(code, "The partition is not part of an open transaction.")
            }
            _ => code.into(),
        }
    }
}

/// Whether the coordinator may well say yes if it is asked again.
fn is_transient(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::ConcurrentTransactions
            | ErrorCode::CoordinatorLoadInProgress
            | ErrorCode::CoordinatorNotAvailable
            | ErrorCode::NotCoordinator
            | ErrorCode::NetworkException
            // The coordinator has yet to hear of a new topic.
            | ErrorCode::UnknownTopicOrPartition
            | ErrorCode::OperationNotAttempted
    )
}

pub struct AddPartitions {
    transactional_id: TransactionalId,
    producer: Producer,
    partitions: Vec<TopicPartition>,
    verify_only: bool,
}

impl Errand for AddPartitions {
    type Request = AddPartitionsToTxnRequest;
    const VERSION: i16 = 5;

    fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    fn add_to(&self, request: &mut AddPartitionsToTxnRequest) {
        let topics = by_topic(&self.partitions).into_iter().map(|(topic, partitions)| {
            AddPartitionsToTxnTopic::default()
                .with_name(TopicName(topic.to_owned().into()))
                .with_partitions(partitions)
        });
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_verify_only(self.verify_only)
            .with_topics(topics.collect());
        request.transactions.push(transaction);
    }

    fn verdicts(response: AddPartitionsToTxnResponse) -> Vec<Verdicts> {
        let transactions = response.results_by_transaction.iter().map(|transaction| {
            let topics = transaction.topic_results.iter();
            let partitions = topics.flat_map(|topic| &topic.results_by_partition);
            partitions.map(|partition| verdict(partition.partition_error_code)).collect()
        });
        transactions.collect()
    }
}
