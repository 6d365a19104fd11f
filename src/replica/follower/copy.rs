//! What a follower does to its log with a leader's answer.

use kafka_protocol::messages::fetch_response::PartitionData;

use crate::error::{ApiError, ErrorCode};
use crate::replica::partition::{Role, State};
use crate::replica::{Commit, Partition, Position, REPLICATED_EVERYWHERE_TAG};

impl Partition {
    /// Where to fetch from `leader` next. That offset may be reported only once `synced` resolves.
    pub(super) fn next_position(&self, leader: i32, synced: &Commit) -> Option<Position> {
        let state = &mut *self.state.lock();
        if !matches!(state.role, Role::Follower)
            || state.assignment.leader != Some(leader)
            || state.truncating
        {
            return None;
        }
        let offsets = self.log.offsets();
        if offsets.end > state.synced {
            self.log.request_sync();
        }
        let reached = state.synced;
        #[cfg(test)]
        let reached = if crate::host::Bug::FollowerReportsBeforeSync.is_planted() {
            offsets.end
        } else {
            reached
        };
        state.awaiting_commit.add(synced, offsets.end, reached);
        let last_epoch = (offsets.end > offsets.start).then(|| self.log.epoch_at(offsets.end - 1));
        Some(Position {
            offset: offsets.end,
            current_leader_epoch: state.assignment.leader_epoch,
            last_fetched_epoch: last_epoch.flatten().unwrap_or(-1),
            log_start_offset: offsets.start,
            max_bytes: self.shared.config.get().replica_fetch_max_bytes as usize,
        })
    }

    pub(super) fn is_throttled_follower(&self) -> bool {
        let state = self.state.lock();
        let listed = &state.config.follower_replication_throttled_replicas;
        !state.assignment.isr.contains(&self.shared.node_id)
            && listed.contains(self.index, self.shared.node_id)
    }

    /// Applies the answer to a fetch from `asked`. Returns whether the position has changed.
    pub(super) async fn copy(
        &self,
        asked: &Position,
        answer: PartitionData,
    ) -> Result<bool, ApiError> {
        let leader_start = answer.log_start_offset;
        match ErrorCode::try_from_code(answer.error_code) {
            // What we hold is older than anything that the leader has kept, or we hold nothing.
            Some(ErrorCode::OffsetOutOfRange)
                if leader_start > asked.offset
                    || (leader_start >= 0 && asked.offset == asked.log_start_offset) =>
            {
                self.cut(asked, self.log.restart_at(leader_start)).await?;
            }
            Some(error) => return Err(error.into()),
            None if answer.diverging_epoch.end_offset >= 0 => {
                let (epoch, leader_end) =
                    (answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset);
                // If we never saw that epoch, this goes back to the one before, and we ask again (KIP-279).
                let own_end =
                    self.log.end_offset_for_epoch(epoch).map_or(asked.offset, |(_, end)| end);
                let offset = own_end.min(leader_end).min(asked.offset);
                tracing::info!(topic = %self.topic, partition = self.index, from = asked.offset, to = offset, "Truncating to match the leader");
                self.cut(asked, self.log.truncate_to(offset)).await?;
            }
            None => {
                let appended = self.append_fetched(asked, answer)?;
                let start = leader_start.min(self.state.lock().high_watermark);
                if start <= asked.log_start_offset {
                    return Ok(appended);
                }
                self.log.advance_start(start).await?;
            }
        }
        Ok(true)
    }

    fn append_fetched(&self, asked: &Position, answer: PartitionData) -> Result<bool, ApiError> {
        let state = &mut *self.state.lock();
        self.check_current(state, asked)?;
        let records = answer.records.filter(|records| !records.is_empty());
        let appended = records.is_some();
        if let Some(records) = records {
            self.log.append_as_follower(records)?;
        }
        let everywhere = answer.unknown_tagged_fields.get(&REPLICATED_EVERYWHERE_TAG);
        let everywhere = everywhere
            .and_then(|bytes| bytes.first_chunk())
            .map_or(-1, |&bytes| i64::from_be_bytes(bytes));
        // Only now is it known that our log is a prefix of the leader's.
        let high_watermark = answer.high_watermark.min(self.log.offsets().end);
        self.raise_high_watermark(state, high_watermark, everywhere);
        Ok(appended)
    }

    /// Runs a truncation, during which this replica takes no other role.
    async fn cut(
        &self,
        asked: &Position,
        truncation: impl Future<Output = Result<(), ApiError>>,
    ) -> Result<(), ApiError> {
        {
            let mut state = self.state.lock();
            self.check_current(&state, asked)?;
            state.truncating = true;
        }
        let result = truncation.await;
        let state = &mut *self.state.lock();
        let offsets = self.log.offsets();
        state.truncating = false;
        (state.written, state.synced) = (offsets.written, offsets.synced);
        state.high_watermark = state.high_watermark.clamp(offsets.start, offsets.end);
        state.last_stable_offset = self.log.set_high_watermark(state.high_watermark);
        self.take_role(state);
        if matches!(state.role, Role::Leader(_)) {
            self.shared.led_late.notify_one();
        }
        self.advance(state);
        state.watchers.wake_all();
        result
    }

    /// An answer counts only if nothing has changed here since the question.
    fn check_current(&self, state: &State, asked: &Position) -> Result<(), ErrorCode> {
        let current = matches!(state.role, Role::Follower)
            && !state.truncating
            && state.assignment.leader_epoch == asked.current_leader_epoch
            && self.log.offsets().end == asked.offset;
        if current { Ok(()) } else { Err(ErrorCode::FencedLeaderEpoch) }
    }
}
