//! Users who are not logged in still have routes, which act with the groups of their last login.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::watch::{Rechecker, own_name};
use crate::resolve::LOCAL_REALM;
use crate::{Recheck, UserDirectory, Vouchee};

/// There can be thousands of them, so a source is asked about no more than 20 a second.
const PACE: Duration = Duration::from_millis(50);

/// Keeps their groups as the `sources` of one realm have them. It returns only if there is nothing to follow.
pub(crate) async fn follow_absent_users(sources: Vec<&Rechecker>, directory: &dyn UserDirectory) {
    let Some((interval, first)) = sources.iter().filter_map(|it| it.timing.interval).min().zip(sources.first()) else {
        return;
    };
    loop {
        let next_round = Instant::now() + interval;
        let present: HashSet<_> = sources.iter().flat_map(|source| source.watched_names()).collect();
        for (user, remembered) in directory.remembered_groups() {
            let realm = user.split_once('/').map_or(LOCAL_REALM, |(realm, _)| realm);
            if realm == first.naming.realm && !present.contains(own_name(&user)) {
                let now = groups_now(&sources, directory, own_name(&user), &remembered).await;
                let now: Vec<_> = now.into_iter().filter(|group| directory.has_group(group)).collect();
                if now != remembered {
                    first.tell(&user, None, Some(&now), &remembered).await;
                }
                sleep(PACE).await;
            }
        }
        sleep_until(next_round).await;
    }
}

/// Nobody knows which source their last login came through. So a group stays while any may give it, and is new only
/// if all give it or it carries a deny.
async fn groups_now(
    sources: &[&Rechecker],
    directory: &dyn UserDirectory,
    name: &str,
    remembered: &[String],
) -> BTreeSet<String> {
    let mut each = Vec::new();
    for source in sources {
        let answer = match source.timing.interval {
            Some(_) => source.ask(&Vouchee::new(name, "")).await.unwrap_or(Recheck::Unchanged),
            None => Recheck::Unchanged,
        };
        let its = source.naming.all_groups();
        let as_before = || remembered.iter().filter(|group| its.contains(group)).cloned();
        let given: Vec<_> = if answer == Recheck::Deleted {
            let lost = source.groups_lost_with_the_account();
            as_before().filter(|group| !lost.contains(group)).collect()
        } else {
            source.read(answer).1.unwrap_or_else(|| as_before().collect())
        };
        each.push((given, its));
    }
    let is_given = |group: &&String| {
        each.iter().any(|(given, _)| given.contains(group)) || each.iter().all(|(_, its)| !its.contains(group))
    };
    let is_due = |group: &&String| directory.has_a_deny(group) || each.iter().all(|(given, _)| given.contains(group));
    let new = each.iter().flat_map(|(given, _)| given).filter(is_due);
    remembered.iter().filter(is_given).chain(new).cloned().collect()
}
