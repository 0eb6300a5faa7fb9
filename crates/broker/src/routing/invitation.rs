//! The right to answer a request: what the request says of it, and whom its delivery gives one.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

use wardmq_access::{Acl, Action, Actor, Kind, Resource, SubjectId, Target, op};
use wardmq_protocol::Properties;

use super::router::Router;
use crate::message::{Envelope, has_waited};
use crate::queue::Queue;

/// On whose word a request gives a reply right. It travels in the message's envelope.
struct Invitation {
    owner: SubjectId,
    from: Inviter,
}

enum Inviter {
    /// Stored as `OWNER`.
    Owner,
    /// A member of the owner, stored as `OWNER`, a tab and the member.
    Member(SubjectId),
    /// The holder of a reply right, stored as `+OWNER`.
    Replier,
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.from {
            Inviter::Owner => self.owner.fmt(f),
            Inviter::Member(member) => write!(f, "{}\t{member}", self.owner),
            Inviter::Replier => write!(f, "+{}", self.owner),
        }
    }
}

impl Invitation {
    fn parse(stored: &[u8]) -> Option<Self> {
        let text = str::from_utf8(stored).ok()?;
        let (owner, from) = match (text.strip_prefix('+'), text.split_once('\t')) {
            (Some(owner), _) => (owner, Inviter::Replier),
            (None, Some((group, member))) if group.starts_with("group:") => {
                (group, Inviter::Member(member.parse().ok()?))
            }
            _ => (text, Inviter::Owner),
        };
        Some(Self { owner: owner.parse().ok()?, from })
    }

    fn of(router: Router, publisher: &Actor, reply_to: &str) -> Option<Self> {
        let (access, namespace, subject) = (&router.services.access, router.namespace, publisher.subject());
        let (resource, from) = match router.topology.queue(reply_to) {
            Some(queue) => {
                let acl = queue.controls.acl.load();
                let from = match subject {
                    Some(member) if member != acl.owner() && access.owns(publisher, acl.owner()) => {
                        Inviter::Member(member.clone())
                    }
                    _ if access.owns(publisher, acl.owner()) => Inviter::Owner,
                    Some(replier) if acl.has_reply_right(replier) => Inviter::Replier,
                    _ => return None,
                };
                (Target::of(queue), from)
            }
            None => {
                let mut acl = Acl::owned_by(namespace.reply_promises.made_to(reply_to, subject?)?);
                acl.add_reply_right(subject?.clone());
                (Target::new(Kind::Queues, &namespace.name, reply_to).with_acl(acl), Inviter::Replier)
            }
        };
        // A narrowed token must not pass on what it may not do itself.
        let owner = access.check_quietly::<op::Publish, _>(publisher, resource).ok()?.target().acl()?.owner().clone();
        Some(Self { owner, from })
    }
}

/// Writes what lets a message's recipient publish to `reply_to`, if the publisher owns that queue or may reply to it.
pub(crate) fn invite(router: Router, publisher: &Actor, reply_to: &[u8], out: &mut Vec<u8>) {
    if let Some(invitation) = str::from_utf8(reply_to).ok().and_then(|name| Invitation::of(router, publisher, name)) {
        _ = write!(out, "{invitation}");
    }
}

/// The queue that a delivered message lets `recipient` publish to, unless they may already. If it is missing, the
/// right is promised instead.
pub(crate) fn reply_queue_for(router: Router, message: &Envelope, recipient: &Actor) -> Option<Arc<Queue>> {
    let Router { services, namespace, topology } = router;
    let replier = recipient.subject()?;
    let Invitation { owner, from } = Invitation::parse(message.reply_owner)?;
    // Or a member would keep a way into the team's queue after leaving.
    if matches!(&from, Inviter::Member(member) if member == replier) {
        return None;
    }
    let properties = Properties::parse(message.properties).ok()?;
    let name = str::from_utf8(properties.reply_to()?).ok()?;
    // The right would also hold on the user's direct connections, where the proxy's scopes no longer bound it.
    if let Some(proxy) = recipient.via()
        && !services.access.authority(proxy).allows(Kind::Queues, Action::Proxy, &namespace.name, name)
    {
        return None;
    }
    // Only the owner's own word gives a revoked right again. A dead letter has the time of its death, which a revoked
    // replier can bring about by rejecting an old request, and a delayed message has that of its release.
    let is_second_hand = matches!(from, Inviter::Replier) || message.dead_lettered || has_waited(&properties);
    let asked_at = if is_second_hand { 0 } else { message.time };
    let is_owner = || services.access.owns(recipient, &owner);
    let Some(queue) = topology.queue(name) else {
        if !is_owner() {
            namespace.reply_promises.make((name.into(), owner.clone()), replier.clone());
        }
        return None;
    };
    let acl = queue.controls.acl.load();
    (*acl.owner() == owner && acl.would_add_reply_right(replier, asked_at) && !is_owner()).then(|| Arc::clone(queue))
}
