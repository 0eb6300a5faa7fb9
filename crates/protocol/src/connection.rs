//! An open connection: which frames may come next on each channel, and the close handshakes.

use crate::assembly::{Assembly, Progress};
use crate::frame::{self, Frame};
use crate::method::{self, CONNECTION_CLASS};
use crate::reader::Reader;
use crate::{ChannelId, Event, MethodId, Publish, Refusal, ReplyCode, Secret, Tuning, WholeMessages, write};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// We sent `connection.close`, and discard all but the answer.
    Closing,
    /// The client sent `connection.close`, and the caller has yet to confirm it.
    ClosedByClient,
    /// Framing is lost, and the caller has yet to say so to the client.
    Garbled,
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    Closed,
    Open,
    AwaitingHeader,
    AwaitingBody,
    /// We sent `channel.close`, and discard all but the answer.
    Closing,
    /// The client sent `channel.close`, and the caller has yet to confirm it.
    ClosedByClient,
}

/// What one frame led to. An assembled message is named and not borrowed, so that the loop may go on using `self`.
enum Outcome<'a> {
    Nothing,
    Event(Event<'a>),
    Assembled(Option<&'a [u8]>),
}

/// The server's side of a connection, from `connection.open` on.
pub struct Connection {
    tuning: Tuning,
    phase: Phase,
    /// Indexed by channel number, and as long as the highest one used.
    channels: Vec<Channel>,
    /// How many of them are not closed.
    channels_in_use: u16,
    assembly: Assembly,
}

impl Connection {
    /// A connection with no channel open. A body over `max_message_size` bytes closes its channel with 406.
    pub fn new(tuning: Tuning, max_message_size: usize) -> Self {
        let assembly = Assembly::new(max_message_size);
        Self { tuning: tuning.bounded(), phase: Phase::Open, channels: Vec::new(), channels_in_use: 0, assembly }
    }

    /// Consumes frames until there is an event or the input runs short, and returns the bytes used.
    ///
    /// Only whole frames are consumed, so the caller's buffer must be able to grow to
    /// [`largest_frame`](Self::largest_frame). What needs no decision, such as `channel.open`, is answered into `out`.
    /// A message that lies whole in `input` is borrowed from it, with no copy and no allocation.
    #[inline]
    pub fn step<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> (usize, Option<Event<'a>>) {
        self.assembly.release_large_buffer();
        match self.hot_step(input) {
            Some((used, event)) => (used, Some(event)),
            None => self.general_step(input, out),
        }
    }

    /// Closes the channel or, if the code or channel 0 says so, the connection. What is closing already is left be.
    pub fn refuse(&mut self, channel: ChannelId, cause: MethodId, refusal: &Refusal, out: &mut Vec<u8>) {
        if channel == 0 || refusal.code().closes_connection() {
            self.phase = match self.phase {
                Phase::Open => Phase::Closing,
                Phase::Garbled => Phase::Finished,
                Phase::Closing | Phase::ClosedByClient | Phase::Finished => return,
            };
            self.assembly.discard_all();
            write::close(out, 0, cause, refusal);
        } else if self.is_channel_open(channel) {
            self.assembly.discard(channel);
            self.set(channel, Channel::Closing);
            write::close(out, channel, cause, refusal);
        }
    }

    /// Answers [`Event::ChannelOpen`], after which the client may use the channel.
    pub fn confirm_channel_open(&mut self, channel: ChannelId, out: &mut Vec<u8>) {
        if self.phase == Phase::Open && self.state(channel) == Channel::Closed {
            self.set(channel, Channel::Open);
            write::raw_method(out, channel, MethodId::CHANNEL_OPEN_OK, &[0; 4]);
        }
    }

    /// Answers [`Event::ChannelClose`], after which the client may open the channel again.
    pub fn confirm_channel_close(&mut self, channel: ChannelId, out: &mut Vec<u8>) {
        if self.phase == Phase::Open && self.state(channel) == Channel::ClosedByClient {
            self.set(channel, Channel::Closed);
            write::raw_method(out, channel, MethodId::CHANNEL_CLOSE_OK, &[]);
        }
    }

    /// Answers [`Event::Close`]. The next step gives [`Event::Finished`].
    pub fn confirm_close(&mut self, out: &mut Vec<u8>) {
        if self.phase == Phase::ClosedByClient {
            self.phase = Phase::Finished;
            write::raw_method(out, 0, MethodId::CLOSE_OK, &[]);
        }
    }

    /// Whether either side has begun to close the connection.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.phase != Phase::Open
    }

    /// Whether the channel is open, with neither it nor the connection closing.
    pub fn is_channel_open(&self, channel: ChannelId) -> bool {
        !self.is_closing()
            && matches!(self.state(channel), Channel::Open | Channel::AwaitingHeader | Channel::AwaitingBody)
    }

    /// The size on the wire of the largest frame that is accepted: a little over `frame_max`.
    pub fn largest_frame(&self) -> usize {
        (self.tuning.frame_max.max(crate::limits::MAX_HANDSHAKE_FRAME) as usize).saturating_add(frame::OVERHEAD)
    }

    /// The bytes held for messages that have not arrived in full.
    pub fn half_sent_bytes(&self) -> usize {
        self.assembly.held()
    }

    /// The bytes that the headers of those messages announce, and that have yet to arrive.
    pub fn awaited_bytes(&self) -> usize {
        self.assembly.awaited()
    }

    /// The message of the last step, with its body apart for the caller to keep. The body must be over 128 KiB and
    /// longer than [`largest_frame`](Self::largest_frame), or it was not assembled in a buffer of its own.
    pub fn take_large_message(&mut self) -> Option<(Publish<'_>, Vec<u8>)> {
        let body = self.assembly.take_large_body().filter(|body| !body.is_empty())?;
        Some((self.assembly.finished(None)?, body))
    }

    /// Frees the last message if it was a large one. The next step does so too, but that may be far off.
    #[inline]
    pub fn release_last_message(&mut self) {
        self.assembly.release_large_buffer();
    }

    /// If `input` starts with a publish: its channel, and what [`step`](Self::step) would give for each whole message of
    /// that channel from there on. In a loop over many it is faster, since they need not pass through an [`Event`].
    #[inline(always)]
    pub fn whole_messages<'a>(&self, input: &'a [u8]) -> Option<(ChannelId, WholeMessages<'a>)> {
        let (_, channel, MethodId::PUBLISH, _) = self.channel_method(input)? else { return None };
        let (frame_max, max_message_size) = (self.tuning.frame_max, self.assembly.max_message_size);
        Some((channel, WholeMessages { rest: Reader(input), channel, frame_max, max_message_size }))
    }

    /// A faultless settlement or whole message at the start of `input`. All else is left to the general step.
    #[inline(always)]
    fn hot_step<'a>(&self, input: &'a [u8]) -> Option<(usize, Event<'a>)> {
        match self.channel_method(input)? {
            (_, _, MethodId::PUBLISH, _) => {
                let (channel, mut messages) = self.whole_messages(input)?;
                let publish = messages.next_message()?;
                Some((input.len() - messages.rest().len(), Event::Publish(channel, publish)))
            }
            (used, channel, id, arguments) => Some((used, method::settlement(channel, id, arguments)?)),
        }
    }

    /// The size, channel, id and arguments of a method at the start of `input`, if its channel awaits one.
    #[inline(always)]
    fn channel_method<'a>(&self, input: &'a [u8]) -> Option<(usize, ChannelId, MethodId, Reader<'a>)> {
        let frame = Frame::parse(input, self.tuning.frame_max).ok()??;
        if frame.kind != frame::METHOD || self.phase != Phase::Open || self.state(frame.channel) != Channel::Open {
            return None;
        }
        let (id, arguments) = MethodId::split(frame.payload)?;
        Some((frame.wire_size(), frame.channel, id, arguments))
    }

    #[inline(never)]
    fn general_step<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> (usize, Option<Event<'a>>) {
        let mut used = 0;
        loop {
            match self.phase {
                Phase::Open | Phase::Closing => {}
                Phase::ClosedByClient => return (input.len(), None),
                Phase::Garbled | Phase::Finished => return (input.len(), Some(Event::Finished)),
            }
            let frame = match Frame::parse(&input[used..], self.tuning.frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => return (used, None),
                Err(_) if self.phase == Phase::Closing => {
                    self.phase = Phase::Finished;
                    continue;
                }
                Err(flaw) => {
                    self.phase = Phase::Garbled;
                    let fault = Event::Fault { channel: 0, cause: MethodId::NONE, refusal: flaw.into() };
                    return (input.len(), Some(fault));
                }
            };
            used += frame.wire_size();
            let channel = frame.channel;
            match self.on_frame(frame, out) {
                Ok(Outcome::Nothing) => {}
                Ok(Outcome::Event(event)) => return (used, Some(event)),
                Ok(Outcome::Assembled(body)) => {
                    return (used, self.assembly.finished(body).map(|publish| Event::Publish(channel, publish)));
                }
                Err(refusal) => return (used, Some(Event::Fault { channel, cause: self.blame(frame), refusal })),
            }
        }
    }

    fn blame(&self, frame: Frame<'_>) -> MethodId {
        match (frame.kind, self.state(frame.channel)) {
            (frame::METHOD, _) => MethodId::split(frame.payload).map_or(MethodId::NONE, |(id, _)| id),
            (_, Channel::AwaitingHeader | Channel::AwaitingBody) => MethodId::PUBLISH,
            _ => MethodId::NONE,
        }
    }

    fn on_frame<'a>(&mut self, frame: Frame<'a>, out: &mut Vec<u8>) -> Result<Outcome<'a>, Refusal> {
        let channel = frame.channel;
        let method = if frame.kind == frame::METHOD { MethodId::split(frame.payload) } else { None };
        let id = method.map(|(id, _)| id);
        if self.phase == Phase::Closing {
            if channel == 0 && id == Some(MethodId::CLOSE) {
                write::raw_method(out, 0, MethodId::CLOSE_OK, &[]);
            }
            if channel == 0 && matches!(id, Some(MethodId::CLOSE | MethodId::CLOSE_OK)) {
                self.phase = Phase::Finished;
            }
            return Ok(Outcome::Nothing);
        }
        match (frame.kind, method) {
            (frame::HEARTBEAT, _) if channel == 0 => return Ok(Outcome::Nothing),
            (frame::HEARTBEAT, _) => return Err(unexpected("heartbeats belong on channel 0")),
            (frame::METHOD, None) => return Err(Refusal::new(ReplyCode::FrameError, "a method frame is cut short")),
            (_, Some((id, arguments))) if channel == 0 => return self.on_connection_method(id, arguments),
            _ if channel == 0 => return Err(unexpected("content does not belong on channel 0")),
            _ => {}
        }
        let progress = match (self.state(channel), method) {
            (Channel::Closed, _) => return self.on_closed_channel(channel, id),
            (Channel::Closing, _) => {
                match id {
                    Some(MethodId::CHANNEL_CLOSE) => write::raw_method(out, channel, MethodId::CHANNEL_CLOSE_OK, &[]),
                    Some(MethodId::CHANNEL_CLOSE_OK) => self.set(channel, Channel::Closed),
                    _ => {}
                }
                return Ok(Outcome::Nothing);
            }
            (Channel::ClosedByClient, Some((MethodId::CHANNEL_OPEN, _))) => return Err(second_open()),
            (Channel::ClosedByClient, _) => return Ok(Outcome::Nothing),
            (Channel::Open, Some((id, arguments))) => return self.on_channel_method(frame, id, arguments, out),
            (Channel::Open, None) => return Err(unexpected("expected a method frame, got content")),
            (Channel::AwaitingHeader, _) if frame.kind == frame::HEADER => {
                self.assembly.header(channel, frame.payload)?
            }
            (Channel::AwaitingHeader, _) => return Err(unexpected("expected a content header for class 60")),
            (Channel::AwaitingBody, _) if frame.kind == frame::BODY => self.assembly.body(channel, frame.payload)?,
            (Channel::AwaitingBody, _) => return Err(unexpected("expected a content body")),
        };
        let (state, outcome) = match progress {
            Progress::Incomplete => (Channel::AwaitingBody, Outcome::Nothing),
            Progress::Complete(body) => (Channel::Open, Outcome::Assembled(body)),
        };
        self.set(channel, state);
        Ok(outcome)
    }

    fn on_connection_method<'a>(&mut self, id: MethodId, mut arguments: Reader<'a>) -> Result<Outcome<'a>, Refusal> {
        match id {
            MethodId::CLOSE => {
                self.phase = Phase::ClosedByClient;
                self.assembly.discard_all();
                Ok(Outcome::Event(Event::Close))
            }
            MethodId::UPDATE_SECRET => match (arguments.long(), arguments.short()) {
                (Some(secret), Some(_reason)) => Ok(Outcome::Event(Event::UpdateSecret(Secret(secret)))),
                _ => Err(id.malformed()),
            },
            // The extension lets either side send these. A client that stops reading holds us back anyway.
            MethodId::BLOCKED | MethodId::UNBLOCKED => Ok(Outcome::Nothing),
            _ if id.class == CONNECTION_CLASS => Err(Refusal::new(
                ReplyCode::CommandInvalid,
                format_args!("unexpected method {id} on an open connection"),
            )),
            _ => Err(Refusal::new(ReplyCode::ChannelError, format_args!("method {id} does not belong on channel 0"))),
        }
    }

    fn on_closed_channel(&self, channel: ChannelId, id: Option<MethodId>) -> Result<Outcome<'static>, Refusal> {
        let limit = self.tuning.channel_max;
        match id {
            Some(MethodId::CHANNEL_OPEN) if self.channels_in_use >= limit => {
                let detail = format!("number of channels opened has reached the negotiated channel_max ({limit})");
                Err(Refusal::new(ReplyCode::NotAllowed, detail))
            }
            Some(MethodId::CHANNEL_OPEN) => Ok(Outcome::Event(Event::ChannelOpen(channel))),
            // Some clients answer twice when two closes cross.
            Some(MethodId::CHANNEL_CLOSE_OK) => Ok(Outcome::Nothing),
            _ => Err(Refusal::new(ReplyCode::ChannelError, "expected 'channel.open'")),
        }
    }

    fn on_channel_method(
        &mut self,
        frame: Frame<'_>,
        id: MethodId,
        arguments: Reader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Outcome<'static>, Refusal> {
        let channel = frame.channel;
        let event = match id {
            MethodId::PUBLISH => {
                method::publish(arguments).ok_or_else(|| id.malformed())?;
                self.assembly.begin(channel, arguments.0)?;
                self.set(channel, Channel::AwaitingHeader);
                return Ok(Outcome::Nothing);
            }
            MethodId::ACK | MethodId::REJECT | MethodId::NACK => {
                method::settlement(channel, id, arguments).ok_or_else(|| id.malformed())?
            }
            MethodId::CHANNEL_OPEN => return Err(second_open()),
            MethodId::CHANNEL_CLOSE => {
                self.set(channel, Channel::ClosedByClient);
                Event::ChannelClose(channel)
            }
            MethodId::CHANNEL_CLOSE_OK => return Ok(Outcome::Nothing),
            // Clients from the days of AMQP 0-8 ask for a ticket, which grants nothing.
            MethodId::ACCESS_REQUEST => {
                write::raw_method(out, channel, MethodId::ACCESS_REQUEST_OK, &[0, 1]);
                return Ok(Outcome::Nothing);
            }
            _ if id.class == CONNECTION_CLASS => {
                return Err(Refusal::new(ReplyCode::CommandInvalid, format_args!("method {id} belongs on channel 0")));
            }
            _ => Event::Method(channel, method::decode(id, arguments, frame.payload)?),
        };
        Ok(Outcome::Event(event))
    }

    #[inline(always)]
    fn state(&self, channel: ChannelId) -> Channel {
        self.channels.get(usize::from(channel)).copied().unwrap_or(Channel::Closed)
    }

    fn set(&mut self, channel: ChannelId, state: Channel) {
        let index = usize::from(channel);
        if index >= self.channels.len() {
            self.channels.resize(index + 1, Channel::Closed);
        }
        let was = std::mem::replace(&mut self.channels[index], state);
        self.channels_in_use -= u16::from(!matches!(was, Channel::Closed));
        self.channels_in_use += u16::from(!matches!(state, Channel::Closed));
    }
}

fn unexpected(detail: &str) -> Refusal {
    Refusal::new(ReplyCode::UnexpectedFrame, detail)
}

fn second_open() -> Refusal {
    Refusal::new(ReplyCode::ChannelError, "second 'channel.open' seen")
}
