//! Errors as clients see them: one of Kafka's codes, and a message that names the cause.

use std::fmt;

pub use kafka_protocol::ResponseError as ErrorCode;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "(i16, Option<String>)", from = "(i16, Option<String>)")]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: Option<String>,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()) }
    }
}

impl From<ErrorCode> for ApiError {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl From<ApiError> for (i16, Option<String>) {
    fn from(error: ApiError) -> Self {
        (error.code.code(), error.message)
    }
}

impl From<(i16, Option<String>)> for ApiError {
    fn from((code, message): (i16, Option<String>)) -> Self {
        let code = ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError);
        Self { code, message }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(f, "{message} ({})", self.code),
            None => write!(f, "{}", self.code),
        }
    }
}

impl std::error::Error for ApiError {}

/// A result as the two fields that responses carry.
pub trait Outcome {
    fn error_code(&self) -> i16;
    fn error_message(&self) -> Option<StrBytes>;
}

impl<T> Outcome for Result<T, ApiError> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, |error| error.code.code())
    }

    fn error_message(&self) -> Option<StrBytes> {
        let message = self.as_ref().err()?.message.as_deref()?;
        // Messages quote users' text, and a protocol string ends at 32,767 bytes.
        Some(message[..message.floor_char_boundary(i16::MAX as usize)].to_owned().into())
    }
}

impl<T> Outcome for Result<T, ErrorCode> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, ErrorCode::code)
    }

    fn error_message(&self) -> Option<StrBytes> {
        None
    }
}
