use std::path::Path;

use wardmq_access::Actor;
use wardmq_audit::{Audit, Error, Event, Filter, Settings};

const CLUSTER: u64 = 5;

fn open(dir: &Path) -> Audit {
    Audit::open(dir, Settings::default()).unwrap()
}

fn change(name: &str) -> Event {
    Event::change(&Actor::root(), "group.add").on("group", name)
}

/// Each record's target, or its details if it has none.
async fn contents(audit: &Audit) -> Vec<String> {
    audit.sync().await.unwrap();
    let records = audit.reader().search(&Filter::default(), 100).unwrap();
    records.into_iter().map(|it| it.event.target.unwrap_or_else(|| it.event.details.to_string())).collect()
}

async fn parcel(audit: &Audit, names: &[&str]) -> String {
    let (engine, mut outbox) = audit.for_sharing();
    names.iter().for_each(|name| engine.record(change(name)));
    outbox.next().await.unwrap().json().unwrap()
}

#[tokio::test]
async fn a_shared_change_is_appended_once_across_restarts_and_a_gap_is_recorded() {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let audit = open(first.path());
    let (early, late) = (parcel(&audit, &["a", "b"]).await, parcel(&audit, &["f"]).await);
    assert_eq!(audit.append_shared(CLUSTER, 0, &early), 2);
    audit.close().unwrap();

    let audit = open(first.path());
    assert_eq!((audit.append_shared(CLUSTER, 0, &early), audit.append_shared(CLUSTER, 5, &late)), (2, 6));
    let expected = ["a", "b", r#"{"missed_changes":3}"#, "f"];
    assert_eq!(contents(&audit).await, expected);

    let copy = open(second.path());
    audit.reader().each_shared(CLUSTER, |before, json| copy.append_shared(CLUSTER, before, &json) > 0).unwrap();
    assert_eq!(contents(&copy).await, expected);
}

#[tokio::test]
async fn a_change_that_cannot_be_shared_fails_and_stays_in_the_leaders_log() {
    let folder = tempfile::tempdir().unwrap();
    let audit = open(folder.path());
    let (engine, mut outbox) = audit.for_sharing();
    let committed = engine.commit(change("a"));
    outbox.next().await.unwrap().undelivered();
    assert!(matches!(committed.await, Err(Error::NotShared)));
    assert_eq!(contents(&audit).await, ["a"]);
}
