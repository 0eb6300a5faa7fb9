//! What must hold for any input to WardMQ's parsers. A check panics if it does not.
//!
//! Each module has a `check`, valid inputs to start from, and words to put into them. `scripts/fuzz` gives these to
//! libFuzzer, and `cargo test` to a seeded mutator. The checks `recovery` and `member` need the message store's
//! private parts, and so are among that crate's tests.

pub mod archive;
pub mod client;
pub mod cluster;
pub mod definitions;
pub mod frames;
pub mod kerberos;
pub mod ldap;
pub mod patterns;
pub mod sasl;
mod service;
#[path = "../../../../crates/broker/src/sparse.rs"]
mod sparse;
pub mod streams;
pub mod tables;

use std::path::PathBuf;
use std::{env, fs};

// The modules that are included by path look for these at the root of their crate.
use self::archive::data_dir;
use self::cluster::error::Error;
use self::cluster::{encoding, types};
use self::kerberos::{der, key, keytab, principal, ticket};
use self::ldap::text;

/// Parts the fields of an input. It is no part of any UTF-8 text.
const SEPARATOR: u8 = 0xFF;
/// Parts fields that are not text.
const BINARY_SEPARATOR: &[u8] = b"\xFE\xED";

/// Writes the seeds into `$FUZZ_FOLDER/corpus`, and the words to `$FUZZ_FOLDER/dictionary`, if that is set.
pub fn prepare(seeds: &[Vec<u8>], words: &[&[u8]]) {
    let Some(folder) = env::var_os("FUZZ_FOLDER").map(PathBuf::from) else { return };
    fs::create_dir_all(folder.join("corpus")).unwrap();
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(format!("corpus/seed-{index}")), seed).unwrap();
    }
    let line = |word: &[u8]| format!("\"{}\"\n", String::from_iter(word.iter().map(|byte| format!(r"\x{byte:02x}"))));
    fs::write(folder.join("dictionary"), String::from_iter(words.iter().copied().chain([&[SEPARATOR][..]]).map(line)))
        .unwrap();
}

/// An input from text in which `|` parts the fields.
fn seed(text: &str) -> Vec<u8> {
    text.bytes().map(|byte| if byte == b'|' { SEPARATOR } else { byte }).collect()
}

fn binary_fields(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = input.windows(2).position(|pair| pair == BINARY_SEPARATOR).unwrap_or(input.len());
        let field = (!input.is_empty()).then(|| &input[..end]);
        input = input.get(end + BINARY_SEPARATOR.len()..).unwrap_or_default();
        field
    })
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
