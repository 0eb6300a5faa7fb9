//! Kerberos: keytabs, a client's tokens, and what a KDC or a client has sealed in them.
//!
//! After `K` comes a keytab, and after `T` a first token. Otherwise the fields are a ticket, an authenticator and the last
//! token. The first two get sealed with the right keys, since no mutation could pass a checksum.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use wardmq_sasl::Secret;

use self::context::{Context, KERBEROS_OID};
use self::der::Der;
use self::key::Key;
use self::keytab::Keytabs;
use self::ticket::Ticket;
use crate::{BINARY_SEPARATOR, binary_fields};

#[path = "../../../../crates/kerberos/src/context.rs"]
mod context;
#[path = "../../../../crates/kerberos/src/der.rs"]
pub(crate) mod der;
#[path = "../../../../crates/kerberos/src/key.rs"]
pub(crate) mod key;
#[path = "../../../../crates/kerberos/src/keytab.rs"]
pub(crate) mod keytab;
#[path = "../../../../crates/kerberos/src/principal.rs"]
#[allow(dead_code, reason = "the login module uses the rest")]
pub(crate) mod principal;
#[path = "../../../../crates/kerberos/src/ticket.rs"]
#[allow(dead_code, reason = "the login module uses the rest")]
pub(crate) mod ticket;

/// A hole, and the key of `amqp@R`.
const KEYTAB: &[u8] =
    b"\x05\x02\xff\xff\xff\xff\0\0\0\0\x28\0\x01\0\x01R\0\x04amqp\0\0\0\0\0\0\0\0\0\0\x11\0\x10the key of amqp.";
const SERVICE_KEY: &[u8] = b"the key of amqp.";
const SESSION_KEY: &[u8] = b"the session key.";
/// The start of 2020.
const NOW: Duration = Duration::from_secs(1_577_836_800);

/// Pieces of valid input.
pub const WORDS: &[&[u8]] =
    &[BINARY_SEPARATOR, b"99991231235959Z", b"00000101000000Z", b"\x02\x01\x12", b"\x30\0", b"\x04\0"];

fn key(bytes: &[u8]) -> Key {
    Key::new(17, Secret::new(bytes)).unwrap()
}

fn short(tag: u8, content: &[u8]) -> Der {
    Der::new([&[tag, content.len() as u8], content].concat())
}

fn realm() -> Der {
    short(0x1b, b"R")
}

fn name(part: &[u8]) -> Der {
    Der::of_fields([(0, Der::of_integer(1)), (1, Der::of_items([short(0x1b, part)]))])
}

fn sealed_ticket(plain: &[u8]) -> Option<Der> {
    let sealed = key(SERVICE_KEY).seal(2, &Der::new(plain)).ok()?;
    Some(Der::of_fields([(1, realm()), (2, name(b"amqp")), (3, sealed)]).in_application(1))
}

fn first_token(ticket: Der, authenticator: &[u8]) -> Option<Vec<u8>> {
    let (mutual, sealed) = (short(3, b"\0\x20\0\0\0"), key(SESSION_KEY).seal(11, &Der::new(authenticator)).ok()?);
    let request = Der::of_fields([(0, Der::of_integer(5)), (2, mutual), (3, ticket), (4, sealed)]).in_application(14);
    Some(Der::new([KERBEROS_OID, &[1, 0], request.encoded()].concat()).in_application(0).encoded().into())
}

fn keytabs_with(keys: &Arc<[keytab::ServiceKey]>) -> Keytabs {
    let keytabs = Keytabs::default();
    keytabs.add(keys);
    keytabs
}

/// A keytab, and a login in both forms.
pub fn seeds() -> Vec<Vec<u8>> {
    let typed = |kind| Der::of_fields([(0, Der::of_integer(kind)), (1, Der::of_bytes(b""))]);
    let time = |text: &str| short(0x18, text.as_bytes());
    let ticket = Der::of_fields([
        (0, short(3, &[0; 5])),
        (1, key(SESSION_KEY).write()),
        (2, realm()),
        (3, name(b"al")),
        (4, typed(1)),
        (5, time("20200101000000Z")),
        (7, time("20200101010000Z")),
        (10, Der::of_items([typed(1)])),
    ])
    .in_application(3);
    let made = time("20200101000000Z");
    let authenticator =
        Der::of_fields([(1, realm()), (2, name(b"al")), (3, typed(0x8003)), (4, Der::of_integer(0)), (5, made)])
            .in_application(2);
    let token = first_token(sealed_ticket(ticket.encoded()).unwrap(), authenticator.encoded()).unwrap();
    let keys = keytab::parse(KEYTAB).unwrap().into();
    assert!(Context::accept(&token, &keytabs_with(&keys), SystemTime::UNIX_EPOCH + NOW).is_ok());
    let last = [&[5, 4, 4, 0xff, 0, 12][..], &[0; 26]].concat();
    let fields = [ticket.encoded(), authenticator.encoded(), &last].join(BINARY_SEPARATOR);
    vec![[b"K", KEYTAB].concat(), [b"T", &token[..]].concat(), [b"S", &fields[..]].concat()]
}

/// No ticket is taken after its end, and no login ends without the key that the server has just drawn.
pub fn check(input: &[u8]) {
    let (keys, now) = (keytab::parse(KEYTAB).unwrap().into(), SystemTime::UNIX_EPOCH + NOW);
    let keytabs = keytabs_with(&keys);
    let exchange = |first: &[u8], last: &[u8]| {
        if let Ok((context, _)) = Context::accept(first, &keytabs, now) {
            assert!(context.wrap(b"\x01\0\0\0").is_ok() && context.unwrap(last).is_err());
        }
    };
    match input {
        [] => {}
        [b'K', file @ ..] => {
            for found in keytab::parse(file).unwrap_or_default() {
                let key = found.key.write().field(1).unwrap().bytes().unwrap();
                assert!(file.windows(key.len()).any(|window| window == key));
            }
        }
        [b'T', token @ ..] => exchange(token, token),
        [_, rest @ ..] => {
            let mut fields = binary_fields(rest);
            let [ticket, authenticator, last] = std::array::from_fn(|_| fields.next().unwrap_or_default());
            let Some(ticket) = sealed_ticket(ticket) else { return };
            let Ok((opened, _)) = Ticket::open(&ticket, &keytabs, now) else { return };
            assert!(opened.ends > now);
            first_token(ticket, authenticator).inspect(|first| exchange(first, last));
        }
    }
}
