//! What a connection reports to its caller.

use crate::methods::AMQPClass;
use crate::{ChannelId, MethodId, Properties, Refusal};

/// Something that a client did, and that the caller has to act on.
#[derive(Debug)]
pub enum Event<'a> {
    /// A whole message.
    Publish(ChannelId, Publish<'a>),
    /// `basic.ack`.
    Ack {
        /// The channel of the delivery.
        channel: ChannelId,
        /// The delivery tag.
        tag: u64,
        /// Whether all lower tags are meant too.
        multiple: bool,
    },
    /// `basic.nack` or `basic.reject`.
    Nack {
        /// The channel of the delivery.
        channel: ChannelId,
        /// The delivery tag.
        tag: u64,
        /// Whether all lower tags are meant too.
        multiple: bool,
        /// Whether the messages go back to their queues.
        requeue: bool,
        /// Which of the two methods it was.
        cause: MethodId,
    },
    /// Any other method that a client may send on an open channel. None of them holds a secret.
    Method(ChannelId, Box<AMQPClass>),
    /// `connection.update-secret`, not yet answered.
    UpdateSecret(Secret<'a>),
    /// The client opens a channel. Answer with [`confirm_channel_open`](crate::Connection::confirm_channel_open).
    ChannelOpen(ChannelId),
    /// The client closes a channel. Answer with [`confirm_channel_close`](crate::Connection::confirm_channel_close).
    ChannelClose(ChannelId),
    /// The client closes the connection. Answer with [`confirm_close`](crate::Connection::confirm_close).
    Close,
    /// The client broke a rule. Pass this to [`refuse`](crate::Connection::refuse).
    Fault {
        /// Where it happened.
        channel: ChannelId,
        /// The method to blame.
        cause: MethodId,
        /// What to tell the client.
        refusal: Refusal,
    },
    /// Nothing more will be read: flush the output and drop the socket.
    Finished,
}

/// A published message, borrowed from the input or from the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The exchange's name, not checked to be UTF-8.
    pub exchange: &'a [u8],
    /// The routing key, not checked to be UTF-8.
    pub routing_key: &'a [u8],
    /// Whether to return the message if it reaches no queue.
    pub mandatory: bool,
    /// Whether to return the message if no consumer can take it at once.
    pub immediate: bool,
    /// The properties.
    pub properties: Properties<'a>,
    /// The body.
    pub body: &'a [u8],
}

/// A credential, borrowed from the input so that no copy is left to wipe. It never prints.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Secret(..)")]
pub struct Secret<'a>(pub(crate) &'a [u8]);

impl<'a> Secret<'a> {
    /// The bytes that the client sent.
    pub fn expose(&self) -> &'a [u8] {
        self.0
    }
}
