//! Deciding which of very many resources an actor may inspect.

use std::sync::Arc;

use super::{Access, Report};
use crate::decision::Judge;
use crate::keys::KeyFilter;
use crate::permit::KeyChecks;
use crate::{Acl, Action, Actor, Mode, Need, Permit, Resource, SubjectId, Target, op};

const GET: Need = Need::Action(Action::Get);
/// How many resources are judged under one reading of the policy.
const JUDGED_AT_ONCE: usize = 256;

impl Access {
    /// What [`check_quietly`](Self::check_quietly) gives for each target, at a fraction of its cost.
    pub fn permit_each<R: Resource>(
        &self,
        who: &Actor,
        targets: impl IntoIterator<Item = R>,
    ) -> impl Iterator<Item = Option<Permit<op::Get, R>>> {
        let mut targets = targets.into_iter();
        std::iter::from_fn(move || self.permit_slice(who, targets.by_ref().take(JUDGED_AT_ONCE).collect())).flatten()
    }

    /// `None` if there are no targets.
    fn permit_slice<R: Resource>(&self, who: &Actor, targets: Vec<R>) -> Option<Vec<Option<Permit<op::Get, R>>>> {
        let (policy, first) = (self.policy.load(), Target::of(targets.first()?));
        let (judge, kind, namespace) = (self.judge(&policy, who), first.kind, first.namespace.to_owned());
        let goes_by_acl = self.goes_by_acl_alone(&judge, &first);
        let mut last: Option<(Option<Arc<Acl>>, bool)> = None;
        let mut decide = |target: Target<'_>| {
            let is_alike = goes_by_acl && target.kind == kind && target.namespace == namespace;
            if let Some((_, is_allowed)) = last.as_ref().filter(|(acl, _)| is_alike && *acl == target.acl) {
                return is_allowed.then(|| KeyChecks { enforced: KeyFilter::default(), watched: KeyFilter::default() });
            }
            let keys =
                self.under_mode(&judge, GET, &target, Report::NoRefusals, |judge| judge.meets(GET, &target)).ok();
            if is_alike && keys.as_ref().is_none_or(|keys| keys.enforced.passes_everything()) {
                last = Some((target.acl, keys.is_some()));
            }
            keys
        };
        let permit = |target: R| decide(Target::of(&target)).map(|keys| Permit::new(target, keys, SubjectId::ADMINS));
        Some(targets.into_iter().map(permit).collect())
    }

    /// Whether the name is sure to play no part for resources of this kind and namespace. Any doubt is a no.
    fn goes_by_acl_alone(&self, judge: &Judge<'_>, target: &Target<'_>) -> bool {
        let actor = &judge.who.0;
        let is_bounded = actor.narrowing.is_some() || actor.via.is_some() || !actor.makers.is_empty();
        let is_inherited = actor.pins.is_some() || actor.stands_in_for.is_some();
        // Audit mode reports each resource that it lets through.
        let is_audited = self.mode_for(judge.policy, GET, target) == Mode::Audit;
        let indexes = judge.holders.iter().filter_map(|holder| judge.policy.scope_index(holder));
        let mut scopes = indexes.flat_map(|index| index.within(target.namespace));
        // Looking through more scopes than there are targets would save nothing.
        let has_pattern = (scopes.by_ref().take(JUDGED_AT_ONCE))
            .any(|scope| scope.is_about(target.kind, Action::Get) && scope.names().is_some())
            || scopes.next().is_some();
        !(self.has_custom_controller
            || is_bounded
            || is_inherited
            || is_audited
            || has_pattern
            || judge.holds_pattern_grants())
    }
}
