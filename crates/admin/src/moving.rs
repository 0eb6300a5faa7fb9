//! Moving messages from one queue to others.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::Actor;
use wardmq_broker::{MoveTo, Moved};

use crate::error::{Error, Result};
use crate::operations::queue_event;
use crate::service::Admin;

const USUAL_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 60;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MoveRequest {
    /// The queue that they go to.
    to: Option<String>,
    /// Send each dead letter to the queue that it died in.
    #[serde(default)]
    back: bool,
    /// Move no more than this.
    count: Option<u64>,
    /// Look only at this many, from the head. To go on after an answer, give its `stayed` plus its `remaining`.
    among: Option<u64>,
    /// Answer after this long, even if some remain. The default is 30, and the most is 60.
    seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct MoveOutcome {
    /// They are on disk in their new queues.
    moved: u64,
    /// They cannot move, and are where they were.
    stayed: u64,
    /// Why the first of those cannot.
    reason: Option<String>,
    /// There was no time to look at them.
    remaining: u64,
}

impl Admin {
    pub async fn move_messages(
        &self,
        who: &Actor,
        namespace: &str,
        source: &str,
        request: MoveRequest,
    ) -> Result<MoveOutcome> {
        let to = match (&request.to, request.back) {
            (Some(name), false) => MoveTo::Queue(name),
            (None, true) => MoveTo::Back,
            _ => return Err(Error::invalid("give either `to` or `back`")),
        };
        let seconds = Some(request.seconds.unwrap_or(USUAL_SECONDS)).filter(|&seconds| seconds <= MOST_SECONDS);
        let seconds = seconds.ok_or_else(|| Error::invalid(format_args!("`seconds` is at most {MOST_SECONDS}")))?;
        let (client, deadline) = (self.client(who, namespace)?, Instant::now() + Duration::from_secs(seconds));
        let mut mover = client.begin_move(source, to, request.count.unwrap_or(u64::MAX))?;
        mover.so_far.remaining = mover.so_far.remaining.min(request.among.unwrap_or(u64::MAX));
        let mut outcome = Ok(());
        // Each call moves some if any can move, or the next would pass over the same ones again.
        while outcome.is_ok() && !mover.is_done() && (mover.so_far.moved == 0 || Instant::now() < deadline) {
            outcome = mover.step().await;
        }
        let (synced, is_done) = (mover.synced().await, mover.is_done());
        let Moved { moved, stayed, why, remaining, .. } = mover.so_far.clone();
        drop(mover);
        let details = json!({"to": request.to, "back": request.back, "messages": moved});
        self.finish(client, (moved > 0).then(|| queue_event(who, "queue.move", source).with_details(details))).await?;
        synced?;
        outcome.map_err(|refusal| Error::from(refusal).within(format_args!("after {moved} messages")))?;
        let reason = why.map(|refusal| Error::from(refusal).reason);
        Ok(MoveOutcome { moved, stayed, reason, remaining: if is_done { 0 } else { remaining } })
    }
}
