//! How much the policies of one namespace may cost. What is stored is loaded whatever it costs, and can shrink.

use std::collections::HashMap;
use std::sync::Arc;

use wardmq_protocol::Refusal;

use super::ResourcePolicy;
use crate::refuse;

/// Every declare and every change of rights goes through all of a namespace's policies.
const MAX_POLICIES: usize = 1024;
/// A declare tries them on a thread that other namespaces share, and each can take milliseconds.
const MAX_BACKTRACKING: usize = 8;
const MAX_COMPILED_MIB: usize = 64;

/// The weight of a policy's pattern, and whether it backtracks.
type Cost = (usize, bool);

/// What a namespace's policies would cost as a dry run adds to them, by name.
pub(crate) struct PolicyRoom(HashMap<String, Cost>);

impl PolicyRoom {
    pub(crate) fn beside(policies: &[Arc<ResourcePolicy>]) -> Self {
        Self(policies.iter().map(|policy| (policy.spec.name.clone(), cost(policy))).collect())
    }

    /// Makes room for a policy, in place of any of its name.
    pub(crate) fn take(&mut self, policy: &ResourcePolicy) -> Result<(), Refusal> {
        check(policy, self.0.get(&policy.spec.name).copied(), self.0.values().copied())?;
        self.0.insert(policy.spec.name.clone(), cost(policy));
        Ok(())
    }
}

/// Whether there is room for a policy among `policies`, in place of any of its name.
pub(crate) fn check_room(policy: &ResourcePolicy, policies: &[Arc<ResourcePolicy>]) -> Result<(), Refusal> {
    let old = policies.iter().find(|known| known.spec.name == policy.spec.name);
    check(policy, old.map(|old| cost(old)), policies.iter().map(|known| cost(known)))
}

fn check(policy: &ResourcePolicy, old: Option<Cost>, all: impl ExactSizeIterator<Item = Cost>) -> Result<(), Refusal> {
    let ((weight, backtracks), (old_weight, backtracked)) = (cost(policy), old.unwrap_or_default());
    let count = all.len();
    let (total, backtracking) =
        all.fold((0, 0), |(total, slow), (weight, backtracks)| (total + weight, slow + usize::from(backtracks)));
    let limit = if old.is_none() && count >= MAX_POLICIES {
        format!("{MAX_POLICIES} policies")
    } else if backtracks && !backtracked && backtracking >= MAX_BACKTRACKING {
        format!("{MAX_BACKTRACKING} policies whose pattern has look-around, a back-reference or an atomic group")
    } else if weight > old_weight && total - old_weight + weight > MAX_COMPILED_MIB << 20 {
        format!("{MAX_COMPILED_MIB} MiB of compiled policy patterns; delete some, or use smaller ones")
    } else {
        return Ok(());
    };
    Err(refuse::precondition(format_args!("a namespace has at most {limit}")))
}

fn cost(policy: &ResourcePolicy) -> Cost {
    (policy.pattern.weight(), policy.pattern.backtracks())
}
