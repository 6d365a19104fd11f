//! Drops the start of a log: by age, by size, or on request.

use std::sync::Arc;

use super::fault::{At, Fault, Result, allow, unless_deleted};
use super::partition_log::{Log, State};
use super::segment::Kind;
use super::volume::{DELETE_SUFFIX, List, Record, Volume};
use crate::error::{ApiError, ErrorCode};

impl Log {
    /// Makes everything below `offset` unreadable, durably, and frees the segments that held only that.
    pub async fn advance_start(self: &Arc<Self>, offset: i64) -> Result<(), ApiError> {
        {
            let state = self.state.lock();
            state.check_online()?;
            if offset > state.summary.end {
                let message =
                    format!("Offset {offset} is past the log's end, {}.", state.summary.end);
                return Err(ApiError::new(ErrorCode::OffsetOutOfRange, message));
            }
            if offset <= state.summary.start {
                return Ok(());
            }
        }
        let trimmed = self.upkeep(move |log, volume| {
            trim(volume, std::slice::from_ref(log), |state| offset.min(state.summary.end))
        });
        Ok(trimmed.await?)
    }
}

impl Volume {
    pub async fn enforce_retention(self: &Arc<Self>) -> Result<()> {
        self.run_upkeep(|volume| {
            let logs = volume.all_logs();
            let now_ms = volume.host.now_ms();
            trim(volume, &logs, |state| state.retained_from(now_ms))
        })
        .await
    }

    pub fn expire_producers(&self) {
        let cutoff_ms = self.host.now_ms() - i64::from(self.config.get().producer_id_expiration_ms);
        let logs = self.all_logs();
        for log in &logs {
            let mut state = log.state.lock();
            if state.summary.producers.expire(cutoff_ms) {
                state.list(log, List::Changed);
            }
        }
    }
}

impl State {
    /// The base of the first segment that retention keeps, or the end if it keeps none.
    fn retained_from(&self, now_ms: i64) -> i64 {
        let (summary, config) = (&self.summary, &*self.config);
        if !self.configured || !config.cleanup_policy.delete {
            return summary.start;
        }
        let mut size = summary.size();
        let mut from = summary.start;
        for (at, segment) in summary.segments.iter().enumerate() {
            let age_ms = now_ms.saturating_sub(segment.last_activity_ms());
            let too_old = config.retention_ms >= 0 && age_ms > config.retention_ms;
            size -= segment.size;
            let too_much = config.retention_bytes >= 0 && size >= config.retention_bytes as u64;
            if !(too_old || too_much) || summary.segment_end(at) > summary.high_watermark {
                break;
            }
            from = summary.segment_end(at);
        }
        from
    }
}

/// Raises each log's start to what `start_of` says. The catalog hears of all of them at once, and
/// before any file goes.
fn trim(volume: &Arc<Volume>, logs: &[Arc<Log>], start_of: impl Fn(&State) -> i64) -> Result<()> {
    let (mut trims, mut records) = (Vec::new(), Vec::new());
    for log in logs {
        let mut state = log.state.lock();
        let start = start_of(&state);
        if start <= state.summary.start || state.check_online().is_err() {
            continue;
        }
        // Even the active segment goes. The empty one that follows keeps the end offset.
        if start == state.summary.end {
            state.roll();
            state.list(log, List::Changed);
        }
        let first_segment = state.summary.segments[state.summary.locate(start)].base;
        records.push(Record::Trim { id: state.id, start, first_segment });
        trims.push((log, start, first_segment));
    }
    trims.iter().try_for_each(|(log, ..)| log.register())?;
    volume.record(&records)?;
    for (log, start, first_segment) in trims {
        unless_deleted(log.trim(start, first_segment))?;
    }
    Ok(())
}

impl Log {
    fn trim(self: &Arc<Self>, start: i64, first_segment: i64) -> Result<()> {
        let removed = {
            let _alone = self.files_alone()?;
            let mut state = self.state.lock();
            state.tail.drop_segments_before(first_segment);
            state.snapshots.retain(|snapshot| snapshot.0 >= first_segment);
            state.list(self, List::Changed);
            state.summary.trim(start, first_segment)
        };
        if removed.is_empty() {
            return Ok(());
        }
        let files = self.files()?;
        for (base, kind) in files.list()?.into_iter().take_while(|file| file.0 < first_segment) {
            files.discard(base, kind)?;
        }
        Ok(())
    }
}

impl super::files::Files<'_> {
    /// Removing a large file takes long, so a log file is renamed and left to the volume.
    pub fn discard(&self, base: i64, kind: Kind) -> Result<()> {
        if kind != Kind::Log {
            return self.remove(base, kind);
        }
        let (from, to) =
            (self.path(base, kind), self.volume.path_for(self.volume.host.random(), DELETE_SUFFIX));
        self.volume.open_files.forget(&from);
        match allow(self.disk().rename(&from, &to).at(&from), Fault::is_not_found) {
            Err(fault) if fault.is_disk_full() => return self.remove(base, kind),
            renamed => renamed?,
        };
        self.volume.discard(to, false);
        Ok(())
    }
}
