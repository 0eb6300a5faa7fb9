//! The leader brings Raft's seats in line with the roster, one step at a time. Any next leader goes on from there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::ChangeMembers;
use tokio::time::sleep;

use crate::Error;
use crate::member::Member;
use crate::peers::Reports;
use crate::types::{Command, LeaderId, NodeId, Roster, Seats};

const PAUSE: Duration = Duration::from_millis(100);
/// A learner gets its vote once it is within this of the end of the log, so that commits do not wait for it.
const CAUGHT_UP_BYTES: u64 = 32 << 20;

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Enrol(Roster),
    Admit(NodeId, String),
    Dismiss(NodeId),
    SetVoters(BTreeSet<NodeId>),
    HandOver,
}

/// What the leader knows.
struct View<'a> {
    own_id: NodeId,
    roster: Roster,
    seats: &'a Seats,
    /// The node that answers to each name, if it can be a member.
    answering: BTreeMap<String, NodeId>,
    caught_up: BTreeSet<NodeId>,
}

impl View<'_> {
    fn next_step(&self) -> Option<Step> {
        let Self { roster, seats, answering, .. } = self;
        let voters = seats.get_joint_config().last()?;
        if seats.get_joint_config().len() > 1 {
            return Some(Step::SetVoters(voters.clone()));
        }
        let name_of = |node: &NodeId| seats.get_node(node).map_or("", String::as_str);
        let is_enrolled = |node: &NodeId| roster.members.contains_key(name_of(node));
        let is_superseded = |node: &NodeId| answering.get(name_of(node)).is_some_and(|present| present != node);
        if let Some(stale) = seats.non_write_voter_ids().find(|node| !is_enrolled(node) || is_superseded(node)) {
            return Some(Step::Dismiss(stale));
        }
        let is_new = |(name, node): &(&String, &NodeId)| roster.members.contains_key(*name) && name_of(node).is_empty();
        if let Some((name, node)) = answering.iter().find(is_new) {
            return Some(Step::Admit(*node, name.clone()));
        }
        if !is_enrolled(&self.own_id) {
            return Some(Step::HandOver);
        }
        let mut by_name: BTreeMap<_, _> = voters.iter().map(|node| (name_of(node), *node)).collect();
        by_name.extend(
            seats.non_write_voter_ids().filter(|node| self.caught_up.contains(node)).map(|it| (name_of(&it), it)),
        );
        let wanted: BTreeSet<_> = by_name.into_values().filter(is_enrolled).collect();
        match (roster.is_formed || wanted.len() == roster.members.len(), wanted == *voters) {
            (true, false) => Some(Step::SetVoters(wanted)),
            (true, true) if !roster.is_formed => Some(Step::Enrol(Roster { is_formed: true, ..roster.clone() })),
            _ => None,
        }
    }
}

/// It never ends.
pub(crate) async fn reconcile(member: &Member, leader: LeaderId) {
    // Only then is the roster that this node has applied the newest.
    while member.propose(leader, Command::Barrier).await.is_err() {
        sleep(PAUSE).await;
    }
    loop {
        match take_step(member, leader).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::debug!(%error, "cannot change the cluster's members yet"),
        }
        sleep(PAUSE).await;
    }
}

async fn take_step(member: &Member, leader: LeaderId) -> Result<bool, Error> {
    let (roster, metrics) = (member.roster(), member.metrics());
    if roster.members.is_empty() {
        let first = Roster { members: member.settings.members.clone(), ..Roster::default() };
        return member.propose(leader, Command::Roster(first)).await.map(|_| true);
    }
    // What the founder had before the cluster is in no entry. Only without the first entries does Raft send a copy.
    if metrics.purged.is_none() {
        return Ok(false);
    }
    let seats = metrics.membership_config.membership();
    let is_caught_up = |node: &NodeId| {
        let is_near =
            |end| end >= member.log.state().first_kept() && member.log.disk().bytes_from(end) < CAUGHT_UP_BYTES;
        Member::matched_end(&metrics, *node).is_some_and(is_near)
    };
    let (answering, caught_up) =
        (answering(member, &member.peers.last()), seats.non_write_voter_ids().filter(is_caught_up));
    let view = View { own_id: member.id, roster, seats, answering, caught_up: caught_up.collect() };
    let change = match view.next_step() {
        None => return Ok(false),
        Some(Step::Enrol(roster)) => {
            tracing::info!("the cluster has formed");
            return member.propose(leader, Command::Roster(roster)).await.map(|_| true);
        }
        Some(Step::HandOver) => {
            return member.hand_over(member.best_successor().ok_or(Error::NotLeading)?).await.map(|()| false);
        }
        Some(Step::Admit(node, name)) => {
            member.peers.invite(&name, node).await.map_err(Error::fatal)?;
            tracing::info!(member = name, "a node joins, and gets its vote once it has caught up");
            ChangeMembers::AddNodes([(node, name)].into())
        }
        Some(Step::Dismiss(node)) => ChangeMembers::RemoveNodes([node].into()),
        Some(Step::SetVoters(voters)) => {
            let names: Vec<_> = voters.iter().filter_map(|node| seats.get_node(node)).collect();
            tracing::info!(voters = ?names, "the cluster's voters change");
            ChangeMembers::ReplaceAllVoters(voters)
        }
    };
    member.raft.change_membership(change, false).await.map(|_| true).map_err(Error::fatal)
}

fn answering(member: &Member, reports: &Reports) -> BTreeMap<String, NodeId> {
    let cluster = member.log.state().cluster;
    let fit = reports.iter().filter_map(|(name, report)| {
        let report = report.as_ref().ok().filter(|report| report.obstacle_to_joining(cluster).is_none())?;
        Some((name.clone(), report.node))
    });
    fit.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Node 1 leads. A node's name is the last digit of its id, so 13 is a new node named as 3 was.
    fn step(roster: &[u64], is_formed: bool, voters: &[&[u64]], learners: &[u64], up: &[u64]) -> Option<Step> {
        let name = |node: &u64| (node % 10).to_string();
        let nodes = voters.concat().iter().chain(learners).map(|node| (*node, name(node))).collect::<BTreeMap<_, _>>();
        let seats = Seats::new(voters.iter().map(|set| set.iter().copied().collect()).collect(), nodes).unwrap();
        let roster = Roster {
            members: roster.iter().map(|node| (name(node), String::new())).collect(),
            is_formed,
            ..Roster::default()
        };
        let answering = up.iter().map(|node| (name(node), *node)).collect();
        View { own_id: 1, roster, seats: &seats, answering, caught_up: up.iter().copied().collect() }.next_step()
    }

    #[test]
    fn the_first_members_get_their_votes_together() {
        assert_eq!(step(&[1, 2, 3], false, &[&[1]], &[], &[2]), Some(Step::Admit(2, "2".into())));
        assert_eq!(step(&[1, 2, 3], false, &[&[1]], &[2, 3], &[2]), None);
        assert_eq!(step(&[1, 2, 3], false, &[&[1]], &[2, 3], &[2, 3]), Some(Step::SetVoters([1, 2, 3].into())));
        assert!(matches!(step(&[1, 2, 3], false, &[&[1, 2, 3]], &[], &[]), Some(Step::Enrol(it)) if it.is_formed));
    }

    #[test]
    fn an_emptied_node_replaces_its_namesake_once_it_has_caught_up() {
        let all: &[u64] = &[1, 2, 3];
        assert_eq!(step(all, true, &[all], &[], &[2, 13]), Some(Step::Admit(13, "3".into())));
        assert_eq!(step(all, true, &[all], &[13], &[2]), None);
        assert_eq!(step(all, true, &[all], &[13], &[2, 23]), Some(Step::Dismiss(13)));
        assert_eq!(step(all, true, &[all], &[13], &[2, 13]), Some(Step::SetVoters([1, 2, 13].into())));
    }

    #[test]
    fn a_new_leader_finishes_a_change_and_a_removed_one_gives_way() {
        assert_eq!(step(&[1, 2], true, &[&[1, 2, 3], &[1, 2]], &[], &[]), Some(Step::SetVoters([1, 2].into())));
        assert_eq!(step(&[2, 3], true, &[&[1, 2, 3]], &[], &[2, 3]), Some(Step::HandOver));
    }
}
