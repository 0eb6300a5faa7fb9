//! From a publish to an envelope. Properties stay the publisher's own bytes unless the broker has to change them.

use wardmq_protocol::{Properties, Publish, Refusal, TableRef, Value};

use super::invitation::invite;
use super::publisher::Origin;
use crate::arguments::MAX_LIFETIME_MS;
use crate::message::{Envelope, headers_except, keys_in_header};
use crate::refuse;
use crate::reply::DIRECT_REPLY_TO;

/// Headers that only the broker writes. Any letter case counts, since some clients ignore it.
const STAMP_PREFIX: &[u8] = b"x-ward-";

/// Reused from message to message.
#[derive(Default)]
pub(super) struct Scratch {
    properties: Vec<u8>,
    reply_owner: Vec<u8>,
    blind_keys: Vec<u8>,
}

pub(super) struct Prepared<'a> {
    pub(super) message: Envelope<'a>,
    pub(super) properties: Properties<'a>,
    /// Whether it came with a CC or BCC header.
    pub(super) has_more_keys: bool,
}

/// What one look at the headers shows.
#[derive(Default)]
struct Headers {
    has_keys: bool,
    /// Some must be kept from consumers.
    has_hidden: bool,
}

impl Headers {
    fn relayed_if(self, goes_to_one_queue: bool) -> Self {
        Self { has_keys: self.has_keys && !goes_to_one_queue, ..self }
    }
}

impl Scratch {
    #[inline(always)]
    pub(super) fn prepare<'a>(&'a mut self, origin: Origin, publish: &Publish<'a>) -> Result<Prepared<'a>, Refusal> {
        if publish.immediate {
            return Err(refuse::not_implemented("immediate=true"));
        }
        let given = publish.properties;
        let mut message = Envelope {
            time: origin.now,
            exchange: publish.exchange,
            routing_key: publish.routing_key,
            properties: given.as_bytes(),
            body: publish.body,
            ..Envelope::default()
        };
        let mut drops_user_id = false;
        if let Some(Err(refusal)) = given.user_id().map(|user_id| check_user_id(origin, user_id)) {
            drops_user_id = origin.is_relay.then_some(true).ok_or(refusal)?;
        }
        if let Some(expiration) = given.expiration() {
            message.expiration = Some(parse_expiration(expiration)?);
        }
        let mut reply_address = None;
        match given.reply_to() {
            None => {}
            Some(_) if origin.is_relay => {}
            Some(name) if name == DIRECT_REPLY_TO.as_bytes() => {
                let no_consumer = || refuse::precondition("fast reply consumer does not exist");
                reply_address = Some(origin.reply_address.ok_or_else(no_consumer)?);
            }
            Some(name) => {
                self.reply_owner.clear();
                invite(origin.router, origin.actor, name, &mut self.reply_owner);
                message.reply_owner = &self.reply_owner;
            }
        }
        let Headers { has_keys: has_more_keys, has_hidden } = match given.headers() {
            Some(headers) => {
                check_headers(headers).map(|it| it.relayed_if(origin.is_relay && publish.exchange.is_empty()))?
            }
            None => Headers::default(),
        };
        if !(has_hidden || origin.stamp || drops_user_id || reply_address.is_some()) {
            return Ok(Prepared { message, properties: given, has_more_keys });
        }

        self.blind_keys.clear();
        for key in keys_in_header(&given, "BCC") {
            self.blind_keys.push(key.len() as u8);
            self.blind_keys.extend_from_slice(key);
        }
        self.properties.clear();
        rewrite(origin, &given, reply_address, drops_user_id, &mut self.properties);
        message.blind_keys = &self.blind_keys;
        message.properties = &self.properties;
        Ok(Prepared { message, properties: Properties::parse(&self.properties)?, has_more_keys })
    }
}

fn is_hidden(header: &[u8]) -> bool {
    header == b"BCC" || header.get(..STAMP_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(STAMP_PREFIX))
}

fn check_headers(headers: TableRef) -> Result<Headers, Refusal> {
    let mut found = Headers::default();
    for (name, value) in headers.iter() {
        let holds_keys = matches!(name, b"CC" | b"BCC");
        if holds_keys && !matches!(value, Value::Array(_)) {
            let name = String::from_utf8_lossy(name);
            return Err(refuse::precondition(format_args!(
                "invalid message: header '{name}' must be an array of routing keys"
            )));
        }
        found.has_keys |= holds_keys;
        found.has_hidden |= is_hidden(name);
    }
    Ok(found)
}

fn rewrite(origin: Origin, given: &Properties, reply_address: Option<&str>, drops_user_id: bool, out: &mut Vec<u8>) {
    let mut headers = headers_except(given, is_hidden);
    if origin.stamp {
        headers.push("x-ward-user", Value::Str(origin.actor.name().as_bytes()));
        headers.push("x-ward-credential", Value::Str(origin.actor.credential().as_bytes()));
    }
    let mut fields = given.fields();
    if origin.stamp || fields.headers.is_some() {
        fields.headers = Some(headers.view());
    }
    fields.reply_to = reply_address.map(str::as_bytes).or(fields.reply_to);
    fields.user_id = fields.user_id.filter(|_| !drops_user_id);
    fields.encode(out);
}

fn check_user_id(origin: Origin, user_id: &[u8]) -> Result<(), Refusal> {
    let access = &origin.router.services.access;
    // An administrator's link vouches for its source, as an administrator could allow anyone to.
    if origin.is_relay && access.is_admin(origin.actor)
        || str::from_utf8(user_id).is_ok_and(|name| access.check_impersonate(origin.actor, name).is_ok())
    {
        return Ok(());
    }
    Err(refuse::precondition(format_args!(
        "user_id property set to '{}' but authenticated user was '{}'",
        String::from_utf8_lossy(user_id),
        origin.actor.name()
    )))
}

fn parse_expiration(text: &[u8]) -> Result<u64, Refusal> {
    let milliseconds = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    milliseconds.filter(|&ms| ms <= MAX_LIFETIME_MS.unsigned_abs()).ok_or_else(|| {
        refuse::precondition(format_args!(
            "invalid expiration '{}': expected milliseconds from 0 to {MAX_LIFETIME_MS}",
            String::from_utf8_lossy(text)
        ))
    })
}
