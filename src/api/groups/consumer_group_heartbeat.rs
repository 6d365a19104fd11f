//! ConsumerGroupHeartbeat (key 68), v0-1 (KIP-848).
//!
//! v1 brings regular expressions, and members choose their own ids (KIP-1082). Unlike Kafka, which
//! matches an expression in the background, a member that names no topics gets its matches at once.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::{check_consumer_protocol, client};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::group::Heartbeat;
use crate::security::{Operation, Resource};

/// librdkafka hangs if a revocation arrives amid an application's run of subscribe and unsubscribe
/// calls. A short wait lets the run end first, as Kafka's slower appends do.
const RESUBSCRIBE_DELAY: std::time::Duration = std::time::Duration::from_millis(20);

pub async fn handle(
    cx: &Context,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let outcome = heartbeat(cx, &request).await;
    if request.member_epoch > 0 && request.subscribed_topic_names.is_some() {
        tokio::time::sleep(RESUBSCRIBE_DELAY).await;
    }
    let (code, message) = (outcome.error_code(), outcome.error_message());
    outcome.unwrap_or_default().with_error_code(code).with_error_message(message)
}

async fn heartbeat(
    cx: &Context,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
    check_consumer_protocol(cx)?;
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    for name in request.subscribed_topic_names.iter().flatten() {
        cx.authorize(Operation::Describe, Resource::Topic(name))?;
    }
    let may_describe = &|name: &str| cx.allows(Operation::Describe, Resource::Topic(name));
    let heartbeat = Heartbeat { request, version: cx.version, client: client(cx), may_describe };
    cx.node.groups.consumer_heartbeat(&heartbeat).await
}
