//! Who is made to wait, and for how long.

use futures_util::FutureExt;

use super::*;

fn throttle() -> Arc<Throttle> {
    Arc::new(Throttle::new(ThrottleSettings::default()))
}

fn from(address: &str) -> Peer {
    Peer::new((address.parse::<std::net::IpAddr>().unwrap(), 1).into())
}

/// A turn that skips the queue, so that a test can record outcomes without waiting.
fn turn(throttle: &Arc<Throttle>, address: &str, name: &str, password: &str) -> Turn {
    throttle.turn("default", &Credentials::password(name, password), &from(address))
}

fn gets_in_at_once(throttle: &Arc<Throttle>, address: &str, name: &str, password: &str) -> bool {
    throttle.admit("default", &Credentials::password(name, password), &from(address)).now_or_never().is_some()
}

#[tokio::test]
async fn the_delay_starts_after_the_free_failures_and_doubles_up_to_its_limit() {
    let throttle = throttle();
    let delays = (0..13).map(|_| {
        turn(&throttle, "192.0.2.1", "alice", "guess").failed();
        turn(&throttle, "192.0.2.1", "alice", "guess").delay().as_millis()
    });
    assert_eq!(delays.collect::<Vec<_>>(), [0, 0, 0, 0, 0, 100, 200, 400, 800, 1600, 2000, 2000, 2000]);
}

#[tokio::test]
async fn an_address_and_a_name_are_each_slowed_and_nobody_else() {
    let throttle = throttle();
    for host in 0..10 {
        turn(&throttle, &format!("2001:db8::{host}"), "Alice ", "guess").failed();
    }
    assert!(!gets_in_at_once(&throttle, "2001:db8::ffff", "bob", "right"));
    assert!(!gets_in_at_once(&throttle, "192.0.2.1", "alice", "right"));
    assert!(gets_in_at_once(&throttle, "2001:db8:0:1::1", "bob", "right"));
}

#[tokio::test]
async fn a_credential_that_worked_from_an_address_does_not_wait_there_until_it_fails() {
    let throttle = throttle();
    turn(&throttle, "192.0.2.1", "alice", "right").succeeded();
    (0..10).for_each(|_| turn(&throttle, "192.0.2.1", "alice", "guess").failed());
    assert!(gets_in_at_once(&throttle, "192.0.2.1", "alice", "right"));
    assert!(!gets_in_at_once(&throttle, "192.0.2.2", "alice", "right"));

    turn(&throttle, "192.0.2.1", "alice", "right").succeeded();
    assert!(!gets_in_at_once(&throttle, "192.0.2.1", "alice", "guess"), "a success must not wipe the counts");
    turn(&throttle, "192.0.2.1", "alice", "right").failed();
    assert!(!gets_in_at_once(&throttle, "192.0.2.1", "alice", "right"));
}

#[tokio::test]
async fn a_burst_from_one_address_is_checked_a_few_at_a_time() {
    let (throttle, credentials, peer) = (throttle(), Credentials::password("alice", "guess"), from("192.0.2.1"));
    let admitted: Vec<_> =
        (0..50).filter_map(|_| throttle.admit("default", &credentials, &peer).now_or_never()).collect();
    assert_eq!(admitted.len(), OPEN_CHECKS);
}

#[tokio::test]
async fn a_burst_at_a_slowed_name_from_a_new_address_is_checked_a_few_at_a_time() {
    let settings = ThrottleSettings { max_delay: Duration::from_millis(1), ..Default::default() };
    let throttle = Arc::new(Throttle::new(settings));
    (0..10).for_each(|_| turn(&throttle, "192.0.2.1", "alice", "guess").failed());
    let (credentials, peer) = (Credentials::password("alice", "guess"), from("192.0.2.2"));
    let mut waiting: Vec<_> = (0..20).map(|_| Box::pin(throttle.admit("default", &credentials, &peer))).collect();
    let mut admitted: Vec<Turn> = Vec::new();
    // The first round starts the delays, and the second comes after them.
    for _ in 0..2 {
        waiting.retain_mut(|attempt| match attempt.as_mut().now_or_never() {
            Some(outcome) => {
                admitted.extend(outcome);
                false
            }
            None => true,
        });
        sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(admitted.len(), OPEN_CHECKS);
}

#[tokio::test]
async fn retries_of_a_stale_password_do_not_queue_with_a_new_one() {
    let throttle = throttle();
    let lane = |password| turn(&throttle, "192.0.2.1", "alice", password).name_lane() as usize % LANES;
    assert_eq!(lane("stale"), lane("new"));
    turn(&throttle, "192.0.2.1", "alice", "stale").failed();
    assert_ne!(lane("stale"), lane("new"));
}

#[tokio::test]
async fn a_clean_address_stands_before_a_busy_one_and_that_before_one_that_failed_whatever_the_name() {
    let throttle = throttle();
    let standing = async |address, name| turn(&throttle, address, name, "x").check(async { Standing::current() }).await;
    turn(&throttle, "192.0.2.1", "alice", "guess").failed();
    let beside_another = turn(&throttle, "192.0.2.2", "carol", "y").check(standing("192.0.2.2", "bob")).await;
    let (clean, guessed_name) = (standing("192.0.2.2", "bob").await, standing("192.0.2.2", "alice").await);
    assert_eq!(clean, Standing::default());
    assert!(clean < guessed_name && guessed_name < beside_another);
    assert!(beside_another < standing("192.0.2.1", "bob").await);
}

#[tokio::test]
async fn failures_are_forgotten_and_a_disabled_throttle_counts_none() {
    let forgetful = ThrottleSettings { forget_after: Duration::ZERO, ..Default::default() };
    for settings in [forgetful, ThrottleSettings { enabled: false, ..Default::default() }] {
        let throttle = Arc::new(Throttle::new(settings));
        (0..10).for_each(|_| turn(&throttle, "192.0.2.1", "alice", "guess").failed());
        assert!(gets_in_at_once(&throttle, "192.0.2.1", "alice", "guess"));
    }
}

#[test]
fn tables_keep_the_newest_entries_in_bounded_memory() {
    let mut table = Recent::default();
    for key in 0..5 * TABLE_ENTRIES {
        table.insert(key, ());
        assert!(table.newer.len() + table.older.len() <= 2 * TABLE_ENTRIES);
    }
    assert_eq!((table.get(&0), table.get(&(4 * TABLE_ENTRIES))), (None, Some(())));
}

#[tokio::test]
async fn a_token_does_not_wait_behind_passwords_that_a_directory_holds_up() {
    let (throttle, mut held) = (throttle(), Vec::new());
    for _ in 0..OPEN_CHECKS {
        held.push(throttle.admit("default", &Credentials::password("ann", "pw"), &from("192.0.2.1")).await);
    }
    assert!(!gets_in_at_once(&throttle, "192.0.2.1", "bob", "pw"));
    assert!(gets_in_at_once(&throttle, "192.0.2.1", "bob", "wmq_1_2"));
}
