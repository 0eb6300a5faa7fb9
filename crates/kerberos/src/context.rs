//! The acceptor's side of a Kerberos GSS-API context (RFC 4121), as far as a login needs it.

use std::time::SystemTime;

use wardmq_sasl::MechanismError;

use crate::der::{Der, Result, ensure, malformed};
use crate::key::Key;
use crate::keytab::Keytabs;
use crate::principal::Principal;
use crate::ticket::{CLOCK_SKEW, Ticket};

/// 1.2.840.113554.1.2.2, encoded.
pub(crate) const KERBEROS_OID: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const AP_REQ: &[u8] = &[1, 0];
const AP_REP: &[u8] = &[2, 0];
const OPTION_MUTUAL: usize = 2;
const GSS_CHECKSUM: i64 = 0x8003;

const USAGE_AUTHENTICATOR: i32 = 11;
const USAGE_REPLY: i32 = 12;
const USAGE_ACCEPTOR_WRAP: i32 = 22;
const USAGE_INITIATOR_WRAP: i32 = 24;

const SENT_BY_ACCEPTOR: u8 = 1;
const ACCEPTOR_SUBKEY: u8 = 4;
const SIGNATURE_BYTES: u8 = 12;
/// Some clients take 0 for none. The key is new, so the number need not be.
const FIRST_SEQUENCE_NUMBER: u8 = 1;

pub(crate) struct Context {
    ticket: Ticket,
    /// New for this exchange.
    key: Key,
}

impl Context {
    /// Takes the client's first token, and returns the context with the token that answers it.
    pub(crate) fn accept(token: &[u8], keytabs: &Keytabs, now: SystemTime) -> Result<(Self, Vec<u8>)> {
        let framed = Der::new(token).application(0)?;
        let request = framed.encoded().strip_prefix(KERBEROS_OID).and_then(|rest| rest.strip_prefix(AP_REQ));
        let request = Der::new(request.ok_or_else(|| MechanismError::new("the token is not Kerberos 5's"))?);
        let request = request.application(14)?;
        ensure(request.field(0)?.integer()? == 5, "the token is not Kerberos 5's")?;
        // Without a reply there is no new key, and the whole exchange could be replayed.
        ensure(request.field(2)?.has_flag(OPTION_MUTUAL)?, "the client must ask for mutual authentication")?;
        let (ticket, session) = Ticket::open(&request.field(3)?, keytabs, now)?;

        let authenticator = session.open(USAGE_AUTHENTICATOR, &request.field(4)?)?.application(2)?;
        ensure(Principal::read(&authenticator, 1)? == ticket.client, "the ticket is another client's")?;
        ensure(authenticator.field(3)?.field(0)?.integer()? == GSS_CHECKSUM, "the token was not made for GSS-API")?;
        let (microseconds, made) = (authenticator.field(4)?, authenticator.field(5)?);
        let skew = now.duration_since(made.time()?).unwrap_or_else(|ahead| ahead.duration());
        ensure(skew <= CLOCK_SKEW, "the client's clock is over 5 minutes off")?;

        let key = session.another()?;
        let first = Der::of_integer(FIRST_SEQUENCE_NUMBER.into());
        let part = Der::of_fields([(0, made), (1, microseconds), (2, key.write()), (3, first)]).in_application(27);
        let sealed = session.seal(USAGE_REPLY, &part)?;
        let reply = Der::of_fields([(0, Der::of_integer(5)), (1, Der::of_integer(15)), (2, sealed)]).in_application(15);
        let framed = Der::new([KERBEROS_OID, AP_REP, reply.encoded()].concat()).in_application(0);
        Ok((Self { ticket, key }, framed.encoded().into()))
    }

    /// The server's one Wrap token: signed, and not encrypted.
    pub(crate) fn wrap(&self, message: &[u8]) -> Result<Vec<u8>> {
        let mut header = [0; 16];
        header[..4].copy_from_slice(&[5, 4, SENT_BY_ACCEPTOR | ACCEPTOR_SUBKEY, 0xff]);
        header[15] = FIRST_SEQUENCE_NUMBER;
        let signature = self.key.sign(USAGE_ACCEPTOR_WRAP, &[message, &header].concat())?;
        header[5] = SIGNATURE_BYTES;
        Ok([&header, message, signature.expose()].concat())
    }

    /// Takes the client's one Wrap token. Only that shows that the ticket is the client's own, so only this gives it up.
    pub(crate) fn unwrap(self, token: &[u8]) -> Result<(Ticket, Vec<u8>)> {
        let (mut header, mut message) =
            token.split_first_chunk::<16>().map(|(header, rest)| (*header, rest.to_vec())).ok_or_else(malformed)?;
        let is_signed = header.starts_with(&[5, 4, ACCEPTOR_SUBKEY, 0xff, 0, SIGNATURE_BYTES]);
        ensure(is_signed, "the last token must be signed with the server's key, and not encrypted")?;
        let length = message.len().checked_sub(SIGNATURE_BYTES.into()).ok_or_else(malformed)?;
        let rotation = usize::from(u16::from_be_bytes([header[6], header[7]])) % message.len();
        message.rotate_left(rotation);
        let signature = message.split_off(length);
        header[4..8].fill(0);
        let expected = self.key.sign(USAGE_INITIATOR_WRAP, &[&message[..], &header].concat())?;
        ensure(expected.matches(&signature), "the last token is damaged, or replayed from another exchange")?;
        Ok((self.ticket, message))
    }
}
