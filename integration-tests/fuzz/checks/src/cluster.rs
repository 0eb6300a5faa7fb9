//! What the nodes of a cluster say to each other, and the heads of their entries.
//!
//! The first byte chooses the kind, and JSON follows.

use serde::Serialize;
use serde::de::DeserializeOwned;
use wardmq_message_store::Entry as StoredEntry;

use self::encoding::{decode, encode, from_json, to_json};
use self::wire::{Hello, Purpose, Reply, Request};

#[path = "../../../../crates/cluster/src/encoding.rs"]
#[allow(dead_code, reason = "only reading and writing are checked")]
pub(crate) mod encoding;
#[path = "../../../../crates/cluster/src/error.rs"]
#[allow(dead_code, unreachable_pub, reason = "`types` needs a part of it")]
pub(crate) mod error;
#[path = "../../../../crates/cluster/src/types.rs"]
#[allow(dead_code, reason = "only reading and writing are checked")]
pub(crate) mod types;
#[path = "../../../../crates/cluster/src/wire.rs"]
#[allow(dead_code, unreachable_pub, reason = "only reading and writing are checked")]
mod wire;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[
    b"null",
    b"18446744073709551615",
    b"[]",
    b"{}",
    b"[1,2,3]",
    br"\u0000",
    br#""blank""#,
    br#""barrier""#,
    br#""wait""#,
];

/// Most messages, and each entry that has content.
pub fn seeds() -> Vec<Vec<u8>> {
    let seats = r#"{"voters":[[1,2],[2]],"names":{"1":"a","2":"b","3":"c"}}"#;
    let roster = r#"{"members":{"a":"a:1"},"leaving":{},"is_formed":true}"#;
    let caller = r#"{"door":{"amqp":{"chain":"c","mechanisms":["PLAIN"]}},"address":"[::1]:1","is_tls":true,"certificate":[[48,0],"n"]}"#;
    let seeds = [
        r#"H{"versions":[1,1],"cluster":7,"to":"a","purpose":{"raft":1}}"#,
        &format!(r#"H{{"versions":[1,1],"cluster":null,"to":"a","purpose":{{"relay":{caller}}}}}"#),
        r#"Q{"append":{"vote":[1,2,true],"previous":[1,2,3],"committed":null,"entries":1}}"#,
        r#"Q{"vote":{"vote":[1,2,false],"last":[1,2,3],"sent_by":null,"is_trial":true}}"#,
        r#"Q{"transfer":{"from":[1,2,true],"to":3,"last":null}}"#,
        &format!(
            r#"Q{{"install":{{"last":[1,2,3],"seats_since":[1,2,1],"seats":{seats},"roster":{roster},"records":4}}}}"#
        ),
        r#"R{"conflict":{"at":[1,2,3],"hint":[[1,2,1]]}}"#,
        &format!(r#"R{{"report":{{"node":1,"digests":{{"a":"b"}},"lead":{{"seats":{seats},"broker_ms":5}}}}}}"#),
        r#"E[[1,2,3],"batch"]"#,
        r#"E[[1,2,3],{"records":"r"}]"#,
        &format!(r#"E[[1,2,3],{{"seats":{seats}}}]"#),
        &format!(r#"E[[1,2,3],{{"roster":{roster}}}]"#),
    ]
    .map(crate::seed);
    assert!(seeds.iter().all(|seed| read(seed).is_some()));
    seeds.into()
}

/// What a node has understood, it passes on with the same meaning.
pub fn check(input: &[u8]) {
    read(input);
}

fn read(input: &[u8]) -> Option<()> {
    match input.split_first()? {
        (b'H', json) => {
            if let Purpose::Relay(caller) = passed_on::<Hello>(json)?.purpose {
                caller.peer();
            }
        }
        (b'Q', json) => {
            if let Request::Install(applied) = passed_on(json)? {
                applied.seats.since(applied.seats_since);
            }
        }
        (b'R', json) => _ = passed_on::<Reply>(json)?,
        (_, json) => {
            let entry = decode(StoredEntry { head: json.to_vec().into(), ops: "ops".into() })?;
            let stored = encode(&entry);
            assert_eq!(encode(&decode(stored.clone()).unwrap()), stored);
        }
    }
    Some(())
}

fn passed_on<T: Serialize + DeserializeOwned>(json: &[u8]) -> Option<T> {
    let message = from_json(json)?;
    let written = to_json(&message);
    assert_eq!(to_json(&from_json::<T>(&written).unwrap()), written);
    Some(message)
}
