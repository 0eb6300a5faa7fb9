//! The server's side of opening a connection: protocol header, SASL, tuning and `connection.open`.
//!
//! The client is a stranger here, so frames are small and are decoded in place.

use std::mem;

use crate::frame::{self, Frame};
use crate::limits::{MAX_HANDSHAKE_FRAME, MAX_SASL_ROUNDS};
use crate::reader::{Reader, put_long};
use crate::{MethodId, Refusal, ReplyCode, Secret, Table, TableRef, Tuning, Value, write};

const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// The header of AMQP 0-9, whose clients get along with 0-9-1.
const OLDER_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Header,
    /// The method that the client must send next.
    Expecting(MethodId),
    /// The caller is judging the response in this method.
    Judging(MethodId),
    Over,
}

/// A handshake in progress.
#[derive(Debug)]
pub struct Handshake {
    state: State,
    /// The arguments of `connection.start`.
    start: Vec<u8>,
    /// The offer, and after `connection.tune-ok` the agreement.
    tuning: Tuning,
    client_properties: Table,
    rounds: u8,
}

/// Something that the caller of [`Handshake::step`] has to act on.
#[derive(Debug)]
pub enum HandshakeEvent<'a> {
    /// The client chose a mechanism. Answer with `challenge`, `accept` or `deny`.
    Start {
        /// The mechanism's name, which may be one that was not offered.
        mechanism: &'a str,
        /// The first SASL response.
        response: Secret<'a>,
    },
    /// The client answered a challenge. Answer with `challenge`, `accept` or `deny`.
    Response(Secret<'a>),
    /// The client sent `connection.open`, which is the caller's to answer. The handshake is over.
    Open(Opening),
}

/// What a finished handshake has settled.
#[derive(Debug)]
pub struct Opening {
    /// The agreed limits, none of them 0 but the heartbeat.
    pub tuning: Tuning,
    /// The virtual host that the client asks for.
    pub virtual_host: String,
    /// What the client says about itself.
    pub client_properties: Table,
}

impl Opening {
    /// Whether the client's `capabilities` table holds `name` as true.
    pub fn client_can(&self, name: &str) -> bool {
        has_capability(&self.client_properties, name)
    }
}

/// Why a handshake ended early. The answer for the client, if any, is already in the output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandshakeError {
    /// The first bytes are those of a TLS handshake.
    #[error("the client speaks TLS, and this listener does not")]
    Tls,
    /// The first bytes are not the AMQP 0-9-1 header.
    #[error("the client does not speak AMQP 0-9-1")]
    ForeignProtocol,
    /// The client sent `connection.close`.
    #[error("the client closed the connection")]
    ClosedByClient,
    /// The client broke a rule.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Handshake {
    /// The most input that [`step`](Self::step) can need before it makes progress.
    pub const LARGEST_FRAME: usize = MAX_HANDSHAKE_FRAME as usize + frame::OVERHEAD;

    /// A handshake that will announce `server_properties` and the space-separated `mechanisms`.
    pub fn new(server_properties: TableRef<'_>, mechanisms: &str, offer: Tuning) -> Self {
        let mut start = vec![0, 9];
        put_long(&mut start, server_properties.as_bytes());
        put_long(&mut start, mechanisms.as_bytes());
        put_long(&mut start, b"en_US");
        Self { state: State::Header, start, tuning: offer.bounded(), client_properties: Table::default(), rounds: 0 }
    }

    /// Consumes input until there is an event or it runs short, and returns the bytes used.
    ///
    /// Nothing is consumed while a SASL response waits for its answer, or once the handshake is over.
    pub fn step<'a>(
        &mut self,
        input: &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<(usize, Option<HandshakeEvent<'a>>), HandshakeError> {
        let mut cause = MethodId::NONE;
        self.advance(input, out, &mut cause).inspect_err(|error| {
            self.state = State::Over;
            match error {
                HandshakeError::Tls | HandshakeError::ForeignProtocol => out.extend_from_slice(&PROTOCOL_HEADER),
                HandshakeError::ClosedByClient => write::raw_method(out, 0, MethodId::CLOSE_OK, &[]),
                HandshakeError::Refused(refusal) => write::close(out, 0, cause, refusal),
            }
        })
    }

    /// Answers a SASL response with a challenge.
    pub fn challenge(&mut self, challenge: &[u8], out: &mut Vec<u8>) {
        if let State::Judging(_) = self.state {
            self.state = State::Expecting(MethodId::SECURE_OK);
            write::method_frame(out, 0, MethodId::SECURE, |out| put_long(out, challenge));
        }
    }

    /// Answers a SASL response with success, and goes on to tuning.
    pub fn accept(&mut self, out: &mut Vec<u8>) {
        if let State::Judging(_) = self.state {
            self.state = State::Expecting(MethodId::TUNE_OK);
            write::method_frame(out, 0, MethodId::TUNE, |out| {
                out.extend_from_slice(&self.tuning.channel_max.to_be_bytes());
                out.extend_from_slice(&self.tuning.frame_max.to_be_bytes());
                out.extend_from_slice(&self.tuning.heartbeat.to_be_bytes());
            });
        }
    }

    /// Answers a SASL response with failure, which ends the handshake.
    ///
    /// Only a client that announced `authentication_failure_close` is told. Others expect the socket to just close.
    pub fn deny(&mut self, refusal: &Refusal, out: &mut Vec<u8>) {
        if let State::Judging(cause) = mem::replace(&mut self.state, State::Over)
            && has_capability(&self.client_properties, "authentication_failure_close")
        {
            write::close(out, 0, cause, refusal);
        }
    }

    fn advance<'a>(
        &mut self,
        input: &'a [u8],
        out: &mut Vec<u8>,
        cause: &mut MethodId,
    ) -> Result<(usize, Option<HandshakeEvent<'a>>), HandshakeError> {
        let mut used = 0;
        if self.state == State::Header {
            match input.first_chunk::<8>() {
                None => return Ok((0, None)),
                Some(header) if [PROTOCOL_HEADER, OLDER_HEADER].contains(header) => used = header.len(),
                Some([0x16, 0x03, ..]) => return Err(HandshakeError::Tls),
                Some(_) => return Err(HandshakeError::ForeignProtocol),
            }
            write::raw_method(out, 0, MethodId::START, &mem::take(&mut self.start));
            self.state = State::Expecting(MethodId::START_OK);
        }
        while let State::Expecting(expected) = self.state {
            *cause = MethodId::NONE;
            let Some(frame) = Frame::parse(&input[used..], MAX_HANDSHAKE_FRAME).map_err(Refusal::from)? else { break };
            used += frame.wire_size();
            let (id, arguments) = match (frame.kind, frame.channel, MethodId::split(frame.payload)) {
                (frame::HEARTBEAT, 0, _) => continue,
                (frame::METHOD, 0, Some(method)) => method,
                _ => return Err(Refusal::new(ReplyCode::UnexpectedFrame, "the connection is not open yet").into()),
            };
            *cause = id;
            if id == MethodId::CLOSE {
                return Err(HandshakeError::ClosedByClient);
            }
            if id != expected {
                let detail = format!("expected method {expected}, got {id}");
                return Err(Refusal::new(ReplyCode::CommandInvalid, detail).into());
            }
            if let Some(event) = self.on_method(id, arguments)? {
                return Ok((used, Some(event)));
            }
        }
        Ok((used, None))
    }

    fn on_method<'a>(&mut self, id: MethodId, mut reader: Reader<'a>) -> Result<Option<HandshakeEvent<'a>>, Refusal> {
        let text = |bytes| str::from_utf8(bytes).ok();
        match id {
            MethodId::START_OK => {
                let mut read = || Some((reader.long()?, text(reader.short()?)?, reader.long()?, reader.short()?));
                let (properties, mechanism, response, _locale) = read().ok_or_else(|| id.malformed())?;
                self.client_properties = TableRef::parse(properties)?.to_table();
                self.state = State::Judging(id);
                Ok(Some(HandshakeEvent::Start { mechanism, response: Secret(response) }))
            }
            MethodId::SECURE_OK => {
                let response = reader.long().ok_or_else(|| id.malformed())?;
                self.rounds += 1;
                if self.rounds > MAX_SASL_ROUNDS {
                    return Err(Refusal::new(ReplyCode::NotAllowed, "the SASL exchange takes too many rounds"));
                }
                self.state = State::Judging(id);
                Ok(Some(HandshakeEvent::Response(Secret(response))))
            }
            MethodId::TUNE_OK => {
                let mut read =
                    || Some(Tuning { channel_max: reader.u16()?, frame_max: reader.u32()?, heartbeat: reader.u16()? });
                self.tuning = self.tuning.agree(read().ok_or_else(|| id.malformed())?)?;
                self.state = State::Expecting(MethodId::CONNECTION_OPEN);
                Ok(None)
            }
            _ => {
                let virtual_host = reader.short().and_then(text).ok_or_else(|| id.malformed())?.to_owned();
                self.state = State::Over;
                let client_properties = mem::take(&mut self.client_properties);
                Ok(Some(HandshakeEvent::Open(Opening { tuning: self.tuning, virtual_host, client_properties })))
            }
        }
    }
}

fn has_capability(properties: &Table, name: &str) -> bool {
    matches!(properties.get("capabilities"), Some(Value::Table(table)) if table.get(name) == Some(Value::Bool(true)))
}
