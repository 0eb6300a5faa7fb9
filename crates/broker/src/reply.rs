//! What a namespace keeps for replies: direct reply-to addresses, and reply rights on queues that are not there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use wardmq_access::{Acl, SubjectId};
use wardmq_protocol::ChannelId;

use crate::queue::Mailbox;

/// The queue name that asks for direct replies. Each address is this, a dot, and a random part.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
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
    pub(crate) fn make(&self, queue: Promised, replier: SubjectId) {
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
    pub(crate) fn made_to(&self, queue: &str, replier: &SubjectId) -> Option<SubjectId> {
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
