//! SaslHandshake (key 17), v0-1. After v0 the tokens follow bare; after v1, in SaslAuthenticate.

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::Context;
use crate::error::Outcome;

pub async fn handle(cx: &Context, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let login = &cx.session.login;
    SaslHandshakeResponse::default()
        .with_error_code(login.handshake(&request.mechanism, cx.version).error_code())
        .with_mechanisms(login.mechanisms().map(StrBytes::from_static_str).collect())
}
