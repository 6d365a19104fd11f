//! What a coordinator's state machine and the runtime say to each other.

use std::sync::Arc;

use tokio::time::Instant;

use super::Malformed;
use crate::host::Host;
use crate::metadata::Image;

/// The state kept in one partition of an internal topic.
///
/// A shard is dropped when leadership moves or an append fails, and rebuilt from the log.
pub trait Shard: Send + 'static {
    /// Replays a stored record while the shard loads. `transaction` is the producer id, if the
    /// record only counts once that producer commits.
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<i64>,
    ) -> Result<(), Malformed>;

    /// Ends a producer's transaction, both while loading and live.
    fn apply_marker(&mut self, _producer_id: i64, _commit: bool) {}

    /// Runs once the replay is over, before any request, and again for each new image.
    fn refresh(&mut self, image: &Arc<Image>, now: Now) -> Step<()>;

    /// Asked after every step, so it has to be cheap.
    fn next_deadline(&self) -> Option<Instant>;

    /// Runs at the deadline, and sometimes when nothing is due.
    fn expire(&mut self, now: Now) -> Step<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For deadlines, which a change of the wall clock must not move.
    pub instant: Instant,
    /// For what is stored or shown.
    pub ms: i64,
}

impl Now {
    pub fn read(host: &Host) -> Self {
        Self { instant: Instant::now(), ms: host.now_ms() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Vec<u8>,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

/// Runs once everything appended up to its step has committed, whether or not the requester is
/// still there. If that never happens, it is dropped.
pub type Wakeup = Box<dyn FnOnce() + Send>;

/// The effects of a decision that the shard has already applied to itself.
pub struct Step<R> {
    /// Appended as one batch, so that they survive together or not at all.
    pub records: Vec<Record>,
    pub wakeups: Vec<Wakeup>,
    pub reply: R,
}

impl<R> Step<R> {
    pub fn new(records: Vec<Record>, reply: R) -> Self {
        Self { records, wakeups: Vec::new(), reply }
    }

    /// A step that changes nothing durable.
    pub fn reply(reply: R) -> Self {
        Self::new(Vec::new(), reply)
    }
}

impl<R: Default> Default for Step<R> {
    fn default() -> Self {
        Self::reply(R::default())
    }
}
