//! Logins, and the administration of ACLs, SCRAM users and quotas.

mod acls;
pub mod alter_client_quotas;
pub mod alter_user_scram_credentials;
pub mod create_acls;
pub mod delete_acls;
pub mod describe_acls;
pub mod describe_client_quotas;
pub mod describe_user_scram_credentials;
pub mod sasl_authenticate;
pub mod sasl_handshake;

use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::error::{ApiError, ErrorCode};
use crate::security::{Operation, Resource, SecurityRecord};

/// Kafka's bound on the changes that one request may make.
const MAX_CHANGES: usize = 10_000;

fn authorize(cx: &Context, operation: Operation) -> Result<(), ApiError> {
    Ok(cx.authorize(operation, Resource::Cluster)?)
}

/// Commits all of a request's records at once.
async fn commit(cx: &Context, records: Vec<SecurityRecord>) -> Result<(), ApiError> {
    match records.len() {
        0 => Ok(()),
        1..=MAX_CHANGES => cx.node.metadata.apply_security(records).await,
        _ => Err(invalid(format!("One request may make at most {MAX_CHANGES} changes"))),
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::InvalidRequest, message)
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}
