//! Singling out the owners who hold the most when disk or memory runs short, so that the others can go on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::account::{Account, Tenant};
use crate::memory;
use crate::services::Services;

/// Nobody is singled out for holding less.
const LITTLE: u64 = 1 << 20;
/// For memory, nor for holding less than this part of the watermark.
const LITTLE_OF_WATERMARK: u64 = 16;
/// One more owner is singled out each time that memory grows by this part of the watermark.
const GROWTH_OF_WATERMARK: u64 = 32;
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
const REVIEWS_BETWEEN_TIDYING: u64 = 240;

/// What has run short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Disk,
    Memory,
}

impl Shortage {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Disk => "disk",
            Self::Memory => "memory",
        }
    }
}

/// The room before the disk alarm that an owner has to leave to others. It grows with what the owner holds, so the
/// largest is stopped first, and the next only if the room shrinks further. No owners have to be compared.
fn room_to_leave(held: u64) -> u64 {
    (held / 4).min((64 << 20) + held / 32)
}

/// It takes more to be let go than to be stopped, so that the answer does not flap.
fn strains_disk(held: u64, room: u64, did_before: bool) -> bool {
    match did_before {
        false => held >= LITTLE && room < room_to_leave(held),
        true => held >= LITTLE / 2 && room < room_to_leave(held) / 2 * 3,
    }
}

/// What publishers to an owner's queues are held back for. The disk is judged here, for each batch, since a fast
/// publisher could fill it between two reviews.
pub(crate) fn shortage_for(services: &Services, owner: &Arc<Account>) -> Option<Shortage> {
    let did_before = owner.strains_disk.load(Relaxed);
    let does = strains_disk(owner.held.bytes(), services.store.room_before_alarm(), did_before);
    if does != did_before {
        set(services, owner, Shortage::Disk, does);
    }
    does.then_some(Shortage::Disk).or_else(|| owner.strains_memory.load(Relaxed).then_some(Shortage::Memory))
}

#[cold]
fn set(services: &Services, account: &Arc<Account>, shortage: Shortage, strains: bool) {
    let flag = match shortage {
        Shortage::Disk => &account.strains_disk,
        Shortage::Memory => &account.strains_memory,
    };
    if flag.swap(strains, Relaxed) == strains {
        return;
    }
    let (owner, bytes, short_of) =
        (account.tenant.name(&services.access.policy()), account.held.bytes(), shortage.word());
    if strains {
        services.accounts.singled_out.lock().insert(account.tenant.clone(), Arc::clone(account));
        tracing::warn!(?owner, bytes, short_of, "publishers to this owner's queues are held back");
    } else {
        tracing::info!(?owner, bytes, short_of, "publishers to this owner's queues go on");
    }
}

/// Singles owners out for memory, and lets go of those to whom nobody publishes. It never ends.
pub(crate) async fn watch_owners(services: &Services) {
    let mut resident_at_last_choice = 0;
    for review in 1.. {
        tokio::time::sleep(REVIEW_INTERVAL).await;
        let singled_out: Vec<_> = {
            let mut listed = services.accounts.singled_out.lock();
            listed.retain(|_, owner| owner.strains_disk.load(Relaxed) || owner.strains_memory.load(Relaxed));
            listed.values().cloned().collect()
        };
        if singled_out.iter().any(|owner| owner.strains_disk.load(Relaxed)) {
            services.store.check_space();
        }
        singled_out.iter().for_each(|owner| _ = shortage_for(services, owner));
        review_memory(services, &singled_out, &mut resident_at_last_choice);
        if review % REVIEWS_BETWEEN_TIDYING == 0 {
            services.accounts.close_unused(services.clock.now());
        }
    }
}

/// Nothing tells whose memory it is, so the largest owner is stopped, and the next if memory still grows.
fn review_memory(services: &Services, singled_out: &[Arc<Account>], resident_at_last_choice: &mut u64) {
    let (is_short, watermark) = (services.memory.is_short(), services.memory.watermark().unwrap_or(0));
    let little = LITTLE.max(watermark / LITTLE_OF_WATERMARK);
    for owner in singled_out.iter().filter(|owner| !is_short || owner.held.bytes() < little / 2) {
        set(services, owner, Shortage::Memory, false);
    }
    let Some(resident) = is_short.then(memory::resident).flatten() else { return };
    let is_chosen = |owner: &Arc<Account>| owner.strains_memory.load(Relaxed);
    if singled_out.iter().any(is_chosen) && resident < *resident_at_last_choice + watermark / GROWTH_OF_WATERMARK {
        return;
    }
    let owners = services.accounts.all().into_iter().filter(|account| matches!(account.tenant, Tenant::Subject(_)));
    let largest = owners.filter(|owner| !is_chosen(owner)).max_by_key(|owner| owner.held.bytes());
    if let Some(owner) = largest.filter(|owner| owner.held.bytes() >= little) {
        set(services, &owner, Shortage::Memory, true);
        *resident_at_last_choice = resident;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_larger_owner_is_stopped_first_and_a_small_one_never() {
        let sizes: Vec<u64> = (20..50).map(|power| 1 << power).collect();
        assert!(sizes.is_sorted_by(|a, b| room_to_leave(*a) < room_to_leave(*b)));
        assert!(strains_disk(LITTLE, 0, false) && !strains_disk(LITTLE - 1, 0, false));
    }

    #[test]
    fn a_little_more_room_does_not_let_an_owner_go() {
        let held = 40 << 20;
        assert!(strains_disk(held, 9 << 20, false) && !strains_disk(held, 11 << 20, false));
        assert!(strains_disk(held, 11 << 20, true) && !strains_disk(held, 15 << 20, true));
    }
}
