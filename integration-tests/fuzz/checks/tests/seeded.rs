//! Each check on its seeds, and on the same mutations of them at every run.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use wardmq_fuzz_checks::*;

fn run(cases: u32, check: fn(&[u8]), seeds: Vec<Vec<u8>>, words: &'static [&[u8]]) {
    seeds.iter().for_each(|seed| check(seed));
    let byte = prop_oneof![0..4u8, 32..127u8, any::<u8>()];
    let piece = prop_oneof![3 => vec(byte, 0..2), 1 => select(words).prop_map(Vec::from)];
    let inputs = (select(seeds), vec((any::<Index>(), 0..2usize, piece), 1..4)).prop_map(|(mut input, edits)| {
        for (at, removed, piece) in edits {
            let at = at.index(input.len());
            input.splice(at..at + removed, piece);
        }
        input
    });
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let test = |input: Vec<u8>| {
        check(&input);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, test).unwrap();
}

#[test]
fn frames() {
    run(2000, frames::check, frames::seeds(), frames::WORDS);
}

#[test]
fn tables() {
    run(2000, tables::check, tables::seeds(), tables::WORDS);
}

#[test]
fn sasl() {
    run(1000, sasl::check, sasl::seeds(), sasl::WORDS);
}

#[test]
fn patterns() {
    run(2000, patterns::check, patterns::seeds(), patterns::WORDS);
}

#[test]
fn definitions() {
    run(100, definitions::check, definitions::seeds(), definitions::WORDS);
    definitions::clean_up();
}

#[test]
fn archive() {
    run(500, archive::check, archive::seeds(), archive::WORDS);
}

#[test]
fn client() {
    run(2000, client::check, client::seeds(), client::WORDS);
}

#[test]
fn cluster() {
    run(2000, cluster::check, cluster::seeds(), cluster::WORDS);
}

#[test]
fn kerberos() {
    run(300, kerberos::check, kerberos::seeds(), kerberos::WORDS);
}

#[test]
fn ldap() {
    run(2000, ldap::check, ldap::seeds(), ldap::WORDS);
}

#[test]
fn streams() {
    run(300, streams::check, streams::seeds(), streams::WORDS);
}
