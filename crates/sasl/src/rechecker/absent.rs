//! Users who are not logged in still have routes, which act with the groups of their last login.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::watch::{Rechecker, own_name};
use crate::resolve::LOCAL_REALM;
use crate::{Recheck, UserDirectory, Vouchee};

/// There can be thousands of them, so a source is asked about no more than 20 a second.
const PACE: Duration = Duration::from_millis(50);

/// Keeps their groups as the source has them. It returns only if there is nothing to follow.
pub(crate) async fn follow_absent_users(source: &Rechecker, directory: &Arc<dyn UserDirectory>) {
    let (Some(interval), among) = (source.timing.interval, source.naming.all_groups()) else { return };
    while !among.is_empty() {
        let (next_round, present) = (Instant::now() + interval, source.watched_names().collect::<HashSet<_>>());
        for (user, mut remembered) in directory.remembered_groups() {
            let realm = user.split_once('/').map_or(LOCAL_REALM, |(realm, _)| realm);
            if realm != source.naming.realm || present.contains(own_name(&user)) {
                continue;
            }
            remembered.retain(|group| among.contains(group));
            let answer = source.ask(&Vouchee::new(own_name(&user), "")).await.unwrap_or(Recheck::Unchanged);
            let exists = |group: &String| directory.has_group(group);
            let groups = source.read(answer).1.filter(|now| !now.iter().filter(|it| exists(it)).eq(&remembered));
            if let Some(groups) = groups {
                source.tell(&user, None, Some(&groups)).await;
            }
            sleep(PACE).await;
        }
        sleep_until(next_round).await;
    }
}
