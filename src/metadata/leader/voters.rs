//! The quorum's membership: admitting nodes, and giving and taking votes.
//!
//! A controller joins as a learner. Each learner that has caught up gets a vote, in place of any
//! former disk of its node, unless an operator has retired it.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;

use super::Leader;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::Endpoint;
use crate::metadata::messages::{Admission, ChangeVoter, Fault, Join};
use crate::metadata::node::Node;
use crate::metadata::quorum::{Member, Seat};

impl Leader {
    pub(super) async fn admit(&self, node: &Node, join: Join) -> Result<Admission, Fault> {
        if join.process != node.process
            && let Some(refusal) = rival(node, &join).await
        {
            return Ok(refusal);
        }
        if let Some(seat) = join.seat {
            self.seat(node, join.member, seat).await?;
        }
        let cluster_id = node.store.cluster_id().unwrap_or_default();
        Ok(Admission::Admitted { cluster_id, offset: node.machine.image().offset })
    }

    async fn seat(&self, node: &Node, member: Member, mut seat: Seat) -> Result<(), Fault> {
        let _changing = self.changing_voters.lock().await;
        let membership = node.machine.membership();
        let old = membership.get_node(&member);
        seat.retired = old.is_some_and(|old| old.retired);
        if old != Some(&seat) {
            let learners = membership.membership().non_write_voter_ids();
            let replaced = learners.filter(|old| old.id == member.id && *old != member).collect();
            let seated = ChangeMembers::SetNodes(BTreeMap::from([(member, seat)]));
            self.change(
                ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(replaced), seated]),
                true,
            )
            .await?;
        }
        let _ = self.raft.trigger().reset_backoff([member]).await;
        Ok(())
    }

    pub(super) async fn change_voter(
        &self,
        node: &Node,
        ChangeVoter { member, votes }: ChangeVoter,
    ) -> Result<Result<(), ApiError>, Fault> {
        let _changing = self.changing_voters.lock().await;
        let membership = node.machine.membership();
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        let rest = || voters.iter().filter(|&&voter| voter != member);
        let majority_left =
            rest().filter(|&&voter| self.is_current(node, voter)).count() * 2 > rest().count();
        let (code, fault) = match membership.get_node(&member) {
            // Kafka's procedure for a new controller ends with this request.
            _ if votes && voters.contains(&member) => return Ok(Ok(())),
            _ if votes && voters.iter().any(|voter| voter.id == member.id) => {
                (ErrorCode::DuplicateVoter, "is a voter with another directory id")
            }
            _ if !votes && !voters.contains(&member) => {
                (ErrorCode::VoterNotFound, "is not a voter with that directory id")
            }
            _ if !votes && !majority_left => (
                ErrorCode::InvalidRequest,
                "cannot go: no running majority of voters would be left",
            ),
            Some(seat) if !votes || self.is_current(node, member) => {
                let seat = Seat { retired: !votes, ..seat.clone() };
                self.change(ChangeMembers::SetNodes(BTreeMap::from([(member, seat)])), true)
                    .await?;
                return self.reconcile(node).await.map(Ok);
            }
            _ => (
                ErrorCode::RequestTimedOut,
                "with that directory id is not following the quorum. Start it with the controller role",
            ),
        };
        Ok(Err(ApiError::new(code, format!("Node {} {fault}.", member.id))))
    }

    pub(super) async fn unseat(&self, node: &Node, id: i32) -> Result<Result<(), ApiError>, Fault> {
        let _changing = self.changing_voters.lock().await;
        let membership = node.machine.membership();
        let members: BTreeSet<_> =
            membership.nodes().map(|(m, _)| *m).filter(|m| m.id == id).collect();
        let (code, fault) = if members.is_empty() {
            (ErrorCode::ControllerIdNotRegistered, "is not registered")
        } else if membership.voter_ids().any(|voter| voter.id == id) {
            (ErrorCode::InvalidRequest, "is a voter. Remove it from the quorum first")
        } else if members.iter().any(|&member| self.is_current(node, member)) {
            (ErrorCode::InvalidRequest, "is running. Stop it first")
        } else {
            return self.change(ChangeMembers::RemoveNodes(members), true).await.map(Ok);
        };
        Ok(Err(ApiError::new(code, format!("Controller {id} {fault}."))))
    }

    pub(super) async fn tend_voters(&self, node: &Node) {
        loop {
            self.tick(node).await;
            let _changing = self.changing_voters.lock().await;
            let _ = self.reconcile(node).await;
            // Raft lets a learner go on leading.
            let retired = !node.machine.membership().voter_ids().any(|voter| voter == node.me);
            if let Some(successor) = self.successor(node).filter(|_| retired) {
                let _ = self.raft.trigger().transfer_leader(successor).await;
            }
        }
    }

    /// Makes the voters what the seats call for. It also finishes a change that an earlier leader
    /// left half done.
    async fn reconcile(&self, node: &Node) -> Result<(), Fault> {
        let membership = node.machine.membership();
        let configs = membership.get_joint_config();
        let retired =
            |member: &Member| membership.get_node(member).is_some_and(|seat| seat.retired);
        let mut wanted = configs.last().cloned().unwrap_or_default();
        if configs.len() == 1 {
            wanted.retain(|voter| !retired(voter));
            for learner in membership.membership().non_write_voter_ids() {
                if !retired(&learner) && self.is_current(node, learner) {
                    wanted.retain(|voter| voter.id != learner.id);
                    wanted.insert(learner);
                }
            }
        }
        if *configs == [wanted.clone()] {
            return Ok(());
        }
        // A retired voter goes on as a learner. A replaced disk leaves for good.
        let replaced =
            |old: &Member| !wanted.contains(old) && wanted.iter().any(|new| new.id == old.id);
        let (replaced, leaving): (Vec<_>, Vec<_>) =
            membership.voter_ids().filter(|old| !wanted.contains(old)).partition(replaced);
        let ids: Vec<_> = wanted.iter().map(|voter| voter.id).collect();
        self.change(ChangeMembers::ReplaceAllVoters(wanted), !leaving.is_empty()).await?;
        if !replaced.is_empty() && !leaving.is_empty() {
            self.change(ChangeMembers::RemoveNodes(replaced.into_iter().collect()), true).await?;
        }
        tracing::info!("The voters of the metadata quorum are now {ids:?}");
        Ok(())
    }

    /// A voter that `change` drops stays as a learner if `retain`.
    async fn change(&self, change: ChangeMembers<Member, Seat>, retain: bool) -> Result<(), Fault> {
        self.raft.change_membership(change, retain).await.map(drop).map_err(|_| Fault::NoQuorum)
    }

    /// The voter best placed to lead next.
    pub fn successor(&self, node: &Node) -> Option<Member> {
        let image = node.machine.image();
        let stopping =
            |member: &Member| image.brokers.get(&member.id).is_some_and(|broker| broker.fenced);
        let voters = node.view.borrow().voters();
        let fit =
            voters.into_iter().filter(|&voter| voter != node.me && self.is_current(node, voter));
        fit.min_by_key(stopping)
    }
}

/// Looks for another node that has the applicant's id and may be running.
async fn rival(node: &Node, join: &Join) -> Option<Admission> {
    let membership = node.machine.membership();
    let new_address = join.seat.as_ref().map(|seat| seat.endpoint.address());
    let mut checked = Vec::new();
    for (&old, seat) in membership.nodes().filter(|(old, _)| old.id == join.member.id) {
        let address = seat.endpoint.address();
        checked.push(old);
        if old == node.me {
            return Some(Admission::Duplicate(address));
        }
        if old == join.member && Some(&address) == new_address.as_ref() {
            continue;
        }
        match node.peers.identify(&address).await {
            Ok(status) if status.member == old && status.process != join.process => {
                return Some(Admission::Duplicate(address));
            }
            // A directory that has moved to another machine cannot be on the silent one too.
            Err(Fault::Unreachable(_)) if old != join.member => {
                return Some(Admission::Contested(address));
            }
            _ => {}
        }
    }

    let old = node.machine.image().brokers.get(&join.member.id).cloned();
    let old =
        old.filter(|old| old.process() != join.process && !checked.contains(&old.member()))?;
    let address = old.endpoints.first().map(Endpoint::address)?;
    let same_directory = old.member() == join.member;
    let same_address = Some(&address) == join.broker_address.as_ref();
    // A broker's port does not say who is behind it, so the end of its heartbeats has to.
    let gone = (same_directory && same_address) || (old.fenced && (same_directory || same_address));
    (!gone && !node.peers.refuses(&address).await).then_some(Admission::Contested(address))
}
