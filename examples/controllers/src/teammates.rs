//! A DAC controller: ownership and grants as usual, and some actions for whoever shares a team with the owner.

use serde::Deserialize;
use wardmq::access::{
    Acl, ActionSet, ControllerError, DacController, Ownership, Request, SubjectId, SubjectName, Verdict,
};

/// It answers from the policy alone. The broker asks again whenever that changes, so it needs no `Revision`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Teammates {
    /// The groups that count as teams.
    groups: Vec<String>,
    /// What teammates may do on each other's queues and exchanges.
    actions: ActionSet,
}

impl DacController for Teammates {
    fn decide(&self, request: &Request<'_>, acl: &Acl) -> Result<Verdict, ControllerError> {
        let usual = Ownership.decide(request, acl)?;
        if usual.is_allow() || !self.actions.contains(request.action) {
            return Ok(usual);
        }
        let shared = self.groups.iter().find(|team| request.is_in_group(team) && is_member(request, acl.owner(), team));
        Ok(shared.map_or(usual, |team| Verdict::allow(&format!("the owner is a teammate in {team}"))))
    }
}

fn is_member(request: &Request<'_>, owner: &SubjectId, team: &str) -> bool {
    match (owner, request.policy.resolve(&SubjectName::group(team))) {
        (SubjectId::User(owner), Ok(SubjectId::Group(team))) => {
            request.policy.user(*owner).is_some_and(|owner| owner.groups.contains(&team))
        }
        _ => false,
    }
}
