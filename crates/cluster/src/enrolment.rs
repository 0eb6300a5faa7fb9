//! An administrator's changes to the roster.

use std::io::ErrorKind;

use tokio::sync::MutexGuard;

use crate::Error;
use crate::member::Member;
use crate::settings::{MAX_MEMBERS, check_address, check_name};
use crate::types::{Command, LeaderId, Roster};

/// A change that has been checked. No other is planned until it is committed or dropped.
#[derive(derive_more::Debug)]
#[debug("RosterChange({roster:?})")]
pub struct RosterChange<'a> {
    member: &'a Member,
    leader: LeaderId,
    roster: Roster,
    _turn: MutexGuard<'a, ()>,
}

impl<'a> RosterChange<'a> {
    pub(crate) async fn begin(member: &'a Member, leader: LeaderId) -> Self {
        let _turn = member.changing_roster.lock().await;
        Self { member, leader, roster: member.roster(), _turn }
    }

    /// `None` if it is a member at that address already.
    pub(crate) async fn add(mut self, name: &str, address: &str) -> Result<Option<Self>, Error> {
        check_name(name).and_then(|()| check_address(address)).map_err(Error::Invalid)?;
        let Member { peers, log, .. } = self.member;
        match self.roster.members.insert(name.into(), address.into()) {
            Some(known) if known == address => return Ok(None),
            None if self.roster.members.len() > MAX_MEMBERS => {
                return Err(Error::Conflict(format!("a cluster has at most {MAX_MEMBERS} members")));
            }
            _ => {}
        }
        let refuse = |why: String| Error::Conflict(format!("{name} at {address} cannot join: {why}"));
        if let Some(configured) = peers.configured.lock().get(name).filter(|configured| *configured != address) {
            return Err(refuse(format!(
                "the leader's configuration has it at {configured}; correct that, and send SIGHUP"
            )));
        }
        let report = peers.report_at(address, name).await;
        let report = report.map_err(|error| match error.kind() {
            ErrorKind::Other => refuse(error.to_string()),
            _ => refuse(format!("{error}; `wardmq serve` must run there first")),
        })?;
        report.obstacle_to_joining(log.state().cluster).map_or(Ok(Some(self)), |obstacle| Err(refuse(obstacle.into())))
    }

    /// Refuses unless a majority of those who stay answers.
    pub(crate) fn remove(mut self, name: &str) -> Result<Self, Error> {
        self.roster.members.remove(name).ok_or_else(|| Error::NoSuchMember(name.into()))?;
        self.roster.leaving = self.member.replica.applied.borrow().addresses();
        self.roster.leaving.retain(|name, _| !self.roster.members.contains_key(name));
        let (seats, fit) = (self.member.metrics().membership_config, self.member.successors());
        let is_staying = |node: &_| seats.get_node(node).is_some_and(|name| self.roster.members.contains_key(name));
        let (staying, leaving): (Vec<_>, Vec<_>) = seats.voter_ids().partition(is_staying);
        let answering = staying.iter().filter(|node| **node == self.member.id || fit.contains(node)).count();
        let why = match staying.len() {
            _ if leaving.is_empty() => return Ok(self),
            0 | 1 => "confirmed messages would be on one disk only; add another member first".into(),
            all if answering <= all / 2 => format!("only {answering} of the {all} voters that would stay answer"),
            _ => return Ok(self),
        };
        Err(Error::Conflict(format!("cannot remove {name}: {why}")))
    }

    /// Makes the change. The leader then gives or takes the member's seat.
    pub async fn commit(self) -> Result<(), Error> {
        self.member.propose(self.leader, Command::Roster(self.roster.clone())).await.map(drop)
    }
}
