//! SaslAuthenticate (key 36), v0-2. From v1 the last reply says how long the login lasts.

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use smallvec::smallvec;
use tokio::time::Instant;

use crate::api::{Context, Reply, Session};
use crate::error::{ApiError, Outcome};
use crate::host::Chunk;
use crate::security::Answer;

pub async fn handle(cx: &Context, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let outcome = authenticate(&cx.session, &request.auth_bytes);
    let response = SaslAuthenticateResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message());
    let Ok(Answer { token, lifetime }) = outcome else { return response };
    let lifetime_ms = lifetime.unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX);
    response.with_auth_bytes(token.into()).with_session_lifetime_ms(lifetime_ms)
}

/// The same step after SaslHandshake v0, where a frame is only a token and a failure has no reply.
pub fn answer_bare_token(session: &Session, token: &[u8]) -> Reply {
    let Ok(Answer { token, .. }) = authenticate(session, token) else { return Reply::new() };
    smallvec![Chunk::Memory([&(token.len() as u32).to_be_bytes()[..], &token].concat().into())]
}

fn authenticate(session: &Session, token: &[u8]) -> Result<Answer, ApiError> {
    let outcome = session.login.authenticate(token, Instant::now());
    outcome.inspect_err(|error| tracing::info!(peer = %session.peer, "Failed login: {error}"))
}
