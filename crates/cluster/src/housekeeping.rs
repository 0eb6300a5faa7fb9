//! What every member does now and then: it asks how the others are, and lets go of the log that nobody needs.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use openraft::LogIdOptionExt;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::answers::of_majority;
use crate::error::blocking;
use crate::member::Member;
use crate::peers::{Reports, leader_among};
use crate::settings::{SILENCE, STALL};
use crate::types::{LeaderId, NodeId};
use crate::uptime::{millis, now_ms};

const ROUND: Duration = Duration::from_millis(250);
/// Letting go of the log takes two syncs, so it is done only after this time or so many bytes. Under load its files are
/// then soon free to be written over, which makes syncs cheaper.
const PURGE_INTERVAL: Duration = Duration::from_secs(1);
const PURGE_BYTES: u64 = 16 << 20;
const GLANCE: Duration = Duration::from_millis(100);
/// The most log that is kept for a member that does not answer. Past that it gets a copy of the store.
const KEPT_FOR_THE_ABSENT: u64 = 1 << 30;
/// So much is kept for one that answers, however full the disk is.
const ALWAYS_KEPT: u64 = 16 << 20;
/// A follower that is further behind, and losing ground, slows the leader.
const BRAKING_LAG: u64 = 256 << 20;
/// In microseconds for each MiB.
const BRAKE_STEP: u64 = 1000;
const HARDEST_BRAKE: u64 = 100_000;

/// Returns why the node must stop.
pub(crate) async fn run(member: &Member) -> Error {
    tokio::select! {
        error = watch_peers(member) => error,
        error = purge_log(member) => error,
        error = watch_store(member) => error,
        error = watch_laggards(member) => error,
    }
}

async fn watch_peers(member: &Member) -> Error {
    let mut leader_had = None;
    loop {
        member.peers.enrol(member.replica.applied.borrow().addresses());
        let reports = member.peers.poll().await;
        let leader = leader_among(&reports, member.log.state().cluster);
        let was_level = leader_had.is_some_and(|end| member.replica.end() >= end);
        member.has_caught_up.fetch_or(was_level || member.leadership().is_some(), SeqCst);
        leader_had = leader.map(|(_, report, _)| report.applied);
        match leader {
            _ if member.leadership().is_some() => share_free_disk(member, &reports),
            Some((_, report, lead)) if report.term >= member.metrics().current_term => {
                let (name, has_seat) = (&member.settings.name, lead.seats.names.contains_key(&member.id));
                // A node that has just been invited has nothing yet, and may hear of a roster from before that.
                if lead.is_serving && !has_seat && !lead.roster.members.contains_key(name) && member.replica.end() > 0 {
                    return Error::Fatal(format!(
                        "{name} has been removed from the cluster; to bring it back, empty its data folder, start it, and run `wardmq cluster add`"
                    ));
                }
                member.first_needed.store(lead.first_needed, SeqCst);
                lead.broker_ms.inspect(|broker_ms| member.set_broker_ms(*broker_ms));
            }
            _ => {}
        }
        sleep(ROUND).await;
    }
}

/// Publishers must wait before the disks of a majority are full, since then nothing could be committed to free them.
fn share_free_disk(member: &Member, reports: &Reports) {
    let free: BTreeMap<_, _> = reports.values().flatten().map(|report| (report.node, report.free_disk)).collect();
    let of = |node| if node == member.id { u64::MAX } else { free.get(&node).copied().unwrap_or(0) };
    let seats = member.metrics().membership_config;
    if of_majority(seats.membership(), |node| u64::from(node == member.id || free.contains_key(&node))) == 1 {
        member.replica.store().set_free_elsewhere(of_majority(seats.membership(), of));
    }
}

async fn watch_store(member: &Member) -> Error {
    loop {
        let store = member.replica.store();
        match timeout(PURGE_INTERVAL, store.failed()).await {
            // It was given up, and another takes its place.
            Ok(wardmq_message_store::Error::Closed) => sleep(ROUND).await,
            Ok(error) => return error.into(),
            Err(_) => {
                _ = blocking(move || {
                    store.check_space();
                    Ok(())
                })
                .await;
            }
        }
        if let Err(error) = member.metrics().running_state {
            return member.failure.raised().now_or_never().unwrap_or_else(|| Error::fatal(error));
        }
    }
}

/// The first entry that another node lacks.
struct Need {
    first: u64,
    is_answering: bool,
}

async fn purge_log(member: &Member) -> Error {
    let mut last_end = 0;
    loop {
        let needs = match member.leadership() {
            Some(leader) => needs_of_followers(member, leader),
            None => vec![Need { first: member.first_needed.load(SeqCst), is_answering: true }],
        };
        let (room, end) = (member.replica.store().room_before_alarm(), member.log.end());
        let is_affordable = |need: &&Need| {
            let bytes = member.log.disk().bytes_from(need.first);
            let share =
                if need.is_answering { ALWAYS_KEPT.max(room.saturating_mul(3)) } else { KEPT_FOR_THE_ABSENT.min(room) };
            bytes <= share
        };
        let first_needed =
            needs.iter().filter(is_affordable).map(|need| need.first).fold(member.replica.end(), u64::min);
        if member.leadership().is_some() {
            member.first_needed.store(first_needed, SeqCst);
        }
        if let Err(error) = purge_before(member, first_needed).await {
            return error;
        }
        member.log.trim(end == last_end || room == 0);
        last_end = end;
        // A founder admits nobody before its first purge.
        let is_urgent = || member.log.state().purged.is_none() || member.log.disk().bytes_from(end) >= PURGE_BYTES;
        for _ in 0..PURGE_INTERVAL.div_duration_f32(GLANCE) as u32 {
            sleep(GLANCE).await;
            if is_urgent() {
                break;
            }
        }
    }
}

async fn purge_before(member: &Member, first_needed: u64) -> Result<(), Error> {
    let (applied, trigger) = (member.replica.end(), member.raft.trigger());
    if member.metrics().snapshot.next_index() < applied {
        trigger.snapshot().await.map_err(Error::fatal)?;
        _ = member.raft.wait(Some(STALL)).metrics(|it| it.snapshot.next_index() >= applied, "a snapshot").await;
    }
    match first_needed.checked_sub(1) {
        Some(last) if first_needed > member.log.state().first_kept() => {
            trigger.purge_log(last).await.map_err(Error::fatal)
        }
        _ => Ok(()),
    }
}

fn needs_of_followers(member: &Member, leader: LeaderId) -> Vec<Need> {
    let (metrics, first_kept) = (member.metrics(), member.log.state().first_kept());
    let others = metrics.membership_config.nodes().map(|(node, _)| *node).filter(|node| *node != member.id);
    let need = |node| {
        let is_answering = now_ms() < member.answers.of(node, leader) + millis(SILENCE);
        let first = Member::matched_end(&metrics, node).unwrap_or(first_kept);
        // One that answers and has fallen off the log is getting a copy, and then needs all that came meanwhile.
        (is_answering || first >= first_kept).then_some(Need { first: first.max(first_kept), is_answering })
    };
    others.filter_map(need).collect()
}

async fn watch_laggards(member: &Member) -> Error {
    let mut positions = BTreeMap::new();
    loop {
        brake_for_laggards(member, &mut positions);
        sleep(PURGE_INTERVAL).await;
    }
}

/// `before` has how far each follower had come in the last round, and by how many bytes it lagged.
fn brake_for_laggards(member: &Member, before: &mut BTreeMap<NodeId, (u64, u64)>) {
    let (metrics, first_kept) = (member.metrics(), member.log.state().first_kept());
    let position = |(node, _): (&NodeId, _)| {
        let end = Member::matched_end(&metrics, *node).filter(|end| *end >= first_kept)?;
        Some((*node, (end, member.log.disk().bytes_from(end))))
    };
    let now: BTreeMap<_, _> = metrics.membership_config.nodes().filter_map(position).collect();
    // A follower that has stopped is not waited for.
    let laggards = now.iter().filter_map(|(node, (end, lag))| {
        let (old_end, old_lag) = before.get(node)?;
        (end > old_end && *lag > BRAKING_LAG).then_some(lag >= old_lag)
    });
    let brake = member.brake.load(SeqCst);
    let brake = match laggards.max() {
        Some(true) => (brake + brake / 2 + BRAKE_STEP).min(HARDEST_BRAKE),
        Some(false) => brake,
        None => brake / 2,
    };
    member.brake.store(brake, SeqCst);
    *before = now;
}
