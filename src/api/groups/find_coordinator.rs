//! FindCoordinator (key 10), v0-6, for groups and transactional ids. v4 takes several keys.
//!
//! The first request creates the internal topic. Kafka answers it with an error and leaves the
//! client to try again; here it waits for the topic.

use std::time::Duration;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::Context;
use crate::coordinator::partition_for;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::security::{Operation, Resource};
use crate::{group, txn};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

/// Well within clients' request timeouts.
const CREATION_WAIT: Duration = Duration::from_secs(5);

pub async fn handle(cx: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let keys = if cx.version >= 4 { request.coordinator_keys } else { vec![request.key] };
    let mut creation = None;
    let mut coordinators = Vec::with_capacity(keys.len());
    for key in keys {
        let found = find(cx, request.key_type, &key, &mut creation).await;
        let coordinator = Coordinator::default()
            .with_key(key)
            .with_error_code(found.error_code())
            .with_error_message(found.error_message());
        let (id, host, port) = found.unwrap_or((-1, StrBytes::new(), -1));
        coordinators.push(coordinator.with_node_id(id.into()).with_host(host).with_port(port));
    }
    match coordinators.pop_if(|_| cx.version < 4) {
        None => FindCoordinatorResponse::default().with_coordinators(coordinators),
        Some(only) => FindCoordinatorResponse::default()
            .with_error_code(only.error_code)
            .with_error_message(only.error_message)
            .with_node_id(only.node_id)
            .with_host(only.host)
            .with_port(only.port),
    }
}

/// `creation` keeps a request from trying to create the topic once for each of its keys.
async fn find(
    cx: &Context,
    key_type: i8,
    key: &str,
    creation: &mut Option<Result<(), ApiError>>,
) -> Result<(i32, StrBytes, i32), ApiError> {
    let (topic, resource) = match key_type {
        GROUP => (OFFSETS_TOPIC, Resource::Group(key)),
        TRANSACTION => (TRANSACTIONS_TOPIC, Resource::TransactionalId(key)),
        _ => {
            let message = format!("Key type {key_type} is neither a group nor a transaction.");
            return Err(ApiError::new(ErrorCode::InvalidRequest, message));
        }
    };
    cx.authorize(Operation::Describe, resource)?;
    if creation.is_none() && cx.image().topic(topic).is_none() {
        *creation = Some(create_internal_topic(cx, topic).await);
    }

    let image = cx.image();
    let unavailable = |cause: String| ApiError::new(ErrorCode::CoordinatorNotAvailable, cause);
    let Some(known) = image.topic(topic) else {
        return Err(unavailable(match creation {
            Some(Err(error)) => format!("{topic} cannot be created: {error}"),
            _ => format!("{topic} is being created."),
        }));
    };
    let index = partition_for(key, known.partitions.len());
    let leader = known.partition(index).and_then(|partition| image.live_broker(partition.leader?));
    let leader = leader.ok_or_else(|| unavailable(format!("{topic}-{index} has no leader.")))?;
    let (host, port) = cx.endpoint(leader).ok_or_else(|| {
        unavailable(format!("Broker {} has no listener {}.", leader.id, cx.session.listener.name))
    })?;
    Ok((leader.id, host, port))
}

pub async fn create_internal_topic(cx: &Context, topic: &str) -> Result<(), ApiError> {
    let config = cx.node.config.get();
    let (partitions, replicas, configs) = match topic {
        OFFSETS_TOPIC => (
            config.offsets_topic_num_partitions,
            config.offsets_topic_replication_factor,
            group::topic_configs(&config),
        ),
        _ => (
            config.transaction_state_log_num_partitions,
            config.transaction_state_log_replication_factor,
            txn::topic_configs(&config),
        ),
    };
    let created = cx.node.metadata.create_internal_topic(topic, partitions, replicas, configs);
    tokio::time::timeout(CREATION_WAIT, created).await.map_err(|_| ErrorCode::RequestTimedOut)?
}
