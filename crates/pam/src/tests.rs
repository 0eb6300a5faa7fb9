//! The module in a real chain, on a made-up machine. `scripts/test-system-logins` tests it with the real PAM.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use wardmq_sasl::testing::{Kit, MemoryDirectory, block_on, peer, rechecked};
use wardmq_sasl::{Authenticator, Outage, SetupError, TOKEN_PREFIX};

use crate::module::{LOGIN_THREADS, Pam};
use crate::system::{Account, Request, System};
use crate::threads::FOR_ONE_NAME;

const STAFF: u32 = 50;

/// Its one account is `alice`, in any case. Names that begin with `hang` hang.
#[derive(Clone, Default)]
struct Machine(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    uid: u32,
    gid: u32,
    is_expired: bool,
    is_deleted: bool,
    is_released: bool,
    passwords_seen: usize,
}

impl Machine {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.0.lock());
        self.0.1.notify_all();
    }

    fn passwords_seen(&self) -> usize {
        self.0.0.lock().passwords_seen
    }

    async fn sees_passwords(&self, count: usize) {
        while self.passwords_seen() < count {
            tokio::task::yield_now().await;
        }
    }

    fn chain(&self, options: &str) -> Result<Authenticator, SetupError> {
        let (machine, users) = (self.clone(), MemoryDirectory::new().with_user("bob", "builder"));
        Kit::new().module("pam", move |setup| Pam::new(setup, machine.clone())).directory(users).build(&format!(
            "[[login.default]]\nmodule = 'pam'\nflag = 'sufficient'\nrecheck = '100ms'\ngroups.staff = 'apps'\n{options}
             [[login.default]]\nmodule = 'password'\nflag = 'sufficient'"
        ))
    }
}

impl System for Machine {
    fn find_service(&self, service: &str) -> Result<(), Outage> {
        if service == "wardmq" { Ok(()) } else { Err(Outage::new("no such file")) }
    }

    fn judge(&self, request: Request<'_>) -> Result<Result<String, String>, Outage> {
        assert_eq!((request.service, request.from), ("wardmq", peer().ip()));
        let mut state = self.0.0.lock();
        state.passwords_seen += usize::from(request.password.is_some());
        self.0.1.wait_while(&mut state, |state| request.name.starts_with("hang") && !state.is_released);
        Ok(match request.password {
            Some(password) if !password.matches(b"wonderland") => Err("wrong".into()),
            _ if state.is_expired => Err("expired".into()),
            _ => Ok(request.name.into()),
        })
    }

    fn account(&self, name: &str) -> Result<Option<Account>, Outage> {
        let state = self.0.0.lock();
        let exists = name.eq_ignore_ascii_case("alice") && !state.is_deleted;
        Ok(exists.then(|| Account { name: "alice".into(), uid: state.uid, gid: state.gid }))
    }

    fn groups(&self, account: &Account, among: &[String]) -> Result<Vec<String>, Outage> {
        Ok(if account.gid == STAFF { among.into() } else { Vec::new() })
    }
}

/// The name that logged in, or the reason for the refusal.
async fn outcome(chain: Authenticator, name: impl AsRef<str>, password: &str) -> String {
    match chain.password(&peer(), name.as_ref(), password.as_bytes()).await {
        Ok(login) => login.identity().name().into(),
        Err(refusal) => refusal.reason().into(),
    }
}

#[test]
fn the_user_is_the_account_as_the_system_spells_it() {
    let chain = Machine::default().chain("").unwrap();
    assert_eq!(block_on(outcome(chain.clone(), "ALICE", "wonderland")), "pam/alice");
    assert!(block_on(outcome(chain.clone(), "alice", "guess")).starts_with("pam: wrong"));
    assert!(block_on(outcome(chain, "carol", "wonderland")).contains("has no such account"));
}

#[test]
fn what_cannot_be_a_password_or_a_name_never_reaches_pam() {
    let (machine, token, long) = (Machine::default(), format!("{TOKEN_PREFIX}abc"), "x".repeat(512));
    let passwords = ["", &token, "wonderland\0more", &long].map(|password| ("alice", password));
    let names = ["", "alice\0", "alice\nroot", "-alice", "../alice"].map(|name| (name, "wonderland"));
    for (name, password) in passwords.into_iter().chain(names) {
        assert_ne!(block_on(outcome(machine.chain("").unwrap(), name, password)), "pam/alice");
        assert_eq!(machine.passwords_seen(), 0, "{name:?} {password:?}");
    }
}

#[test]
fn a_bad_service_is_refused_at_setup() {
    for (service, fault) in [("absent", "no such file"), ("x/wardmq", "lower-case"), ("WardMQ", "lower-case")] {
        let error = Machine::default().chain(&format!("service = '{service}'")).unwrap_err().to_string();
        assert!(error.contains("`service`") && error.contains(fault), "{error}");
    }
}

#[test]
fn a_recheck_follows_groups_and_ends_the_login_of_a_lost_account() {
    let losses: [fn(&mut State); 3] = [|it| it.is_expired = true, |it| it.is_deleted = true, |it| it.uid += 1];
    for loss in losses {
        let machine = Machine::default();
        block_on(async {
            let mut login = machine.chain("").unwrap().password(&peer(), "alice", b"wonderland").await.unwrap();
            assert!(login.identity().groups().is_empty());
            machine.change(|state| state.gid = STAFF);
            rechecked(&mut login).await.unwrap();
            assert_eq!(login.identity().groups(), ["apps"]);
            machine.change(loss);
            rechecked(&mut login).await.unwrap_err();
        });
        assert_eq!(machine.passwords_seen(), 1);
    }
}

#[test]
fn an_account_that_hangs_leaves_threads_for_the_others() {
    let machine = Machine::default();
    let chain = machine.chain("timeout = '30s'").unwrap();
    block_on(async {
        for _ in 0..2 * LOGIN_THREADS {
            tokio::spawn(outcome(chain.clone(), "hang", "guess"));
        }
        machine.sees_passwords(FOR_ONE_NAME).await;
        assert_eq!(outcome(chain, "alice", "wonderland").await, "pam/alice");
    });
    assert_eq!(machine.passwords_seen(), FOR_ONE_NAME + 1);
    machine.change(|state| state.is_released = true);
}

#[test]
fn once_every_thread_hangs_nobody_waits_for_one() {
    let machine = Machine::default();
    let chain = machine.chain("timeout = '300ms'").unwrap();
    block_on(async {
        let hang = |number| tokio::spawn(outcome(chain.clone(), format!("hang{number}"), "guess"));
        for attempt in (0..2 * LOGIN_THREADS).map(hang).collect::<Vec<_>>() {
            assert!(attempt.await.unwrap().starts_with("pam is unavailable"));
        }
        machine.sees_passwords(LOGIN_THREADS).await;
        tokio::time::sleep(std::time::Duration::from_millis(301)).await;
        assert!(outcome(chain.clone(), "alice", "wonderland").await.contains("every thread is stuck"));
        assert_eq!(outcome(chain.clone(), "bob", "builder").await, "bob");
        assert_eq!(machine.passwords_seen(), LOGIN_THREADS);

        machine.change(|state| state.is_released = true);
        let recovery = async { while outcome(chain.clone(), "alice", "wonderland").await != "pam/alice" {} };
        tokio::time::timeout(std::time::Duration::from_secs(30), recovery).await.unwrap();
    });
}
