//! The cluster as one node sees it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;

use crate::lobby::reason_to_wait;
use crate::node::Node;
use crate::peers::{Reports, leader_among};
use crate::settings::HEARTBEAT;
use crate::wire::{Lead, Report};

/// A report may take a second to come, so less would prove nothing.
const TOLERATED_SKEW: Duration = Duration::from_secs(3);

/// What `wardmq cluster status` shows.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// The node that answers.
    pub node: String,
    /// The cluster's id, once this node has joined one.
    pub cluster: Option<String>,
    /// The member that serves clients.
    pub leader: Option<String>,
    /// It rises with each election.
    pub term: u64,
    /// There is a leader, and every member is a voter and has caught up.
    pub settled: bool,
    /// Without this node, no majority of the voters would be left.
    pub quorum_critical: bool,
    /// By name.
    pub members: Vec<MemberStatus>,
    /// What an operator should look into.
    pub warnings: Vec<String>,
}

/// One line of a [`Status`].
#[derive(Clone, Debug, Serialize)]
pub struct MemberStatus {
    /// Its name.
    pub name: String,
    /// Where this node finds it.
    pub address: Option<String>,
    /// What it does.
    pub role: Role,
    /// How many committed entries it has not applied. It is unknown without a leader.
    pub lag: Option<u64>,
    /// Its version of WardMQ.
    pub version: Option<String>,
    /// Why it cannot do its part.
    pub problem: Option<String>,
}

/// What a member does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Role {
    /// It runs the broker.
    Leader,
    /// It keeps a copy and has a vote.
    Follower,
    /// It is getting its copy, and has no vote yet.
    Learner,
    /// It has been removed, and still has its seat.
    Leaving,
    /// It is in no cluster yet.
    Joining,
    /// It does not answer.
    Unreachable,
}

/// One node's numbers for monitoring. They come from what it has last heard, at no cost.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the page of metrics describes each")]
pub struct Figures {
    pub name: String,
    pub uptime: Duration,
    pub role: Role,
    pub has_leader: bool,
    pub term: u64,
    pub elections: u64,
    pub lag: Option<u64>,
    pub members: u64,
    pub reachable_members: u64,
    pub log_bytes: u64,
    pub free_disk_bytes: Option<u64>,
    pub min_free_disk_bytes: u64,
}

/// Asks every member now.
pub(crate) async fn gather(node: &Node) -> Status {
    let first = with_own(node, &*node.peers.poll().await);
    let goal = leader_among(&first, node.log.state().cluster).map(|(_, report, _)| report.applied);
    let status = describe(node, &first, goal);
    if status.members.iter().all(|member| member.lag.is_none_or(|lag| lag == 0)) {
        return status;
    }
    // Followers hear of a commit with the next heartbeat, and that is no lag.
    sleep(2 * HEARTBEAT).await;
    let mut second = with_own(node, &*node.peers.poll().await);
    second.retain(|name, _| first.contains_key(name));
    describe(node, &second, goal)
}

pub(crate) fn figures(node: &Node) -> Figures {
    let (reports, member) = (with_own(node, &node.peers.last()), node.member());
    let goal = leader_among(&reports, node.log.state().cluster).map(|(_, report, _)| report.applied);
    let Status { leader, term, members, .. } = describe(node, &reports, goal);
    let own = members.iter().find(|member| member.name == node.settings.name);
    Figures {
        name: node.settings.name.clone(),
        uptime: node.started.elapsed(),
        role: own.map_or(Role::Joining, |own| own.role),
        has_leader: leader.is_some(),
        term,
        elections: member.as_ref().map_or(0, |member| member.elections.load(SeqCst)),
        lag: own.and_then(|own| own.lag),
        members: members.len() as u64,
        reachable_members: members.iter().filter(|member| member.role != Role::Unreachable).count() as u64,
        log_bytes: node.log.disk().bytes_from(0),
        free_disk_bytes: member.map(|member| member.replica.store().stats().free_disk_bytes),
        min_free_disk_bytes: node.settings.store_options.min_free_disk,
    }
}

fn with_own(node: &Node, others: &Reports) -> Reports {
    let mut all = others.clone();
    all.insert(node.settings.name.clone(), Ok(node.report()));
    all
}

/// `goal` is how many entries the leader had applied.
fn describe(node: &Node, reports: &Reports, goal: Option<u64>) -> Status {
    let (own, own_name) = (node.report(), &node.settings.name);
    // A node that is in no cluster shows the one that the others are in.
    let cluster = own.cluster.or_else(|| reports.values().flatten().find_map(|report| report.cluster));
    let leader = leader_among(reports, cluster);
    let applied = node.member().map(|member| member.replica.applied.borrow().clone()).unwrap_or_default();
    let (roster, seats) = leader.map_or((&applied.roster, &applied.seats), |(_, _, lead)| (&lead.roster, &lead.seats));
    let names: BTreeSet<_> = reports.keys().chain(roster.members.keys()).chain(seats.names.values()).collect();
    let line = |name: &String| {
        let (report, is_enrolled) = (reports.get(name), roster.members.is_empty() || roster.members.contains_key(name));
        let role = match report {
            Some(Ok(report)) if report.cluster.is_none() || report.cluster != cluster => Role::Joining,
            _ if !is_enrolled => Role::Leaving,
            None | Some(Err(_)) => Role::Unreachable,
            Some(Ok(_)) if leader.is_some_and(|(leader, ..)| leader == name) => Role::Leader,
            Some(Ok(report)) if seats.is_voter(report.node) || own.cluster.is_none() && leader.is_none() => {
                Role::Follower
            }
            Some(Ok(_)) => Role::Learner,
        };
        let problem = report.and_then(|report| match report {
            Err(why) => Some(why.clone()),
            Ok(report) if report.is_stalled => Some("its disk is full, or has stalled".into()),
            Ok(report) => own.cluster.and_then(|_| report.obstacle_to_joining(own.cluster)).map(Into::into),
        });
        let report = report.and_then(|report| report.as_ref().ok());
        let applied = report.filter(|_| role != Role::Joining).map(|report| report.applied);
        let lag = goal.zip(applied).map(|(goal, applied)| goal.saturating_sub(applied));
        let (address, version) = (node.peers.address(name), report.map(|report| report.version.clone()));
        MemberStatus { name: name.clone(), address, role, lag, version, problem }
    };
    let members: Vec<_> = names.into_iter().map(line).collect();
    let is_sound =
        |member: &&MemberStatus| matches!(member.role, Role::Leader | Role::Follower) && member.problem.is_none();
    let serving = leader
        .filter(|(_, _, Lead { is_serving, .. })| *is_serving && own.cluster.is_some())
        .map(|(name, ..)| name.clone());
    let is_level = members.iter().all(|member| is_sound(&member) && member.lag == Some(0));
    let others_sound = members.iter().filter(is_sound).filter(|member| member.name != *own_name).count();
    let voters = seats.voters.iter().map(BTreeSet::len).max().unwrap_or(0);

    let mut warnings = Vec::from_iter(size_warning(members.len()));
    let is_emptied = |(node, name): &(&u64, &String)| {
        seats.is_voter(**node) && reports.get(*name).is_some_and(|it| it.as_ref().is_ok_and(|it| it.node != **node))
    };
    let emptied: Vec<_> = seats.names.iter().filter(is_emptied).map(|(_, name)| name.as_str()).collect();
    if leader.is_none() && !emptied.is_empty() && 2 * emptied.len() >= voters {
        let emptied = emptied.join(" and ");
        warnings.push(format!(
            "{emptied} have lost their data, so no majority can form; see `wardmq cluster recover --help`"
        ));
    }
    if own.cluster.is_none() {
        warnings
            .push(format!("{own_name} is in no cluster yet: {}", reason_to_wait(&node.settings, &node.peers.last())));
    }
    warnings.extend(
        reports
            .iter()
            .filter_map(|(name, it)| Some(differences((own_name, &own), (name, it.as_ref().ok()?))))
            .flatten(),
    );
    Status {
        node: own_name.clone(),
        cluster: own.cluster.map(|id| format!("{id:x}")),
        settled: serving.is_some() && is_level && seats.voters.len() == 1 && seats.names.len() == members.len(),
        leader: serving,
        term: leader.map_or(own.term, |(_, report, _)| report.term),
        quorum_critical: seats.is_voter(own.node) && others_sound <= voters / 2,
        members,
        warnings,
    }
}

/// What is unwise about a cluster of `members`, if anything.
pub fn size_warning(members: usize) -> Option<String> {
    match members {
        1 => Some("a cluster of one member keeps each message on one disk only".into()),
        2 => Some("a cluster of two members stops when either does; add a third".into()),
        4 | 6 => Some(format!("{members} members survive no more failures than {} would", members - 1)),
        _ => None,
    }
}

fn differences((own_name, own): (&str, &Report), (name, other): (&str, &Report)) -> Vec<String> {
    let differs = |part: &&String| own.digests.get(*part) != other.digests.get(*part);
    let parts: BTreeSet<_> = own.digests.keys().chain(other.digests.keys()).filter(differs).collect();
    let mut found: Vec<_> = parts
        .into_iter()
        .map(|part| {
            format!("{name} and {own_name} differ in {part}; the leader's applies, so a failover would change it")
        })
        .collect();
    let skew = Duration::from_millis(own.wall_ms.abs_diff(other.wall_ms));
    if skew > TOLERATED_SKEW {
        found.push(format!(
            "the clocks of {name} and {own_name} are {} seconds apart; tokens expire by the leader's",
            skew.as_secs()
        ));
    }
    found
}
