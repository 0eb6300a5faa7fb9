//! A token that someone makes for another user never allows more than its maker holds when it is used.

use serde::{Deserialize, Serialize};

use crate::actor::{Parts, Who};
use crate::decision::Judge;
use crate::keys::KeyFilter;
use crate::{Access, Action, Actor, Policy, Rule, Scope, SubjectId, Target};

/// Someone whose current rights limit a token. Its serde form is stored with the token, and with routes made with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Maker {
    subject: SubjectId,
    /// What the maker's own credential was narrowed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    only: Option<Vec<Scope>>,
}

impl Maker {
    /// Whose rights they are.
    pub fn subject(&self) -> &SubjectId {
        &self.subject
    }

    /// Those who limit any of a user's `credentials`.
    pub(crate) fn of_credentials(policy: &Policy, user: u64, credentials: &[String]) -> Vec<Self> {
        let tokens = policy.user(user).into_iter().flat_map(|user| &user.makers);
        tokens.filter(|(id, _)| credentials.contains(id)).flat_map(|(_, makers)| makers).cloned().collect()
    }

    pub(crate) fn actor(&self, policy: &Policy) -> Actor {
        let name = policy.name_of(&self.subject).as_target();
        Parts { narrowing: self.only.clone(), ..Parts::new(Who::Subject(self.subject.clone()), &name) }.into_actor()
    }
}

impl Access {
    /// Who limits a token that `who` makes for `user`: whoever limits `who`, and `who` too, unless that is the user or
    /// an administrator, with a credential that is not narrowed.
    pub fn makers_of_new_token(&self, who: &Actor, user: &str) -> Vec<Maker> {
        let mut makers = who.0.makers.clone();
        let is_trusted = who.narrowing().is_none() && (who.name() == user || self.owns(who, &SubjectId::ADMINS));
        let subject = who.subject().cloned().unwrap_or(SubjectId::ADMINS);
        let own = Maker { subject, only: who.narrowing().map(<[Scope]>::to_vec) };
        if !is_trusted && !makers.contains(&own) {
            makers.push(own);
        }
        makers
    }
}

impl Judge<'_> {
    /// Puts a question to each of the actor's makers in turn, and stops at the first who fails it.
    pub(crate) fn ask_makers(&self, mut ask: impl FnMut(&Judge<'_>) -> Result<(), Rule>) -> Result<(), Rule> {
        self.who.0.makers.iter().try_for_each(|maker| {
            let maker = maker.actor(self.policy);
            let judge = self.for_actor(&maker);
            let judge = self.waiver.map(|mode| judge.waived(mode)).unwrap_or(judge);
            ask(&judge).map_err(|rule| match rule {
                Rule::Climbing(_) => rule,
                _ => Rule::Maker(maker.name().into()),
            })
        })
    }

    /// What the actor's makers leave of a right.
    pub(crate) fn within_makers(&self, action: Action, target: &Target<'_>) -> Result<KeyFilter, Rule> {
        let mut keys = KeyFilter::default();
        self.ask_makers(|maker| {
            keys = std::mem::take(&mut keys).and(maker.decide(action, target)?.keys);
            Ok(())
        })?;
        Ok(keys)
    }
}
