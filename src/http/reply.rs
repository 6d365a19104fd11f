//! Bodies, refusals, and the headers that every response carries.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde::de::DeserializeOwned;

use super::{Request, memory};
use crate::client::Throttled;
use crate::error::{ApiError, ErrorCode};
use crate::memory::{Budget, Charge};

pub type Response = hyper::Response<Full<Bytes>>;

const MAX_BODY_BYTES: usize = 4 << 20;

/// Records and names come from strangers. Should one ever be taken for markup, it can run nothing.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
    retry_after_seconds: Option<u32>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), retry_after_seconds: None }
    }
}

/// An error of the Kafka client.
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        if let Some(throttled @ Throttled { seconds }) = error.downcast_ref() {
            let refusal = Self::new(StatusCode::TOO_MANY_REQUESTS, throttled.to_string());
            return Self { retry_after_seconds: Some(*seconds), ..refusal };
        }
        let status = match error.downcast_ref::<ApiError>().map(|error| error.code) {
            Some(
                ErrorCode::TopicAuthorizationFailed
                | ErrorCode::GroupAuthorizationFailed
                | ErrorCode::ClusterAuthorizationFailed,
            ) => StatusCode::FORBIDDEN,
            Some(code) if code.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
            None if error.is::<io::Error>() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, format!("{error:#}"))
    }
}

pub fn body(content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(bytes.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(text: impl Into<Bytes>) -> Response {
    body("text/plain; charset=utf-8", text)
}

pub fn json(value: serde_json::Value) -> Response {
    body("application/json", value.to_string())
}

/// `held` covers the body, and then the value.
pub async fn read_json<T: DeserializeOwned>(
    request: Request,
    budget: &Arc<Budget>,
    held: &mut Option<Charge>,
) -> Result<T, Refusal> {
    let unread =
        |error| Refusal::new(StatusCode::BAD_REQUEST, format!("Cannot read the body: {error}."));
    let (mut body, mut bytes) = (Limited::new(request.into_body(), MAX_BODY_BYTES), Vec::new());
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame.map_err(unread)?.into_data().unwrap_or_default());
        memory::cover(held, budget, bytes.capacity())?;
    }
    serde_json::from_slice(&bytes).map_err(|error| unread(error.into()))
}

pub fn finish(answer: Result<Response, Refusal>) -> Response {
    let mut response = answer.unwrap_or_else(|refusal| {
        let mut response = text(refusal.message + "\n");
        *response.status_mut() = refusal.status;
        if let Some(seconds) = refusal.retry_after_seconds {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        response
    });
    let challenge = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, r#"Basic realm="Klamm", charset="UTF-8""#));
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers.into_iter().chain(challenge) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
