//! What the integration tests share: a raw client, batches built by hand, librdkafka, and waiting.

mod batch;
mod client;
pub mod http;
pub mod librdkafka;
pub mod program;
mod requests;

use std::time::{Duration, Instant};

pub use batch::{Batch, Record, decode_records};
pub use client::{Client, versions};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{GroupId, TopicName};
use kafka_protocol::protocol::StrBytes;

/// How long anything may take before a test fails. Generous, since test machines are shared.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `attempt` until it gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

pub fn outcome(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn topic_name(name: &str) -> TopicName {
    text(name).into()
}

pub fn group_id(id: &str) -> GroupId {
    text(id).into()
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
