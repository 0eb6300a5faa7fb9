//! Tickets that a sound KDC does not issue, in a real chain. `scripts/test-system-logins` tests with MIT's.

use std::time::{Duration, SystemTime};

use wardmq_sasl::testing::{Kit, block_on, peer};
use wardmq_sasl::{Authenticator, Login, LoginError, Secret, SetupError, Step};
use yasna::models::{GeneralizedTime, TaggedDerValue};
use yasna::tags::TAG_GENERALSTRING;

use crate::context::KERBEROS_OID;
use crate::der::Der;
use crate::key::Key;
use crate::keytab;

const REALM: &str = "EXAMPLE.ORG";

fn key(byte: u8) -> Key {
    Key::new(18, Secret::new([byte; 32])).unwrap()
}

/// `amqp/mq` has the key 1, and `host/mq` the key 2. There is a hole between them.
fn keytab() -> Vec<u8> {
    let counted = |bytes: &[u8]| [&[0, bytes.len() as u8], bytes].concat();
    let record = |service: &[u8], byte| {
        let names = [REALM.as_bytes(), service, b"mq"].map(counted).concat();
        let record = [&[0, 2][..], &names, &[0; 9], &[0, 18], &counted(&[byte; 32])].concat();
        [&(record.len() as i32).to_be_bytes()[..], &record].concat()
    };
    [&[5, 2][..], &record(b"amqp", 1), &(-3i32).to_be_bytes(), &[0; 3], &record(b"host", 2)].concat()
}

fn chain(options: &str) -> Result<Authenticator, SetupError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("keytab"), keytab()).unwrap();
    let chain = format!("[[login.default]]\nmodule = 'kerberos'\nflag = 'required'\nkeytab = 'keytab'\n{options}");
    Kit::new().register(crate::register).offer("GSSAPI").base_dir(folder.path()).build(&chain)
}

fn text(text: &str) -> Der {
    let value = TaggedDerValue::from_tag_and_bytes(TAG_GENERALSTRING, text.into());
    Der::new(yasna::construct_der(|writer| writer.write_tagged_der(&value)))
}

fn name(parts: &[&str]) -> Der {
    Der::of_fields([(0, Der::of_integer(1)), (1, Der::of_items(parts.iter().map(|part| text(part))))])
}

fn flags(bits: u32) -> Der {
    Der::new(yasna::construct_der(|writer| writer.write_bitvec_bytes(&bits.reverse_bits().to_be_bytes(), 32)))
}

fn minutes_ahead(minutes: i32) -> Der {
    let time = SystemTime::now() - Duration::from_secs(3600) + Duration::from_secs(60) * (minutes + 60) as u32;
    let whole =
        SystemTime::UNIX_EPOCH + Duration::from_secs(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs());
    Der::new(yasna::construct_der(|writer| {
        writer.write_generalized_time(&GeneralizedTime::from_datetime(whole.into()))
    }))
}

fn typed(kind: i64, bytes: &[u8]) -> Der {
    Der::of_fields([(0, Der::of_integer(kind)), (1, Der::of_bytes(bytes))])
}

/// A client and its KDC in one. Times are in minutes from now.
struct Client {
    parts: &'static [&'static str],
    realm: &'static str,
    claims_to_be: Option<&'static [&'static str]>,
    service: (&'static str, u8),
    flags: u32,
    starts: i32,
    ends: i32,
    clock: i32,
    transited: &'static [u8],
    restriction: i64,
    checksum: i64,
    choice: &'static [u8],
    rotation: u8,
}

const ALICE: Client = Client {
    parts: &["alice"],
    realm: REALM,
    claims_to_be: None,
    service: ("amqp", 1),
    flags: 0,
    starts: 0,
    ends: 60,
    clock: 0,
    transited: b"",
    restriction: 1,
    checksum: 0x8003,
    choice: b"\x01\0\0\0",
    rotation: 0,
};
const SESSION: u8 = 9;

impl Client {
    fn first_token(&self) -> Vec<u8> {
        let plain = Der::of_fields([
            (0, flags(self.flags)),
            (1, key(SESSION).write()),
            (2, text(self.realm)),
            (3, name(self.parts)),
            (4, typed(1, self.transited)),
            (5, minutes_ahead(self.starts)),
            (7, minutes_ahead(self.ends)),
            (10, Der::of_items([typed(self.restriction, b"")])),
        ]);
        let sealed = key(self.service.1).seal(2, &plain.in_application(3)).unwrap();
        let ticket = Der::of_fields([(1, text(REALM)), (2, name(&[self.service.0, "mq"])), (3, sealed)]);
        let authenticator = Der::of_fields([
            (1, text(self.realm)),
            (2, name(self.claims_to_be.unwrap_or(self.parts))),
            (3, typed(self.checksum, b"")),
            (4, Der::of_integer(0)),
            (5, minutes_ahead(self.clock)),
        ]);
        let sealed = key(SESSION).seal(11, &authenticator.in_application(2)).unwrap();
        let request =
            Der::of_fields([(0, Der::of_integer(5)), (2, flags(1 << 2)), (3, ticket.in_application(1)), (4, sealed)]);
        let framed = Der::new([KERBEROS_OID, &[1, 0], request.in_application(14).encoded()].concat());
        framed.in_application(0).encoded().into()
    }

    fn last_token(&self, reply: &[u8]) -> Vec<u8> {
        let reply = Der::new(&Der::new(reply).application(0).unwrap().encoded()[KERBEROS_OID.len() + 2..]);
        let part = key(SESSION).open(12, &reply.application(15).unwrap().field(2).unwrap()).unwrap();
        let key = Key::read(&part.application(27).unwrap().field(2).unwrap()).unwrap();
        let mut header = [5, 4, 4, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let mut body = [self.choice, key.sign(24, &[self.choice, &header].concat()).unwrap().expose()].concat();
        body.rotate_right(self.rotation.into());
        (header[5], header[7]) = (12, self.rotation);
        [&header[..], &body].concat()
    }

    async fn log_in(&self, chain: &Authenticator) -> Result<Login, LoginError> {
        let mut exchange = chain.start("GSSAPI", &peer())?;
        let Step::Challenge(reply) = exchange.step(&self.first_token()).await? else { panic!("in too soon") };
        exchange.step(b"").await?;
        let Step::Done(login) = exchange.step(&self.last_token(&reply)).await? else { panic!("not done") };
        Ok(login)
    }

    /// The name that logged in, or the reason for the refusal.
    fn outcome(&self, options: &str) -> String {
        match block_on(self.log_in(&chain(options).unwrap())) {
            Ok(login) => login.identity().name().into(),
            Err(refusal) => refusal.reason().into(),
        }
    }
}

#[test]
fn no_two_principals_have_one_name() {
    let trusting = "trusted_realms = ['OTHER.ORG']";
    assert_eq!(ALICE.outcome(trusting), "kerberos/alice");
    assert_eq!(Client { parts: &["alice", "admin"], ..ALICE }.outcome(trusting), "kerberos/alice/admin");
    assert_eq!(Client { realm: "OTHER.ORG", ..ALICE }.outcome(trusting), "kerberos/alice@OTHER.ORG");
    assert_eq!(Client { parts: &["Alice"], ..ALICE }.outcome(trusting), "kerberos/Alice");
    for parts in [&["alice/admin"][..], &["alice@OTHER.ORG"], &["alice", ""], &[]] {
        assert!(Client { parts, ..ALICE }.outcome(trusting).contains("a part of the principal"), "{parts:?}");
    }
    assert_eq!(Client { parts: &["Alice"], ..ALICE }.outcome("lower_case = true"), "kerberos/alice");
}

#[test]
fn each_fault_is_refused_for_its_own_reason() {
    for (client, reason) in [
        (Client { realm: "example.org", ..ALICE }, "not in `trusted_realms`"),
        (Client { parts: &["WELLKNOWN", "ANONYMOUS"], ..ALICE }, "anonymous"),
        (Client { claims_to_be: Some(&["bob"]), ..ALICE }, "another client's"),
        (Client { service: ("amqp", 3), ..ALICE }, "no keytab opens"),
        (Client { service: ("host", 2), ..ALICE }, "no keytab opens"),
        (Client { service: ("amqp", 2), ..ALICE }, "no keytab opens"),
        (Client { flags: 1 << 7, ..ALICE }, "not valid yet"),
        (Client { starts: 10, ..ALICE }, "not valid yet"),
        (Client { ends: -1, ..ALICE }, "the ticket has expired"),
        (Client { clock: 10, ..ALICE }, "clock"),
        (Client { clock: -10, ..ALICE }, "clock"),
        (Client { transited: b"THIRD.ORG", ..ALICE }, "realms on the way"),
        (Client { restriction: 8, ..ALICE }, "unknown restriction"),
        (Client { checksum: 16, ..ALICE }, "not made for GSS-API"),
        (Client { choice: b"\x04\0\0\0", ..ALICE }, "security layer"),
        (Client { choice: b"\x01\0\0\0bob", ..ALICE }, "someone else"),
    ] {
        let outcome = client.outcome("");
        assert!(outcome.contains(reason), "{outcome:?} lacks {reason:?}");
    }
}

#[test]
fn what_other_implementations_do_is_taken() {
    for client in [
        Client { rotation: 12, ..ALICE },
        Client { service: ("AMQP", 1), ..ALICE },
        Client { clock: 2, starts: 2, ..ALICE },
        Client { transited: b"THIRD.ORG", flags: 1 << 12, ..ALICE },
        Client { choice: b"\x01\0\0\0alice@EXAMPLE.ORG", ..ALICE },
    ] {
        assert_eq!(client.outcome(""), "kerberos/alice");
    }
}

#[test]
fn a_ticket_for_another_chains_key_is_refused() {
    let other = "[[login.default]]\nmodule = 'kerberos'\nflag = 'required'\nkeytab = 'keytab'\nservice = 'host'";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("keytab"), keytab()).unwrap();
    let mut registry = wardmq_sasl::Registry::new();
    crate::register(&mut registry);
    let build = |chain: &str| {
        Kit::new().register(|it| *it = registry.clone()).offer("GSSAPI").base_dir(folder.path()).build(chain).unwrap()
    };
    let (hosts, brokers) = (build(other), build(&other.replace("'host'", "'amqp'")));
    let client = Client { service: ("host", 2), ..ALICE };
    assert_eq!(block_on(client.log_in(&hosts)).unwrap().identity().name(), "kerberos/alice");
    assert!(block_on(client.log_in(&brokers)).unwrap_err().reason().contains("in another keytab"));
}

#[test]
fn a_token_or_keytab_that_is_cut_short_is_an_error_and_no_panic() {
    let (chain, token) = (chain("").unwrap(), ALICE.first_token());
    block_on(async {
        for length in 1..token.len() {
            let refusal = chain.start("GSSAPI", &peer()).unwrap().step(&token[..length]).await.unwrap_err();
            assert!(refusal.reason().contains("well-formed"), "{}", refusal.reason());
        }
    });
    let file = keytab();
    assert!((0..file.len()).all(|length| keytab::parse(&file[..length]).is_none_or(|keys| keys.len() < 2)));
}
