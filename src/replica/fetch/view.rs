//! What one replica shows a fetch, taken under one lock so that the offsets agree.

use tokio::time::Instant;

use super::watch::Watcher;
use super::{FetchParams, Isolation, Position, Reader};
use crate::error::ErrorCode;
use crate::log::ReadRequest;
use crate::replica::Partition;
use crate::replica::partition::{Role, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct View {
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// The reader's log differs from ours: the last epoch in common, and where it ends here.
    pub diverging_epoch: Option<(i32, i64)>,
    pub preferred_replica: Option<i32>,
    /// Only followers are told.
    pub replicated_everywhere: Option<i64>,
    /// The next fetch has to look again, even if the replica does not change.
    pub(super) unfinished: bool,
    pub(super) throttled: bool,
    /// Consumers read from followers, so these need each new high watermark at once.
    eager: bool,
}

impl View {
    pub const UNKNOWN: Self = Self {
        high_watermark: -1,
        last_stable_offset: -1,
        log_start_offset: -1,
        diverging_epoch: None,
        preferred_replica: None,
        replicated_everywhere: None,
        unfinished: true,
        throttled: false,
        eager: false,
    };

    pub(super) fn has_same_offsets(&self, other: &Self) -> bool {
        let offsets = |view: &Self| {
            (
                view.high_watermark,
                view.last_stable_offset,
                view.log_start_offset,
                view.replicated_everywhere,
            )
        };
        offsets(self) == offsets(other)
    }

    /// Whether a follower should be answered although there are no records for it.
    pub(super) fn is_news_to_follower(&self, reader: Reader, sent: Option<&Self>) -> bool {
        matches!(reader, Reader::Follower { .. })
            && sent.is_some_and(|sent| {
                self.log_start_offset > sent.log_start_offset
                    || (self.eager && self.high_watermark > sent.high_watermark)
            })
    }
}

impl Partition {
    /// Fills in `view` and leaves `watcher` behind. Returns what there is to read.
    pub(super) fn view(
        &self,
        params: &FetchParams<'_>,
        position: &Position,
        watcher: Option<Watcher>,
        view: &mut View,
    ) -> Result<Option<ReadRequest>, ErrorCode> {
        let state = &mut *self.state.lock();
        let only_leader = match params.reader {
            Reader::Follower { .. } => true,
            Reader::Consumer(_) => params.rack.is_none(),
            Reader::Debugger => false,
        };
        state.check_serves(position.current_leader_epoch, only_leader)?;
        let offsets = self.log.offsets();
        if let Reader::Follower { .. } = params.reader {
            // Told with an error too: a follower that has fallen off the log starts again here.
            view.log_start_offset = offsets.start;
        }
        if position.offset < offsets.start {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        view.diverging_epoch = self.divergence(position)?;
        if view.diverging_epoch.is_none() && position.offset > offsets.end {
            return Err(ErrorCode::OffsetOutOfRange);
        }

        view.unfinished = view.diverging_epoch.is_some();
        let mut held_back = view.unfinished;
        match params.reader {
            _ if held_back => {}
            Reader::Follower { id, broker_epoch } => {
                self.record_fetch(state, id, broker_epoch, position, view)?;
                held_back = view.throttled
                    && self.shared.leader_throttle.is_closed(
                        self.shared.config.get().leader_replication_throttled_rate,
                        Instant::now(),
                    );
            }
            Reader::Consumer(_) => {
                view.preferred_replica = params
                    .rack
                    .and_then(|rack| self.nearest_follower(state, rack, position.offset));
                held_back = view.preferred_replica.is_some();
            }
            Reader::Debugger => {}
        }
        // Retention may have moved the start past a watermark that has not caught up after a restart.
        view.high_watermark = state.high_watermark.max(offsets.start);
        view.last_stable_offset = state.last_stable_offset.max(offsets.start);
        view.log_start_offset = offsets.start;

        let committed_only = params.reader == Reader::Consumer(Isolation::ReadCommitted);
        let reads_to_end = matches!(params.reader, Reader::Follower { .. });
        let limit_offset = match () {
            () if reads_to_end => offsets.end,
            () if committed_only => state.last_stable_offset,
            () => state.high_watermark,
        };
        if let Some(mut watcher) = watcher {
            watcher.reads_to_end = reads_to_end;
            state.watchers.add(watcher);
        }
        let has_more = position.offset < limit_offset;
        view.unfinished |= has_more || held_back;
        Ok((has_more && !held_back).then_some(ReadRequest {
            offset: position.offset,
            limit_offset,
            max_bytes: position.max_bytes,
            at_least_one: false,
            with_aborted: committed_only,
        }))
    }

    /// KIP-595: the reader names the epoch of its last record, and we say if our logs have parted.
    fn divergence(&self, position: &Position) -> Result<Option<(i32, i64)>, ErrorCode> {
        if position.last_fetched_epoch < 0 {
            return Ok(None);
        }
        let (epoch, end_offset) = (self.log.end_offset_for_epoch(position.last_fetched_epoch))
            .ok_or(ErrorCode::OffsetOutOfRange)?;
        let parted = epoch < position.last_fetched_epoch || end_offset < position.offset;
        Ok(parted.then_some((epoch, end_offset)))
    }

    /// A follower's fetch offset says how much it has synced.
    fn record_fetch(
        &self,
        state: &mut State,
        id: i32,
        broker_epoch: i64,
        position: &Position,
        view: &mut View,
    ) -> Result<(), ErrorCode> {
        let (end_offset, high_watermark) = (self.log.offsets().end, state.high_watermark);
        let recorded = self.decide(state, |leader, standing| {
            let follower = leader.follower(id, broker_epoch)?;
            follower.fetched(position.offset, end_offset, standing.now);
            if follower.start_offset != position.log_start_offset {
                follower.start_offset = position.log_start_offset;
                self.shared.follower_start_moved.notify_waiters();
            }
            if leader.propose_expansion(id, high_watermark, standing) {
                self.report();
            }
            Ok(leader.replicated_everywhere())
        });
        let everywhere = recorded.unwrap_or(Err(ErrorCode::NotLeaderOrFollower))?;
        self.advance(state);

        let in_sync = state.assignment.isr.contains(&id);
        let listed = &state.config.leader_replication_throttled_replicas;
        view.replicated_everywhere = Some(everywhere.min(state.high_watermark));
        view.unfinished = !in_sync;
        view.throttled = !in_sync && listed.contains(self.index, self.shared.node_id);
        view.eager = self.shared.config.get().replica_selector_class.is_some();
        Ok(())
    }

    /// KIP-392: the most advanced in-sync follower in the consumer's rack, unless we are in it.
    fn nearest_follower(&self, state: &State, rack: &str, offset: i64) -> Option<i32> {
        let Role::Leader(leader) = &state.role else { return None };
        if rack.is_empty() || self.shared.config.get().replica_selector_class.is_none() {
            return None;
        }
        let image = self.shared.image.load();
        let in_rack =
            |id| image.live_broker(id).is_some_and(|broker| broker.rack.as_deref() == Some(rack));
        if in_rack(self.shared.node_id) {
            return None;
        }
        (leader.followers.iter())
            .filter(|follower| in_rack(follower.id) && state.assignment.isr.contains(&follower.id))
            .filter(|follower| (follower.start_offset..=follower.end_offset).contains(&offset))
            .max_by_key(|follower| follower.end_offset)
            .map(|follower| follower.id)
    }
}
