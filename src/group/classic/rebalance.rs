//! Moving a classic group to its next generation, and the departures that cause it.

use bytes::Bytes;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::protocol::StrBytes;

use super::{ClassicGroup, Member, State, sync_error};
use crate::error::ErrorCode;
use crate::group::counts::Counts;
use crate::group::turn::Turn;

/// The wait for more members before the first generation. It is renewed while they keep coming.
pub struct InitialDelay {
    pub saw_new_member: bool,
    remaining_ms: i32,
}

impl ClassicGroup {
    pub fn leave(
        &mut self,
        turn: &mut Turn,
        leavers: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let outcomes: Vec<_> = leavers.iter().map(|leaver| self.leave_one(turn, leaver)).collect();
        if outcomes.iter().any(Result::is_ok) && !self.is_empty() {
            self.rebalance(turn);
        }
        outcomes
    }

    fn leave_one(&mut self, turn: &mut Turn, leaver: &MemberIdentity) -> Result<(), ErrorCode> {
        let instance_id = leaver.group_instance_id.as_ref();
        // An administrator removes a static member by its instance id alone.
        let holder = instance_id.and_then(|id| self.static_members.get(id));
        let id =
            holder.filter(|_| leaver.member_id.is_empty()).unwrap_or(&leaver.member_id).clone();
        if self.pending.remove(&id).is_none() {
            self.member(&id, instance_id)?;
            self.evict(turn, &id);
        }
        Ok(())
    }

    /// Acts on every deadline that has passed, and asks to be woken for the next.
    pub fn expire(&mut self, turn: &mut Turn) {
        let now_ms = turn.uptime_ms;
        self.pending.retain(|_, deadline_ms| *deadline_ms > now_ms);
        let evicted = self.evict_where(turn, |member| member.expiry_ms() <= now_ms);
        if evicted || self.state == State::PreparingRebalance {
            self.rebalance(turn);
        }
        if self.phase_deadline_ms.take_if(|deadline_ms| *deadline_ms <= now_ms).is_some() {
            self.end_phase(turn);
        }
        let sessions = self.members.values().map(Member::expiry_ms);
        let deadlines =
            sessions.chain(self.pending.values().copied()).chain(self.phase_deadline_ms);
        deadlines.for_each(|deadline_ms| turn.wake_by(deadline_ms));
    }

    fn end_phase(&mut self, turn: &mut Turn) {
        if self.state != State::PreparingRebalance {
            if self.evict_where(turn, |member| member.owes_sync) {
                self.rebalance(turn);
            }
            return;
        }
        match &mut self.initial_delay {
            Some(delay) if delay.saw_new_member && delay.remaining_ms > 0 => {
                let wait_ms = turn.config.group_initial_rebalance_delay_ms.min(delay.remaining_ms);
                delay.saw_new_member = false;
                delay.remaining_ms -= wait_ms;
                self.phase_deadline_ms = Some(turn.deadline(wait_ms));
            }
            _ => self.complete_join(turn),
        }
    }

    /// Starts a rebalance unless one is being prepared, and completes it if everyone is here.
    pub fn rebalance(&mut self, turn: &mut Turn) {
        let is_first = self.state == State::Empty;
        if self.state != State::PreparingRebalance {
            self.prepare(turn);
        }
        let all_joined = self.joined == self.members.len() && (is_first || self.pending.is_empty());
        if all_joined && self.initial_delay.is_none() {
            self.complete_join(turn);
        }
    }

    fn prepare(&mut self, turn: &mut Turn) {
        for member in self.members.values_mut() {
            member.owes_sync = false;
            if self.state == State::CompletingRebalance {
                member.assignment = Bytes::new();
            }
            if let Some(sync) = member.sync.take() {
                turn.answer(sync, sync_error(ErrorCode::RebalanceInProgress));
                member.touch(turn);
            }
        }
        let mut wait_ms = self.rebalance_timeout_ms();
        let delay_ms = turn.config.group_initial_rebalance_delay_ms;
        if self.state == State::Empty && delay_ms > 0 {
            let remaining_ms = wait_ms.saturating_sub(delay_ms);
            self.initial_delay = Some(InitialDelay { saw_new_member: false, remaining_ms });
            wait_ms = delay_ms;
        }
        self.phase_deadline_ms = Some(turn.deadline(wait_ms));
        self.enter(State::PreparingRebalance, turn);
    }

    fn complete_join(&mut self, turn: &mut Turn) {
        self.initial_delay = None;
        self.phase_deadline_ms = None;
        // Static members keep their place until their session ends.
        self.evict_where(turn, |member| member.join.is_none() && member.instance_id.is_none());
        if self.members.is_empty() {
            self.next_generation(State::Empty, turn);
            return self.store(turn);
        }
        // At least a millisecond, so that a group of absent static members cannot spin.
        self.phase_deadline_ms = Some(turn.deadline(self.rebalance_timeout_ms().max(1)));
        if !self.elect_leader() {
            return;
        }
        self.next_generation(State::CompletingRebalance, turn);

        let mut joins = Vec::with_capacity(self.joined);
        for (id, member) in &mut self.members {
            if let Some(join) = member.join.take() {
                joins.push((id.clone(), join));
            }
            member.touch(turn);
            member.is_new = false;
            member.owes_sync = true;
        }
        self.joined = 0;
        for (id, join) in joins {
            turn.answer(join, self.join_response(&id));
        }
    }

    fn next_generation(&mut self, state: State, turn: &Turn) {
        self.generation = self.generation.wrapping_add(1);
        self.protocol = self.elect_protocol();
        self.enter(state, turn);
        tracing::info!(
            group = ?turn.group_id,
            generation = self.generation,
            members = self.members.len(),
            "group rebalanced"
        );
    }

    /// The leader has to be a member that joined. Returns whether there is one.
    fn elect_leader(&mut self) -> bool {
        let current = self.leader.as_ref().and_then(|id| self.members.get_key_value(id));
        let mut candidates = current.into_iter().chain(&self.members);
        let Some((id, _)) = candidates.find(|(_, member)| member.join.is_some()) else {
            return false;
        };
        self.leader = Some(id.clone());
        true
    }

    /// Each member votes for its favourite among the protocols that all of them offer.
    pub(super) fn elect_protocol(&self) -> Option<StrBytes> {
        let mut votes = Counts::default();
        for member in self.members.values() {
            votes.add(member.protocols.names().find(|name| self.all_offer(name)));
        }
        // A tie must not unsettle a stable group when a static member returns.
        let winner = votes.most_common()?;
        let current = self.protocol.as_ref().filter(|name| votes.get(*name) == votes.get(winner));
        Some(current.unwrap_or(winner).clone())
    }

    pub(super) fn all_offer(&self, protocol: &StrBytes) -> bool {
        self.offered.get(protocol) == self.members.len()
    }

    pub(super) fn is_leader(&self, id: &StrBytes) -> bool {
        self.leader.as_ref() == Some(id)
    }

    /// Sends every waiting member back to JoinGroup.
    pub fn dismiss_all(&mut self, turn: &mut Turn) {
        for (id, member) in &mut self.members {
            member.dismiss(turn, id, ErrorCode::RebalanceInProgress);
        }
        self.joined = 0;
    }

    /// Returns whether there was such a member.
    pub(super) fn evict(&mut self, turn: &mut Turn, id: &StrBytes) -> bool {
        self.pending.remove(id);
        let Some(mut member) = self.take(id) else { return false };
        member.dismiss(turn, &StrBytes::new(), ErrorCode::UnknownMemberId);
        if self.is_leader(id) {
            self.leader = self.members.keys().next().cloned();
        }
        true
    }

    fn evict_where(&mut self, turn: &mut Turn, is_late: impl Fn(&Member) -> bool) -> bool {
        let late = self.members.iter().filter(|(_, member)| is_late(member));
        let ids: Vec<_> = late.map(|(id, _)| id.clone()).collect();
        for id in &ids {
            tracing::info!(group = ?turn.group_id, member = ?id, "group member timed out");
            self.evict(turn, id);
        }
        !ids.is_empty()
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }
}
