//! The refusals in the log, each once, with how often it happened.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::time::SystemTime;

use wardmq_access::{Kind, Need, SubjectName};

use crate::error::at;
use crate::{Error, Event, Reader, Record, files, names};

/// Anyone may ask, so only the newest part of the log is read.
const MAX_READ_BYTES: u64 = 64 << 20;
/// Different ones that are kept in memory.
const MAX_ATTEMPTS: usize = 50_000;

/// Something that was refused, or would have been.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    /// What it needed. Specific needs come before those that any right meets.
    pub need: Need,
    /// Who tried.
    pub user: String,
    /// The public id of their credential.
    pub credential: String,
    /// The target's namespace, unless it belongs to the whole broker.
    pub namespace: Option<String>,
    /// The target's kind.
    pub kind: Kind,
    /// The target's name.
    pub name: String,
    /// The routing key, if it was the key that was refused.
    pub key: Option<String>,
    /// Who owned the target then.
    pub owner: Option<SubjectName>,
    /// The rule that refused, if it is one that no right would lift, such as a token's narrowing.
    pub bound: Option<String>,
    /// Whether audit mode allowed it.
    pub was_let_through: bool,
}

/// How often something happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repeats {
    /// The number of times.
    pub count: u64,
    /// The last time, in RFC 3339.
    pub last: String,
}

impl Attempt {
    /// `None` for other events, and for the summary of a flood.
    pub(crate) fn of(event: Event) -> Option<Self> {
        let was_let_through = event.event == names::WOULD_REFUSE;
        (was_let_through || event.event == names::REFUSED).then_some(())?;
        Some(Self {
            need: event.action?.parse().ok().filter(|need| *need != Need::Login)?,
            user: event.actor?,
            credential: event.credential.unwrap_or_default(),
            namespace: event.namespace,
            kind: event.kind?.parse().ok()?,
            name: event.target?,
            key: event.key,
            owner: event.details["owner"].as_str().and_then(|owner| owner.parse().ok()),
            bound: event.rule.filter(|_| event.details["bound"] == true),
            was_let_through,
        })
    }
}

impl Reader {
    /// What was tried since then, and whether that is all of it.
    pub fn attempts(&self, since: SystemTime) -> Result<(Vec<(Attempt, Repeats)>, bool), Error> {
        let (mut parts, mut room, mut is_whole) = (Vec::new(), MAX_READ_BYTES, true);
        for (_, path) in files::list(&self.dir)?.into_iter().rev() {
            // It has been rotated away, and so have all before it.
            let Ok(mut file) = File::open(&path) else { break };
            let about = file.metadata().map_err(at(&path))?;
            if !parts.is_empty() && about.modified().is_ok_and(|written| written < since) {
                break;
            }
            is_whole = about.len() <= room;
            file.seek(SeekFrom::Start(about.len().saturating_sub(room))).map_err(at(&path))?;
            room = room.saturating_sub(about.len());
            parts.push((path, file));
            if !is_whole {
                break;
            }
        }
        let mut attempts = BTreeMap::<Attempt, Repeats>::new();
        let mut note = |Record { event, time, count, .. }: Record| {
            // Whoever has the name next is someone else.
            if event.action.as_deref() == Some("user.delete") {
                attempts.retain(|attempt, _| Some(&attempt.user) != event.target.as_ref());
            } else if humantime::parse_rfc3339(&time).is_ok_and(|time| time >= since)
                && let Some(attempt) = Attempt::of(event)
            {
                let repeats = attempts.entry(attempt).or_default();
                (repeats.count, repeats.last) = (repeats.count + count.unwrap_or(1), time);
            }
            if attempts.len() > MAX_ATTEMPTS {
                is_whole = false;
                forget_the_busiest(&mut attempts);
            }
        };
        for (path, file) in parts.into_iter().rev() {
            files::each_line_of(&path, file, |line| {
                let text = str::from_utf8(line).ok().filter(|it| it.contains("refuse") || it.contains("user.delete"));
                text.and_then(|text| serde_json::from_str(text).ok()).into_iter().for_each(&mut note);
            })?;
        }
        Ok((attempts.into_iter().collect(), is_whole))
    }
}

/// Cuts each user's entries to an equal share, so that one flood does not hide the others.
fn forget_the_busiest(attempts: &mut BTreeMap<Attempt, Repeats>) {
    let mut counts = BTreeMap::<String, usize>::new();
    attempts.keys().for_each(|attempt| *counts.entry(attempt.user.clone()).or_default() += 1);
    let share = MAX_ATTEMPTS / 2 / counts.len();
    attempts.retain(|attempt, _| {
        counts.get_mut(&attempt.user).is_some_and(|left| {
            *left -= 1;
            *left < share
        })
    });
}
