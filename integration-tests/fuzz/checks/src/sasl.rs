//! SASL exchanges, and what a proxy asserts, against users in memory.
//!
//! The first byte chooses the mechanism, and the fields are the client's responses. What is left after a login renews it.
//! In SCRAM, `%c` stands for the right start of the final message, and `%p` for the right proof.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha512};
use tokio::runtime::{Builder, Runtime};
use wardmq_sasl::testing::{MemoryDirectory, peer};
use wardmq_sasl::*;

use crate::{SEPARATOR, contains};

const MECHANISMS: [&str; 8] =
    ["PLAIN", "AMQPLAIN", "LOGIN", "OAUTHBEARER", "EXTERNAL", "ANONYMOUS", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// Of the users `edge`, who is a proxy, and `al`, who keeps it from a rotation.
const SECRET: &str = "hunter2";

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[
    b"hunter2",
    b"edge",
    b"corp/",
    b"local/",
    b"=2C",
    b"=3D",
    b"a=",
    b",p=",
    b",m=",
    b"p=tls-unique",
    b"%c",
    b"%p",
    b"\x01auth=Bearer ",
    b"\0*\0*",
    br#""token":"x","#,
    br#""groups":["ops"],"#,
    br#""only":[],"#,
    b"null",
    br"\u0000",
    b"18446744073709551615",
];

/// A login with each mechanism, and through a proxy.
pub fn seeds() -> Vec<Vec<u8>> {
    let details = r#"{"groups":["b","a"],"credential":"c","expires_ms":99999999999999,"only":["queues:get"],"address":"[::1]:1","tls":true}"#;
    [
        "\0\0al\0hunter2|hunter2",
        &format!("\0corp/bo\n{details}\0edge\0hunter2|corp/bo\0hunter2"),
        "\0al\n{\"token\":\"t\"}\0edge\0hunter2",
        "\x01\x05LOGINS\0\0\0\x02al\x08PASSWORDs\x07hunter2",
        "\x02|al|hunter2",
        "\x03n,a=al,\x01host=h\x01auth=Bearer hunter2\x01\x01",
        "\x04al",
        "\x05trace",
        "\x06n,,n=edge,r=abc|%c,p=%p|",
        "\x06y,a=al,n=edge,r=abc,x=1|%c,y=2,p=%p|",
        "\x07|n,,n=al,r=abc|%c,p=%p|",
        "\x07n,,n=no=2Cbody,r=abc|%c,p=AAAA",
    ]
    .map(crate::seed)
    .into()
}

/// Nobody gets in without the secret, or as someone else but through the proxy. No refusal quotes the secret.
pub fn check(input: &[u8]) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
    let Some((choice, responses)) = input.split_first() else { return };
    RUNTIME.block_on(async {
        if let Err(refusal) = converse(MECHANISMS[usize::from(*choice) % MECHANISMS.len()], responses).await {
            let reason = refusal.reason();
            // A panic in a mechanism is contained, but our own checks are meant to leave no way to one.
            assert!(!reason.ends_with("panicked") && !reason.ends_with("interrupted"), "{reason}");
            // A refused renewal names its user, and an outside one, `REALM/NAME`, may be called anything.
            assert!(!reason.contains(SECRET) || reason.contains('/'), "{reason}");
        }
        // Lets the logout run.
        tokio::task::yield_now().await;
    });
}

async fn converse(mechanism: &str, input: &[u8]) -> Result<(), LoginError> {
    let mut exchange = AUTHENTICATOR.start(mechanism, &peer()).unwrap();
    let mut responses = input.split(|byte| *byte == SEPARATOR);
    let (mut scram, mut knows_secret) = (None::<Scram>, false);
    let mut login = loop {
        let Some(mut response) = responses.next().map(<[u8]>::to_vec) else { return Ok(()) };
        match (&mut scram, ScramHash::of_mechanism(mechanism)) {
            (Some(scram), _) => knows_secret |= scram.fill_in(&mut response),
            (None, hash) => knows_secret |= hash.is_none() && contains(&response, SECRET),
        }
        match (exchange.step(&response).await?, &scram) {
            (Step::Done(login), _) => break login,
            (Step::Challenge(signature), Some(scram)) => assert_eq!(signature, scram.signature.as_bytes()),
            (Step::Challenge(challenge), None) => scram = Scram::begin(mechanism, &response, &challenge),
        }
    };
    assert!(knows_secret, "{login:?}");
    assert!(exchange.step(b"").await.is_err(), "one exchange gives one login");
    check_identity(login.identity());
    let before = login.identity().clone();

    // What a proxy would say of this login names the same user, with no more rights.
    let renamed = Credentials::password("edge", SECRET).acting_as(login.assertion().expose_str().unwrap());
    let again = AUTHENTICATOR.login(&peer(), renamed).await?;
    let rights = |who: &Identity| {
        (who.name().to_owned(), who.groups().to_vec(), who.expires(), who.narrowing().map(<[_]>::to_vec))
    };
    assert_eq!(rights(again.identity()), rights(&before));

    for secret in responses {
        login.renew(secret).await?;
        check_identity(login.identity());
        assert!(contains(secret, SECRET));
        assert_eq!(
            (login.identity().name(), login.identity().via().is_some()),
            (before.name(), before.via().is_some())
        );
    }
    Ok(())
}

fn check_identity(identity: &Identity) {
    assert!(!identity.is_root() && !identity.is_dev_guest() && identity.name() != "off");
    assert!(identity.name().len() <= 255 && !identity.name().contains(char::is_control));
    assert!(!identity.credential().contains(char::is_control));
    match identity.via() {
        None => assert!(matches!(identity.name(), "al" | "edge")),
        Some(via) => assert!(via.proxy.name() == "edge" && identity.credential().starts_with("asserted:")),
    }
}

/// The client's side of RFC 5802, after the first round.
struct Scram {
    is_sha512: bool,
    transcript: String,
    final_start: String,
    salted: Vec<u8>,
    /// What the server must answer to the proof.
    signature: String,
}

impl Scram {
    fn begin(mechanism: &str, first: &[u8], challenge: &[u8]) -> Option<Self> {
        let is_sha512 = ScramHash::of_mechanism(mechanism)? == ScramHash::Sha512;
        let (first, challenge) = (str::from_utf8(first).ok()?, str::from_utf8(challenge).unwrap());
        let bare = first.splitn(3, ',').nth(2)?;
        let [nonce, salt, iterations] = challenge.split(',').collect::<Vec<_>>()[..] else { panic!("{challenge}") };
        let mut scram = Self {
            is_sha512,
            transcript: format!("{bare},{challenge}"),
            final_start: format!("c={},{nonce}", BASE64_STANDARD.encode(first.strip_suffix(bare)?)),
            salted: vec![0; if is_sha512 { 64 } else { 32 }],
            signature: String::new(),
        };
        // An unknown user is told the real, slow count, and no proof can be right for one.
        let iterations = iterations[2..].parse::<u32>().unwrap().min(16);
        let mut block = [BASE64_STANDARD.decode(&salt[2..]).unwrap(), vec![0, 0, 0, 1]].concat();
        for _ in 0..iterations {
            block = scram.hmac(SECRET.as_bytes(), &block);
            scram.salted = xor(&scram.salted, &block);
        }
        Some(scram)
    }

    /// Returns whether the response now holds the proof.
    fn fill_in(&mut self, response: &mut Vec<u8>) -> bool {
        let Ok(text) = str::from_utf8(response).map(|text| text.replacen("%c", &self.final_start, 1)) else {
            return false;
        };
        let Some((signed, rest)) = text.split_once(",p=%p") else {
            *response = text.into();
            return false;
        };
        let transcript = format!("{},{signed}", self.transcript);
        let key = self.hmac(&self.salted, b"Client Key");
        let stored = if self.is_sha512 { Sha512::digest(&key).to_vec() } else { Sha256::digest(&key).to_vec() };
        let proof = xor(&key, &self.hmac(&stored, transcript.as_bytes()));
        let signature = self.hmac(&self.hmac(&self.salted, b"Server Key"), transcript.as_bytes());
        self.signature = format!("v={}", BASE64_STANDARD.encode(signature));
        *response = format!("{signed},p={}{rest}", BASE64_STANDARD.encode(proof)).into();
        true
    }

    fn hmac(&self, key: &[u8], message: &[u8]) -> Vec<u8> {
        fn run<M: Mac + KeyInit>(key: &[u8], message: &[u8]) -> Vec<u8> {
            M::new_from_slice(key).unwrap().chain_update(message).finalize().into_bytes().to_vec()
        }
        if self.is_sha512 { run::<Hmac<Sha512>>(key, message) } else { run::<Hmac<Sha256>>(key, message) }
    }
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

static AUTHENTICATOR: LazyLock<Authenticator> = LazyLock::new(|| {
    let users = MemoryDirectory::new().with_user("edge", SECRET).with_token("edge", SECRET);
    let users = users.with_user("al", [SEPARATOR]).with_user("al", SECRET);
    let users = users.with_user("off", SECRET).with_change("off", |user| user.enabled = false);
    let mut registry = Registry::new();
    registry.module("secret", |setup| Ok(AnySecret(setup.directory()?)));
    let mut throttle = ThrottleSettings::default();
    (throttle.enabled, throttle.refusal_time) = (false, Duration::ZERO);
    let chains = toml::from_str("default = [{ module = 'secret', flag = 'required' }]").unwrap();
    let logins = LoginsBuilder {
        registry,
        throttle,
        directory: Some(Arc::new(users)),
        delegation: Some(Arc::new(EdgeOnly)),
        ..Default::default()
    };
    logins.build(&chains).unwrap().authenticator(DEFAULT_CHAIN, &MECHANISMS).unwrap()
});

struct AnySecret(Arc<dyn UserDirectory>);

#[async_trait]
impl LoginModule for AnySecret {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let check = match attempt.proof() {
            Proof::Scram(check) => check.clone(),
            Proof::Password(password) => self.0.check_password(attempt.name(), password.expose()).await?,
            Proof::Bearer(token) => self.0.check_token(token.expose()).await?,
            _ => Check::Unknown,
        };
        Ok(if let Check::Valid(found) = check {
            Verdict::Accept(Claims::stored(found))
        } else {
            Verdict::reject("wrong")
        })
    }
}

struct EdgeOnly;

impl Delegation for EdgeOnly {
    fn vouch(&self, client: &Identity) -> Result<Vec<String>, String> {
        let is_proxy = client.via().is_some_and(|via| via.proxy.name() == "edge");
        is_proxy.then(|| client.groups().to_vec()).ok_or_else(|| "not a proxy".into())
    }
}
