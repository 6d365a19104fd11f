//! The requests that a transaction coordinator serves.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::admission::AddPartitions;
use super::courier::Courier;
use super::ending::WriteMarker;
use super::gate::Gate;
use super::producer_ids::ProducerIds;
use super::shard::{Finisher, Progress, TxnShard};
use super::transaction::Decision;
use super::{Producer, TopicPartition, Transaction, Version};
use crate::config::{Config, LiveConfig, Properties};
use crate::coordinator::{MarkerSink, Now, Runtime, Step};
use crate::error::{ApiError, ErrorCode};
use crate::host::Host;
use crate::metadata::{Image, Metadata, TRANSACTIONS_TOPIC};
use crate::replica::Replicas;

/// How long a state record or a marker may take to commit before its writer tries again.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for the markers of the previous transaction. Kafka answers
/// CONCURRENT_TRANSACTIONS at once, and the client's backoff then dwarfs the work.
const MARKER_WAIT: Duration = Duration::from_secs(1);

pub struct TxnCoordinator {
    pub(super) host: Host,
    pub(super) config: LiveConfig,
    pub(super) replicas: Arc<Replicas>,
    pub(super) metadata: Metadata,
    pub(super) runtime: Arc<Runtime<TxnShard>>,
    pub(super) producer_ids: ProducerIds,
    pub(super) gate: Gate,
    /// The group coordinator, which takes the markers for `__consumer_offsets`.
    pub(super) offsets: Arc<dyn MarkerSink>,
    pub(super) remote_markers: Courier<WriteMarker>,
    pub(super) remote_additions: Courier<AddPartitions>,
}

impl TxnCoordinator {
    pub fn new(
        host: Host,
        config: LiveConfig,
        replicas: Arc<Replicas>,
        metadata: Metadata,
        offsets: Arc<dyn MarkerSink>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let finisher: Arc<Finisher> = Arc::new(move |ending| {
                if let Some(this) = this.upgrade() {
                    tokio::spawn(this.finish(ending));
                }
            });
            let expiration_ms = config.get().transactional_id_expiration_ms;
            let runtime = Runtime::start(
                host.clone(),
                replicas.clone(),
                TRANSACTIONS_TOPIC,
                COMMIT_TIMEOUT,
                move |_, epoch| TxnShard::new(epoch, expiration_ms, finisher.clone()),
            );
            Self {
                remote_markers: Courier::new(replicas.clone(), metadata.clone()),
                remote_additions: Courier::new(replicas.clone(), metadata.clone()),
                producer_ids: ProducerIds::default(),
                gate: Gate::default(),
                host,
                config,
                replicas,
                metadata,
                runtime,
                offsets,
            }
        })
    }

    pub fn apply_image(&self, image: &Arc<Image>) {
        self.runtime.apply_image(image);
    }

    /// A producer that is idempotent but has no transactions. Any broker serves it.
    pub async fn new_producer(&self) -> Result<Producer, ErrorCode> {
        Ok(Producer { id: self.producer_ids.next(&self.metadata).await?, epoch: 0 })
    }

    pub async fn init_producer(
        &self,
        id: &str,
        expected: Option<Producer>,
        timeout_ms: i32,
    ) -> Result<Producer, ErrorCode> {
        check_id(id)?;
        if !(1..=self.config.get().transaction_max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout);
        }
        self.drive(id, |shard, fresh_id, now| shard.init(id, expected, timeout_ms, fresh_id, now))
            .await
    }

    pub async fn add_partitions(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        version: Version,
    ) -> Result<(), ErrorCode> {
        self.update(id, |transaction, _, now_ms| {
            transaction.add_partitions(producer, partitions, version, now_ms)
        })
        .await
    }

    /// Adds `partitions`, or with `verify_only` checks that they were added. A verdict for each.
    pub async fn add_or_verify(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        verify_only: bool,
    ) -> Vec<Result<(), ErrorCode>> {
        if !verify_only {
            let added = self.add_partitions(id, producer, partitions, Version::V2).await;
            return vec![added; partitions.len()];
        }
        let verify = |transaction: &mut Transaction, _, _| {
            let added = transaction.verify(producer, partitions)?;
            // A no is a refusal too, and so has to rest on a write.
            Ok(if added.contains(&false) {
                Decision::Changed(added)
            } else {
                Decision::Unchanged(added)
            })
        };
        let verdict = |added: bool| added.then_some(()).ok_or(ErrorCode::TransactionAbortable);
        match self.update(id, verify).await {
            Ok(added) => added.into_iter().map(verdict).collect(),
            Err(error) => vec![Err(error); partitions.len()],
        }
    }

    /// Returns once the outcome is durable. The markers follow.
    pub async fn end(
        &self,
        id: &str,
        producer: Producer,
        commit: bool,
        version: Version,
    ) -> Result<Producer, ErrorCode> {
        self.update(id, |transaction, fresh_id, now_ms| match version {
            Version::V1 => transaction.end_v1(producer, commit, now_ms),
            Version::V2 => transaction.end_v2(producer, commit, fresh_id, now_ms),
        })
        .await
    }

    pub async fn describe(&self, id: &str) -> Result<Transaction, ErrorCode> {
        check_id(id)?;
        let found = self.runtime.read(id, |shard, _| Ok(shard.get(id).cloned())).await;
        found.map_err(|error| error.code)?.ok_or(ErrorCode::TransactionalIdNotFound)
    }

    /// What `select` makes of each transactional id that this node coordinates.
    pub async fn list<T: Send>(
        &self,
        select: impl Fn(&str, &Transaction) -> Option<T>,
    ) -> Result<Vec<T>, ErrorCode> {
        let shards = self.runtime.read_all(|shard, _| -> Vec<T> {
            shard.transactions().filter_map(|(id, transaction)| select(id, transaction)).collect()
        });
        Ok(shards.await.map_err(|error| error.code)?.into_iter().flatten().collect())
    }

    /// `decide` is given a fresh producer id, if it asked for one, and the time.
    async fn update<R: Send>(
        &self,
        id: &str,
        decide: impl Fn(&mut Transaction, Option<i64>, i64) -> Result<Decision<R>, ErrorCode>,
    ) -> Result<R, ErrorCode> {
        check_id(id)?;
        self.drive(id, |shard, fresh_id, now| {
            shard.update(id, now, |transaction| decide(transaction, fresh_id, now.ms))
        })
        .await
    }

    /// Asks the shard until it has what it needs to answer.
    async fn drive<R: Send>(
        &self,
        id: &str,
        ask: impl Fn(&mut TxnShard, Option<i64>, Now) -> Result<Step<Progress<R>>, ApiError>,
    ) -> Result<R, ErrorCode> {
        self.runtime.ready(id).await;
        let (mut fresh_id, mut deadline) = (None, None);
        loop {
            let progress = self.runtime.write(id, |shard, now| {
                Ok(ask(shard, fresh_id, now).unwrap_or_else(|error| shard.refuse(id, error.code)))
            });
            match progress.committed().await.map_err(|error| error.code)? {
                Progress::Refused(code) => return Err(code),
                Progress::Done(reply) => return Ok(reply),
                Progress::NeedsProducerId => {
                    fresh_id = Some(self.producer_ids.next(&self.metadata).await?);
                }
                Progress::AwaitMarkers(written) => {
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + MARKER_WAIT);
                    if tokio::time::timeout_at(deadline, written).await.is_err() {
                        return Err(ErrorCode::ConcurrentTransactions);
                    }
                }
            }
        }
    }
}

/// An id must fit the string in a record's key.
fn check_id(id: &str) -> Result<(), ErrorCode> {
    if (1..=i16::MAX as usize).contains(&id.len()) {
        Ok(())
    } else {
        Err(ErrorCode::InvalidRequest)
    }
}

/// The settings that `__transaction_state` is created with.
pub fn topic_configs(config: &Config) -> Properties {
    let settings = [
        ("cleanup.policy", Some("compact".to_owned())),
        ("compression.type", Some("uncompressed".to_owned())),
        ("min.insync.replicas", config.transaction_state_log_min_isr.map(|min| min.to_string())),
        ("segment.bytes", Some(config.transaction_state_log_segment_bytes.to_string())),
        ("unclean.leader.election.enable", Some("false".to_owned())),
    ];
    settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}
