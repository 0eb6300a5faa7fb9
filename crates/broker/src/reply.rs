//! Replies: direct reply-to addresses, and the right to answer a message that was delivered to you.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use wardmq_access::{Acl, Action, Actor, Kind, SubjectId, op};
use wardmq_protocol::{ChannelId, Properties};

use crate::core::Core;
use crate::mailbox::Mailbox;
use crate::message::Envelope;
use crate::namespace::Namespace;
use crate::resource::Node;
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
    repliers: HashMap<Promised, BTreeSet<SubjectId>>,
    oldest_first: VecDeque<Promised>,
}

impl Promises {
    fn make(&self, queue: Promised, replier: SubjectId) {
        let book = &mut *self.0.lock();
        if !book.repliers.contains_key(&queue) {
            if book.oldest_first.len() == MAX_PROMISES {
                book.oldest_first.pop_front().and_then(|oldest| book.repliers.remove(&oldest));
            }
            book.oldest_first.push_back(queue.clone());
        }
        let repliers = book.repliers.entry(queue).or_default();
        if repliers.len() < Acl::MAX_REPLY_RIGHTS {
            repliers.insert(replier);
        }
    }

    /// Adds to a new queue's list whoever was promised a reply right by the same owner.
    pub(crate) fn keep(&self, queue: &str, acl: &mut Acl) {
        let book = &mut *self.0.lock();
        if let Some(repliers) = book.repliers.get_mut(&(queue.into(), acl.owner().clone())) {
            std::mem::take(repliers).into_iter().for_each(|replier| _ = acl.add_reply_right(replier));
        }
    }
}

/// Writes the owner of the queue that `reply_to` names, if the publisher owns it and may hand out `publish` on it.
pub(crate) fn write_owner(core: &Core, topology: &Topology, publisher: &Actor, reply_to: &[u8], out: &mut Vec<u8>) {
    use std::io::Write;
    let Some(queue) = topology.queue_by_key(reply_to) else { return };
    let acl = queue.acl.load();
    // A narrowed token must not pass on what it may not do itself.
    if core.access.owns(publisher, acl.owner()) && core.access.check_quietly::<op::Publish, _>(publisher, queue).is_ok()
    {
        _ = write!(out, "{}", acl.owner());
    }
}

/// Lets `recipient` publish to the queue that a delivered message names. The caller holds no lock.
pub(crate) fn entitle(core: &Core, namespace: &Arc<Namespace>, message: &Envelope, recipient: &Actor) -> Option<()> {
    let replier = recipient.subject()?;
    let owner: SubjectId = str::from_utf8(message.reply_owner).ok()?.parse().ok()?;
    let properties = Properties::parse(message.properties).ok()?;
    let name = str::from_utf8(properties.reply_to()?).ok()?;
    // The right would also hold on the user's direct connections, where the proxy's scopes no longer bound it.
    if let Some(proxy) = recipient.via()
        && !core.access.authority(proxy).allows(Kind::Queues, Action::Proxy, &namespace.name, name)
    {
        return None;
    }
    // A dead letter has the time of its death, which a revoked replier can bring about by rejecting an old request.
    // A delayed message has that of its release.
    let asked_at = if message.dead_lettered || crate::delay::has_waited(&properties) { 0 } else { message.time };
    let lacking = |topology: &Topology| {
        let Some(queue) = topology.queue(name) else {
            namespace.reply_promises.make((name.into(), owner.clone()), replier.clone());
            return None;
        };
        let acl = queue.acl.load();
        (*acl.owner() == owner && owner != *replier && acl.would_add_reply_right(replier, asked_at))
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
