//! Direct reply-to addresses, and the reply right that comes with a request.

use std::sync::Arc;

use wardmq_access::{Acl, Kind, Target};
use wardmq_message_store::Run;
use wardmq_protocol::write::Content;
use wardmq_protocol::{ChannelId, Refusal};

use super::Client;
use crate::edit::Edit;
use crate::message::Envelope;
use crate::names::random_name;
use crate::namespace::Namespace;
use crate::refuse;
use crate::reply::{DIRECT_PREFIX, DIRECT_REPLY_TO, Recipient};
use crate::resource::QueueOrExchange;
use crate::routing::{Router, reply_queue_for};
use crate::topology::Topology;

/// Where direct replies reach one channel. It stops working when it is dropped.
pub struct ReplyAddress {
    id: u64,
    address: String,
    namespace: Arc<Namespace>,
}

impl ReplyAddress {
    /// What [`Parcel::Replies`] names it by.
    pub fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(super) fn as_str(&self) -> &str {
        &self.address
    }
}

impl Drop for ReplyAddress {
    fn drop(&mut self) {
        self.namespace.reply_addresses.remove(&self.address);
    }
}

impl Client {
    /// What is published to it arrives in the mailbox, for `channel`.
    pub fn open_reply_address(&self, channel: ChannelId) -> Result<ReplyAddress, Refusal> {
        let (id, address) = (self.services.next_id(), random_name(DIRECT_PREFIX)?);
        self.namespace.reply_addresses.insert(&address, Recipient { id, channel, mailbox: Arc::clone(&self.mailbox) });
        Ok(ReplyAddress { id, address, namespace: Arc::clone(&self.namespace) })
    }

    /// Whether a queue's name stands for direct replies. It is refused with 404 if that address is no longer open.
    pub fn is_reply_address(&self, name: &str) -> Result<bool, Refusal> {
        let is_address = name.starts_with(DIRECT_PREFIX);
        if is_address && self.namespace.reply_addresses.get(name.as_bytes()).is_none() {
            return Err(refuse::not_found(&Target::new(Kind::Queues, &self.namespace.name, name)));
        }
        Ok(is_address || name == DIRECT_REPLY_TO)
    }

    /// Shows each of some direct replies to `write`.
    pub fn hand_out_replies(&self, run: &Run, mut write: impl FnMut(&Content)) {
        for message in run.records().filter_map(Envelope::decode) {
            self.accept_invitation(&message);
            write(&message.content(run));
        }
    }

    /// Lets the actor publish to the queue that a delivered message names. The caller holds no lock.
    #[inline(always)]
    pub(super) fn accept_invitation(&self, message: &Envelope) {
        if !message.reply_owner.is_empty() {
            // A copy, so that other messages need not be laid out in memory.
            self.take_reply_right(&{ *message });
        }
    }

    fn take_reply_right(&self, message: &Envelope) {
        let Self { services, namespace, actor, .. } = self;
        let find = |topology: &Topology| reply_queue_for(Router { services, namespace, topology }, message, actor);
        if find(&namespace.read()).is_none() {
            return;
        }
        Edit::tidy(services, namespace, |edit| {
            let Some((queue, replier)) = find(edit).zip(actor.subject()) else { return };
            let mut acl = Acl::clone(&queue.controls.acl.load());
            acl.add_reply_right(replier.clone());
            if acl.reply_rights().count() == Acl::MAX_REPLY_RIGHTS {
                tracing::warn!(namespace = ?namespace.name, queue = ?queue.name, "this queue can give no more reply rights");
            }
            edit.set_acl(&QueueOrExchange::Queue(queue), acl);
        });
    }
}
