//! Deadlines, served in turns: by namespace, then by owner, then by time.
//!
//! Whoever has been served counts as due from that moment at the earliest. So a job waits for about one turn of each
//! other namespace for each owner ahead of it in its own, however much they have overdue.

use foldhash::HashMap;
use wardmq_access::SubjectId;

use super::line::{Line, shrink_if_sparse};

/// Whose turn a job takes.
#[derive(Clone)]
pub(super) struct Tenant {
    pub(super) namespace: u64,
    /// `None` for the namespace's own jobs.
    pub(super) owner: Option<SubjectId>,
}

type Owners<J> = Line<Option<SubjectId>, Line<u64, J>>;

pub(super) struct Schedule<J> {
    /// A namespace or an owner may be due before any of its jobs, once the first of those has been removed.
    namespaces: Line<u64, Owners<J>>,
    armed: HashMap<u64, (u64, Tenant)>,
    /// Nothing is armed for before the last turn, or it would jump the line.
    last_turn: u64,
}

impl<J> Default for Schedule<J> {
    fn default() -> Self {
        Self { namespaces: Line::default(), armed: HashMap::default(), last_turn: 0 }
    }
}

impl<J> Schedule<J> {
    pub(super) fn first_due(&self) -> Option<u64> {
        self.namespaces.first_due()
    }

    /// Each id has one deadline, and the earlier one stays. Returns whether the schedule is due sooner than it was.
    pub(super) fn arm(&mut self, id: u64, at: u64, new: impl FnOnce() -> (Tenant, J)) -> bool {
        let at = at.max(self.last_turn);
        if self.armed.get(&id).is_some_and(|&(armed, _)| armed <= at) {
            return false;
        }
        let is_sooner = self.first_due().is_none_or(|first| at < first);
        self.disarm(id);
        let (tenant, job) = new();
        let owners = self.namespaces.join(tenant.namespace, at, Line::default);
        owners.join(tenant.owner.clone(), at, Line::default).join(id, at, || job);
        self.armed.insert(id, (at, tenant));
        is_sooner
    }

    pub(super) fn disarm(&mut self, id: u64) -> Option<J> {
        let Tenant { namespace, owner } = self.forget(id)?;
        let owners = self.namespaces.get_mut(&namespace)?;
        let jobs = owners.get_mut(&owner)?;
        let job = jobs.remove(&id);
        if jobs.first_due().is_none() {
            owners.remove(&owner);
        }
        if owners.first_due().is_none() {
            self.namespaces.remove(&namespace);
        }
        job
    }

    pub(super) fn pop_due(&mut self, now: u64) -> Option<J> {
        self.last_turn = now;
        loop {
            let (namespace, mut owners) = self.namespaces.pop_due(now)?;
            let mut found = None;
            if let Some((owner, mut jobs)) = owners.pop_due(now) {
                found = jobs.pop_due(now);
                if let Some(next) = jobs.first_due() {
                    owners.join(owner, next.max(now), || jobs);
                }
            }
            if let Some(next) = owners.first_due() {
                self.namespaces.join(namespace, next.max(now), || owners);
            }
            if let Some((id, job)) = found {
                self.forget(id);
                return Some(job);
            }
        }
    }

    fn forget(&mut self, id: u64) -> Option<Tenant> {
        let (_, tenant) = self.armed.remove(&id)?;
        shrink_if_sparse(&mut self.armed);
        Some(tenant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arm(schedule: &mut Schedule<u64>, namespace: u64, owner: u64, id: u64, at: u64) -> bool {
        schedule.arm(id, at, || (Tenant { namespace, owner: Some(SubjectId::User(owner)) }, id))
    }

    fn served(schedule: &mut Schedule<u64>, now: u64) -> Vec<u64> {
        std::iter::from_fn(|| schedule.pop_due(now)).collect()
    }

    #[test]
    fn namespaces_take_turns_and_so_do_the_owners_in_one() {
        let mut schedule = Schedule::default();
        for (namespace, owner, id) in [(1, 1, 1), (1, 1, 2), (1, 1, 3), (1, 2, 4), (2, 3, 5), (2, 3, 6)] {
            arm(&mut schedule, namespace, owner, id, id);
        }
        assert_eq!(served(&mut schedule, 10), [1, 5, 4, 6, 2, 3]);
    }

    #[test]
    fn a_job_that_is_always_overdue_goes_to_the_back() {
        let mut schedule = Schedule::default();
        arm(&mut schedule, 1, 1, 1, 0);
        arm(&mut schedule, 2, 2, 2, 5);
        assert_eq!(schedule.pop_due(10), Some(1));
        arm(&mut schedule, 1, 1, 1, 0);
        assert_eq!(served(&mut schedule, 10), [2, 1]);
    }

    #[test]
    fn the_earlier_deadline_stays_and_a_removed_one_leaves_nothing() {
        let mut schedule = Schedule::default();
        let sooner = [(1, 20), (1, 30), (1, 10), (2, 40)].map(|(id, at)| arm(&mut schedule, 1, 1, id, at));
        assert_eq!(sooner, [true, false, true, false]);
        assert_eq!(schedule.disarm(1), Some(1));
        assert_eq!((schedule.pop_due(39), schedule.first_due()), (None, Some(40)));
        assert_eq!(schedule.disarm(2), Some(2));
        assert_eq!((schedule.first_due(), schedule.armed.len()), (None, 0));
    }
}
