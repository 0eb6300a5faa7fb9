//! Flags, phases, faults and observers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wardmq_sasl::testing::peer;
use wardmq_sasl::{Answer, Credentials, Identity, LoginObserver, Outage, Peer, async_trait};

use crate::scripted::{Calls, chain, kit, tables};

async fn until_logout(calls: &Calls, ids: &str) {
    let waiting = async {
        while calls.of("logout") != ids {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(10), waiting).await.expect("logout runs");
}

/// The file records what `LoginContext` of OpenJDK 17 does with every chain of up to three modules.
#[tokio::test]
async fn every_chain_behaves_as_in_the_jdk() {
    let rows: Vec<_> = include_str!("../jaas-chains.tsv").lines().skip(1).collect();
    assert_eq!(rows.len(), 1884);
    for row in rows {
        let links = row.split('\t').next().unwrap();
        let modules = links.split(' ').map(|link| link.split_once(':').unwrap());
        let modules: Vec<_> =
            modules.map(|(flag, does)| format!("flag = '{flag}', does = '{does}', names = 'a'")).collect();
        let (authenticator, calls) = chain(&modules);
        let login = authenticator.password(&peer(), "a", b"x").await;
        let result = if login.is_ok() { "success" } else { "failure" };
        assert_eq!(format!("{links}\t{result}\t{}\t{}", calls.of("login"), calls.of("commit")), row);
        assert_eq!(calls.of("abort"), if login.is_ok() { "-".into() } else { calls.of("login") }, "{row}");
    }
}

#[tokio::test]
async fn an_error_a_panic_and_a_hang_each_reject_and_are_told_from_a_wrong_password() {
    for (fault, cause) in [("err", "backend down"), ("panic", "panicked"), ("hang", "timed out after 20ms")] {
        let faulty = |flag| format!("flag = '{flag}', does = '{fault}', timeout = '20ms'");
        let good = "flag = 'required', names = 'a'".to_owned();
        let refusal = chain(&[faulty("required"), good.clone()]).0.password(&peer(), "a", b"x").await.unwrap_err();
        assert_eq!(refusal.reason(), format!("s is unavailable: {cause}"));
        assert_eq!(refusal.to_string(), "login refused");
        assert!(chain(&[faulty("sufficient"), good]).0.password(&peer(), "a", b"x").await.is_ok());
    }
}

#[tokio::test]
async fn a_failed_commit_refuses_and_aborts_every_module() {
    let (authenticator, calls) =
        chain(&["flag = 'required', names = 'a'", "flag = 'optional', does = 'fail to commit'"]);
    let refusal = authenticator.password(&peer(), "a", b"x").await.unwrap_err();
    assert_eq!((refusal.reason(), calls.of("abort").as_str()), ("s could not commit: disk full", "1,2"));
}

#[tokio::test]
async fn logout_reaches_the_modules_that_committed_when_the_login_ends() {
    let (authenticator, calls) =
        chain(&["flag = 'optional', does = 'reject'", "flag = 'sufficient', names = 'a'", "flag = 'required'"]);
    let login = authenticator.password(&peer(), "a", b"x").await.unwrap();
    tokio::task::yield_now().await;
    assert_eq!(calls.of("logout"), "-");
    drop(login);
    until_logout(&calls, "2").await;
}

#[tokio::test]
async fn a_client_that_hangs_up_does_not_skip_the_second_phase() {
    let (authenticator, calls) =
        chain(&["flag = 'optional', does = 'hang', timeout = '50ms'", "flag = 'required', names = 'a'"]);
    let peer = peer();
    let impatient = futures_util::FutureExt::now_or_never(authenticator.password(&peer, "a", b"x"));
    assert!(impatient.is_none());
    until_logout(&calls, "2").await;
}

#[tokio::test]
async fn a_renewal_must_name_the_same_principal() {
    let (authenticator, calls) = chain(&["flag = 'required', does = 'name the secret'"]);
    let mut login = authenticator.password(&peer(), "", b"ann").await.unwrap();
    let refusal = login.renew(b"ben").await.unwrap_err();
    assert_eq!(refusal.reason(), r#"the new secret belongs to "s/ben", not to "s/ann""#);
    assert_eq!((login.identity().name(), calls.of("commit").as_str()), ("s/ann", "1"));
    login.renew(b"ann").await.unwrap();
    until_logout(&calls, "1").await;
}

#[tokio::test]
async fn a_trial_shows_every_answer_and_commits_nothing() {
    let (authenticator, calls) = chain(&[
        "flag = 'optional', does = 'ignore'",
        "flag = 'optional', does = 'reject'",
        "flag = 'sufficient', names = 'a'",
        "flag = 'required'",
    ]);
    let trial = authenticator.trial(&peer(), Credentials::password("a", "x")).await;
    let answers: Vec<_> = trial.answers.into_iter().map(|line| line.answer).collect();
    assert_eq!(answers, [Answer::Ignored, Answer::Rejected("told to".into()), Answer::Accepted, Answer::NotAsked]);
    assert_eq!((trial.outcome.unwrap().name(), calls.of("commit").as_str()), ("s/a", "-"));
}

#[derive(Default)]
struct FullDisk(Mutex<Vec<String>>);

#[async_trait]
impl LoginObserver for FullDisk {
    async fn accepted(&self, _: &Identity, _: &Peer) -> Result<(), Outage> {
        Err(Outage::new("disk full"))
    }

    fn refused(&self, name: &str, reason: &str, _: &Peer) {
        self.0.lock().push(format!("{name}: {reason}"));
    }
}

#[tokio::test]
async fn an_observer_can_refuse_and_never_sees_a_token_typed_as_a_name() {
    let (observer, (kit, calls)) = (Arc::new(FullDisk::default()), kit());
    let authenticator = kit.observer(observer.clone()).build(&tables(&["flag = 'required', names = 'a'"])).unwrap();
    authenticator.password(&peer(), "wmq_secret", b"").await.unwrap_err();
    assert_eq!(*observer.0.lock(), ["(a token): the login could not be recorded: disk full"]);
    assert_eq!(calls.of("abort"), "1");
}

#[tokio::test]
async fn no_refusal_comes_before_the_refusal_time() {
    let configuration = "login.default = [{ module = 'password', flag = 'required' }]\nthrottle.refusal_time = '40ms'";
    let authenticator = kit().0.build(configuration).unwrap();
    for response in ["\0alice\0wrong", "\0nobody\0wrong", "\0off\0duty", "malformed"] {
        let started = Instant::now();
        authenticator.start("PLAIN", &peer()).unwrap().step(response.as_bytes()).await.unwrap_err();
        assert!(started.elapsed() >= Duration::from_millis(40), "{response:?}");
    }
}
