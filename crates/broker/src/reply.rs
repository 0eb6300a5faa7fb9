//! Replies: direct reply-to addresses, and the right to answer a message that was delivered to you.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use wardmq_access::{Acl, Action, Actor, Kind, Resource, SubjectId, Target, op};
use wardmq_protocol::{ChannelId, Properties};

use crate::core::Core;
use crate::mailbox::Mailbox;
use crate::message::Envelope;
use crate::namespace::Namespace;
use crate::resource::Node;
use crate::router::Router;
use crate::topology::Topology;

/// The queue name that asks for direct replies. Each address is this, a dot, and a random part.
pub(crate) const DIRECT: &str = "amq.rabbitmq.reply-to";
pub(crate) const DIRECT_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// How many reply queues that do not exist yet a namespace remembers. The oldest is forgotten first.
const MAX_PROMISES: usize = 16_384;

/// The channel behind a direct reply-to address.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub(crate) id: u64,
    pub(crate) channel: ChannelId,
    pub(crate) mailbox: Arc<Mailbox>,
}

#[derive(Default)]
pub(crate) struct Addresses(RwLock<HashMap<Box<[u8]>, Recipient>>);

impl Addresses {
    pub(crate) fn insert(&self, address: &str, recipient: Recipient) {
        self.0.write().insert(address.as_bytes().into(), recipient);
    }

    pub(crate) fn remove(&self, address: &str) {
        self.0.write().remove(address.as_bytes());
    }

    pub(crate) fn get(&self, address: &[u8]) -> Option<Recipient> {
        self.0.read().get(address).cloned()
    }
}

/// Reply rights to queues that were missing at delivery, as when a worker is back from a restart before its caller.
#[derive(Default)]
pub(crate) struct Promises(Mutex<PromiseBook>);

/// A queue's name and its owner.
type Promised = (Box<str>, SubjectId);

#[derive(Default)]
struct PromiseBook {
    pages: BTreeMap<Promised, Page>,
    oldest_first: VecDeque<Promised>,
}

#[derive(Default)]
struct Page {
    repliers: BTreeSet<SubjectId>,
    /// The list of the last queue of this name, if a reply right on it was revoked.
    earlier: Option<Arc<Acl>>,
}

impl PromiseBook {
    fn page(&mut self, queue: Promised) -> &mut Page {
        if !self.pages.contains_key(&queue) {
            if self.oldest_first.len() == MAX_PROMISES {
                self.oldest_first.pop_front().and_then(|oldest| self.pages.remove(&oldest));
            }
            self.oldest_first.push_back(queue.clone());
        }
        self.pages.entry(queue).or_default()
    }
}

impl Promises {
    fn make(&self, queue: Promised, replier: SubjectId) {
        let book = &mut *self.0.lock();
        let repliers = &mut book.page(queue).repliers;
        if repliers.len() < Acl::MAX_REPLY_RIGHTS {
            repliers.insert(replier);
        }
    }

    /// For a queue that is deleted, so that old requests give no revoked right on the next of its name.
    pub(crate) fn note_revocations(&self, queue: &str, acl: Arc<Acl>) {
        if acl.has_revoked_replies() {
            let owner = acl.owner().clone();
            self.0.lock().page((queue.into(), owner)).earlier = Some(acl);
        }
    }

    /// The owner for whose queue `replier` was promised a right.
    fn made_to(&self, queue: &str, replier: &SubjectId) -> Option<SubjectId> {
        let book = self.0.lock();
        let of_queue =
            book.pages.range((queue.into(), SubjectId::User(0))..).take_while(|((name, _), _)| **name == *queue);
        of_queue.filter(|(_, page)| page.repliers.contains(replier)).map(|((_, owner), _)| owner.clone()).next()
    }

    /// Adds to a new queue's list whoever was promised a reply right by the same owner.
    pub(crate) fn keep(&self, queue: &str, acl: &mut Acl) {
        let book = &mut *self.0.lock();
        if let Some(Page { repliers, earlier }) = book.pages.get_mut(&(queue.into(), acl.owner().clone())) {
            earlier.take().inspect(|earlier| acl.keep_revocations_of(earlier));
            for replier in std::mem::take(repliers) {
                if acl.would_add_reply_right(&replier, 0) {
                    acl.add_reply_right(replier);
                }
            }
        }
    }
}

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

    fn of(router: Router, namespace: &Namespace, publisher: &Actor, reply_to: &str) -> Option<Self> {
        let (access, subject) = (&router.core.access, publisher.subject());
        let (resource, from) = match router.topology.queue(reply_to) {
            Some(queue) => {
                let acl = queue.acl.load();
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
pub(crate) fn invite(router: Router, namespace: &Namespace, publisher: &Actor, reply_to: &[u8], out: &mut Vec<u8>) {
    if let Some(invitation) =
        str::from_utf8(reply_to).ok().and_then(|name| Invitation::of(router, namespace, publisher, name))
    {
        _ = write!(out, "{invitation}");
    }
}

/// Lets `recipient` publish to the queue that a delivered message names. The caller holds no lock.
pub(crate) fn entitle(core: &Core, namespace: &Arc<Namespace>, message: &Envelope, recipient: &Actor) -> Option<()> {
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
        && !core.access.authority(proxy).allows(Kind::Queues, Action::Proxy, &namespace.name, name)
    {
        return None;
    }
    // Only the owner's own word gives a revoked right again. A dead letter has the time of its death, which a revoked
    // replier can bring about by rejecting an old request, and a delayed message has that of its release.
    let is_second_hand =
        matches!(from, Inviter::Replier) || message.dead_lettered || crate::delay::has_waited(&properties);
    let asked_at = if is_second_hand { 0 } else { message.time };
    let lacking = |topology: &Topology| {
        let Some(queue) = topology.queue(name) else {
            if !core.access.owns(recipient, &owner) {
                namespace.reply_promises.make((name.into(), owner.clone()), replier.clone());
            }
            return None;
        };
        let acl = queue.acl.load();
        (*acl.owner() == owner && acl.would_add_reply_right(replier, asked_at) && !core.access.owns(recipient, &owner))
            .then(|| Arc::clone(queue))
    };
    lacking(&namespace.read())?;
    namespace.tidy(core, |edit| {
        if let Some(queue) = lacking(edit) {
            let mut acl = Acl::clone(&queue.acl.load());
            acl.add_reply_right(replier.clone());
            if acl.reply_rights().count() == Acl::MAX_REPLY_RIGHTS {
                tracing::warn!(namespace = ?namespace.name, queue = ?name, "this queue can give no more reply rights");
            }
            edit.set_acl(&Node::Queue(queue), acl);
        }
    });
    Some(())
}
