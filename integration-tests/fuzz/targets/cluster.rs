#![no_main]

use wardmq_fuzz_checks::cluster::{WORDS, check, seeds};

libfuzzer_sys::fuzz_target!(init: wardmq_fuzz_checks::prepare(&seeds(), WORDS), |input: &[u8]| check(input));
