//! Re-checks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;
use wardmq_sasl::testing::{Kit, peer};
use wardmq_sasl::{Attempt, Authenticator, Claims, Login, LoginModule, Outage, Recheck, Verdict, Vouchee, async_trait};

const ROUND: Duration = Duration::from_millis(100);
const OFTEN: &str = "recheck = '100ms'";

#[derive(Clone)]
struct Source {
    answer: Arc<Mutex<Result<Recheck, Outage>>>,
    asked: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl LoginModule for Source {
    /// The password is the user's group.
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let group = attempt.password().and_then(|it| it.expose_str());
        Ok(Verdict::Accept(Claims::user(attempt.name()).groups(group).recheck("note")))
    }

    async fn recheck(&self, who: &Vouchee) -> Result<Recheck, Outage> {
        self.asked.lock().push(format!("{} {}", who.name(), who.note()));
        self.answer.lock().clone()
    }
}

fn chain(options: &str) -> (Source, Authenticator) {
    let source = Source { answer: Arc::new(Mutex::new(Ok(Recheck::Unchanged))), asked: Arc::default() };
    let text = format!(
        "[[login.default]]\nmodule = 'corp'\nflag = 'required'\ngroups = {{ a = 'one', b = 'two' }}\n{options}"
    );
    let copy = source.clone();
    (source, Kit::new().module("corp", move |_| Ok(copy.clone())).build(&text).unwrap())
}

async fn log_in(chain: &Authenticator, name: &str, group: &str) -> Login {
    chain.password(&peer(), name, group.as_bytes()).await.unwrap()
}

async fn until_asked(source: &Source, more: usize) {
    let count = source.asked.lock().len() + more;
    while source.asked.lock().len() < count {
        sleep(ROUND / 10).await;
    }
}

fn groups(login: &mut Login) -> Option<String> {
    login.follow().ok().map(|()| login.identity().groups().join(","))
}

#[tokio::test]
async fn a_user_is_asked_about_once_a_round_and_only_while_logged_in() {
    let (source, chain) = chain(OFTEN);
    let (start, mut logins) = (Instant::now(), Vec::new());
    for _ in 0..20 {
        logins.push(log_in(&chain, "ann", "a").await);
    }
    until_asked(&source, 4).await;
    assert!(start.elapsed() >= 3 * ROUND && !logins.iter().any(Login::has_news));
    drop(logins);
    let asked = source.asked.lock().clone();
    sleep(3 * ROUND).await;
    assert_eq!((&*asked[0], &*source.asked.lock()), ("ann note", &asked));
}

#[tokio::test]
async fn every_login_gets_the_sources_groups_even_if_they_have_changed_back() {
    let (source, chain) = chain(OFTEN);
    let mut logins = [log_in(&chain, "ann", "a").await, log_in(&chain, "ann", "b").await];
    for (theirs, ours) in [("a", "one"), ("b", "two"), ("unmapped", "")] {
        *source.answer.lock() = Ok(Recheck::Groups(vec![theirs.into()]));
        logins[1].next_news().unwrap().await;
        assert_eq!(logins.each_mut().map(groups), [Some(ours.to_owned()), Some(ours.to_owned())]);
    }
}

#[tokio::test]
async fn an_end_is_for_good_and_spares_a_later_login() {
    let (source, chain) = chain(OFTEN);
    let mut first = log_in(&chain, "ann", "a").await;
    *source.answer.lock() = Ok(Recheck::Ended("locked".into()));
    first.next_news().unwrap().await;
    *source.answer.lock() = Ok(Recheck::Unchanged);
    let mut second = log_in(&chain, "ann", "a").await;
    until_asked(&source, 2).await;
    assert_eq!((groups(&mut first), groups(&mut first), groups(&mut second)), (None, None, Some("one".into())));
}

#[tokio::test]
async fn an_outage_ends_nothing_until_the_grace_has_passed() {
    let ((source, chain), start) = (chain(&format!("{OFTEN}\nrecheck_grace = '1s'")), Instant::now());
    *source.answer.lock() = Err(Outage::new("down"));
    let mut login = log_in(&chain, "ann", "a").await;
    login.next_news().unwrap().await;
    assert!(groups(&mut login).is_none() && start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn it_can_be_turned_off() {
    assert!(log_in(&chain("recheck = 'never'").1, "ann", "a").await.next_news().is_none());
}
