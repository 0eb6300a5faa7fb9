//! SCRAM, against rsasl's client.

use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use wardmq_sasl::testing::{Kit, peer};
use wardmq_sasl::{Authenticator, Step};

use crate::scripted::users;

const BOTH: [&str; 2] = ["SCRAM-SHA-256", "SCRAM-SHA-512"];

fn server() -> Authenticator {
    let users = users().with_user("alice", "kept from a rotation").with_user("a,b=c", "escaped");
    let kit = Kit::new().directory(users).offer(BOTH[0]).offer(BOTH[1]);
    kit.build("login.default = [{ module = 'password', flag = 'required' }]").unwrap()
}

/// The credential id, once the client has verified the server too; or the reason for the refusal.
async fn log_in(mechanism: &str, acting_as: Option<&str>, name: &str, password: &str) -> String {
    let config = SASLConfig::with_credentials(acting_as.map(Into::into), name.into(), password.into()).unwrap();
    let mut client =
        SASLClient::new(config).start_suggested(&[Mechname::parse(mechanism.as_bytes()).unwrap()]).unwrap();
    let (mut exchange, mut challenge) = (server().start(mechanism, &peer()).unwrap(), None::<Vec<u8>>);
    loop {
        let mut response = Vec::new();
        let state = client.step(challenge.as_deref(), &mut response).unwrap();
        match exchange.step(&response).await {
            Ok(Step::Challenge(next)) => challenge = Some(next),
            Ok(Step::Done(login)) => {
                assert!(state.is_finished(), "the client must get the server's signature");
                return login.identity().credential().into();
            }
            Err(refusal) => return refusal.reason().into(),
        }
    }
}

#[tokio::test]
async fn right_passwords_get_in_and_prove_the_server() {
    for mechanism in BOTH {
        assert_eq!(log_in(mechanism, None, "alice", "wonderland").await, "password:1");
        assert_eq!(log_in(mechanism, Some("alice"), "alice", "kept from a rotation").await, "password:5");
        assert_eq!(log_in(mechanism, None, "a,b=c", "escaped").await, "password:6");
    }
}

#[tokio::test]
async fn everything_else_is_refused() {
    for mechanism in BOTH {
        assert_eq!(log_in(mechanism, None, "alice", "builder").await, "password: wrong password");
        assert_eq!(log_in(mechanism, None, "off", "duty").await, "password: the user is disabled");
        assert!(log_in(mechanism, Some("bob"), "alice", "wonderland").await.ends_with("act as someone else"));
    }
    assert_eq!(log_in(BOTH[0], None, "nobody", "anything").await, "password: no such user");
}

#[tokio::test]
async fn an_unknown_user_has_a_salt_of_its_own_that_does_not_change() {
    let salt = async |name: &str| {
        let step = server().start(BOTH[0], &peer()).unwrap().step(format!("n,,n={name},r=abc").as_bytes()).await;
        let Ok(Step::Challenge(challenge)) = step else { panic!("{step:?}") };
        String::from_utf8(challenge).unwrap().split_once(",s=").unwrap().1.to_owned()
    };
    assert_eq!(salt("nobody").await, salt("nobody").await);
    assert_ne!(salt("nobody").await, salt("no one").await);
}

#[tokio::test]
async fn short_and_foreign_messages_are_refused_without_a_panic() {
    let first = "n,,n=alice,r=abc";
    let exchanges: [&[&str]; 9] = [
        &["n,,"],
        &["n,a,"],
        &["n,,n=alice,r"],
        &["n,,n=a=2,r=abc"],
        &["n,,m=ext,n=alice,r=abc"],
        &["p=tls-unique,,n=alice,r=abc"],
        &[first, ""],
        &[first, ",p="],
        &[first, "c=biws,r=abc,p=AAAA"],
    ];
    for messages in exchanges {
        let mut exchange = server().start(BOTH[0], &peer()).unwrap();
        let (last, earlier) = messages.split_last().unwrap();
        for message in earlier {
            exchange.step(message.as_bytes()).await.unwrap();
        }
        let refusal = exchange.step(last.as_bytes()).await.unwrap_err();
        assert!(refusal.reason().starts_with("SCRAM-SHA-256: ") && !refusal.reason().contains("panic"), "{refusal:?}");
    }
}
