//! Waiting for the log to catch up with a shard.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Wakeup;
use crate::error::{ApiError, ErrorCode};
use crate::log::Origin;
use crate::replica::{Acks, Commit, Partition};

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The end of something that this node appended as leader.
#[derive(Clone)]
pub struct Position {
    pub partition: Arc<Partition>,
    pub leader_epoch: i32,
    pub end_offset: i64,
}

impl Position {
    /// Appends `batch`, starts its sync, and moves to its end.
    pub fn append(&mut self, batch: &Bytes, now_ms: i64) -> Result<(), ApiError> {
        self.end_offset = self.append_with(Acks::All, batch, now_ms)?;
        Ok(())
    }

    /// Appends `batch`, and leaves it to a later sync.
    pub(super) fn append_lazily(&self, batch: &Bytes, now_ms: i64) -> Result<(), ApiError> {
        self.append_with(Acks::None, batch, now_ms).map(drop)
    }

    fn append_with(&self, acks: Acks, batch: &Bytes, now_ms: i64) -> Result<i64, ApiError> {
        let (epoch, commit) = (Some(self.leader_epoch), Commit::new(acks));
        Ok(self.partition.append(batch, Origin::Coordinator, epoch, now_ms, &commit)?.end_offset)
    }

    /// Resolves once the whole ISR has synced up to here. Fails if leadership moves first.
    pub async fn committed(&self, timeout: Duration) -> Result<(), ErrorCode> {
        if self.is_committed() {
            return Ok(());
        }
        let committed = self.partition.committed(self.end_offset, self.leader_epoch);
        tokio::time::timeout(timeout, committed).await.unwrap_or(Err(ErrorCode::RequestTimedOut))
    }

    fn is_committed(&self) -> bool {
        self.partition.is_committed(self.end_offset, self.leader_epoch)
    }

    pub(super) fn is_leader(&self) -> bool {
        self.partition.leader_epoch() == Some(self.leader_epoch)
    }

    /// Runs `wakeups` once this has committed. Only lost leadership gives up on them: records
    /// that wait for a shrunken ISR still commit later, and must then have their effect.
    pub(super) fn wake_on_commit(self, wakeups: Vec<Wakeup>) {
        if wakeups.is_empty() || self.is_committed() {
            return wakeups.into_iter().for_each(|wake| wake());
        }
        tokio::spawn(async move {
            while self.partition.committed(self.end_offset, self.leader_epoch).await.is_err() {
                if !self.is_leader() {
                    return;
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
            wakeups.into_iter().for_each(|wake| wake());
        });
    }
}

/// What a client should hear when the internal partition gave `code`.
pub(super) fn coordinator_error(code: ErrorCode) -> ApiError {
    match code {
        ErrorCode::NotLeaderOrFollower
        | ErrorCode::FencedLeaderEpoch
        | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator.into(),
        ErrorCode::InvalidProducerEpoch => code.into(),
        _ => ApiError::new(
            ErrorCode::CoordinatorNotAvailable,
            format!("The coordinator cannot write to its log: {code}."),
        ),
    }
}
