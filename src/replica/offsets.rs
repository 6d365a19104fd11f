//! Questions about a replica's offsets, and moving its start.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use super::partition::Role;
use super::{Isolation, Partition, Reader};
use crate::error::{ApiError, ErrorCode};
use crate::log::TimestampOffset;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    MaxTimestamp,
    /// The first record at or after this time.
    Timestamp(i64),
    /// Offsets in tiered storage, of which there are none.
    Tiered,
}

impl Partition {
    pub async fn list_offset(
        &self,
        query: OffsetQuery,
        reader: Reader,
        current_leader_epoch: i32,
    ) -> Result<Option<TimestampOffset>, ApiError> {
        let (limit, leader_epoch, unsettled) = {
            let state = self.state.lock();
            state.check_serves(current_leader_epoch, reader != Reader::Debugger)?;
            // Until then a new leader's watermark may be behind what its predecessor showed (KIP-207).
            let unsettled = matches!(reader, Reader::Consumer(_))
                && matches!(&state.role, Role::Leader(leader) if leader.epoch_start > state.high_watermark);
            let limit = match reader {
                Reader::Consumer(Isolation::ReadCommitted) => state.last_stable_offset,
                Reader::Consumer(Isolation::ReadUncommitted) => state.high_watermark,
                Reader::Follower { .. } | Reader::Debugger => self.log.offsets().end,
            };
            (limit, state.assignment.leader_epoch, unsettled)
        };
        let at =
            |offset, leader_epoch| Some(TimestampOffset { timestamp: -1, offset, leader_epoch });
        let log = self.log.clone();
        let found = match query {
            OffsetQuery::Tiered => return Ok(None),
            OffsetQuery::Earliest => {
                let start = log.offsets().start;
                at(start, log.epoch_at(start).unwrap_or(-1))
            }
            OffsetQuery::Latest => at(limit, leader_epoch).filter(|_| !unsettled),
            OffsetQuery::MaxTimestamp => {
                self.shared.host.blocking(move || log.offset_of_max_timestamp(limit)).await?
            }
            OffsetQuery::Timestamp(time) => {
                self.shared.host.blocking(move || log.offset_for_timestamp(time, limit)).await?
            }
        };
        if found.is_none() && unsettled {
            Err(ErrorCode::OffsetNotAvailable.into())
        } else {
            Ok(found)
        }
    }

    /// The largest epoch not above `leader_epoch`, and where it ends.
    pub fn end_offset_for_epoch(
        &self,
        leader_epoch: i32,
        current_leader_epoch: i32,
    ) -> Result<Option<(i32, i64)>, ErrorCode> {
        let state = self.state.lock();
        state.check_serves(current_leader_epoch, true)?;
        Ok(self.log.end_offset_for_epoch(leader_epoch))
    }

    /// Deletes the records below `offset`, or below the high watermark, and waits for the live
    /// followers to do the same. Returns the least start offset among them all.
    pub async fn delete_records(
        &self,
        offset: Option<i64>,
        deadline: Instant,
    ) -> Result<i64, ApiError> {
        let offset = {
            let state = self.state.lock();
            state.check_serves(-1, true)?;
            if !state.config.cleanup_policy.delete && state.config.cleanup_policy.compact {
                return Err(ErrorCode::PolicyViolation.into());
            }
            let offset = offset.unwrap_or(state.high_watermark);
            if !(0..=state.high_watermark).contains(&offset) {
                return Err(ErrorCode::OffsetOutOfRange.into());
            }
            offset
        };
        self.log.advance_start(offset).await?;
        self.state.lock().watchers.wake_all();
        loop {
            let moved = pin!(self.shared.follower_start_moved.notified());
            let low_watermark = self.low_watermark()?;
            if low_watermark >= offset {
                return Ok(low_watermark);
            }
            if timeout_at(deadline, moved).await.is_err() {
                return Err(ErrorCode::RequestTimedOut.into());
            }
        }
    }

    fn low_watermark(&self) -> Result<i64, ErrorCode> {
        let state = self.state.lock();
        let Role::Leader(leader) = &state.role else { return Err(ErrorCode::NotLeaderOrFollower) };
        let image = self.shared.image.load();
        let live =
            leader.followers.iter().filter(|follower| image.live_broker(follower.id).is_some());
        Ok(live.map(|follower| follower.start_offset).fold(self.log.offsets().start, i64::min))
    }
}
