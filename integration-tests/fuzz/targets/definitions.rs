#![no_main]

use wardmq_fuzz_checks::definitions::{WORDS, check_against, seeds};

fn pcre(expression: &str, names: &[&str]) -> Option<Vec<bool>> {
    let regex = pcre2::bytes::Regex::new(expression).ok()?;
    names.iter().map(|name| regex.is_match(name.as_bytes()).ok()).collect()
}

libfuzzer_sys::fuzz_target!(init: wardmq_fuzz_checks::prepare(&seeds(), WORDS), |input: &[u8]| {
    check_against(pcre, input)
});
