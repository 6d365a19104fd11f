//! Produce (key 0), v3-13. Each partition succeeds or fails alone. Errors name the records at
//! fault from v8 (KIP-467) and the current leader from v10 (KIP-951); v13 names topics by id.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tokio::time::{Instant, timeout_at};

use super::dispatch::Respond;
use super::{Context, Reply};
use crate::error::{ApiError, ErrorCode};
use crate::log::{Appended, Origin};
use crate::metadata::is_internal_topic;
use crate::record::{self, Header, InvalidBatch};
use crate::replica::{Acks, Commit, HostedTopic};
use crate::security::{Operation, Resource};
use crate::txn::{Admission, Producer, Protocol};

/// The least that a write waits for the local disk, which may have filled since it took the write.
const DISK_PATIENCE: Duration = Duration::from_secs(10);

/// Appends at once. The future that it returns waits for the acknowledgements.
pub async fn handle(
    cx: &Context,
    request: ProduceRequest,
) -> impl Future<Output = Produced> + Send + use<> {
    cx.node.replicas.store().room().await;
    let acks = match request.acks {
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        -1 => Ok(Acks::All),
        _ => Err(ErrorCode::InvalidRequiredAcks),
    };
    let commit = Commit::new(acks.unwrap_or(Acks::Leader));
    let admission = match request.transactional_id {
        // Boxed, so that other writes do not carry this larger future.
        Some(_) => Box::pin(admit(cx, &request)).await,
        None => Err(ErrorCode::TransactionalIdAuthorizationFailed),
    };
    let mut writer = Writer {
        cx,
        commit: &commit,
        admission,
        now_ms: cx.node.host.now_ms(),
        place: 0,
        record_errors: 0,
    };
    let responses = request.topic_data.into_iter().map(|data| {
        let topic = writable_topic(cx, &data).and_then(|topic| acks.map(|_| topic));
        let partitions = data.partition_data.into_iter().map(|data| {
            let result =
                writer.append(topic.as_deref().map_err(|&error| error), data.index, data.records);
            partition_response(data.index, result)
        });
        TopicProduceResponse::default()
            .with_partition_responses(partitions.collect())
            .with_name(data.name)
            .with_topic_id(data.topic_id)
    });
    let mut response = ProduceResponse::default().with_responses(responses.collect());
    drop(writer);

    let patience = Duration::from_millis(request.timeout_ms.max(0) as u64);
    // Kafka's timeout is for followers, so a client may well send 0 where it expects none.
    let for_followers = acks == Ok(Acks::All) && commit.is_replicated();
    let deadline =
        Instant::now() + if for_followers { patience } else { patience.max(DISK_PATIENCE) };
    async move {
        let _ = timeout_at(deadline, commit.wait()).await;
        let partitions =
            response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (partition, result) in
            partitions.filter(|partition| partition.error_code == 0).zip(commit.results())
        {
            if let Err(error) = result {
                *partition = partition_response(partition.index, Err(refused(error)));
            }
        }
        Produced { response, silent: acks == Ok(Acks::None) }
    }
}

fn writable_topic(cx: &Context, data: &TopicProduceData) -> Result<Arc<HostedTopic>, ErrorCode> {
    let topic = if cx.version >= 13 {
        let topic = cx.node.replicas.topic_by_id(data.topic_id)?;
        cx.authorize(Operation::Write, Resource::Topic(&topic.name))?;
        topic
    } else {
        cx.authorize(Operation::Write, Resource::Topic(&data.name))?;
        cx.node.replicas.topic(&data.name)?
    };
    if is_internal_topic(&topic.name) { Err(ErrorCode::InvalidTopicException) } else { Ok(topic) }
}

/// Asks the transaction's coordinator about the partitions that transactional batches are for.
async fn admit<'a>(cx: &'a Context, request: &ProduceRequest) -> Result<Admitted<'a>, ErrorCode> {
    let id = request.transactional_id.as_ref().map_or("", |id| id.as_str());
    cx.authorize(Operation::Write, Resource::TransactionalId(id))?;
    let topics: Vec<_> = request.topic_data.iter().map(|data| writable_topic(cx, data)).collect();
    let all = request
        .topic_data
        .iter()
        .zip(&topics)
        .flat_map(|(data, topic)| data.partition_data.iter().map(move |data| (topic, data)));
    let (mut producer, mut places, mut partitions) = (None, Vec::new(), Vec::new());
    for (place, (topic, data)) in all.enumerate() {
        if let (Ok(topic), Some(records)) = (topic, &data.records)
            && let Ok(header) = Header::parse(records)
            && header.is_transactional()
        {
            producer.get_or_insert(Producer {
                id: header.producer_id(),
                epoch: header.producer_epoch(),
            });
            places.push(place);
            partitions.push((&*topic.name, data.index));
        }
    }
    let producer = producer.ok_or(ErrorCode::InvalidTxnState)?;
    let admission = cx
        .node
        .transactions
        .admit(id, producer, Protocol::of_produce(cx.version), &partitions)
        .await;
    Ok(Admitted { admission, places })
}

struct Admitted<'a> {
    admission: Admission<'a>,
    /// Where in the request each partition that was asked about stands.
    places: Vec<usize>,
}

struct Writer<'a> {
    cx: &'a Context,
    commit: &'a Commit,
    /// The error is for transactional batches alone.
    admission: Result<Admitted<'a>, ErrorCode>,
    now_ms: i64,
    place: usize,
    record_errors: usize,
}

impl Writer<'_> {
    /// As in Kafka, a transaction's refusal comes before its topic's.
    #[cold]
    fn first_refusal(&self, of_topic: ErrorCode, records: Option<&[u8]>) -> ErrorCode {
        let header = Header::parse(records.unwrap_or_default());
        match self.admission {
            Err(error @ ErrorCode::TransactionalIdAuthorizationFailed)
                if header.is_ok_and(|header| header.is_transactional()) =>
            {
                error
            }
            _ => of_topic,
        }
    }

    fn append(
        &mut self,
        topic: Result<&HostedTopic, ErrorCode>,
        index: i32,
        records: Option<Bytes>,
    ) -> Result<Appended, InvalidBatch> {
        let place = self.place;
        self.place += 1;
        let topic =
            topic.map_err(|error| refused(self.first_refusal(error, records.as_deref())))?;
        let partition = topic.partition(index).map_err(refused)?;
        let batch = record::validate(
            records.unwrap_or_default(),
            &topic.config,
            self.cx.version,
            self.now_ms,
        )
        .map_err(|mut invalid| {
            invalid.record_errors.truncate(record::MAX_RECORD_ERRORS - self.record_errors);
            self.record_errors += invalid.record_errors.len();
            // The reply's list would take over its whole capacity.
            invalid.record_errors.shrink_to_fit();
            invalid
        })?;
        let append = || partition.append(&batch, Origin::Client, None, self.now_ms, self.commit);
        let appended = if Header::parse(&batch).is_ok_and(|header| header.is_transactional()) {
            let Admitted { admission, places } =
                self.admission.as_ref().map_err(|&error| refused(error))?;
            // The topic may have appeared while we were asking.
            let asked = places
                .binary_search(&place)
                .map_err(|_| refused(ErrorCode::NotLeaderOrFollower))?;
            admission.produce(asked, &batch, append)
        } else {
            append()
        };
        appended.map_err(refused)
    }
}

fn refused(error: impl Into<ApiError>) -> InvalidBatch {
    InvalidBatch { error: error.into(), record_errors: Vec::new() }
}

fn partition_response(
    index: i32,
    result: Result<Appended, InvalidBatch>,
) -> PartitionProduceResponse {
    let response = PartitionProduceResponse::default().with_index(index);
    match result {
        Ok(appended) => response
            .with_base_offset(appended.base_offset)
            .with_log_append_time_ms(appended.log_append_time)
            .with_log_start_offset(appended.log_start_offset),
        Err(InvalidBatch { error, record_errors }) => {
            let record_errors = record_errors.into_iter().map(|error| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(error.batch_index)
                    .with_batch_index_error_message(Some(error.message.into()))
            });
            response
                .with_base_offset(-1)
                .with_error_code(error.code.code())
                .with_error_message(error.message.map(Into::into))
                .with_record_errors(record_errors.collect())
        }
    }
}

pub struct Produced {
    response: ProduceResponse,
    /// `acks=0`: nothing is sent, and closing the connection is the only way to report an error.
    silent: bool,
}

impl Produced {
    pub fn with_throttle_time_ms(self, throttle_time_ms: i32) -> Self {
        Self { response: self.response.with_throttle_time_ms(throttle_time_ms), ..self }
    }
}

impl Respond for Produced {
    fn into_reply(self, cx: &Context) -> io::Result<Reply> {
        let Self { mut response, silent } = self;
        for topic in &mut response.responses {
            for partition in &mut topic.partition_responses {
                let Some(mut error) = ErrorCode::try_from_code(partition.error_code) else {
                    continue;
                };
                if silent {
                    return Err(io::Error::other(format!("a write with acks=0 failed: {error}")));
                }
                if error == ErrorCode::KafkaStorageError && cx.version < 4 {
                    error = ErrorCode::NotLeaderOrFollower;
                    partition.error_code = error.code();
                }
                if error != ErrorCode::NotLeaderOrFollower || cx.version < 10 {
                    continue;
                }
                let by_id = cx.node.replicas.topic_by_id(topic.topic_id);
                let name = by_id.as_ref().map_or(topic.name.as_str(), |topic| &topic.name);
                let Some(leader) = cx.current_leader(name, partition.index) else { continue };
                partition.current_leader.leader_id = leader.id.into();
                partition.current_leader.leader_epoch = leader.epoch;
                if response.node_endpoints.iter().all(|endpoint| endpoint.node_id != leader.id) {
                    let endpoint = NodeEndpoint::default()
                        .with_node_id(leader.id.into())
                        .with_host(leader.host);
                    response
                        .node_endpoints
                        .push(endpoint.with_port(leader.port).with_rack(leader.rack));
                }
            }
        }
        if silent { Ok(Reply::new()) } else { response.into_reply(cx) }
    }
}
