//! The proof that a check was passed.

use std::{marker::PhantomData, sync::Arc};

use crate::keys::KeyFilter;
use crate::{SubjectId, op};

/// Proof that operation `A` was allowed on a target. Only [`Access`](crate::Access) makes one, and it holds its
/// target, so it cannot be spent on another.
///
/// It speaks of the moment of the check. Whoever keeps one drops it when the policy or the target's grants change.
#[derive(Clone, Debug)]
pub struct Permit<A, R> {
    target: R,
    pub(crate) keys: Option<Arc<KeyChecks>>,
    new_owner: SubjectId,
    operation: PhantomData<fn() -> A>,
}

#[derive(Debug)]
pub(crate) struct KeyChecks {
    pub enforced: KeyFilter,
    /// In audit mode: keys that fail this are reported, and let through.
    pub watched: KeyFilter,
}

impl<A, R> Permit<A, R> {
    pub(crate) fn new(target: R, keys: KeyChecks, new_owner: SubjectId) -> Self {
        let any_key = keys.enforced.passes_everything() && keys.watched.passes_everything();
        Self { target, keys: (!any_key).then(|| Arc::new(keys)), new_owner, operation: PhantomData }
    }

    /// What it is for.
    pub fn target(&self) -> &R {
        &self.target
    }

    /// Spends it.
    pub fn into_target(self) -> R {
        self.target
    }

    /// Whether no rule about routing keys bears on it. If one does, each key goes through
    /// [`Access::check_key`](crate::Access::check_key).
    #[inline]
    pub fn any_key(&self) -> bool {
        self.keys.is_none()
    }
}

impl<R> Permit<op::Create, R> {
    /// Who will own the new resource: its creator, or the owner of a reservation.
    pub fn owner(&self) -> SubjectId {
        self.new_owner.clone()
    }
}
