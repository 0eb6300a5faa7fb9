//! Decoding, for every mechanism but SCRAM.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wardmq_sasl::testing::{Kit, block_on, peer};
use wardmq_sasl::{
    Attempt, Authenticator, Claims, Conversation, Credentials, LoginModule, Mechanism, MechanismError, Outage, Peer,
    Proof, Reply, Step, UserDirectory, Verdict, async_trait,
};

const ALL: [&str; 8] =
    ["PLAIN", "AMQPLAIN", "LOGIN", "EXTERNAL", "ANONYMOUS", "OAUTHBEARER", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Accepts anyone as `echo/ann`, and gives what it was shown as the credential id.
struct Echo;

#[async_trait]
impl LoginModule for Echo {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let proof = match attempt.proof() {
            Proof::Password(secret) => format!("password {}", String::from_utf8_lossy(secret.expose())),
            Proof::Bearer(secret) => format!("bearer {}", String::from_utf8_lossy(secret.expose())),
            Proof::Custom(value) => format!("custom {}", value.downcast_ref::<u8>().unwrap()),
            other => format!("{other:?}"),
        };
        Ok(Verdict::Accept(Claims::user("ann").credential(format!("{}|{proof}", attempt.name()))))
    }
}

/// Challenges until it gets one byte, and panics on two.
struct Custom;

impl Mechanism for Custom {
    fn start(&self, _: &Peer, _: Option<Arc<dyn UserDirectory>>) -> Box<dyn Conversation> {
        Box::new(Self)
    }
}

#[async_trait]
impl Conversation for Custom {
    async fn step(&mut self, response: &[u8]) -> Result<Reply, MechanismError> {
        match response {
            [] => Ok(Reply::Challenge(b"more".into())),
            [byte] => Ok(Reply::Finished(Credentials::new("", Proof::Custom(Arc::new(*byte))))),
            _ => panic!("too long"),
        }
    }
}

fn echo() -> Authenticator {
    let kit = ALL[2..].iter().fold(Kit::new(), |kit, name| kit.offer(name)).mechanism("X-CUSTOM", Custom);
    kit.module("echo", |_| Ok(Echo)).build("login.default = [{ module = 'echo', flag = 'required' }]").unwrap()
}

/// The challenges, and then what the chain saw or why the client was refused.
async fn talk(mechanism: &str, responses: &[&[u8]]) -> Vec<String> {
    let mut exchange = echo().start(mechanism, &peer()).unwrap();
    let mut said = Vec::new();
    for response in responses {
        said.push(match exchange.step(response).await {
            Ok(Step::Challenge(challenge)) => String::from_utf8(challenge).unwrap(),
            Ok(Step::Done(login)) => login.identity().credential().into(),
            Err(refusal) => format!("refused: {}", refusal.reason()),
        });
    }
    said
}

#[tokio::test]
async fn credentials_reach_the_chain_unchanged() {
    let cases: [(&str, &[u8], &str); 10] = [
        ("PLAIN", "\0ann\0🔑\u{ad}Ⅸ".as_bytes(), "ann|password 🔑\u{ad}Ⅸ"),
        ("PLAIN", b"\0\0a.jwt.here", "|password a.jwt.here"),
        ("PLAIN", b"ann\0ann\0pw", "ann|password pw"),
        ("AMQPLAIN", b"\x08PASSWORDS\0\0\0\x02pw\x05LOGINs\x03ann", "ann|password pw"),
        ("OAUTHBEARER", b"n,,\x01auth=Bearer tok\x01\x01", "|bearer tok"),
        ("OAUTHBEARER", b"n,a=ann,\x01host=h\x01auth=bearer tok\x01\x01", "|bearer tok"),
        ("EXTERNAL", b"", "|External"),
        ("EXTERNAL", b"echo/ann", "|External"),
        ("EXTERNAL", b"\0*\0*", "|External"),
        ("ANONYMOUS", b"trace", "|Anonymous"),
    ];
    for (mechanism, response, seen) in cases {
        assert_eq!(talk(mechanism, &[response]).await, [seen]);
    }
}

#[tokio::test]
async fn login_prompts_and_refuses_an_empty_password() {
    assert_eq!(talk("LOGIN", &[b"", b"ann", b"pw"]).await, ["Username:", "Password:", "ann|password pw"]);
    assert_eq!(talk("LOGIN", &[b"ann", b"pw"]).await, ["Password:", "ann|password pw"]);
    assert!(talk("LOGIN", &[b"ann", b""]).await[1].ends_with("the password is empty"));
}

#[tokio::test]
async fn acting_as_someone_else_is_refused() {
    let cases: [(&str, &[u8]); 3] = [
        ("PLAIN", b"admin\0admin\0pw"),
        ("EXTERNAL", b"admin"),
        ("OAUTHBEARER", b"n,a=admin,\x01auth=Bearer t\x01\x01"),
    ];
    for (mechanism, response) in cases {
        assert_eq!(talk(mechanism, &[response]).await, [r#"refused: "echo/ann" asked to act as someone else"#]);
    }
}

#[tokio::test]
async fn malformed_responses_are_refused_without_being_quoted() {
    let cases: [(&str, &[u8]); 8] = [
        ("PLAIN", b"hunter2"),
        ("PLAIN", b"\0ann\0hunter2\0"),
        ("PLAIN", b"\0\xff\0hunter2"),
        ("AMQPLAIN", b"\x08PASSWORDS\xff\xff\xff\xffhunter2"),
        ("AMQPLAIN", b"\x08PASSWORDs\x07hunter2"),
        ("AMQPLAIN", b"\x05LOGINs\x01a\x05LOGINs\x01b\x08PASSWORDs\x07hunter2"),
        ("OAUTHBEARER", b"hunter2"),
        ("OAUTHBEARER", b"n,,\x01auth=Basic hunter2\x01\x01"),
    ];
    for (mechanism, response) in cases {
        let said = talk(mechanism, &[response]).await.remove(0);
        assert!(said.starts_with(&format!("refused: {mechanism}: ")) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn a_custom_mechanism_is_bounded_and_contained() {
    assert_eq!(talk("X-CUSTOM", &[b"", b"\x07", b""]).await, ["more", "|custom 7", "refused: the exchange is over"]);
    assert_eq!(talk("X-CUSTOM", &[b"ab"]).await, ["refused: X-CUSTOM: panicked"]);
    assert_eq!(talk("X-CUSTOM", &[&b""[..]; 17]).await[15..], ["more", "refused: X-CUSTOM: more than 16 steps"]);
}

#[test]
fn only_the_listeners_mechanisms_start() {
    let authenticator = wardmq_sasl::testing::authenticator(wardmq_sasl::NoUsers);
    assert_eq!(authenticator.mechanisms(), ["PLAIN", "AMQPLAIN"]);
    assert!(authenticator.start("ANONYMOUS", &peer()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_response_makes_a_mechanism_panic(
        mechanism in prop::sample::select(&ALL[..]),
        first in "([ny],(a=?.?)?,(n=.{0,2}(,r=[!-~]{0,2})?)?)?[,=anrmp\\x00\\x01é]{0,6}",
        second in "[,=crp\\x00é]{0,8}",
    ) {
        let said = block_on(talk(mechanism, &[first.as_bytes(), second.as_bytes()]));
        prop_assert!(!said.concat().contains("panicked"));
    }
}
