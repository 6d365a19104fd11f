//! What a starting node may do, given what the listed voters say of themselves.
//!
//! There is no format step, so these rules are all that keeps two clusters from forming where one
//! was meant, or a node from serving the wrong one.

use std::collections::BTreeSet;

use super::messages::{Fault, Status};
use super::quorum::Member;
use crate::config::Voter;

/// A listed voter, and what answered at its address.
pub struct Report {
    pub voter: Voter,
    pub status: Result<Status, Fault>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Write the first membership, of all listed voters.
    Found,
    /// There is a cluster: look for its leader.
    Join,
    Wait(String),
    /// This node is at fault.
    Stop(String),
}

/// A file's voters, in the form in which founders compare them.
pub fn list_of(voters: &[Voter]) -> BTreeSet<String> {
    let name = |voter: &Voter| voter.id.map_or_else(|| voter.address.clone(), |id| id.to_string());
    voters.iter().map(name).collect()
}

/// `voters` is the stored membership, which is empty on a node without the controller role.
pub fn judge(
    me: &Status,
    controller: bool,
    voters: &BTreeSet<Member>,
    reports: &[Report],
) -> Verdict {
    match &me.cluster_id {
        Some(ours) => judge_member(me, ours, voters, reports),
        None if answers(reports).any(|status| status.cluster_id.is_some()) => Verdict::Join,
        None => judge_founder(me, controller, reports),
    }
}

/// The voters that did not answer, and why.
pub fn absentees<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Option<String> {
    let absent =
        |report: &Report| Some(format!("{} ({})", report.name(), report.status.as_ref().err()?));
    let names: Vec<_> = reports.into_iter().filter_map(absent).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn judge_member(me: &Status, ours: &str, voters: &BTreeSet<Member>, reports: &[Report]) -> Verdict {
    let foreign = |status: &&Status| status.cluster_id.as_ref().is_some_and(|id| id != ours);
    let is_stored = |status: &Status| voters.iter().any(|voter| voter.id == status.member.id);
    // One member that comes back with a wrong directory must not stop the others.
    let outvoted = answers(reports).filter(foreign).count() * 2 > reports.len();
    let decisive = |status: &&Status| outvoted || (!voters.is_empty() && !is_stored(status));
    if let Some(other) = answers(reports).filter(foreign).find(decisive) {
        let (node, theirs) = (other.member, other.cluster_id.as_deref().unwrap_or_default());
        return Verdict::Stop(format!(
            "its data is of cluster {ours}, but the listed {node} is of cluster {theirs}. \
             Correct log.dirs or the list of voters, or give this node an empty directory"
        ));
    }
    let peers: Vec<_> = voters.iter().filter(|&&voter| voter != me.member).map(|v| v.id).collect();
    if voters.contains(&me.member) && !peers.is_empty() && reports.iter().all(|r| r.is(me)) {
        return Verdict::Stop(format!(
            "it shares a quorum with nodes {peers:?}, but its settings list no other voter. \
             List them in controller.quorum.voters"
        ));
    }
    Verdict::Join
}

fn judge_founder(me: &Status, controller: bool, reports: &[Report]) -> Verdict {
    let absent = absentees(reports);
    let waiting = |or: &str| Verdict::Wait(absent.clone().unwrap_or_else(|| or.to_owned()));
    if !controller || !(reports.is_empty() || reports.iter().any(|report| report.is(me))) {
        return waiting("the listed voters to form a cluster");
    }
    let others =
        || reports.iter().filter(|r| !r.is(me)).filter_map(|r| Some((r, r.status.as_ref().ok()?)));
    if let Some((report, _)) = others().find(|(_, status)| status.member.id == me.member.id) {
        return Verdict::Stop(format!(
            "the node at {} has the same node.id. Give each node an id of its own",
            report.voter.address
        ));
    }
    let holders = |list: &BTreeSet<String>| answers(reports).filter(|status| status.list == *list).count();
    let rivals = others().filter(|(_, status)| status.list != me.list);
    if let Some((report, rival)) = rivals.max_by_key(|(_, status)| holders(&status.list)) {
        // The smaller party is at fault. In a tie, so is a node that has no one left to wait for.
        let (ours, theirs) = (holders(&me.list), holders(&rival.list));
        let disagreement =
            format!("{} lists voters {:?}, not {:?}", report.name(), rival.list, me.list);
        return if ours < theirs || (ours == theirs && absent.is_none()) {
            Verdict::Stop(format!(
                "{disagreement}. Give all founders the same controller.quorum.voters"
            ))
        } else {
            Verdict::Wait(format!("the founders to agree: {disagreement}"))
        };
    }
    if let Some((report, status)) =
        others().find(|(r, s)| r.voter.id.is_some_and(|id| id != s.member.id))
    {
        return Verdict::Wait(format!("{} ({} answers there)", report.name(), status.member));
    }
    let ids: BTreeSet<_> = answers(reports).map(|status| status.member.id).collect();
    match ids.first() {
        _ if ids.len() < reports.len() => waiting("each listed address to be a different node"),
        Some(&lowest) if lowest != me.member.id => {
            waiting(&format!("node {lowest} to found the cluster"))
        }
        _ => Verdict::Found,
    }
}

fn answers(reports: &[Report]) -> impl Iterator<Item = &Status> {
    reports.iter().filter_map(|report| report.status.as_ref().ok())
}

impl Report {
    pub fn is(&self, me: &Status) -> bool {
        self.status.as_ref().is_ok_and(|status| status.process == me.process)
    }

    fn name(&self) -> String {
        let Voter { id, address } = &self.voter;
        id.map_or_else(|| format!("the voter at {address}"), |id| format!("node {id} at {address}"))
    }
}
