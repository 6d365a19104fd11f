//! A leader's decisions: how far its followers are, what is committed, and who is in sync.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::ErrorCode;
use crate::metadata::{self, Image, Nodes};

pub(super) struct Leader {
    /// The log's end when this epoch began.
    pub epoch_start: i64,
    pub followers: Vec<Follower>,
    pub proposal: Option<Proposal>,
}

/// An ISR change that the controller may or may not have committed. It stands until the
/// partition epoch moves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Proposal {
    pub isr: Nodes,
    /// A follower and its broker epoch. It counts toward the high watermark already, since it
    /// could be elected at any moment.
    pub joining: Option<(i32, i64)>,
}

pub(super) struct Follower {
    pub id: i32,
    /// -1 until it has fetched in this epoch, like the two offsets.
    pub broker_epoch: i64,
    pub start_offset: i64,
    /// It has synced everything below this.
    pub end_offset: i64,
    caught_up_at: Option<Instant>,
    /// When it last fetched, and where the leader's log ended then.
    last_fetch: Option<(Instant, i64)>,
}

/// What the decisions depend on besides the followers.
#[derive(Clone, Copy)]
pub(super) struct Standing<'a> {
    pub assignment: &'a metadata::Partition,
    pub image: &'a Image,
    pub max_lag: Duration,
    pub now: Instant,
}

impl Leader {
    pub fn new(epoch_start: i64) -> Self {
        Self { epoch_start, followers: Vec::new(), proposal: None }
    }

    /// Follows a change of the partition's replicas or ISR.
    pub fn assign(&mut self, assignment: &metadata::Partition, now: Instant) {
        self.proposal = None;
        self.followers.retain(|follower| assignment.replicas.contains(&follower.id));
        for &id in assignment.replicas.iter().filter(|&&id| Some(id) != assignment.leader) {
            let in_sync = assignment.isr.contains(&id);
            match self.followers.iter_mut().find(|follower| follower.id == id) {
                Some(follower) if !in_sync => follower.caught_up_at = None,
                Some(follower) => follower.caught_up_at = follower.caught_up_at.or(Some(now)),
                None => self.followers.push(Follower {
                    id,
                    broker_epoch: -1,
                    start_offset: -1,
                    end_offset: -1,
                    caught_up_at: in_sync.then_some(now),
                    last_fetch: None,
                }),
            }
        }
    }

    pub fn follower(&mut self, id: i32, broker_epoch: i64) -> Result<&mut Follower, ErrorCode> {
        let follower = self.followers.iter_mut().find(|follower| follower.id == id);
        // It may have heard of a reassignment before we did.
        let follower = follower.ok_or(ErrorCode::UnknownLeaderEpoch)?;
        if broker_epoch != -1 && broker_epoch < follower.broker_epoch {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        follower.broker_epoch = broker_epoch;
        Ok(follower)
    }

    /// The log grew from `previous_end`. Followers that had all of it were caught up until now,
    /// however long the partition was idle.
    pub fn log_grew(&mut self, previous_end: i64, now: Instant) {
        for follower in self.followers.iter_mut().filter(|f| f.end_offset >= previous_end) {
            // One that has left the ISR has to fetch again before it counts.
            follower.caught_up_at = follower.caught_up_at.and(Some(now));
        }
    }

    /// The least end offset among the followers that hold the high watermark back.
    ///
    /// One that keeps pace but is not yet in the ISR counts too, or under steady load it would
    /// never reach the watermark, as it must in order to join.
    pub fn replicated_offset(&self, standing: Standing<'_>) -> i64 {
        let joining = self.proposal.as_ref().and_then(|proposal| proposal.joining);
        let counts = |follower: &&Follower| {
            standing.assignment.isr.contains(&follower.id)
                || joining.is_some_and(|(id, _)| id == follower.id)
                || (follower.keeps_pace(standing) && follower.is_eligible(standing.image))
        };
        self.followers.iter().filter(counts).map(|f| f.end_offset).min().unwrap_or(i64::MAX)
    }

    /// What every replica has, in sync or not.
    pub fn replicated_everywhere(&self) -> i64 {
        self.followers.iter().map(|follower| follower.end_offset).min().unwrap_or(i64::MAX)
    }

    /// Proposes to admit a follower that has all that is committed, also under earlier leaders.
    pub fn propose_expansion(
        &mut self,
        id: i32,
        high_watermark: i64,
        standing: Standing<'_>,
    ) -> bool {
        let ready = |follower: &&Follower| {
            follower.id == id
                && follower.end_offset >= high_watermark.max(self.epoch_start)
                && follower.is_eligible(standing.image)
        };
        if self.proposal.is_some() || standing.assignment.isr.contains(&id) {
            return false;
        }
        let Some(follower) = self.followers.iter().find(ready) else { return false };
        let isr = standing.assignment.isr.iter().copied().chain([id]).collect();
        self.proposal = Some(Proposal { isr, joining: Some((id, follower.broker_epoch)) });
        true
    }

    /// Proposes to drop the followers that have been behind for too long.
    pub fn propose_shrinking(&mut self, end_offset: i64, standing: Standing<'_>) -> bool {
        let lags = |id: i32| {
            (self.followers.iter())
                .any(|f| f.id == id && f.end_offset < end_offset && !f.keeps_pace(standing))
        };
        let isr: Nodes = standing.assignment.isr.iter().copied().filter(|&id| !lags(id)).collect();
        if self.proposal.is_some() || isr.len() == standing.assignment.isr.len() {
            return false;
        }
        self.proposal = Some(Proposal { isr, joining: None });
        true
    }
}

impl Follower {
    pub fn fetched(&mut self, offset: i64, leader_end: i64, now: Instant) {
        if offset >= leader_end {
            self.caught_up_at = Some(now);
        } else if let Some((then, _)) = self.last_fetch.filter(|&(_, end_then)| offset >= end_then)
        {
            self.caught_up_at = self.caught_up_at.max(Some(then));
        }
        self.last_fetch = Some((now, leader_end));
        self.end_offset = offset;
    }

    fn keeps_pace(&self, standing: Standing<'_>) -> bool {
        self.caught_up_at.is_some_and(|then| standing.now.duration_since(then) <= standing.max_lag)
    }

    /// Alive, and the very process that fetched (KIP-841, KIP-903).
    fn is_eligible(&self, image: &Image) -> bool {
        image.is_active(self.id)
            && image.brokers.get(&self.id).is_some_and(|broker| broker.epoch == self.broker_epoch)
    }
}

#[cfg(test)]
mod tests;
