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
    /// Whether the stored membership has it, with a vote or without.
    pub stored: bool,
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

/// `voters` are those of the stored membership. A node without the controller role has none.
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
    // They may be of another cluster, whose clients would then be served this node's data.
    let beyond = reports.iter().filter(|report| !voters.is_empty() && !report.stored);
    absentees(beyond).map_or(Verdict::Join, |absent| {
        Verdict::Wait(format!("{absent}, listed but not in this node's quorum"))
    })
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
    let holders =
        |list: &BTreeSet<String>| answers(reports).filter(|status| status.list == *list).count();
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

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::metadata::controller::Process;

    fn node(id: i32, cluster: Option<&str>, list: &[i32]) -> Status {
        let unique = Uuid::from_u128(id as u128);
        Status {
            member: Member { id, directory_id: unique },
            process: Process { id, incarnation: unique },
            cluster_id: cluster.map(str::to_owned),
            broker: true,
            list: list.iter().map(i32::to_string).collect(),
            leads: false,
            leader_address: None,
        }
    }

    /// What controller `me` decides with these `stored` voters while the nodes `up` answer.
    fn verdict(me: i32, stored: &[i32], up: &[Status]) -> String {
        let find = |id| up.iter().find(|status| status.member.id == id).cloned();
        let me = find(me).unwrap();
        let report = |id: i32| Report {
            voter: Voter { id: Some(id), address: format!("host{id}") },
            status: find(id).ok_or(Fault::Refused),
            stored: stored.contains(&id),
        };
        let reports: Vec<_> = me.list.iter().map(|id| report(id.parse().unwrap())).collect();
        let stored = stored.iter().map(|&id| node(id, None, &[]).member).collect();
        format!("{:?}", judge(&me, true, &stored, &reports))
    }

    const ALL: &[i32] = &[1, 2, 3];

    #[test]
    fn the_lowest_id_founds_once_all_are_up_and_empty() {
        let up = [1, 2, 3, 4].map(|id| node(id, None, ALL));
        assert_eq!(
            verdict(1, &[], &up[..2]),
            r#"Wait("node 3 at host3 (it refuses connections)")"#
        );
        assert_eq!(verdict(1, &[], &up), "Found");
        assert_eq!(verdict(2, &[], &up), r#"Wait("node 1 to found the cluster")"#);
        assert_eq!(verdict(4, &[], &up), r#"Wait("the listed voters to form a cluster")"#);
        assert_eq!(verdict(1, &[], &[node(1, None, &[])]), "Found");
    }

    #[test]
    fn an_empty_node_joins_as_soon_as_anyone_reports_a_cluster() {
        assert_eq!(verdict(1, &[], &[node(1, None, ALL), node(3, Some("a"), ALL)]), "Join");
    }

    #[test]
    fn of_founders_that_disagree_the_smaller_party_stops() {
        for odd in [&[1, 2][..], &[1, 2, 3, 4]] {
            let up = [node(1, None, odd), node(2, None, ALL), node(3, None, ALL)];
            assert!(verdict(1, &[], &up).starts_with("Stop"));
            assert!(verdict(2, &[], &up).starts_with("Wait"));
            assert!(verdict(2, &[], &up[..2]).starts_with("Wait"));
        }
    }

    #[test]
    fn a_directory_of_another_cluster_stops_only_its_own_node() {
        let up = [node(1, Some("a"), ALL), node(2, Some("a"), ALL), node(3, Some("b"), ALL)];
        assert_eq!(verdict(1, ALL, &up), "Join");
        assert!(verdict(3, ALL, &up).starts_with("Stop"));
        assert_eq!(verdict(3, ALL, &up[1..]), "Join");
        assert!(verdict(3, &[3], &up[1..]).starts_with("Stop"));
    }

    #[test]
    fn a_node_waits_for_listed_voters_beyond_its_quorum() {
        let up = [node(1, Some("a"), ALL), node(2, None, ALL), node(3, Some("a"), ALL)];
        assert!(verdict(1, &[1], &up[..2]).starts_with(r#"Wait("node 3"#));
        assert_eq!(verdict(1, &[1], &up), "Join");
        assert_eq!(verdict(1, ALL, &up[..1]), "Join");
    }

    #[test]
    fn a_node_with_peers_refuses_to_run_alone() {
        for list in [&[][..], &[1]] {
            assert!(verdict(1, ALL, &[node(1, Some("a"), list)]).starts_with("Stop"));
            assert_eq!(verdict(1, &[1], &[node(1, Some("a"), list)]), "Join");
        }
    }
}
