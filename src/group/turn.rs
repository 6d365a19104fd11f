//! What a decision about one group may look at, and where it leaves its effects.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::records::Change;
use crate::config::Config;
use crate::coordinator::Step;
use crate::metadata::Image;

/// The deadline of something that is not being waited for.
pub const NEVER: i64 = i64::MAX;

/// A request that is answered by a later decision.
pub type Parked<T> = oneshot::Sender<T>;

/// Who sent a request.
pub struct Client<'a> {
    pub id: &'a str,
    /// The address, in the form that Kafka's tools expect: `/127.0.0.1`.
    pub host: String,
    /// Names the member, should the request bring a new one.
    pub fresh_id: Uuid,
}

pub struct Turn<'a> {
    pub group_id: &'a StrBytes,
    /// The wall clock, for what is stored.
    pub now_ms: i64,
    /// The time since the shard loaded, which deadlines are measured in.
    pub uptime_ms: i64,
    pub config: &'a Config,
    pub image: &'a Image,
    /// Changes whenever a topic is created, deleted or grown.
    pub topics_version: u64,
    pub step: &'a mut Step<()>,
    /// The earliest deadline set in this turn.
    pub wake_at_ms: i64,
}

impl Turn<'_> {
    /// Logs a change that the caller makes to the group.
    pub fn record(&mut self, change: &Change) {
        self.step.records.push(change.encode(self.group_id));
    }

    /// The response leaves once all that is logged so far has committed.
    pub fn answer<T: Send + 'static>(&mut self, request: Parked<T>, response: T) {
        // The client may have hung up, which its session timeout deals with.
        self.step.wakeups.push(Box::new(move || drop(request.send(response))));
    }

    /// A deadline `timeout_ms` from now, by which the group will be woken.
    pub fn deadline(&mut self, timeout_ms: i32) -> i64 {
        let deadline_ms = self.uptime_ms.saturating_add(timeout_ms.max(0).into());
        self.wake_by(deadline_ms);
        deadline_ms
    }

    pub fn wake_by(&mut self, deadline_ms: i64) {
        self.wake_at_ms = self.wake_at_ms.min(deadline_ms);
    }
}

/// Copies text that is to be kept: a request's strings would pin its whole frame.
pub fn keep(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn keep_bytes(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
