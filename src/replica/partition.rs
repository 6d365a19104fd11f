//! One replica: its role, its appends, and its high watermark.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Shared;
use super::commit::{Acks, Commit, Waiters};
use super::fetch::Watchers;
use super::leader::{Leader, Standing};
use crate::config::TopicConfig;
use crate::error::{ApiError, ErrorCode};
use crate::log::{Appended, Log, Observer, Origin, ReadRequest, Wait};
use crate::metadata::{self, Topic};
use crate::record::{self, Batch};

const REPLAY_BYTES: usize = 1 << 20;

pub struct Partition {
    pub topic: Arc<str>,
    pub topic_id: Uuid,
    pub index: i32,
    pub(super) log: Arc<Log>,
    pub(super) shared: Arc<Shared>,
    pub(super) this: Weak<Self>,
    /// Taken before the log's own lock, never after it.
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub assignment: Arc<metadata::Partition>,
    pub config: Arc<TopicConfig>,
    pub role: Role,
    /// The log is being cut back for a leader. Until that is over, this replica cannot lead.
    pub truncating: bool,
    pub written: i64,
    pub synced: i64,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    /// `acks=1` appends on a leader.
    pub awaiting_write: Waiters,
    /// `acks=all` appends on a leader, and fetched batches on a follower.
    pub awaiting_commit: Waiters,
    pub watchers: Watchers,
}

pub(super) enum Role {
    Leader(Leader),
    /// Also while there is no leader to follow.
    Follower,
    /// The log failed.
    Offline,
    Deleted,
}

/// The brokers that a replica fetched from, and is to fetch from now.
pub(super) struct SourceChange {
    pub old: Option<i32>,
    pub new: Option<i32>,
}

impl Partition {
    pub(super) fn new(
        shared: Arc<Shared>,
        topic: &Topic,
        index: i32,
        log: Arc<Log>,
        config: Arc<TopicConfig>,
    ) -> Arc<Self> {
        let offsets = log.offsets();
        let unassigned =
            metadata::Partition { leader_epoch: -1, partition_epoch: -1, ..Default::default() };
        let state = State {
            assignment: Arc::new(unassigned),
            config,
            role: Role::Follower,
            truncating: false,
            written: offsets.written,
            synced: offsets.synced,
            high_watermark: log.high_watermark(),
            last_stable_offset: log.last_stable_offset(),
            awaiting_write: Waiters::default(),
            awaiting_commit: Waiters::default(),
            watchers: Watchers::default(),
        };
        let partition = Arc::new_cyclic(|this| Self {
            topic: topic.name.clone(),
            topic_id: topic.id,
            index,
            log,
            shared,
            this: this.clone(),
            state: Mutex::new(state),
        });
        partition.log.set_observer(partition.this.clone());
        if partition.log.failure().is_some() {
            partition.state.lock().role = Role::Offline;
        }
        partition
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// `None` unless this replica leads.
    pub fn leader_epoch(&self) -> Option<i32> {
        let state = self.state.lock();
        matches!(state.role, Role::Leader(_)).then_some(state.assignment.leader_epoch)
    }

    /// Appends a validated batch, and gives `commit` a slot for it.
    pub fn append(
        &self,
        batch: &Bytes,
        origin: Origin,
        leader_epoch: Option<i32>,
        now_ms: i64,
        commit: &Commit,
    ) -> Result<Appended, ApiError> {
        let state = &mut *self.state.lock();
        state.check_leads(leader_epoch)?;
        if commit.acks == Acks::All && state.is_below_min_isr() {
            return Err(self.not_enough_replicas(state));
        }
        let wait = if commit.acks == Acks::All { Wait::Synced } else { Wait::Written };
        let epoch = state.assignment.leader_epoch;
        let appended = self.log.append_as_leader(batch, epoch, origin, now_ms, wait)?;
        if state.is_replicated() {
            commit.set_replicated();
            // Followers sync whatever they fetch, and the watermark waits for the leader's sync too.
            if wait == Wait::Written {
                self.log.request_sync();
            }
            // They need not wait for the leader's disk: if it loses the batch, its next epoch
            // makes them cut it.
            if let (Role::Leader(leader), false) = (&mut state.role, appended.duplicate) {
                leader.log_grew(appended.base_offset, Instant::now());
                state.watchers.log_grew();
            }
        }
        match commit.acks {
            Acks::None => commit.add_finished(Ok(())),
            Acks::Leader => state.awaiting_write.add(commit, appended.end_offset, state.written),
            Acks::All => state.await_commit(commit, appended.end_offset),
        }
        Ok(appended)
    }

    /// Whether [`Partition::committed`] would succeed at once.
    pub fn is_committed(&self, end_offset: i64, leader_epoch: i32) -> bool {
        let state = self.state.lock();
        state.check_leads(Some(leader_epoch)).is_ok() && state.committed() >= end_offset
    }

    /// Resolves once everything below `end_offset` is synced on the whole ISR.
    pub fn committed(
        &self,
        end_offset: i64,
        leader_epoch: i32,
    ) -> impl Future<Output = Result<(), ErrorCode>> + Send + use<> {
        let commit = Commit::new(Acks::All);
        let mut state = self.state.lock();
        match state.check_leads(Some(leader_epoch)) {
            Err(error) => commit.add_finished(Err(error)),
            Ok(()) if state.is_below_min_isr() && end_offset > state.high_watermark => {
                commit.add_finished(Err(ErrorCode::NotEnoughReplicas));
            }
            Ok(()) => {
                if end_offset > state.synced {
                    self.log.request_sync();
                }
                state.await_commit(&commit, end_offset);
            }
        }
        async move {
            commit.wait().await;
            commit.result(0)
        }
    }

    /// Visits the batches from `from` up to `to`, for a coordinator's replay.
    pub async fn read_all(
        &self,
        mut from: i64,
        to: i64,
        mut visit: impl FnMut(Batch<'_>),
    ) -> Result<(), ApiError> {
        while from < to {
            let log = self.log.clone();
            let bytes = self.shared.host.blocking(move || {
                let request = ReadRequest {
                    offset: from.max(log.offsets().start),
                    limit_offset: to,
                    max_bytes: REPLAY_BYTES,
                    at_least_one: true,
                    with_aborted: false,
                };
                let parts = log.read(request)?.chunks.into_iter().map(|chunk| chunk.into_bytes());
                let parts: Result<Vec<_>, _> = parts.collect();
                let parts = parts
                    .map_err(|e| ApiError::new(ErrorCode::KafkaStorageError, e.to_string()))?;
                Ok::<_, ApiError>(parts.concat())
            });
            let bytes = bytes.await?;
            if bytes.is_empty() {
                break;
            }
            let before = from;
            for batch in record::batches(&bytes) {
                let batch =
                    batch.map_err(|e| ApiError::new(ErrorCode::CorruptMessage, e.to_string()))?;
                from = batch.last_offset() + 1;
                visit(batch);
            }
            if from <= before {
                return Err(ApiError::new(
                    ErrorCode::CorruptMessage,
                    format!("no batch can be read at offset {before}"),
                ));
            }
        }
        Ok(())
    }

    /// Follows the metadata. Returns the change, if fetching must start over.
    pub(super) fn assign(
        &self,
        assignment: &Arc<metadata::Partition>,
        config: &Arc<TopicConfig>,
    ) -> Option<SourceChange> {
        let state = &mut *self.state.lock();
        if !Arc::ptr_eq(&state.config, config) {
            self.log.set_config(config.clone());
            state.config = config.clone();
        } else if state.assignment.partition_epoch == assignment.partition_epoch {
            return None;
        }
        let old = std::mem::replace(&mut state.assignment, assignment.clone());
        let new_epoch =
            (old.leader, old.leader_epoch) != (assignment.leader, assignment.leader_epoch);
        if new_epoch {
            self.take_role(state);
        } else if old.partition_epoch != assignment.partition_epoch
            && let Role::Leader(leader) = &mut state.role
        {
            leader.assign(assignment, Instant::now());
        }
        if state.is_replicated() && state.synced < self.log.offsets().end {
            self.log.request_sync();
        }
        if matches!(state.role, Role::Offline) {
            self.report();
        }
        self.advance(state);
        state.watchers.wake_all();
        new_epoch.then(|| SourceChange { old: self.source(&old), new: self.source(assignment) })
    }

    pub(super) fn take_role(&self, state: &mut State) {
        let leads = state.assignment.leader == Some(self.shared.node_id) && !state.truncating;
        match (&state.role, leads) {
            (Role::Offline | Role::Deleted, _) => return,
            // What it appended before is still in its log, and can commit in the new epoch.
            (Role::Leader(_), true) => {}
            _ => state.fail_waiters(ErrorCode::NotLeaderOrFollower),
        }
        state.role = Role::Follower;
        if leads {
            self.log.begin_epoch(state.assignment.leader_epoch);
            let mut leader = Leader::new(self.log.offsets().end);
            leader.assign(&state.assignment, Instant::now());
            state.role = Role::Leader(leader);
        }
    }

    pub(super) fn close(&self) -> SourceChange {
        let mut state = self.state.lock();
        state.stop(Role::Deleted, ErrorCode::NotLeaderOrFollower);
        SourceChange { old: self.source(&state.assignment), new: None }
    }

    /// Whether its log is damaged, and others are known to hold all that it was trusted with.
    pub(super) fn can_be_refilled(&self, assignment: &metadata::Partition) -> bool {
        let id = self.shared.node_id;
        let trusted = assignment.isr.contains(&id) || assignment.elr.contains(&id);
        !trusted && self.source(assignment).is_some() && self.log.is_damaged()
    }

    fn source(&self, assignment: &metadata::Partition) -> Option<i32> {
        assignment.leader.filter(|&leader| leader != self.shared.node_id)
    }

    /// Looks for lagging followers, and for a watermark that they no longer hold back.
    pub(super) fn review(&self) {
        let state = &mut *self.state.lock();
        if !state.is_replicated() {
            return;
        }
        let end_offset = self.log.offsets().end;
        if self.decide(state, |leader, standing| leader.propose_shrinking(end_offset, standing))
            == Some(true)
        {
            self.report();
        }
        self.advance(state);
    }

    /// Runs one of the leader's decisions. `None` unless this replica leads.
    pub(super) fn decide<T>(
        &self,
        state: &mut State,
        decision: impl FnOnce(&mut Leader, Standing<'_>) -> T,
    ) -> Option<T> {
        let Role::Leader(leader) = &mut state.role else { return None };
        let standing = Standing {
            assignment: &state.assignment,
            image: &self.shared.image.load(),
            max_lag: Duration::from_millis(self.shared.config.get().replica_lag_time_max_ms as u64),
            now: Instant::now(),
        };
        Some(decision(leader, standing))
    }

    pub(super) fn report(&self) {
        if let Some(this) = self.this.upgrade() {
            // The receiver goes away only with the whole runtime.
            let _ = self.shared.reports.send(this);
        }
    }

    /// Moves the high watermark as far as it can go, and answers whoever waited for that.
    pub(super) fn advance(&self, state: &mut State) {
        let Role::Leader(leader) = &state.role else {
            return state.awaiting_commit.release(state.synced);
        };
        let everywhere = leader.replicated_everywhere();
        state.awaiting_write.release(state.written);
        if state.is_below_min_isr() {
            state.awaiting_commit.release(state.committed());
            return state.awaiting_commit.fail(ErrorCode::NotEnoughReplicasAfterAppend);
        }
        let reached = if state.is_replicated() {
            let replicated =
                self.decide(state, |leader, standing| leader.replicated_offset(standing));
            replicated.map_or(-1, |replicated| replicated.min(state.synced))
        } else {
            state.written
        };
        self.raise_high_watermark(state, reached, everywhere);
        state.awaiting_commit.release(state.committed());
    }

    pub(super) fn raise_high_watermark(&self, state: &mut State, offset: i64, everywhere: i64) {
        self.log.set_replicated_everywhere(everywhere.min(offset));
        if offset > state.high_watermark {
            debug_assert!(offset <= self.log.offsets().end);
            state.high_watermark = offset;
            state.last_stable_offset = self.log.set_high_watermark(offset);
            // Followers that consumers read from need the new watermark at once; others can wait.
            let urgent =
                state.is_replicated() && self.shared.config.get().replica_selector_class.is_some();
            state.watchers.high_watermark_moved(urgent);
        }
    }

    fn not_enough_replicas(&self, state: &State) -> ApiError {
        let message = format!(
            "Partition {}-{} has in-sync replicas {:?}, but min.insync.replicas needs {}",
            self.topic,
            self.index,
            state.assignment.isr,
            state.assignment.min_isr(state.config.min_insync_replicas),
        );
        ApiError::new(ErrorCode::NotEnoughReplicas, message)
    }
}

impl Observer for Partition {
    fn advanced(&self) {
        let state = &mut *self.state.lock();
        let offsets = self.log.offsets();
        (state.written, state.synced) = (offsets.written, offsets.synced);
        self.advance(state);
    }

    fn failed(&self) {
        let mut state = self.state.lock();
        if !matches!(state.role, Role::Deleted) {
            state.stop(Role::Offline, ErrorCode::KafkaStorageError);
            self.report();
        }
    }
}

impl State {
    pub fn is_replicated(&self) -> bool {
        self.assignment.replicas.len() > 1
    }

    fn is_below_min_isr(&self) -> bool {
        self.assignment.isr.len() < self.assignment.min_isr(self.config.min_insync_replicas)
    }

    /// A lone replica shows consumers what it has written, ahead of its sync.
    fn committed(&self) -> i64 {
        self.high_watermark.min(self.synced)
    }

    fn await_commit(&mut self, commit: &Commit, end_offset: i64) {
        let committed = self.committed();
        self.awaiting_commit.add(commit, end_offset, committed);
    }

    fn check_leads(&self, leader_epoch: Option<i32>) -> Result<(), ErrorCode> {
        self.check_serves(-1, true)?;
        match leader_epoch {
            Some(epoch) if epoch != self.assignment.leader_epoch => {
                Err(ErrorCode::NotLeaderOrFollower)
            }
            _ => Ok(()),
        }
    }

    /// Fences a client by the leader epoch that it knows, unless that is -1 (KIP-320).
    pub fn check_serves(
        &self,
        current_leader_epoch: i32,
        only_leader: bool,
    ) -> Result<(), ErrorCode> {
        let epoch = self.assignment.leader_epoch;
        match self.role {
            Role::Offline => Err(ErrorCode::KafkaStorageError),
            Role::Deleted => Err(ErrorCode::NotLeaderOrFollower),
            _ if current_leader_epoch != -1 && current_leader_epoch < epoch => {
                Err(ErrorCode::FencedLeaderEpoch)
            }
            _ if current_leader_epoch > epoch => Err(ErrorCode::UnknownLeaderEpoch),
            Role::Follower if only_leader => Err(ErrorCode::NotLeaderOrFollower),
            _ => Ok(()),
        }
    }

    fn stop(&mut self, role: Role, error: ErrorCode) {
        self.role = role;
        self.fail_waiters(error);
        self.watchers.wake_all();
    }

    fn fail_waiters(&mut self, error: ErrorCode) {
        self.awaiting_write.fail(error);
        self.awaiting_commit.fail(error);
    }
}
