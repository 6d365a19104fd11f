//! SaslAuthenticate (key 36), v0-2. From v1 the last reply says how long the login lasts.

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use tokio::time::Instant;

use crate::api::Context;
use crate::error::Outcome;

pub async fn handle(cx: &Context, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let outcome = cx.session.login.authenticate(&request.auth_bytes, Instant::now());
    let response = SaslAuthenticateResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message());
    match outcome {
        Ok(answer) => {
            let lifetime_ms = answer.lifetime.unwrap_or_default().as_millis();
            response
                .with_auth_bytes(answer.token.into())
                .with_session_lifetime_ms(lifetime_ms.try_into().unwrap_or(i64::MAX))
        }
        Err(error) => {
            tracing::info!(peer = %cx.session.peer, "Failed login: {error}");
            response
        }
    }
}
