//! Errors as a client sees them.

use std::fmt;

use crate::types::ShortString;

/// Why a channel or a connection is closed. The code decides which of the two. It prints as `NOT_FOUND`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
#[repr(u16)]
#[display(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReplyCode {
    /// 312: a mandatory message reached no queue.
    NoRoute = 312,
    /// 320: the server ends the connection for a reason of its own.
    ConnectionForced = 320,
    /// 403: the client lacks a right, or its login failed.
    AccessRefused = 403,
    /// 404: no such queue or exchange.
    NotFound = 404,
    /// 405: the queue is exclusive to another connection.
    ResourceLocked = 405,
    /// 406: the request conflicts with what exists, or has an invalid argument.
    PreconditionFailed = 406,
    /// 501: a frame is malformed or too large.
    FrameError = 501,
    /// 502: a field cannot be decoded.
    SyntaxError = 502,
    /// 503: the method makes no sense here.
    CommandInvalid = 503,
    /// 504: the channel is not open, or is open already.
    ChannelError = 504,
    /// 505: content frames are out of order.
    UnexpectedFrame = 505,
    /// 506: the connection has used up a resource.
    ResourceError = 506,
    /// 530: the server forbids this.
    NotAllowed = 530,
    /// 540: the server lacks this feature.
    NotImplemented = 540,
    /// 541: the server failed.
    InternalError = 541,
}

impl ReplyCode {
    /// The number on the wire.
    pub fn number(self) -> u16 {
        self as u16
    }

    /// Whether the code ends the whole connection, and not only a channel.
    pub fn closes_connection(self) -> bool {
        self == Self::ConnectionForced || self.number() >= 500
    }
}

/// A reply code and its text, ready to be sent in a close.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    code: ReplyCode,
    text: Box<str>,
}

impl Refusal {
    /// A refusal whose text is `NOT_FOUND - {detail}`, cut to the 255 bytes that the wire allows.
    #[cold]
    pub fn new(code: ReplyCode, detail: impl fmt::Display) -> Self {
        let text = format!("{code} - {detail}");
        Self { code, text: short(&text).as_str().into() }
    }

    /// The reply code.
    pub fn code(&self) -> ReplyCode {
        self.code
    }

    /// The reply text, as sent.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// As much of `text` as fits a short string, in whole characters.
pub fn short(text: &str) -> ShortString {
    ShortString::truncated(text)
}
