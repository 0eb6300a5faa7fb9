//! Floods are summed up, and nothing goes uncounted.

use std::net::SocketAddr;

use tempfile::TempDir;
use wardmq_access::Actor;
use wardmq_audit::{Audit, Event, Settings};

use crate::all_records;

fn from(host: u8, port: u16) -> Option<SocketAddr> {
    Some(([192, 0, 2, host], port).into())
}

#[test]
fn repeats_become_one_summary_but_changes_never_do() {
    let dir = TempDir::new().unwrap();
    let audit = Audit::open(dir.path(), Settings::default()).unwrap();
    (1..=500).for_each(|port| audit.record(Event::login_refused("bob", "wrong password", from(1, port))));
    let records = all_records(&audit);
    let found: Vec<_> = records.iter().map(|record| (record.event.address, record.count)).collect();
    assert_eq!(found, [(from(1, 1), None), (from(1, 0), Some(499))]);
    (0..3).for_each(|_| drop(audit.commit(Event::change(&Actor::root(), "user.enable"))));
    assert_eq!(all_records(&audit).len(), 5);
}

#[test]
fn one_source_with_ever_new_events_does_not_crowd_out_another() {
    let dir = TempDir::new().unwrap();
    let audit = Audit::open(dir.path(), Settings::default()).unwrap();
    (0..10_000).for_each(|name| audit.record(Event::login_refused(&name.to_string(), "unknown", from(1, 1))));
    audit.record(Event::login_refused(&"é".repeat(5000), "unknown", from(2, 1)));
    let records = all_records(&audit);
    assert!(records.len() < 3000, "{} records", records.len());
    assert_eq!(records.iter().map(|record| record.count.unwrap_or(1)).sum::<u64>(), 10_001);
    let other = records.iter().find(|record| record.event.address == from(2, 1)).unwrap();
    assert_eq!(other.event.actor, Some("é".repeat(512) + "…"));
}
