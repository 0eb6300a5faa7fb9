//! The properties of a message, kept as validated raw bytes: a word of flags, then each field whose flag is set.

use crate::reader::{Reader, put_long, put_short};
use crate::{Refusal, ReplyCode, TableRef, Value, table};

const CONTENT_TYPE: u16 = 1 << 15;
const CONTENT_ENCODING: u16 = 1 << 14;
const HEADERS: u16 = 1 << 13;
const DELIVERY_MODE: u16 = 1 << 12;
const PRIORITY: u16 = 1 << 11;
const CORRELATION_ID: u16 = 1 << 10;
const REPLY_TO: u16 = 1 << 9;
const EXPIRATION: u16 = 1 << 8;
const MESSAGE_ID: u16 = 1 << 7;
const TIMESTAMP: u16 = 1 << 6;
const KIND: u16 = 1 << 5;
const USER_ID: u16 = 1 << 4;
const APP_ID: u16 = 1 << 3;
const CLUSTER_ID: u16 = 1 << 2;
const UNDEFINED: u16 = 0b11;

const PERSISTENT: u8 = 2;

/// Validated basic properties. Asking for an absent one costs a test of its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Properties<'a> {
    flags: u16,
    bytes: &'a [u8],
}

impl Default for Properties<'_> {
    fn default() -> Self {
        Self { flags: 0, bytes: &[0, 0] }
    }
}

impl<'a> Properties<'a> {
    /// Validates the end of a content header, from the flags on.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if bytes == [0, 0] {
            return Ok(Self { flags: 0, bytes });
        }
        let mut reader = Reader(bytes);
        let flags = reader.u16().ok_or_else(malformed)?;
        if flags & UNDEFINED != 0 || skip(&mut reader, flags).is_none() || !reader.is_empty() {
            return Err(malformed());
        }
        let properties = Self { flags, bytes };
        if let Some(headers) = properties.headers() {
            table::validate(headers.0)?;
        }
        Ok(properties)
    }

    /// Takes up bytes that [`parse`](Self::parse) has accepted before.
    pub(crate) fn validated(bytes: &'a [u8]) -> Self {
        Self { flags: Reader(bytes).u16().unwrap_or(0), bytes }
    }

    /// The encoding, flags included.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The application's headers.
    #[inline(always)]
    pub fn headers(&self) -> Option<TableRef<'a>> {
        self.seek(HEADERS)?.long().map(TableRef)
    }

    /// Whether the delivery mode is 2.
    #[inline(always)]
    pub fn is_persistent(&self) -> bool {
        self.octet(DELIVERY_MODE) == Some(PERSISTENT)
    }

    /// The priority.
    #[inline(always)]
    pub fn priority(&self) -> Option<u8> {
        self.octet(PRIORITY)
    }

    /// The time to live in milliseconds, as unchecked text.
    #[inline(always)]
    pub fn expiration(&self) -> Option<&'a [u8]> {
        self.text(EXPIRATION)
    }

    /// Where replies should go.
    #[inline(always)]
    pub fn reply_to(&self) -> Option<&'a [u8]> {
        self.text(REPLY_TO)
    }

    /// Who the publisher claims to be.
    #[inline(always)]
    pub fn user_id(&self) -> Option<&'a [u8]> {
        self.text(USER_ID)
    }

    /// The correlation id.
    #[inline]
    pub fn correlation_id(&self) -> Option<&'a [u8]> {
        self.text(CORRELATION_ID)
    }

    /// The message id.
    #[inline]
    pub fn message_id(&self) -> Option<&'a [u8]> {
        self.text(MESSAGE_ID)
    }

    /// The publisher's timestamp.
    #[inline]
    pub fn timestamp(&self) -> Option<u64> {
        self.seek(TIMESTAMP)?.u64()
    }

    /// Appends these properties with one more header, which replaces any of its name.
    #[inline]
    pub fn encode_with_header(&self, name: &str, value: Value<'_>, out: &mut Vec<u8>) {
        let mut rest = Reader(&self.bytes[2..]);
        skip(&mut rest, self.flags & (CONTENT_TYPE | CONTENT_ENCODING));
        out.extend_from_slice(&(self.flags | HEADERS).to_be_bytes());
        out.extend_from_slice(&self.bytes[2..self.bytes.len() - rest.0.len()]);
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        let given = if self.flags & HEADERS == 0 { None } else { rest.long().map(TableRef) };
        let others = given.into_iter().flat_map(|given| given.iter()).filter(|(other, _)| *other != name.as_bytes());
        others.chain([(name.as_bytes(), value)]).for_each(|(name, value)| {
            put_short(out, name);
            value.write(out);
        });
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        out.extend_from_slice(rest.0);
    }

    /// All the fields, to change some and [encode](PropertyFields::encode) them again.
    pub fn fields(&self) -> PropertyFields<'a> {
        PropertyFields {
            content_type: self.text(CONTENT_TYPE),
            content_encoding: self.text(CONTENT_ENCODING),
            headers: self.headers(),
            delivery_mode: self.octet(DELIVERY_MODE),
            priority: self.priority(),
            correlation_id: self.correlation_id(),
            reply_to: self.reply_to(),
            expiration: self.expiration(),
            message_id: self.message_id(),
            timestamp: self.timestamp(),
            kind: self.text(KIND),
            user_id: self.user_id(),
            app_id: self.text(APP_ID),
            cluster_id: self.text(CLUSTER_ID),
        }
    }

    #[inline(always)]
    fn text(&self, flag: u16) -> Option<&'a [u8]> {
        self.seek(flag)?.short()
    }

    #[inline(always)]
    fn octet(&self, flag: u16) -> Option<u8> {
        self.seek(flag)?.u8()
    }

    #[inline(always)]
    fn seek(&self, flag: u16) -> Option<Reader<'a>> {
        if self.flags & flag == 0 {
            return None;
        }
        let mut reader = Reader(self.bytes.get(2..)?);
        let earlier = self.flags & !(flag | (flag - 1));
        skip(&mut reader, earlier)?;
        Some(reader)
    }
}

/// Moves past the fields named by `flags`.
#[inline(always)]
fn skip(reader: &mut Reader<'_>, flags: u16) -> Option<()> {
    // Where `flags` is masked by a constant, most of these tests are compiled away.
    for flag in [CONTENT_TYPE, CONTENT_ENCODING] {
        if flags & flag != 0 {
            reader.short()?;
        }
    }
    if flags & HEADERS != 0 {
        reader.long()?;
    }
    reader.bytes(usize::from(flags & DELIVERY_MODE != 0) + usize::from(flags & PRIORITY != 0))?;
    let mut later = flags & (PRIORITY - 1);
    while later != 0 {
        let flag = 0x8000 >> later.leading_zeros();
        later ^= flag;
        if flag == TIMESTAMP { reader.bytes(8) } else { reader.short() }?;
    }
    Some(())
}

#[cold]
fn malformed() -> Refusal {
    Refusal::new(ReplyCode::SyntaxError, "the properties in a content header do not match their flags")
}

/// The fourteen basic properties, one by one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PropertyFields<'a> {
    /// The MIME type of the body.
    pub content_type: Option<&'a [u8]>,
    /// The MIME encoding of the body.
    pub content_encoding: Option<&'a [u8]>,
    /// The application's headers.
    pub headers: Option<TableRef<'a>>,
    /// 1 for transient, 2 for persistent.
    pub delivery_mode: Option<u8>,
    /// Higher goes first.
    pub priority: Option<u8>,
    /// Ties a reply to its request.
    pub correlation_id: Option<&'a [u8]>,
    /// Where replies should go.
    pub reply_to: Option<&'a [u8]>,
    /// The time to live in milliseconds, as text.
    pub expiration: Option<&'a [u8]>,
    /// The application's id for the message.
    pub message_id: Option<&'a [u8]>,
    /// Seconds since 1970.
    pub timestamp: Option<u64>,
    /// The `type` property.
    pub kind: Option<&'a [u8]>,
    /// Who the publisher claims to be.
    pub user_id: Option<&'a [u8]>,
    /// The publishing application.
    pub app_id: Option<&'a [u8]>,
    /// Unused since AMQP 0-9.
    pub cluster_id: Option<&'a [u8]>,
}

impl PropertyFields<'_> {
    /// Appends the flags and the fields. Short strings are cut at 255 bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0, 0]);
        let mut encoder = Encoder { out, flags: 0 };
        encoder.put(CONTENT_TYPE, self.content_type, put_short);
        encoder.put(CONTENT_ENCODING, self.content_encoding, put_short);
        encoder.put(HEADERS, self.headers.map(|table| table.0), put_long);
        encoder.put(DELIVERY_MODE, self.delivery_mode, Vec::push);
        encoder.put(PRIORITY, self.priority, Vec::push);
        encoder.put(CORRELATION_ID, self.correlation_id, put_short);
        encoder.put(REPLY_TO, self.reply_to, put_short);
        encoder.put(EXPIRATION, self.expiration, put_short);
        encoder.put(MESSAGE_ID, self.message_id, put_short);
        encoder.put(TIMESTAMP, self.timestamp.map(u64::to_be_bytes), Vec::extend);
        encoder.put(KIND, self.kind, put_short);
        encoder.put(USER_ID, self.user_id, put_short);
        encoder.put(APP_ID, self.app_id, put_short);
        encoder.put(CLUSTER_ID, self.cluster_id, put_short);
        let flags = encoder.flags;
        out[start..start + 2].copy_from_slice(&flags.to_be_bytes());
    }
}

struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    flags: u16,
}

impl Encoder<'_> {
    fn put<T>(&mut self, flag: u16, field: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        if let Some(value) = field {
            self.flags |= flag;
            write(self.out, value);
        }
    }
}
