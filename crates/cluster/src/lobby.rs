//! From an empty or standalone data folder to a member. A node founds a cluster only when every configured member says
//! that it has never joined one. Otherwise it waits for a leader to ask it in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use wardmq_audit::Audit;
use wardmq_message_store::{is_member, make_member};

use crate::encoding::to_json;
use crate::error::blocking;
use crate::member::Member;
use crate::node::Node;
use crate::peers::{Reports, leader_among};
use crate::types::random_id;
use crate::wire::Applied;
use crate::{Error, Settings, incoming};

const POLL: Duration = Duration::from_millis(100);

/// Makes a founder's standalone data fit for a cluster. It blocks, and is run again if it was cut short.
pub type Conversion = Box<dyn FnOnce() -> Result<(), String> + Send>;

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Found,
    Wait(String),
    Refuse(String),
}

pub(crate) async fn join(node: &Node, audit: Audit, convert: Conversion) -> Result<Arc<Member>, Error> {
    let Node { settings, log, .. } = node;
    if log.state().cluster.is_none() {
        let (cluster, is_founder) = wait_for_cluster(node).await?;
        let saved = log.change_state(|state| (state.cluster, state.is_founder) = (Some(cluster), is_founder));
        saved.await.map_err(Error::fatal)?;
    }
    let (state, dir, has_data) = (log.state(), settings.store_dir.clone(), settings.has_standalone_data);
    blocking(move || {
        if is_member(&dir)? {
            return Ok(());
        }
        if state.vote.is_some() || (has_data && !state.is_founder) {
            return Err(Error::Damaged(format!("{} is not the store that this member had", dir.display())));
        }
        let note = to_json(&Applied::default());
        if has_data {
            convert().map_err(Error::Fatal)?;
            return Ok(make_member(&dir, 0, &note)?);
        }
        // Half a new store would pass for a standalone broker's.
        make_member(&incoming::folder(&dir), 0, &note)?;
        incoming::put_in_place(&dir)
    })
    .await?;
    let member = Member::start(settings.clone(), log.clone(), node.peers.clone(), audit, node.failure.clone()).await?;
    if state.is_founder && log.end() == 0 {
        member.raft.initialize(BTreeMap::from([(member.id, settings.name.clone())])).await.map_err(Error::fatal)?;
    }
    Ok(member)
}

/// Returns the cluster's id, and whether this node founds it.
async fn wait_for_cluster(node: &Node) -> Result<(u64, bool), Error> {
    let (mut destination, mut said) = (node.destination.subscribe(), String::new());
    loop {
        match judge(&node.settings, &*node.peers.poll().await) {
            Verdict::Refuse(why) => return Err(Error::Fatal(why)),
            Verdict::Found => {
                let cluster = random_id()?;
                if node.head_for(cluster) {
                    tracing::info!("this node founds the cluster");
                    return Ok((cluster, true));
                }
            }
            Verdict::Wait(why) if why != said => {
                tracing::info!("this node is in no cluster yet: {why}");
                said = why;
            }
            Verdict::Wait(_) => {}
        }
        if let Ok(Ok(invited)) = timeout(POLL, destination.wait_for(Option::is_some)).await
            && let Some(cluster) = *invited
        {
            return Ok((cluster, false));
        }
    }
}

/// Why a node that is in no cluster waits.
pub(crate) fn reason_to_wait(settings: &Settings, reports: &Reports) -> String {
    match judge(settings, reports) {
        Verdict::Found => "it is founding one".into(),
        Verdict::Wait(why) | Verdict::Refuse(why) => why,
    }
}

fn judge(Settings { name: own, members, has_standalone_data, .. }: &Settings, reports: &Reports) -> Verdict {
    let answers = || reports.iter().filter_map(|(name, report)| Some((name, report.as_ref().ok()?)));
    if let Some((name, report)) = answers().find(|(_, report)| report.cluster.is_some()) {
        let leader = leader_among(reports, report.cluster);
        return match leader.map(|(_, _, lead)| &lead.roster.members) {
            _ if *has_standalone_data => Verdict::Refuse(format!(
                "{name} is in a cluster already, and joining it would replace the data in this node's folder. To keep this \
                 data, as after a recovery or a restore, stop all other members and empty their folders. To keep the \
                 cluster's, move this folder away"
            )),
            Some(roster) if !roster.is_empty() && !roster.contains_key(own) => Verdict::Wait(format!(
                "run `wardmq cluster add {own} {}` on a member",
                members.get(own).map_or("ADDRESS", String::as_str)
            )),
            _ => Verdict::Wait(format!(
                "it waits for the leader of {name}'s cluster to ask it in; if it is no member, that takes `wardmq cluster add`"
            )),
        };
    }
    let holders: Vec<_> = answers().filter(|(_, report)| report.has_standalone_data).map(|(name, _)| name).collect();
    if *has_standalone_data && !holders.is_empty() {
        let other = holders.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" and ");
        return Verdict::Wait(format!(
            "{own} and {other} each have a standalone broker's data, and a cluster can begin with only one's; choose \
             which to keep, and on each other node stop the broker and move its data folder away"
        ));
    }
    if let Some((name, _)) = answers().find(|(_, report)| !report.configured.iter().eq(members.keys())) {
        return Verdict::Wait(format!("{name} has other names in `members`; all first members need the same"));
    }
    let silent: Vec<_> = reports.iter().filter(|(_, report)| report.is_err()).map(|(name, _)| name.as_str()).collect();
    if !silent.is_empty() {
        return Verdict::Wait(format!("a new cluster needs all its members, and waits for {}", silent.join(", ")));
    }
    let founder = if *has_standalone_data { Some(own) } else { holders.first().copied().or(members.keys().next()) };
    match founder {
        Some(founder) if founder != own => Verdict::Wait(format!("it waits for {founder} to found the cluster")),
        _ => Verdict::Found,
    }
}
